"""What version 1 stored, written out byte for byte. None of it may ever be changed."""
import pytest

from split_helpers import (REGISTRY, as_dict, bucket_count, buckets, marker, run_job, scan_all,
                           sweep)
from support import wait_until

HASH = "user:1:~keyweir~:{DNKI}5e1d0547364d1912:"
SET = "{t}s:~keyweir~:00000000000000cc:"
OLD, NEW = "h:~keyweir~:{BBGH}00000000000000aa:", "h:~keyweir~:{BBGH}00000000000000bb:"
GONE = "gone:~keyweir~:{OGD@}00000000000000dd:"
VERSION_1 = [
    ["HSET", ":~keyweir~:registry", "version", "1", "stamp", "8c1f0a37d2b94e65",
     "born", "03b7e9d1c45a2f68", "sweep", "1125899906842624",
     "p:user:*", "1767225600000", "k:{t}s", "1767225600000", "k:h", "1767225600000"],
    # A hash under a rule, with a deadline.
    ["XADD", "user:1", "1767225601000-0", ":~keyweir~:", "1", "count", "3",
     "layout", "hash 3015 0 4 " + HASH],
    ["PEXPIREAT", "user:1", "4000000000000"],
    ["HSET", HASH + "2", "name", "Ada"],
    ["HSET", HASH + "0", "mail", "ada@example.com", "", "empty"],
    # A set that was sized automatically.
    ["XADD", "{t}s", "1767225602000-7", ":~keyweir~:", "1", "count", "2",
     "layout", "set 8191 192 2 " + SET],
    ["SADD", SET + "1", "a"],
    ["SADD", SET + "0", "d"],
    # A hash whose split is paused half way.
    ["XADD", "h", "1767225603000-0", ":~keyweir~:", "1", "count", "2",
     "layout", "hash 5 1 7 " + NEW, "old", "0 " + OLD],
    ["HSET", OLD + "0", "waiting", "w"],
    ["HSET", NEW + "5", "123456789", "m"],
    ["HSET", "h:~keyweir~:{BBGH}job", "tag", "5", "id", "4711", "pace", "adaptive", "total", "2",
     "old-sizing", "0", "moved", "1", "position", "0", "cursor", "0", "owner", "1",
     "beat", "1767225603000", "paused", "1"],
    # The last bucket of a key that has expired.
    ["HSET", GONE + "1", "f", "v"],
    ["ZADD", ":~keyweir~:agenda", "1767225604000", "1 0 1 h", "1767225604000", "1 2 4 gone" + GONE],
]
USER = {b"name": b"Ada", b"mail": b"ada@example.com", b"": b"empty"}
HALF_SPLIT = {b"waiting": b"w", b"123456789": b"m"}


@pytest.fixture
def client(redis, new_proxy):
    redis.batch(VERSION_1)
    return new_proxy().client()


@pytest.mark.versions
def test_version_1_opens(redis, client):
    for key, content in [("user:1", USER), ("h", HALF_SPLIT)]:
        assert client.call("HMGET", key, *content) == list(content.values())
        assert as_dict(scan_all(client, "HSCAN", key)) == content
    assert client.call("SMISMEMBER", "{t}s", "a", "b", "d") == [1, 0, 1]
    assert sorted(client.call("KEYS", "*")) == [b"h", b"user:1", b"{t}s"]
    wait_until(lambda: not redis.call("EXISTS", GONE + "1"), "the agenda to be followed")
    wait_until(lambda: client.pipeline([["KEYWEIR", "JOB", 4711, "RESUME"]]) == ["OK"], "the job")
    wait_until(lambda: bucket_count(redis, "h") == 7, "the move")

    for key in ("user:1", "h", "{t}s"):
        run_job(client, "MERGE", key)
    assert [as_dict(redis.call("HGETALL", key)) for key in ("user:1", "h")] == [USER, HALF_SPLIT]
    assert redis.call("PEXPIRETIME", "user:1") == 4 * 10 ** 12
    assert sorted(redis.call("SMEMBERS", "{t}s")) == [b"a", b"d"] and not buckets(redis)


@pytest.mark.versions
def test_a_move_of_version_1_takes_writes_and_is_merged(redis, client):
    writes = [["HSET", "h", "waiting", "changed", "added", "a"], ["HDEL", "h", "123456789"],
              ["HLEN", "h"], ["SADD", "{t}s", "a", "b"], ["SREM", "{t}s", "d"]]
    assert client.pipeline(writes) == [1, 1, 2, 1, 1]
    assert as_dict(redis.call("HGETALL", OLD + "0")) == {b"waiting": b"changed"}
    assert marker(redis, "h")[b"old"] == b"0 " + OLD.encode()
    run_job(client, "MERGEALL")
    assert sorted(redis.call("KEYS", "*")) == [b"h", b"user:1", b"{t}s"]
    assert as_dict(redis.call("HGETALL", "h")) == {b"waiting": b"changed", b"added": b"a"}
    assert sorted(redis.call("SMEMBERS", "{t}s")) == [b"a", b"b"]


def test_writes_keep_to_version_1(redis, client):
    assert client.call("HSET", "user:1", "123456789", "new") == 1
    assert redis.call("HGET", HASH + "2", "123456789") == b"new"
    assert redis.call("XLEN", "user:1") == 1
    assert list(marker(redis, "user:1").items()) == [
        (b":~keyweir~:", b"1"), (b"count", b"4"), (b"layout", b"hash 3015 0 4 " + HASH.encode())]


def test_a_pattern_gives_way_to_the_names_of_its_keys(redis, client):
    wait_until(lambda: sweep(redis) or not redis.call("HEXISTS", REGISTRY, "p:user:*"))
    assert redis.call("HEXISTS", REGISTRY, "k:user:1")
    assert redis.call("HGET", HASH + "owner", "key") == b"user:1"
    assert as_dict(client.call("HGETALL", "user:1")) == USER
