"""Direct clients, forged markers and full memory: a split key is whole, or an error."""
import itertools
import json

import pytest

from split_helpers import (MARK, REGISTRY, as_dict, bucket_count, buckets, explanation, fields,
                           fill, job, marker, run_job, split, start_slow_move, sweep, wait_for_job)
from support import wait_until

pytestmark = pytest.mark.versions


def prefix_of(redis, key):
    return marker(redis, key)[b"layout"].split(b" ", 4)[4]


def lose_a_bucket(redis, key):
    """Returns what it held."""
    name = prefix_of(redis, key) + b"3"
    lost = as_dict(redis.call("HGETALL", name))
    redis.call("DEL", name)
    return lost


def login(redis, proxy, *rights):
    redis.call("ACL", "SETUSER", "app", "on", ">p", *rights)
    client = proxy.client()
    client.call("AUTH", "app", "p")
    return client


def last_page(client, key):
    reply = [b"0"]
    while isinstance(reply := client.pipeline([["HSCAN", key, reply[0], "COUNT", 999]])[0], list):
        assert reply[0] != b"0"
    return reply


FINDERS = {
    "HGETALL": lambda proxy, _: proxy.client().error("HGETALL", "h"),
    "HSCAN": lambda proxy, _: last_page(proxy.client(), "h"),
    "MULTI": lambda proxy, _: proxy.client().pipeline([["MULTI"], ["HVALS", "h"], ["EXEC"]])[2][0],
    "HRANDFIELD": lambda proxy, _: proxy.client().error("HRANDFIELD", "h", 10 ** 6),
    "merge": lambda proxy, _: proxy.cli("merge", "h").stderr,
    "merge --all": lambda proxy, _: proxy.cli("merge", "--all").stderr,
    "verify": lambda proxy, _: proxy.cli("verify", "h").stderr.upper(),
    "snapshot": lambda proxy, folder: proxy.cli("snapshot", "h", folder / "file").stderr,
}


@pytest.mark.parametrize("finder", FINDERS)
def test_whatever_reads_to_the_end_records_a_shortfall(redis, proxy, client, tmp_path, finder):
    split(client, {"h": fields(10000)}, 64)
    assert client.call("HGET", "h", "absent") is None
    lost = lose_a_bucket(redis, "h")
    assert "DAMAGED" in FINDERS[finder](proxy, tmp_path)
    assert client.error("HGET", "h", next(iter(lost))).startswith("DAMAGED")
    assert int(marker(redis, "h")[b"damaged"]) == len(lost)
    proxy.wait_for_log("the split key h in db 0 is damaged")


def test_a_damaged_key_until_its_loss_is_accepted(redis, proxy, client, new_proxy):
    content = fields(500)
    split(client, {"h": content})
    lost = lose_a_bucket(redis, "h")
    gone, kept = next(iter(lost)), next(field for field in content if field not in lost)
    assert client.error("RENAME", "h", "other").startswith("DAMAGED")

    other = new_proxy().client()
    for command in [["HGET", gone], ["HEXISTS", gone], ["HMGET", kept, gone], ["HDEL", kept, gone],
                    ["HINCRBY", gone, 1], ["HSETNX", gone, 1], ["HKEYS"], ["HSCAN", 0]]:
        assert other.error(command[0], "h", *command[1:]).startswith("DAMAGED")
    assert other.pipeline([["HGET", "h", kept], ["HSET", "h", "new", 1]]) == [content[kept], 1]
    assert explanation(client, "h", "layout_damaged").startswith(f"{len(lost)} elements")
    assert f"h in db 0 has {len(lost)} lost elements" in proxy.cli("orphans").stdout
    assert f"h in db 0 has {len(lost)} lost elements" in proxy.cli("scan").stdout

    refused = proxy.cli("repair", "h")
    assert refused.returncode == 1 and "--accept-loss" in refused.stderr
    accepted = json.loads(proxy.cli("repair", "h", "--accept-loss", "--json").stdout)
    assert accepted["lost"] == len(lost)
    left = {field: value for field, value in content.items() if field not in lost} | {b"new": b"1"}
    assert other.call("HGET", "h", gone) is None and other.call("HLEN", "h") == len(left)
    assert as_dict(other.call("HGETALL", "h")) == left


def test_a_snapshot_or_the_bucket_s_return_ends_the_damage(redis, proxy, client, tmp_path):
    split(client, {"h": fields(500), "back": fields(500)})
    assert proxy.cli("snapshot", "h", tmp_path / "file").returncode == 0
    name = prefix_of(redis, "back") + b"3"
    lose_a_bucket(redis, "h")
    lost = lose_a_bucket(redis, "back")
    for key in ("h", "back"):
        assert client.error("HKEYS", key).startswith("DAMAGED")
    assert proxy.cli("restore", "h", tmp_path / "file", "--replace").returncode == 0
    fill(redis, name, lost)
    sweep(redis)
    for key in ("h", "back"):
        assert as_dict(client.call("HGETALL", key)) == fields(500)


def test_a_bucket_lost_during_a_merge(redis, client):
    split(client, {"h": fields(3000)})
    name = prefix_of(redis, "h") + b"7"
    number = start_slow_move(client, "MERGE", "h")
    redis.call("DEL", name)
    client.call("KEYWEIR", "JOB", number, "PAUSE")
    assert "DAMAGED" in run_job(client, "MERGE", "h", state="failed")["message"]
    assert client.error("HGETALL", "h").startswith("DAMAGED")


def test_a_count_alone_deletes_nothing(redis, client):
    split(client, {"h": fields(100)})
    found = marker(redis, "h") | {b"count": 1}
    redis.call("XADD", "h", "MAXLEN", 1, "*", *(part for pair in found.items() for part in pair))
    assert as_dict(client.call("HGETALL", "h")) == fields(100)
    assert client.pipeline([["HDEL", "h", "f1"], ["HLEN", "h"]]) == [1, 99]


def test_a_command_s_failure_is_its_own(redis, client):
    split(client, {"new": ["a"], "users": {"f0": "v0"}, "broken": fields(50)})
    redis.call("SET", prefix_of(redis, "broken") + b"3", "not a hash")
    pairs = [part for pair in fields(100).items() for part in pair]
    replies = client.pipeline([["DEL", "new"], ["SADD", "new", "a"], ["HINCRBY", "new", "n", 1],
                               ["HSET", "broken", *pairs], ["HSET", "users", *pairs]])
    assert [str(each).split()[0] for each in replies] == ["1", "1", "WRONGTYPE", "WRONGTYPE", "99"]
    assert client.pipeline([["HDEL", "users", "f1"], ["HLEN", "users"]]) == [1, 99]
    assert run_job(client, "REPAIR", "broken", "ACCEPTLOSS")["lost"] > 0
    run_job(client, "VERIFY", "broken")


@pytest.mark.parametrize("blow", [["XTRIM", "h", "MAXLEN", 0], ["XADD", "h", "*", "f", "v"]])
def test_a_marker_that_a_direct_client_overwrites_is_restored(redis, proxy, client, blow):
    split(client, {"h": fields(500)})
    client.call("PEXPIREAT", "h", 4 * 10 ** 12)
    redis.call(*blow)
    sweep(redis)
    proxy.wait_for_log("the marker of h in db 0 had been overwritten")
    assert as_dict(client.call("HGETALL", "h")) == fields(500)
    assert client.call("PEXPIRETIME", "h") == 4 * 10 ** 12


def test_an_emptied_marker_still_knows_its_count(redis, proxy, client):
    split(client, {"h": fields(500)})
    lost = lose_a_bucket(redis, "h")
    redis.call("XTRIM", "h", "MAXLEN", 0)
    assert "DAMAGED" in proxy.cli("merge", "--all").stderr
    assert int(marker(redis, "h")[b"damaged"]) == len(lost)


@pytest.mark.parametrize("record", ["kept", "absent"])
def test_orphans_are_kept_listed_and_brought_back_or_freed(redis, proxy, client, record):
    split(client, {"back": fields(500), "freed": fields(500), "live": fields(500)})
    if record == "absent":
        redis.call("DEL", *(prefix_of(redis, key) + b"owner" for key in ("back", "freed")))
    redis.call("DEL", "back", "freed")
    for _ in range(2):
        sweep(redis)
    assert proxy.log.count("the buckets of back in db 0 have no marker") == 1
    assert len(buckets(redis)) == 24
    assert "freed in db 0 has 8 orphaned buckets" in proxy.cli("scan").stdout

    client.call("HSET", "back", "written", "anew")
    assert "BUSYKEY" in proxy.cli("repair", "back").stderr
    client.call("DEL", "back")
    assert proxy.cli("repair", "back").returncode == 0
    assert json.loads(proxy.cli("orphans", "--free", "--json").stdout)["freed"] == 8
    assert not redis.call("KEYS", "freed*")
    for key in ("back", "live"):
        assert as_dict(client.call("HGETALL", key)) == fields(500)


def test_a_deadline_is_no_evidence_once_the_marker_has_left(redis, proxy, client):
    split(client, {"tmp": fields(500)})
    redis.call("HSET", REGISTRY, "sweep", 2 ** 50)
    client.call("PEXPIRE", "tmp", 3000)
    deadline = client.call("PEXPIRETIME", "tmp")
    redis.batch([["RENAME", "tmp", "live"], ["PERSIST", "live"]])
    proxy.wait_for_log("the buckets of tmp in db 0 have no marker")
    wait_until(lambda: int(redis.call("TIME")[0]) * 1000 > deadline + 1000)
    assert as_dict(client.call("HGETALL", "live")) == fields(500)


@pytest.mark.parametrize("tail", [b"1", b"", b"0000"])
@pytest.mark.parametrize("victim", ["there", "deleted"])
def test_a_forged_marker_reaches_nothing(redis, proxy, client, tail, victim):
    split(client, {"secret": fields(2000)}, 32)
    prefix, before = prefix_of(redis, "secret"), sorted(redis.call("KEYS", "secret?*"))
    if victim == "deleted":
        redis.call("DEL", "secret")
    app = login(redis, proxy, "+@all", "~app:*")
    for key, layout in [("app:x", prefix + tail), ("app:y", prefix[:-2] + b"f:")]:
        app.call("XADD", key, "*", MARK, 1, "count", 2000, "layout", b"hash 5 1 10 " + layout)
        app.call("XGROUP", "CREATE", key, b"0" * 16 + b" " + layout, 0)
    sweep(redis)
    for key in ("app:x", "app:y"):
        for each in (app, client):
            for command in [["HGETALL", key], ["HGET", key, "f1"], ["HSET", key, "f", "v"]]:
                assert each.error(*command).split()[0] in ("WRONGTYPE", "UNSUPPORTED")
        assert app.pipeline([["TYPE", key], ["PEXPIRE", key, 10 ** 6]]) == ["stream", 1]
    assert app.call("DEL", "app:x") == 1
    sweep(redis)
    assert sorted(redis.call("KEYS", "secret?*")) == before
    run_job(client, "REPAIR", "secret")
    run_job(client, "MERGEALL")
    assert as_dict(redis.call("HGETALL", "secret")) == fields(2000)


def test_a_forged_agenda_deletes_nothing(redis, proxy, client):
    split(client, {"h": fields(100)})
    chore = b"1 8 1 x" + prefix_of(redis, "h")
    redis.batch([["HSET", REGISTRY, "sweep", 2 ** 50], ["DEL", "h"],
                 ["ZADD", MARK + b"agenda", 1, chore]])
    proxy.wait_for_log("the buckets of x in db 0 have no marker")
    assert len(buckets(redis)) == 8


def used(redis):
    return int(redis.info("memory")["used_memory"])


def test_a_merge_that_does_not_fit_is_refused_beforehand(redis, proxy, client):
    split(client, {"h": fields(60000)}, 1024)
    redis.call("CONFIG", "SET", "maxmemory", used(redis) * 3 // 2)
    for command in (["merge", "h"], ["merge", "--all"]):
        assert "does not fit under maxmemory" in proxy.cli(*command).stderr
    assert bucket_count(redis, "h") == 1024 and client.call("HSET", "h", "f", "v") == 1


def test_a_merge_moves_back_when_memory_fills(redis, client):
    split(client, {"h": fields(3000)})
    number = start_slow_move(client, "MERGE", "h")
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert "moved back" in wait_for_job(client, number)["message"]
    assert bucket_count(redis, "h") == 8 and as_dict(client.call("HGETALL", "h")) == fields(3000)


def test_a_move_is_steered_though_memory_is_full(redis, client):
    split(client, {"h": fields(3000)})
    number = start_slow_move(client, "SPLIT", "h", "BUCKETS", 64)
    redis.call("CONFIG", "SET", "maxmemory", 1)
    client.call("KEYWEIR", "JOB", number, "PAUSE")
    assert job(client, number)["state"] == "paused"
    client.call("KEYWEIR", "JOB", number, "CANCEL")
    assert wait_for_job(client, number)["state"] == "cancelled"
    assert bucket_count(redis, "h") == 8 and as_dict(client.call("HGETALL", "h")) == fields(3000)


def test_a_key_that_cannot_be_saved_from_eviction_goes_whole(redis, proxy, client):
    split(client, {"h": fields(60000)}, 1024)
    redis.call("CONFIG", "SET", "maxmemory", used(redis) * 3 // 2,
               "maxmemory-policy", "allkeys-lru")
    proxy.wait_for_log("the split key h in db 0 was evicted whole")
    assert client.pipeline([["EXISTS", "h"], ["HGETALL", "h"]]) == [0, []]
    wait_until(lambda: not redis.call("KEYS", "h?*"), "its memory")


def test_a_rescue_that_meets_eviction_ends_the_key_whole(redis, proxy, client):
    split(client, {"h": fields(3000)})
    name = prefix_of(redis, "h") + b"7"
    client.call("KEYWEIR", "JOB", start_slow_move(client, "MERGE", "h"), "PAUSE")
    redis.batch([["CONFIG", "SET", "maxmemory", "1gb", "maxmemory-policy", "allkeys-lru"],
                 ["DEL", name]])
    assert "evicted whole" in run_job(client, "MERGE", "h", state="failed")["message"]
    assert client.call("EXISTS", "h") == 0


def test_a_deadline_that_no_proxy_watched_waits_for_a_sweep(redis, proxy, client):
    split(client, {"tmp": fields(500), "expired": fields(500)})
    deadline = int(redis.call("TIME")[0]) * 1000 + 4000
    client.pipeline([["PEXPIREAT", key, deadline] for key in ("tmp", "expired")])
    proxy.stop()
    redis.batch([["RENAME", "tmp", "live"], ["PERSIST", "live"]])
    wait_until(lambda: not redis.call("EXISTS", "expired"))
    proxy.start()
    wait_until(lambda: not redis.call("KEYS", "expired*"), "the buckets to go")
    assert as_dict(proxy.client().call("HGETALL", "live")) == fields(500)


def test_the_buckets_of_an_evicted_marker_go(redis, client):
    split(client, {"h": fields(60000)}, 1024)
    redis.call("CONFIG", "SET", "maxmemory", used(redis) * 6 // 5,
               "maxmemory-policy", "volatile-lru")
    client.call("EXPIRE", "h", 1000)
    assert client.call("HLEN", "h") == 60000
    filler, names = redis.client(), itertools.count()
    wait_until(lambda: filler.pipeline(["SET", next(names), "x" * 2000] for _ in range(20))
               and not redis.call("EXISTS", "h"), "the eviction")
    wait_until(lambda: not buckets(redis), "the buckets to go")


def test_a_split_that_takes_memory_is_refused_or_turned_round(redis, client):
    fill(redis, "h", fields(30000, "a long name" * 5))
    redis.call("CONFIG", "SET", "maxmemory", used(redis) * 6 // 5)
    refused = run_job(client, "SPLIT", "h", "BUCKETS", 30000, state="failed")
    assert "does not fit under maxmemory" in refused["message"]
    redis.call("CONFIG", "SET", "maxmemory", "1gb")
    number = start_slow_move(client, "SPLIT", "h", "BUCKETS", 30000)
    wait_until(lambda: int(redis.call("HGET", *redis.call("KEYS", "*}job"), "grown")) > 2 ** 16)
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert "moved back" in wait_for_job(client, number)["message"]
    assert as_dict(redis.call("HGETALL", "h")) == fields(30000, "a long name" * 5)


def test_repair_finds_the_bucket_count_of_a_sparse_key_with_no_record(redis, client):
    split(client, {"h": fields(10)}, 1000)
    redis.call("DEL", prefix_of(redis, "h") + b"owner", "h")
    run_job(client, "REPAIR", "h")
    assert client.call("HMGET", "h", *fields(10)) == list(fields(10).values())


def test_no_snapshot_of_an_emptied_marker(redis, proxy, client, tmp_path):
    split(client, {"h": fields(10)}, 30000)
    redis.call("XTRIM", "h", "MAXLEN", 0)
    assert "keyweir repair" in proxy.cli("delete", "h", "--snapshot", tmp_path / "file").stderr
    run_job(client, "REPAIR", "h")
    assert client.call("HLEN", "h") == 10


def test_a_marker_that_is_copied_to_another_db_is_damaged_there(redis, client):
    split(client, {"h": fields(100)})
    redis.call("COPY", "h", "h", "DB", 1)
    client.call("SELECT", 1)
    assert client.error("HGET", "h", "f1").startswith("DAMAGED")
