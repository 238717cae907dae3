"""max-value, max-item and max-message."""
import pytest

from limits_helpers import STRING_LIMIT, TYPES, fill, limits, listed, metric, passed, refused
from support import encode

BIG = "x" * 10241


@pytest.fixture
def proxy(new_proxy):
    return new_proxy(STRING_LIMIT)


def test_a_refusal_takes_its_place_in_the_pipeline(redis, client):
    replies = client.pipeline([("SET", "LOADING", "x" * 10240), ("SET", "LOADING", BIG),
                               ("STRLEN", "LOADING"), ("MSET", "a", 1, "b", BIG)])
    error = "TOOBIG Value too large: 10241 bytes, but max-value is 10240 bytes in rule defaults"
    assert replies == ["OK", error, 10240, error]
    assert redis.call("KEYS", "*") == [b"LOADING"]


def test_strings_alone_can_be_limited(proxy, client):
    assert client.pipeline([("RPUSH", "l", BIG), ("HSET", "h", "f", BIG), ("PUBLISH", "c", BIG),
                            ("EVAL", f"return 1 --{BIG}", 0, BIG)]) == [1, 1, 0, 1]
    assert metric(proxy, "observed_max_item") == 3
    assert metric(proxy, "observed_max_message") == 1


def test_a_huge_value_is_discarded_as_it_arrives(redis, proxy, client):
    client.call("SET", "k", "old")
    client.write(b"*5\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n" % (256 << 20))
    for _ in range(256):
        client.write(b"x" * (1 << 20))
    client.write(b"\r\n$2\r\nEX\r\n$1\r\n9\r\n" + encode("GET", "k"))
    assert refused(client.read(), f"Value too large: {256 << 20} bytes")
    assert client.read() == b"old"
    assert proxy.sanitized or proxy.memory("VmHWM") < 32 << 20
    assert metric(proxy, "refused") == 1


@pytest.mark.parametrize("size", [20_000, 5_000_000])
def test_a_refusal_aborts_the_transaction(redis, client, size):
    replies = client.pipeline([("MULTI",), ("SET", "a", 1), ("SET", "b", "x" * size),
                               ("SET", "c", 1), ("EXEC",), ("PING",)])
    assert replies[:2] == ["OK", "QUEUED"] and refused(replies[2]) and replies[3] == "QUEUED"
    assert replies[4].startswith("EXECABORT") and replies[5] == "PONG"
    assert redis.call("DBSIZE") == 0


def test_what_is_already_large_can_be_read_moved_and_removed(redis, new_proxy):
    client = new_proxy(limits(max_value=100)).client()
    redis.call("SADD", "s", BIG)
    redis.call("RPUSH", "l", BIG)
    redis.call("SET", "k", BIG)
    assert client.pipeline([
        ("SISMEMBER", "s", BIG), ("SMOVE", "s", "t", BIG), ("SREM", "t", BIG),
        ("LINSERT", "l", "AFTER", BIG, "a"), ("LREM", "l", 0, BIG), ("RENAME", "k", "j"),
        ("SETRANGE", "j", 10000, "y"), ("SETBIT", "j", 8 * 10241 - 1, 0), ("APPEND", "j", ""),
        ("SET", "j", "small")]) == [1, 1, 1, 2, 1, "OK", 10241, 0, 10241, "OK"]


@pytest.mark.parametrize("size", [200, 200_000])
def test_a_large_name_that_exists_can_be_updated(redis, new_proxy, size):
    client = new_proxy(limits(max_item=100, max_elements=2)).client()
    old, new = "x" * size, "y" * size
    redis.call("ZADD", "z", 1, old)
    redis.call("HSET", "h", old, 1)
    assert client.pipeline([
        ("ZADD", "z", "XX", 2, old, 2, new), ("ZINCRBY", "z", 1, old), ("HINCRBY", "h", old, 1),
        ("HSET", "h", old, 5, "small", 1)]) == [0, b"3", 2, 1]
    assert passed(client.pipeline([
        ("ZADD", "z", 1, old, 1, new), ("HSET", "h", old, new), ("HSET", "h", old, 1, "third", 1),
        ("ZREM", "z", old), ("ZADD", "z", 1, old)])) == 1


def test_rules_choose_the_limit(new_proxy):
    client = new_proxy("""
        [defaults]
        max-value = 10
        [rule roomy]
        match = big:*
        max-value = 100
        [rule other-db]
        db = 1
        max-value = off
        """).client()
    value = "x" * 50
    assert client.call("MSET", "big:a", value, "b", 1) == "OK"
    assert "rule roomy" in client.error("SET", "big:a", value * 3)
    assert "rule defaults" in client.error("MSET", "big:a", value, "b", value)
    assert client.call("EVAL", "return 1", 2, "b", "big:a", value) == 1
    assert refused(client.error("EVAL", "return 1", 1, "b", value))
    replies = client.pipeline([("MULTI",), ("SELECT", 1), ("SET", "b", BIG), ("EXEC",)])
    assert replies[3] == ["OK", "OK"]


@pytest.mark.parametrize("fits, too_far", [
    (("SETRANGE", "k", 10239, "a"), ("SETRANGE", "k", 10239, "ab")),
    (("SETBIT", "k", 81919, 1), ("SETBIT", "k", 81920, 0)),
    (("BITFIELD", "k", "SET", "u8", "#10239", 1, "GET", "u8", 1 << 30),
     ("BITFIELD", "k", "INCRBY", "u8", 81913, 1)),
])
def test_an_offset_implies_a_size(redis, client, fits, too_far):
    assert refused(client.error(*too_far), "Value too large: 10241 bytes")
    assert redis.call("EXISTS", "k") == 0
    assert passed(client.pipeline([fits, too_far])) == 1
    assert redis.call("STRLEN", "k") == 10240


def test_appends_stop_exactly_at_the_limit(redis, client):
    redis.call("SET", "k", "x" * 240)
    assert passed(client.pipeline([("APPEND", "k", "x" * 10)] * 1020)) == 1000
    assert client.pipeline([("SET", "k", "x"), ("APPEND", "k", "x")]) == ["OK", 2]
    for write in (("SET", "k", "x" * 10240), ("SETRANGE", "k", 10239, "x")):
        replies = client.pipeline([("DEL", "k"), ("APPEND", "k", "x"), write, ("APPEND", "k", "x")])
        assert passed(replies) == 3


def test_appends_in_a_transaction_count_what_it_sets(redis, client):
    replies = client.pipeline([("MULTI",), ("SET", "k", "x" * 10239), ("APPEND", "k", "x"),
                               ("EXEC",), ("APPEND", "k", "x")])
    assert replies[3] == ["OK", 10240] and refused(replies[4])
    replies = client.pipeline([("MULTI",), ("SET", "k", "x"), ("APPEND", "k", "x" * 10239),
                               ("APPEND", "k", "x"), ("EXEC",)])
    assert replies[2] == "QUEUED" and refused(replies[3])


@pytest.mark.versions
@pytest.mark.parametrize("kind", TYPES)
@pytest.mark.parametrize("count", [20, 700])
def test_restore_is_judged_by_what_it_holds(redis, new_proxy, kind, count):
    client = new_proxy(limits(max_value=10, max_item=40, max_elements=count)).client()
    for elements, value, error in ((count, "v" * 30, None), (count, "", None),
                                   (count + 1, "", f"Collection too large: {count + 1} elements"),
                                   (count + 1, "v" * 30, "Collection too large"),
                                   (2, "v" * 41, "Value"), (2, "v" * 50000, "Value")):
        redis.call("DEL", "source", "k")
        fill(redis, kind, "source", elements, value)
        if kind == "hash" and redis.version >= (8,) and value:
            redis.call("HEXPIRE", "source", 1000, "FIELDS", 1, 0)
        [reply] = client.pipeline([("RESTORE", "k", 0, redis.call("DUMP", "source"))])
        assert refused(reply, error) if error else reply == "OK", (elements, len(value), reply)


def test_observing_counts_each_value_once_and_refuses_none(new_proxy):
    proxy = new_proxy(STRING_LIMIT, args=["--observe"])
    replies = proxy.client().pipeline([
        ("SET", "k", BIG), ("SET", "k", BIG * 500), ("SET", "k", BIG[1:]), ("APPEND", "k", "x"),
        ("APPEND", "k", BIG), ("SETBIT", "b", 1 << 20, 1), ("MSET", "m", BIG, "n", BIG)])
    assert passed(replies) == 7
    assert (metric(proxy, "observed_max_value"), metric(proxy, "refused")) == (6, 0)
    assert listed(proxy, "REJECTS")[b"k"][b"observed"] == 4


@pytest.mark.versions
def test_with_no_policy_nothing_is_refused_and_all_is_reported(redis, new_proxy):
    proxy = new_proxy()
    redis.call("SET", "dumped", BIG)
    strings = [("SET", "set", BIG * 500), ("SETEX", "setex", 99, BIG), ("MSET", "mset", BIG),
               ("APPEND", "append", BIG), ("SETRANGE", "setrange", 1 << 20, "x"),
               ("SETBIT", "setbit", 1 << 24, 1), ("BITFIELD", "bitfield", "SET", "u8", 1 << 24, 1),
               ("RESTORE", "restore", 0, redis.call("DUMP", "dumped"))]
    others = [("RPUSH", "list", *[BIG] * 1100), ("SADD", "tags", *range(6000)),
              ("SADD", "tags", -1), ("SMEMBERS", "tags"), ("PUBLISH", "news", BIG),
              ("EVAL", "return 1", 0, BIG),
              ("MULTI",), ("SET", "queued", BIG), ("APPEND", "queued", BIG), ("EXEC",)]
    assert passed(proxy.client().pipeline(strings + others)) == len(strings + others)
    assert redis.call("GETBIT", "setbit", 1 << 24) == 1 and metric(proxy, "refused") == 0
    rejects = listed(proxy, "REJECTS")
    assert [rejects[key.encode()][b"limit"] for _, key, *_ in strings] == [b"max-value"] * 8
    assert rejects[b"setbit"][b"size"] == (1 << 21) + 1
