"""BIGKEYS, REJECTS, EXPLAIN, INFO and the log."""
import time

import pytest

from limits_helpers import (TYPES, add, fill, limits, listed, metric, passed,
                            wait_for_big_key)
from support import parse_info, wait_until

ODD_KEY = b"a\r\nb \x1b[31m,=\xff"


def explain(proxy, key):
    return proxy.client(protocol=3).call("KEYWEIR", "EXPLAIN", key)


def test_a_refusal_names_the_key_and_the_clients(redis, new_proxy):
    proxy = new_proxy(limits(max_value="10kb"))
    redis.call("ACL", "SETUSER", "shop", "on", ">hunter2", "~*", "+@all")
    busy, other = proxy.client(), proxy.client()
    busy.pipeline([("AUTH", "shop", "hunter2"), ("CLIENT", "SETNAME", "cart")])
    other.error("SET", ODD_KEY, "x" * 20000)
    busy.pipeline([("SETEX", ODD_KEY, 9, "x" * 30000)] * 2 + [("SET", "rare", "x" * 30000)])
    [(key, entry), _] = listed(proxy, "REJECTS").items()
    figures = [entry[name] for name in (b"refused", b"command", b"size", b"limit", b"rule")]
    assert (key, figures) == (ODD_KEY, [3, b"setex", 30000, b"max-value", b"defaults"])
    address = b"127.0.0.1:%d" % busy.socket.getsockname()[1]
    assert entry[b"clients"][0] == {b"addr": address, b"user": b"shop", b"name": b"cart",
                                    b"count": 2}
    assert [flat[:2] for flat in other.call("KEYWEIR", "REJECTS", 1)] == [[b"key", ODD_KEY]]
    escaped = r"key=a\x0d\x0ab\x20\x1b[31m\x2c\x3d\xff"
    info = parse_info(other.call("KEYWEIR", "INFO", "admission"))
    assert info["refused"] == "4" and info["rejected_key0"].startswith(escaped)
    assert b"name=cart" in explain(proxy, ODD_KEY)[b"rejects"]
    proxy.wait_for_log(f"refused set: {escaped}")
    assert "hunter2" not in proxy.log


def test_the_log_is_bounded(new_proxy):
    proxy = new_proxy(limits(max_value=1))
    started = time.monotonic()
    proxy.client().pipeline(("SET", key, "xx") for key in range(5000))
    proxy.wait_for_log("more lines about limits")
    assert proxy.log.count("refused set") <= 5 * (time.monotonic() - started + 2)
    assert len(listed(proxy, "REJECTS")) == 1024


def test_an_observed_collection_is_counted_and_listed(redis, new_proxy):
    proxy = new_proxy(limits(max_elements="100 observe"))
    client = proxy.client()
    for kind in TYPES:
        assert passed(client.pipeline(add(kind, kind, i) for i in range(150))) == 150
    client.pipeline([("HSET", "small", "f", 1)] * 500)
    for kind in TYPES:
        entry = wait_for_big_key(proxy, kind.encode())
        assert (entry[b"type"], entry[b"elements"]) == (kind.encode(), 150) and entry[b"bytes"]
    assert 0 < metric(proxy, "observed_max_elements") <= 250
    assert b"over=max-elements" in explain(proxy, "set")[b"size"]
    redis.call("DEL", "set")
    redis.call("LTRIM", "list", 0, 9)
    assert set(listed(proxy, "BIGKEYS")) == {b"hash", b"zset", b"stream"}


def test_the_default_limits_find_a_growing_key(proxy, client):
    client.pipeline(("SADD", "k", i) for i in range(6000))
    client.pipeline(("RPUSH", "heavy", "x" * 10000) for _ in range(1200))
    client.call("EVAL", "for i = 1, 20000 do redis.call('hset', KEYS[1], i, i) end", 1, "made")
    assert wait_for_big_key(proxy, b"k")[b"limit"] == b"max-elements"
    assert wait_for_big_key(proxy, b"heavy")[b"limit"] == b"max-bytes"
    assert wait_for_big_key(proxy, b"made")[b"elements"] == 20000
    wait_until(lambda: metric(proxy, "observed_max_bytes"), "the count")


@pytest.mark.parametrize("protocol", [2, 3])
def test_replies_show_big_keys(redis, proxy, protocol):
    redis.call("SET", "text", "x" * 20000)
    for key, count in (("read", 5001), ("counted", 5001), ("modest", 5000)):
        fill(redis, "hash", key, count)
    redis.call("RPUSH", "pushed", *range(5000))
    proxy.client(protocol=protocol).pipeline([
        ("LPUSH", "pushed", 1),
        ("GET", "text"), ("HGETALL", "read"), ("HLEN", "counted"), ("HGETALL", "modest")])
    assert metric(proxy, "bigkeys_found") == 4
    found = listed(proxy, "BIGKEYS")
    assert set(found) == {b"text", b"read", b"counted", b"pushed"}
    assert (found[b"text"][b"bytes"], found[b"read"][b"source"]) == (20000, b"reply")


def test_what_cannot_be_foreseen_is_found_afterwards(redis, new_proxy):
    proxy = new_proxy(limits(max_elements=10, max_value=100))
    fill(redis, "set", "source", 20)
    assert passed(proxy.client().pipeline([
        ("SUNIONSTORE", "union", "source"), ("SORT", "source", "ALPHA", "STORE", "sorted"),
        ("ZUNIONSTORE", "scored", 1, "source"), ("COPY", "source", "copy"),
        ("EVAL", "redis.call('set', KEYS[1], string.rep('x', 101))", 1, "scripted")])) == 5
    for key in (b"union", b"sorted", b"scored", b"copy", b"scripted"):
        assert wait_for_big_key(proxy, key)[b"clients"]
    proxy.wait_for_log("found a big set: key=union")
