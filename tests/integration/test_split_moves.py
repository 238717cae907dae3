"""Splitting, regrowing and merging live keys, and backing out."""
import collections
import itertools
import json
import re
import struct
import threading
import time
import zlib
from contextlib import ExitStack

import pytest

from split_helpers import (MARK, REGISTRY, RULE, as_dict, bucket_count, buckets, fields, fill, job,
                           marker, run_job, split, start_slow_move, sweep, wait_for_job,
                           wait_for_split)
from support import key_slot, wait_until
from workload import running


def checksum(content):
    return "%08x" % (sum(zlib.crc32(struct.pack(">I", len(field)) + field + value)
                         for field, value in content.items()) % 2 ** 32)


def writing(client, key, content):
    """Keeps changing a hash, checks each answer, and keeps `content` up to date."""
    numbers = itertools.count()

    def write():
        i = next(numbers)
        field, gone = b"w%d" % (i % 50), b"f%d" % i
        expected = [int(field not in content), int(gone in content)]
        content[field] = b"%d" % i
        content.pop(gone, None)
        replies = client.pipeline([["HSET", key, field, i], ["HDEL", key, gone]])
        replies += client.pipeline([["HGET", key, field], ["HLEN", key]])
        assert replies == [*expected, content[field], len(content)]
        time.sleep(0.002)
    return running(write)


def test_split_verify_and_merge_from_the_command_line(redis, proxy):
    content = fields(10000)
    fill(redis, "h", content)
    redis.call("PEXPIREAT", "h", 4 * 10 ** 12)
    assert checksum(content) in proxy.cli("verify", "h").stdout
    done = json.loads(proxy.cli("split", "h", "--json").stdout)
    assert done["state"] == "done" and done["buckets"] == bucket_count(redis, "h") == 256
    assert {redis.call("OBJECT", "ENCODING", name) for name in buckets(redis)} == {b"listpack"}
    assert checksum(content) in proxy.cli("verify", "h").stdout
    assert str(done["id"]) in proxy.cli("jobs").stdout
    assert proxy.cli("split", "h", "--buckets", 10).returncode == 0
    assert bucket_count(redis, "h") == len(buckets(redis)) == 10

    assert proxy.cli("merge", "h").returncode == 0
    assert as_dict(redis.call("HGETALL", "h")) == content
    assert redis.call("PEXPIRETIME", "h") == 4 * 10 ** 12
    wait_until(lambda: redis.call("KEYS", "*") == [b"h"], "the registry to go")
    for wrong in (["split", "absent"], ["merge", "absent"], ["verify", "absent"]):
        assert proxy.cli(*wrong).returncode == 1
    for wrong in (["split"], ["merge"], ["merge", "h", "--all"], ["split", "h", "--buckets", 0]):
        assert proxy.cli(*wrong).returncode == 2


def test_large_values_get_small_buckets(redis, client):
    content = {b"f%d" % i: b"%d" % i * 1000 for i in range(1000, 1600)}
    fill(redis, "h", content)
    assert 600 * 4000 / run_job(client, "SPLIT", "h")["buckets"] < 10_000
    assert run_job(client, "VERIFY", "h")["crc32"] == checksum(content)


def test_verify_finds_damage(redis, new_proxy):
    client = new_proxy(RULE).client()
    split(client, {"s:h": fields(100)})
    first, second = buckets(redis)[:2]
    field = redis.call("HKEYS", first)[0]
    redis.call("HDEL", first, field)
    assert client.error("HGETALL", "s:h").startswith("DAMAGED")
    assert "count is wrong" in run_job(client, "VERIFY", "s:h", state="failed")["message"]
    redis.call("HSET", second, field, "v")
    assert run_job(client, "VERIFY", "s:h", state="failed")["misplaced"] == 1


def test_rules_move_the_keys_that_they_meet(redis, new_proxy):
    fill(redis, "s:old", fields(600))
    proxy = new_proxy(RULE + "[rule auto]\nmatch = a:*\nbuckets = auto\nmax-elements = 100\n")
    client = proxy.client()
    assert client.call("HGET", "s:old", "f1") == b"v1"
    wait_for_split(redis, "s:old")

    fill(client, "a:small", fields(50))
    fill(client, "a:set", range(150))
    first = wait_until(lambda: bucket_count(redis, "a:set"), "the split")
    fill(client, "a:set", range(5000))
    wait_until(lambda: (bucket_count(redis, "a:set") or 0) >= 16 * first, "regrowth")
    assert client.call("SCARD", "a:set") == 5000 and not marker(redis, "a:small")

    proxy.reload(RULE.replace("8", "20"))
    wait_until(lambda: client.call("HLEN", "s:old") and bucket_count(redis, "s:old") == 20)


def test_jobs_pause_resume_and_cancel(redis, proxy, client, new_proxy):
    content = fields(3000)
    fill(redis, "h", content)
    number = start_slow_move(client, "SPLIT", "h")
    client.call("KEYWEIR", "JOB", number, "PAUSE")
    state = job(client, number)
    assert state["state"] == "paused" and state["done"] <= 3 * (state["elapsed_ms"] // 100 + 1)
    proxy.kill()

    client = new_proxy().client()
    wait_until(lambda: any(as_dict(each)[b"state"] == b"paused"
                           for each in client.call("KEYWEIR", "JOBS")), "the job to be found")
    paused_at = job(client, number)["done"]
    assert paused_at <= state["done"] + 3
    client.call("KEYWEIR", "JOB", number, "RESUME")
    wait_until(lambda: job(client, number)["done"] > paused_at, "progress")
    client.call("KEYWEIR", "JOB", number, "CANCEL")
    assert wait_for_job(client, number)["state"] == "cancelled"
    assert as_dict(redis.call("HGETALL", "h")) == content and not buckets(redis)


def test_a_gentle_job_does_not_hold_up_the_move_of_another(redis, client):
    prefix = b"h:~keyweir~:{BBGH}00000000000000a"
    fill(redis, prefix + b"a:0", fields(3000))
    redis.call("XADD", "h", "*", MARK, 1, "count", 3000, "layout", b"hash 5 1 7 %sb:" % prefix,
               "old", b"0 %sa:" % prefix)
    redis.call("HSET", "h:~keyweir~:{BBGH}job", "tag", 5, "id", 1, "pace", "adaptive")
    # At the gentle pace this would take 100 s.
    assert run_job(client, "SPLIT", "h", "BUCKETS", 7, "PACE", "gentle")["buckets"] == 7


@pytest.mark.parametrize("fault", ["kill", "pause"])
def test_a_proxy_lost_at_each_step_of_a_move(redis, new_proxy, new_relay, fault):
    """One victim for each step is stopped just after Redis has run it; the survivor writes on."""
    steps = [(b"register", 1), (b"begin", 1), (b"step", 1), (b"step", 2), (b"step", 4)]
    cases = [(goal, *step) for goal in ("SPLIT", "MERGE") for step in steps[goal == "MERGE":]]
    survivor = new_proxy()
    client, contents, victims = survivor.client(), {}, []
    for key in (f"h{i}" for i in range(len(cases))):
        fill(redis, key, contents.setdefault(key, fields(1000)))
    for number in [client.call("KEYWEIR", "SPLIT", key)
                   for key, case in zip(contents, cases) if case[0] == "MERGE"]:
        wait_for_job(client, number)

    def stop_after(relay, key, script, count, reached):
        """A victim also helps with other keys' moves, and those steps must not count."""
        call = re.compile(rb"--:~keyweir~:%s\n[^\r]*\r\n(?:[^\r]*\r\n){3,5}?(?:k:)?%s\r\n"
                          % (script, key.encode()))
        sent = collections.defaultdict(bytes)

        def on_request(link, data):
            sent[link] += data
            if not reached.is_set() and len(call.findall(sent[link])) >= count:
                relay.on_reply = lambda _, reply: reached.set() or resume.wait(60) and reply
            return data
        relay.on_request = on_request

    def at_rest():
        return not any(b"old" in (marker(redis, key) or {}) for key in contents)

    resume = threading.Event()
    for key, (_, script, count) in zip(contents, cases):
        relay, reached = new_relay(redis), threading.Event()
        stop_after(relay, key, script, count, reached)
        victims.append((new_proxy("", relay), reached))
    with (writing(survivor.client(), "h3", contents["h3"]), writing(client, "h7", contents["h7"])):
        with ExitStack() as pauses:
            for key, (goal, *_), (victim, reached) in zip(contents, cases, victims):
                victim.client().send("KEYWEIR", goal, key)
                # On a slow machine the others may finish a move before its victim gets that far.
                wait_until(lambda: reached.is_set() or f" {key}): " in victim.log, "the step")
                if fault == "kill":
                    victim.kill()
                else:
                    pauses.enter_context(victim.paused())
            assert sum(reached.is_set() for _, reached in victims) > len(victims) / 2
            resume.set()
            wait_until(at_rest, "the survivor")
        for key, (victim, _) in zip(contents, victims if fault == "pause" else []):
            victim.wait_for_log(f" {key}): ")
        wait_until(at_rest, "the late jobs")

    for key, content in contents.items():
        assert run_job(client, "VERIFY", key)["crc32"] == checksum(content)
    prefixes = tuple(found[b"layout"].split(b" ", 4)[4]
                     for key in contents if (found := marker(redis, key)))
    assert prefixes and all(name.startswith(prefixes) for name in buckets(redis))


def test_a_proxy_that_was_stopped_during_a_split(redis, proxy, new_proxy):
    sleeper = new_proxy()
    client = sleeper.client()
    fill(client, "h", fields(100))
    with sleeper.paused():
        run_job(proxy.client(), "SPLIT", "h")
        client.send("HSET", "h", "late", 1)
    assert client.read() == 1 and proxy.client().call("HLEN", "h") == 101


def test_a_late_step_leaves_a_newer_key_alone(redis, new_proxy):
    """The key that replaces it is in a move with the same tag, but has other buckets."""
    fill(redis, "h", fields(3000))
    proxy, prefix = new_proxy(), b"h:~keyweir~:{AAAA}00000000000000ab:"
    number = start_slow_move(proxy.client(), "SPLIT", "h", "BUCKETS", 7)
    with proxy.paused():
        found = marker(redis, "h")
        left = as_dict(redis.call("HGETALL", found[b"old"].split(b" ", 1)[1] + b"0"))
        redis.call("XADD", "h", "MAXLEN", 1, "*", MARK, 1, "count", len(left), "layout",
                   b"hash %s 1 5 %s" % (found[b"layout"].split()[1], prefix), "old", found[b"old"])
    client = proxy.client()
    wait_until(lambda: redis.call("KEYS", prefix + b"*"), "a step")
    client.call("KEYWEIR", "JOB", number, "PAUSE")
    for name in redis.call("KEYS", prefix + b"*"):
        assert {zlib.crc32(field) % 5 for field in redis.call("HKEYS", name)} == {int(name[-1:])}


@pytest.mark.versions
def test_buckets_follow_a_marker_to_another_db(redis, new_proxy):
    proxy = new_proxy(RULE)
    client, there, content = proxy.client(), proxy.client(), fields(100)
    there.call("SELECT", 2)
    split(client, dict.fromkeys(["s:swept", "s:merged"], content))
    redis.call("HSET", REGISTRY, "sweep", 2 ** 50)
    for key in ("s:swept", "s:merged"):
        redis.call("MOVE", key, 2)
    run_job(there, "MERGE", "s:merged")
    there.call("HSET", "s:swept", "f1", "newer", "added", "too")
    redis.call("HSET", REGISTRY, "sweep", 0)
    wait_until(lambda: not buckets(redis), "the sweep")
    assert as_dict(there.call("HGETALL", "s:merged")) == content
    content |= {b"f1": b"newer", b"added": b"too"}
    assert as_dict(there.call("HGETALL", "s:swept")) == content
    assert there.call("HLEN", "s:swept") == 101


def test_the_sweep_finds_what_direct_clients_leave(redis, new_proxy):
    client = new_proxy(RULE).client()
    split(client, dict.fromkeys(["s:renamed", "s:kept"], fields(100)))
    redis.call("RENAME", "s:renamed", "elsewhere")
    redis.call("HSET", REGISTRY, "sweep", 0, "k:stale", 1)
    owners = {b"elsewhere", b"s:kept"}
    wait_until(lambda: {name.split(b":~")[0] for name in buckets(redis)} == owners)
    wait_until(lambda: not redis.call("HEXISTS", REGISTRY, "k:stale"), "the entry to go")
    wait_until(lambda: client.pipeline([["HLEN", "elsewhere"], ["HLEN", "s:kept"]]) == [100, 100])


@pytest.mark.versions
def test_keys_carried_to_another_server_one_by_one(redis, new_redis, new_proxy):
    """Both servers sweep while the marker is on one, and the buckets on the other."""
    other = new_redis()
    source, target = new_proxy(RULE), new_proxy(RULE, other)
    split(source.client(), dict.fromkeys(["s:ahead", "s:behind", "s:lost"], fields(100)))
    split(target.client(), {"s:first": {"f": "v"}})

    def carry(*names):
        redis.call("MIGRATE", other.host, other.port, "", 0, 30000, "KEYS", *names)

    def buckets_of(*keys):
        return [name for name in redis.call("KEYS", b"*" + MARK + b"*") if name.startswith(keys)]
    carry("s:ahead", *buckets_of(b"s:behind"))
    redis.call("DEL", "s:lost")
    for server, proxy, key in [(redis, source, "s:ahead"), (redis, source, "s:lost"),
                               (other, target, "s:behind")]:
        sweep(server)
        proxy.wait_for_log(f"the buckets of {key} in db 0 have no marker")
    carry("s:behind", *buckets_of(b"s:ahead"))
    for key in ("s:ahead", "s:behind"):
        assert as_dict(target.client().call("HGETALL", key)) == fields(100)

    assert len(buckets(redis)) == 8
    for record in redis.call("KEYS", "*:owner"):
        redis.call("HINCRBY", record, "orphaned", -24 * 3600 * 1000)
    for chore in redis.call("ZRANGE", MARK + b"agenda", 0, -1):
        redis.call("ZINCRBY", MARK + b"agenda", -24 * 3600 * 1000, chore)
    wait_until(lambda: not buckets(redis), "the day to be over")


def test_merge_all_leaves_nothing(redis, new_proxy):
    proxy = new_proxy(RULE)
    client, other_db = proxy.client(), proxy.client()
    other_db.call("SELECT", 3)
    split(client, dict.fromkeys(["s:a", "s:orphan"], fields(2000)))
    split(other_db, {"s:b": fields(2000)})
    client.call("EXPIRE", "s:a", 1000)
    client.call("EVAL", "return 1", 1, "s:fenced")
    redis.batch([["DUMP", "s:orphan"], ["DEL", "s:orphan"]])

    dry = proxy.cli("merge", "--all", "--dry-run")
    assert dry.returncode == 0 and "would merge 2 split keys" in dry.stdout and marker(redis, "s:a")
    client.call("KEYWEIR", "JOB", start_slow_move(client, "SPLIT", "s:a", "BUCKETS", 3), "PAUSE")
    done = proxy.cli("merge", "--all")
    assert done.returncode == 0 and "would split keys again: split" in done.stdout
    for db, key in [(3, b"s:b"), (0, b"s:a")]:
        redis.call("SELECT", db)
        assert redis.call("KEYS", "*") == [key] and redis.call("HLEN", key) == 2000


def test_a_job_has_its_callers_rights(redis, proxy):
    fill(redis, "h", fields(100))
    for name, rights in [("elsewhere", ["~other*"]), ("limited", ["~*", "-rename"])]:
        redis.call("ACL", "SETUSER", name, "on", ">p", "+@all", *rights)
        client = proxy.client()
        client.call("AUTH", name, "p")
        assert "NOPERM" in run_job(client, "SPLIT", "h", state="failed")["message"]
    assert redis.call("HLEN", "h") == 100


def test_on_a_cluster_through_resharding(cluster, new_proxy):
    proxy = new_proxy(RULE, cluster)
    client, content, slot = proxy.client(), fields(5000), key_slot("h")
    split(client, dict.fromkeys(["s:a{b", "s:{t}", "s:x"], fields(50)))
    fill(client, "s:{}", fields(50))
    for key in ("s:a{b", "s:{t}", "s:x", "s:{}"):
        assert bool(marker(cluster.owner(key), key)) == (key != "s:{}")
        assert as_dict(client.call("HGETALL", key)) == fields(50)
    assert "braces" in run_job(client, "SPLIT", "s:{}", state="failed")["message"]
    transaction = [["MULTI"], ["HSET", "s:x", 1, 1], ["HLEN", "s:x"], ["EXEC"]]
    assert client.pipeline(transaction)[3] == [1, 51]
    assert len(client.call("KEYS", "*")) == client.call("DEL", "s:a{b", "s:{t}", "s:x", "s:{}") == 4

    fill(client, "h", content)
    with writing(proxy.client(), "h", content):
        for command in (["SPLIT", "h"], ["SPLIT", "h", "BUCKETS", 300]):
            number = client.call("KEYWEIR", *command)
            source = cluster.owner("h")
            target = next(node for node in cluster.primaries if node is not source)
            wait_until(lambda: marker(source, "h"), "the move")
            cluster.open_slot(slot, source, target)
            cluster.move_keys(source.call("CLUSTER", "GETKEYSINSLOT", slot, 2), source, target)
            cluster.finish_slot(slot, source, target)
            assert wait_for_job(client, number)["state"] == "done"
    assert run_job(client, "VERIFY", "h")["crc32"] == checksum(content)
    run_job(client, "MERGEALL")
    assert [name for node in cluster.primaries for name in node.call("KEYS", "*")] == [b"h"]


def test_reads_go_on_and_writes_wait_while_a_slot_is_open(cluster, new_proxy):
    proxy = new_proxy(RULE, cluster)
    reader, writer, content, slot = proxy.client(), proxy.client(), fields(100), key_slot("s:h")
    split(writer, {"s:h": content})
    writer.call("HLEN", "s:h")
    source = cluster.owner("s:h")
    target = next(node for node in cluster.primaries if node is not source)
    cluster.open_slot(slot, source, target)
    writer.send("HSET", "s:h", "late", 1)
    for names in (buckets(source)[:4], ["s:h"]):
        cluster.move_keys(names, source, target)
        reads = [*(["HGET", "s:h", field] for field in content), ["HLEN", "s:h"]]
        assert reader.pipeline(reads) == [*content.values(), 100]
    assert writer.is_silent()
    cluster.finish_slot(slot, source, target)
    assert writer.read() == 1 and reader.call("HLEN", "s:h") == 101


def test_keys_that_are_not_split_do_not_wait_for_their_slot(cluster, new_proxy):
    client, slot = new_proxy(RULE, cluster).client(), key_slot("t")
    cluster.owner(REGISTRY).call("HSET", REGISTRY, "version", 1, "stamp", 1, "p:s:*", 1)
    client.call("SET", "s:{t}string", 1)
    source = cluster.owner("t")
    target = next(node for node in cluster.primaries if node is not source)
    cluster.open_slot(slot, source, target)
    commands = [["TYPE", "s:{t}string"], ["EXPIRE", "s:{t}string", 99], ["TTL", "s:{t}absent"],
                *[["HINCRBY", "s:{t}new", "n", 1], ["INCR", "other"]] * 3, ["DEL", "s:{t}string"],
                ["EVAL", "return 7", 1, "s:{t}new"], ["XLEN", "s:{t}absent"]]
    assert client.pipeline(commands) == ["string", 1, -2, 1, 1, 2, 2, 3, 3, 1, 7, 0]
    cluster.finish_slot(slot, source, target)


def test_a_move_goes_on_after_a_failover(new_cluster, new_proxy):
    cluster = new_cluster()
    client, content = new_proxy("", cluster).client(), fields(30000)
    primary = cluster.owner("h")
    replica, = cluster.replicas_of(primary)
    fill(primary, "h", content)
    number = client.call("KEYWEIR", "SPLIT", "h")
    wait_until(lambda: job(client, number)["done"], "the first batch")
    primary.kill()
    replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
    assert wait_for_job(client, number)["state"] == "done"
    assert run_job(client, "VERIFY", "h")["crc32"] == checksum(content)
