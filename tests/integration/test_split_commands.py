"""Commands on split keys, as applications send them."""
import collections
from concurrent.futures import ThreadPoolExecutor

import pytest

from split_helpers import (MARK, REGISTRY, RULE, as_dict, bucket_count, buckets, fields, fill,
                           marker, run_job, scan_all, split, start_slow_move, wait_for_job,
                           wait_for_split)
from support import Push, wait_until


@pytest.fixture
def proxy(new_proxy):
    return new_proxy(RULE)


def test_a_big_hash_is_split_and_its_buckets_stay_hidden(redis, client):
    fill(client, "s:h", fields(600))
    split(client, {"s:s": ["a"]})
    wait_for_split(redis, "s:h")
    client.pipeline([["HSET", "plain", "f", "v"], ["XADD", "s:x", "*", 1, 2]])
    assert redis.call("TYPE", "plain") == "hash"
    assert sum(redis.call("HLEN", name) for name in buckets(redis) if b"s:h" in name) == 600
    assert redis.client().error("HGET", "s:h", "f1").startswith("WRONGTYPE")
    assert client.error("XADD", "s:h", "*", 1, 2).startswith("WRONGTYPE")

    names = {b"s:h", b"s:s", b"plain", b"s:x"}
    assert set(client.call("KEYS", "*")) == set(scan_all(client, "SCAN", None)) == names
    assert {client.call("RANDOMKEY") for _ in range(200)} == names
    for kind, expected in [("hash", {b"s:h", b"plain"}), ("set", {b"s:s"}), ("stream", {b"s:x"})]:
        assert set(scan_all(client, "SCAN", None, "TYPE", kind, "COUNT", 3)) == expected
    assert client.call("OBJECT", "ENCODING", "s:h") == b"hashtable"
    assert client.call("MEMORY", "USAGE", "s:h") > redis.call("MEMORY", "USAGE", "s:h") + 1500
    assert client.call("DEL", *names) == 4
    assert client.call("RANDOMKEY") is None

    client.call("FLUSHALL")
    fill(client, "s:h", fields(600))
    wait_for_split(redis, "s:h")


def test_any_name_and_any_size(redis, new_proxy):
    client = new_proxy("[defaults]\nbuckets = 4\n").client(3)
    keys = ["", "a{b", "a{}b", "{t}", b"\0 \r\n%d\xff", "k" * 2000, ":~keyweir~", "big"]
    for key in keys:
        fill(client, key, fields(600))
    for key in keys:
        wait_for_split(redis, key, 4)
        assert client.call("HGET", key, "f3") == b"v3"
        assert client.call("HGETALL", key) == fields(600)
    content = fields(20000) | {b"large": b"x" * 2_000_000}
    assert client.call("HSET", "big", *(part for pair in content.items() for part in pair)) == 19401
    whole, _, count = client.pipeline([["HGETALL", "big"], ["HDEL", "big", "f1"], ["HLEN", "big"]])
    assert whole == content and count == 20000
    del content[b"f1"]
    assert sorted(client.call("HVALS", "big")) == sorted(content.values())
    assert client.pipeline([["MULTI"], ["HGETALL", "big"], ["EXEC"]])[2] == [content]
    assert client.call("HMGET", "big", *content) == list(content.values())


@pytest.mark.parametrize("ending", [["DEL", "s:h"], ["UNLINK", "other", "s:h"], ["SET", "s:h", 1],
                                    ["PEXPIRE", "s:h", 1000], ["RENAME", "other", "s:h"]])
@pytest.mark.parametrize("rights", [[], ["+@keyspace", "+set"]], ids=["any", "no scripts"])
def test_buckets_are_reclaimed(redis, new_proxy, ending, rights):
    client = new_proxy().client()
    split(client, {"s:h": fields(3000)}, 1500)
    client.call("SET", "other", 1)
    assert len(buckets(redis)) > 1000
    redis.call("HSET", REGISTRY, "sweep", 2 ** 50)
    if rights:
        redis.call("ACL", "SETUSER", "app", "on", ">p", "~*", *rights)
        client.call("AUTH", "app", "p")
    client.call(*ending)
    wait_until(lambda: redis.call("KEYS", b"*" + MARK + b"*") == [REGISTRY], "reclaim")


def test_a_deadline_that_is_put_off_is_still_kept(redis, client):
    split(client, {"s:h": fields(100)})
    redis.call("HSET", REGISTRY, "sweep", 2 ** 50)
    client.pipeline([["PEXPIRE", "s:h", 200], ["HSET", "s:h", "f", "v"], ["PEXPIRE", "s:h", 600]])
    wait_until(lambda: not buckets(redis), "reclaim")
    assert not redis.call("EXISTS", "s:h")


@pytest.mark.versions
def test_random_picks(proxy):
    client, content = proxy.client(3), fields(40)
    split(client, {"s:h": content, "s:s": list(content)})
    counts = collections.Counter(client.pipeline([["HRANDFIELD", "s:h"]] * 4000))
    assert counts.keys() == content.keys() and 40 < min(counts.values())
    assert max(counts.values()) < 170
    pairs = client.call("HRANDFIELD", "s:h", 30, "WITHVALUES")
    assert len(dict(pairs)) == 30 and dict(pairs).items() <= content.items()
    assert len(client.call("SRANDMEMBER", "s:s", -100)) == 100
    popped = [client.call("SPOP", "s:s"), *client.call("SPOP", "s:s", 25)]
    assert client.call("SCARD", "s:s") == 14
    assert sorted(popped + client.call("SPOP", "s:s", 99)) == sorted(content)
    assert client.call("EXISTS", "s:s") == 0


@pytest.mark.versions
def test_scans_span_moves(proxy, client):
    content = fields(3000)
    fill(client, "h", content)
    matching = {b"f1%d" % i for i in range(10)}
    assert set(scan_all(client, "HSCAN", "h", "MATCH", "f1?")[::2]) == matching

    def cancelled_move():
        number = start_slow_move(client, "SPLIT", "h", "BUCKETS", 11)
        client.call("KEYWEIR", "JOB", number, "CANCEL")
        wait_for_job(client, number)

    for change in [lambda: run_job(client, "SPLIT", "h"), cancelled_move,
                   lambda: run_job(client, "SPLIT", "h", "BUCKETS", 3),
                   lambda: run_job(client, "MERGE", "h"),
                   lambda: start_slow_move(client, "SPLIT", "h")]:
        steps = iter([lambda: None] * 3 + [change])
        items = scan_all(client, "HSCAN", "h", "COUNT", 200,
                         between=lambda: next(steps, lambda: None)())
        assert as_dict(items) == content


@pytest.mark.versions
def test_watch_and_tracking_see_every_change(proxy, client):
    watcher, tracker = proxy.client(), proxy.client(3)
    split(client, {"s:h": {"f": 1}})
    for change, outcome in [(["HSET", "s:h", "f", 2], None), (["HDEL", "s:h", "absent"], [3])]:
        watcher.call("WATCH", "s:h")
        watcher.call("HGET", "s:h", "f")
        client.call(*change)
        assert watcher.pipeline([["MULTI"], ["HINCRBY", "s:h", "f", 1], ["EXEC"]])[2] == outcome
    tracker.call("CLIENT", "TRACKING", "ON")
    assert tracker.call("HGET", "s:h", "f") == b"3"
    client.call("HSET", "s:h", "f", 4)
    assert tracker.read() == Push([b"invalidate", [b"s:h"]])
    assert tracker.call("PING") == "PONG"

    listener = proxy.client()
    watcher.call("CLIENT", "TRACKING", "ON", "BCAST", "REDIRECT", listener.call("CLIENT", "ID"))
    listener.call("SUBSCRIBE", "__redis__:invalidate")
    client.call("HSET", "s:h", "f", 5)
    assert listener.read()[2] == [b"s:h"]


def test_commands_with_no_split_form(redis, client):
    split(client, {"s:large": [f"m{i}" for i in range(2000)], "s:small": ["a", "b"]})
    for command in [["RENAME", "s:large", "x"], ["DUMP", "s:large"], ["SORT", "s:large"],
                    ["SINTER", "s:small", "s:large"], ["COPY", "s:large", "x"],
                    ["EVAL", "redis.call('SET', 'ran', 1)", 1, "s:large"],
                    ["SORT", "list", "BY", "s:*->f"]]:
        error = client.error(*command)
        assert error.startswith("UNSUPPORTED") and "keyweir merge" in error
    replies = client.pipeline([["MULTI"], ["SET", "ran", 1], ["DUMP", "s:large"], ["EXEC"]])
    assert replies[3].startswith("EXECABORT") and not redis.call("EXISTS", "ran")

    client.call("EXPIRE", "s:small", 1000)
    client.call("RENAME", "s:small", "moved")
    assert sorted(redis.call("SMEMBERS", "moved")) == [b"a", b"b"]
    assert redis.call("TTL", "moved") > 9

    for key in ("s:scripted", "scripted"):
        client.call("EVAL", "return redis.call('EXISTS', KEYS[1])", 1, key)
        client.call("HSET", key, "f", "v")
        assert "scripts use it" in run_job(client, "SPLIT", key, state="failed")["message"]
        assert not marker(redis, key)
    run_job(client, "SPLIT", "scripted", "FORCE")
    assert marker(redis, "scripted")


@pytest.mark.versions
def test_a_transaction_sends_its_script_once(redis, proxy, client):
    split(client, {"s:h": {"n": 0}})
    redis.call("HSET", "other", "f", "v")
    redis.call("SCRIPT", "FLUSH")
    before, add = redis.calls("evalsha"), ["HINCRBY", "s:h", "n", 1]
    client.pipeline([["MULTI"], add, ["GET", "x"], add, ["SCRIPT", "FLUSH"], add, ["GET", "x"],
                     *[add] * 50, ["GET", "x"], ["HKEYS", "s:h"]])
    # A first split waits out a lease, after which EXEC looks through the queue again.
    run_job(proxy.client(), "SPLIT", "other")
    assert client.call("EXEC") == [1, None, 2, "OK", 3, None, *range(4, 54), None, [b"n"]]
    assert redis.calls("evalsha") - before == 2


def test_commands_that_share_a_script_in_a_transaction(redis, proxy, client):
    client.call("KEYWEIR", "OVERRIDE", "other", "max-value=10kb", "FOR", "1h")
    split(client, {"s:h": {"n": 0}})
    add, refused = ["HINCRBY", "s:h", "n", 1], ["SET", "other", "x" * 20_000]
    replies = client.pipeline([["MULTI"], add, refused, add, ["EXEC"]])
    assert [each.split()[0] for each in replies[1:]] == ["QUEUED", "TOOBIG", "QUEUED", "EXECABORT"]
    for ending in ("DISCARD", "RESET"):
        assert client.pipeline([["MULTI"], add, add, [ending]])[1:3] == ["QUEUED"] * 2
    with proxy.client() as leaving:
        leaving.pipeline([["MULTI"], add, add, ["QUIT"]])
    redis.call("CONFIG", "SET", "maxmemory", 1)
    replies = client.pipeline([["MULTI"], add, add, ["EXEC"]])
    assert replies[1].startswith("OOM") and replies[3].startswith("EXECABORT")
    assert replies[2].startswith("OOM") or redis.version >= (7, 2)  # which queues any script
    redis.call("CONFIG", "SET", "maxmemory", 0)
    replies = client.pipeline([["MULTI"], *[add] * 2000, ["SELECT", 1], ["HLEN", "s:h"], ["EXEC"]])
    assert replies[-1] == [*range(1, 2001), "OK", 0]


def test_auto_spares_a_key_that_a_login_without_scripts_uses_in_transactions(redis, new_proxy):
    redis.call("ACL", "SETUSER", "app", "on", ">p", "+@all", "-@scripting", "~*")
    proxy = new_proxy("[defaults]\nbuckets = auto\nmax-elements = 1500\n")
    app, admin = proxy.client(), proxy.client()
    app.call("AUTH", "app", "p")
    transaction = [["MULTI"], ["HSET", "h", "f1", "v1"], ["HLEN", "h"], ["EXEC"]]
    assert app.pipeline(transaction)[3] == [1, 1]
    fill(app, "h", fields(2000))
    assert "transactions" in run_job(admin, "SPLIT", "h", state="failed")["message"]
    assert app.pipeline(transaction)[3] == [0, 2000]


def test_a_key_split_while_a_transaction_is_open(proxy, client):
    fill(client, "small", fields(10))
    fill(client, "large", fields(2000))
    first, second = proxy.client(), proxy.client()
    for each, key in [(first, "small"), (second, "large")]:
        each.pipeline([["MULTI"], ["INCR", "n"], ["HGET", key, "f1"]])
    run_job(client, "SPLIT", "small")
    run_job(client, "SPLIT", "large")
    assert second.error("EXEC").startswith("EXECABORT")
    assert first.call("EXEC") == [1, b"v1"]


@pytest.mark.threaded
@pytest.mark.parametrize("backend", ["redis", "cluster"])
def test_clients_keep_their_order_while_scripts_are_flushed(request, new_proxy, backend):
    backend = request.getfixturevalue(backend)
    proxy = new_proxy(RULE, backend)
    redis = backend.owner("s:h") if hasattr(backend, "owner") else backend
    split(proxy.client(), {"s:h": {"c0": 0}})

    def count(name):
        client = proxy.client()
        if name == "c0":  # It cannot share a batch.
            client.call("WATCH", "s:h")
        for base in range(0, 400, 10):
            commands = [["HINCRBY", "s:h", name, 1], ["HGET", "s:h", name], ["INCR", name]]
            replies = client.pipeline((commands if base % 20 else commands[:2]) * 10)
            step = 3 if base % 20 else 2
            expected = [*range(base + 1, base + 11)]
            assert replies[::step] == list(map(int, replies[1::step])) == expected

    with ThreadPoolExecutor(6) as pool:
        counters = [pool.submit(count, f"c{i}") for i in range(6)]
        wait_until(lambda: redis.call("SCRIPT", "FLUSH") and all(each.done() for each in counters))
    assert [each.result() for each in counters] == [None] * proxy.client().call("HLEN", "s:h")


def test_one_pipeline_over_many_keys(client):
    keys = [f"s:{i}" for i in range(600)]
    for first in range(0, 600, 150):
        split(client, dict.fromkeys(keys[first:first + 150], {"e": 1}))
    assert client.pipeline(["HSET", key, "f", key] for key in keys) == [1] * 600
    replies = client.pipeline(["HMGET", key, "f", "g"] for key in keys + keys[::-1])
    assert replies == [[key.encode(), None] for key in keys + keys[::-1]]


@pytest.mark.versions
def test_each_login_has_its_own_rights(redis, proxy, client):
    split(client, {"s:h": fields(10)})

    def login(*rights):
        name = f"u{len(redis.call('ACL', 'USERS'))}"
        redis.call("ACL", "SETUSER", name, "on", ">p", *rights)
        user = proxy.client()
        user.call("AUTH", name, "p")
        return user

    for rights in [["+@all", "-@scripting", "~*"], ["+@all", "~s:h"], ["+@all", "~s:*"],
                   ["+@hash", "+type", "~s:*"]]:
        user = login(*rights)
        replies = user.pipeline([["HSET", "s:h", "g", 1], ["HGET", "s:h", "g"], ["HLEN", "s:h"],
                                 ["HDEL", "s:h", "g"], ["TYPE", "s:h"], ["HGETALL", "s:h"]])
        assert replies[:5] == [1, b"1", 11, 1, "hash"] and as_dict(replies[5]) == fields(10)

    reader = login("+@read", "~*")
    assert reader.call("HGET", "s:h", "f1") == b"v1"
    assert reader.error("HSET", "s:h", "f1", 0).startswith("NOPERM")
    assert login("+@all", "~s:other*").error("HGET", "s:h", "f1").startswith("NOPERM")
    assert login("+@all", "-hlen", "~*").error("HLEN", "s:h").startswith("NOPERM")

    demoted = login("+@all", "~*")
    demoted.call("HLEN", "s:h")
    redis.call("ACL", "SETUSER", demoted.call("ACL", "WHOAMI"), "-hlen", "-hdel")
    assert demoted.error("HLEN", "s:h").startswith("NOPERM")
    assert demoted.error("HDEL", "s:h", "f1").startswith("NOPERM")
    assert bucket_count(redis, "s:h") == 8

    stranger = login("+@all", "~other")
    assert stranger.pipeline([["MULTI"], ["HLEN", "s:h"], ["EXEC"]])[1].startswith("NOPERM")
    assert stranger.error("DUMP", "s:h").startswith("NOPERM") and marker(redis, "s:h")

    limited = login("+@all", "-@scripting", "~*")
    assert limited.pipeline([["MULTI"], ["HLEN", "s:h"], ["EXEC"]])[2] == [10]


def test_a_proxy_with_no_login_of_its_own(new_redis, new_proxy):
    redis = new_redis(requirepass="secret")
    splitter = new_proxy(RULE, f"redis://:secret@{redis.address}").client()
    client = new_proxy(RULE, redis).client()
    for each in (splitter, client):
        each.call("AUTH", "secret")
    split(splitter, {"s:h": fields(10)})
    for i in range(300):
        assert client.pipeline([["HGET", "s:h", "f1"], ["HSET", f"s:{i}", 1, 1]]) == [b"v1", 1]
    assert int(redis.info("stats")["total_error_replies"]) < 30


@pytest.mark.versions
def test_full_memory_lets_only_shrinking_writes_through(redis, client):
    split(client, {"s:h": fields(100)})
    redis.call("CONFIG", "SET", "maxmemory", 1)
    replies = client.pipeline([["HDEL", "s:h", "f1"], ["HSET", "s:h", "new", 1], ["HLEN", "s:h"],
                               ["DEL", "s:h"]])
    assert replies[1].startswith("OOM") and replies[::2] + replies[3:] == [1, 99, 1]


@pytest.mark.versions
@pytest.mark.parametrize("queued_first", [False, True])
def test_full_memory_aborts_a_whole_transaction(redis, client, queued_first):
    split(client, {"s:from": ["m"], "s:to": ["n"]})
    queue = [["MULTI"], ["SREM", "s:from", "m"], ["SADD", "s:to", "m"]]
    client.pipeline(queue * queued_first)
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert client.pipeline([*queue * (not queued_first), ["EXEC"]])[-1].startswith("EXECABORT")
    assert client.call("SMEMBERS", "s:from") == [b"m"]


def test_eviction_keeps_keys_whole(redis, client):
    split(client, dict.fromkeys(("s:lasting", "s:expiring"), fields(50)))
    redis.call("CONFIG", "SET", "maxmemory", "100mb", "maxmemory-policy", "volatile-lru")
    client.call("EXPIRE", "s:expiring", 1000)
    wait_until(lambda: not marker(redis, "s:expiring"), "a merge")
    assert marker(redis, "s:lasting") and redis.call("TTL", "s:expiring") > 9

    redis.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
    fill(client, "s:new", fields(600))
    wait_until(lambda: not marker(redis, "s:lasting"), "a merge")
    assert "allkeys-lru" in run_job(client, "SPLIT", "s:new", state="failed")["message"]
    assert "allkeys-lru" in str(client.call("KEYWEIR", "EXPLAIN", "s:new"))


def skip_without_field_ttls(redis):
    if redis.call("COMMAND", "INFO", "HEXPIRE") == [None]:
        pytest.skip("this server has no field TTLs")


@pytest.mark.versions
def test_field_ttls_exclude_splitting(redis, client):
    skip_without_field_ttls(redis)
    split(client, {"s:small": fields(5), "s:large": fields(2000)})
    assert client.call("HEXPIRE", "s:small", 100, "FIELDS", 1, "f1") == [1]
    assert client.error("HEXPIRE", "s:large", 100, "FIELDS", 1, "f1").startswith("UNSUPPORTED")
    fill(redis, "direct", fields(2000))
    redis.call("HEXPIRE", "direct", 100, "FIELDS", 1, "f1999")
    assert "TTL" in run_job(client, "SPLIT", "direct", "FORCE", state="failed")["message"]


@pytest.mark.versions
def test_a_field_ttl_that_a_split_meets_late_turns_it_round(redis, client):
    skip_without_field_ttls(redis)
    fill(redis, "h", fields(3000))
    number = start_slow_move(client, "SPLIT", "h")
    aside = marker(redis, "h")[b"old"].split(b" ", 1)[1] + b"0"
    client.call("KEYWEIR", "JOB", number, "PAUSE")
    left = redis.call("HKEYS", aside)[:2500]
    redis.call("HEXPIRE", aside, 1000, "FIELDS", len(left), *left)
    client.call("KEYWEIR", "JOB", number, "RESUME")
    assert "have a TTL" in wait_for_job(client, number)["message"]
    assert as_dict(redis.call("HGETALL", "h")) == fields(3000)
    assert sum(ttl > 0 for ttl in redis.call("HTTL", "h", "FIELDS", len(left), *left)) > 2490


def test_markers_that_were_tampered_with(redis, client):
    split(client, dict.fromkeys(("s:a", "s:b"), fields(50)))
    redis.call("RENAME", "s:a", "renamed")
    assert client.call("HLEN", "renamed") == 50
    wait_until(lambda: not any(name.startswith(b"s:a") for name in buckets(redis)), "adoption")
    assert as_dict(client.call("HGETALL", "renamed")) == fields(50)

    redis.call("COPY", "s:b", "s:copy")
    assert client.error("HDEL", "s:copy", "f1").startswith("UNSUPPORTED")
    assert client.call("DEL", "s:copy") == 1
    assert as_dict(client.call("HGETALL", "s:b")) == fields(50)

    redis.call("XADD", "s:future", "*", MARK, 2, "what", "ever")
    assert "format" in client.error("HGET", "s:future", "f")
    assert "format" in run_job(client, "MERGEALL", state="failed")["message"]
    assert redis.call("EXISTS", REGISTRY, "s:future") == 2


@pytest.mark.parametrize("ending", [[], [["EXEC"]]], ids=["open", "ended"])
def test_what_runs_after_a_refused_multi_gets_its_own_reply(redis, proxy, client, ending):
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-multi")
    split(client, {"h": {"a": "1"}})
    app = proxy.client()
    app.pipeline([["AUTH", "app", "pw"], ["HSET", "h", "a", 1]])
    refusal, *replies = app.pipeline([["MULTI"], ["HGET", "h", "a"], ["HSET", "h", "b", 2],
                                      ["INCR", "n"], ["HLEN", "h"], *ending])
    assert refusal.startswith("NOPERM")
    assert replies[:4] == [b"1", 1, 1, 2]
