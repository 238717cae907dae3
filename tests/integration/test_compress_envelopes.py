"""A compressed value names itself, so reads and merge --all need no rule and no registry."""
import hashlib
import random
import socket
import struct
import threading
import time
import zlib

import pytest
from bigkeys_helpers import cli, hidden, refusal
from split_helpers import REGISTRY, wait_for_job
from support import free_port, key_slot, wait_until

OPEN = "[defaults]\nmax-value = off\n"
RULE = "[rule pages]\nmatch = z:*\ncompress = 1kb\n"
TEXT = b"".join(b'{"id":%d,"name":"widget"},' % (i % 50) for i in range(400))
LARGE = random.Random(1).randbytes(700000)


def envelope(key, value=TEXT):
    seal = b"\xffKWZ" + hashlib.sha1(key.encode()).hexdigest()[:12].encode()
    return seal + b"1z" + struct.pack(">I", len(value)) + zlib.compress(value)


def plant(server, *keys, value=TEXT):
    server.batch([("SET", key, envelope(key, value)) for key in keys])


@pytest.mark.versions
@pytest.mark.parametrize("protocol", [2, 3])
def test_every_read_opens_a_value_that_nothing_lists(redis, new_proxy, protocol):
    client = new_proxy().client(protocol=protocol)
    redis.batch([("SET", "other", envelope("k")), ("HSET", "hash", "k", envelope("hash"))])
    plant(redis, "declared")
    script = "return {1, {redis.call('GET', KEYS[2])}, {}}"
    assert client.call("EVAL", script, 2, "no", "declared") == [1, [TEXT], []]
    for command, reply in [(("GET", "k"), TEXT), (("GETEX", "k", "EX", 99), TEXT),
                           (("GETDEL", "k"), TEXT), (("GETSET", "k", 1), TEXT),
                           (("SET", "k", 1, "GET"), TEXT),
                           (("MGET", "no", "k", "other"), [None, TEXT, envelope("k")]),
                           (("HGET", "hash", "k"), envelope("hash"))]:
        for before, after in [([], []), ([("PING",)], [("PING",)]),
                              ([("WATCH", "w")], [("UNWATCH",)])]:
            plant(redis, "k")
            assert client.pipeline([*before, command, *after])[len(before)] == reply
        plant(redis, "k")
        assert client.pipeline([("MULTI",), ("PING",), command, ("EXEC",)])[-1] == ["PONG", reply]
        plant(redis, "k")
        assert [client.call(*each) for each in [("MULTI",), command, ("EXEC",)]][-1] == [reply]
    assert not hidden(redis)


def test_a_reply_that_is_already_on_its_way_to_the_client(redis, new_proxy):
    client = new_proxy(OPEN).client()
    redis.batch([("SET", "large", LARGE), ("RPUSH", "list", LARGE, envelope("a"), envelope("b"))])
    plant(redis, "a", "b")
    plant(redis, "huge", value=LARGE)
    many = ("MGET", "large", "a", "no", "huge", "large", "b")
    values = [LARGE, TEXT, None, LARGE, LARGE, TEXT]
    listed = [LARGE, envelope("a"), envelope("b")]
    assert client.pipeline([("GET", "huge"), many, ("GET", "a")]) == [LARGE, values, TEXT]
    for queued, results in [([many, ("GET", "b")], [values, TEXT]),
                            ([("MGET", "large"), ("GET", "a"), many], [[LARGE], TEXT, values]),
                            ([("GET", "large"), *[("GET", "a")] * 70], [LARGE, *[TEXT] * 70]),
                            ([("GET", "large"), ("GET", "no"), ("LRANGE", "list", 0, -1),
                              ("GET", "b")], [LARGE, None, listed, TEXT])]:
        assert client.pipeline([("MULTI",), *queued, ("EXEC",)])[-1] == results
        assert [client.call(*each) for each in [("MULTI",), *queued, ("EXEC",)]][-1] == results
    nested = [("MULTI",), many, ("MULTI",), ("EXEC",)]
    direct = redis.client().pipeline(nested)[-1]  # Valkey aborts it, and Redis does not
    assert client.pipeline(nested)[-1] == ([values] if isinstance(direct, list) else direct)
    assert client.pipeline([("WATCH", "w"), many, ("PING",)]) == ["OK", values, "PONG"]


def test_a_value_that_arrives_a_few_bytes_at_a_time(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()
    plant(redis, "a", value=b"a" * 100)
    redis.call("SET", "short", b"\xffKW")
    assert client.call("GET", "short") == b"\xffKW"

    def trickle(link, data):
        link.client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for byte in data:
            link.answer(bytes([byte]))
            time.sleep(0.001)
        return b""
    relay.on_reply = trickle
    assert client.pipeline([("GET", "a"), ("MGET", "short", "a"), ("GET", "short")]) == [
        b"a" * 100, [b"\xffKW", b"a" * 100], b"\xffKW"]


def test_a_cluster(cluster, new_proxy):
    client, keys = new_proxy(backend=cluster).client(), [f"k{i}" for i in range(9)]
    for key in keys:
        plant(cluster.owner(key), key)
    assert client.call("MGET", *keys) == [TEXT] * 9
    assert client.pipeline([("MULTI",), ("GET", "k1"), ("EXEC",)])[2] == [TEXT]


@pytest.mark.threaded
@pytest.mark.parametrize("action", ["cache", "copies"])
def test_a_hot_value_that_nothing_lists(redis, new_proxy, action):
    client = new_proxy(f"[defaults]\nhot-qps = 100\nhot-window = 200ms\nhot-action = {action}"
                       ).client()
    redis.call("SET", "k", "plain")

    def relieved(value):
        assert set(client.pipeline([("GET", "k")] * 50)) == {value}
        return b"action=" + action.encode() in client.call("KEYWEIR", "INFO", "hotkeys")
    wait_until(lambda: relieved(b"plain"), "relief")
    plant(redis, "k")
    for _ in range(20):
        relieved(TEXT)


def test_a_value_that_was_migrated_to_a_redis_with_the_same_rule(redis, new_redis, new_proxy):
    target = new_redis()
    new_proxy(RULE).client().call("SET", "z:a", TEXT)
    redis.call("MIGRATE", target.host, target.port, "z:a", 0, 5000)
    stored = target.call("GET", "z:a")
    client = new_proxy(RULE, backend=target).client()
    replies = client.pipeline([("APPEND", "z:a", "x"), ("STRLEN", "z:a"),
                               ("GETRANGE", "z:a", 2, 9), ("GET", "z:a")])
    assert replies[0].startswith("UNSUPPORTED") and replies[1:] == [len(TEXT), TEXT[2:10], TEXT]
    assert target.call("GET", "z:a") == stored != TEXT
    wait_until(lambda: target.call("HEXISTS", REGISTRY, "z:z:*"), "the pattern, for other proxies")


def test_an_application_s_lookalike_needs_no_rule(client):
    mine = envelope("k")
    assert client.pipeline([("SET", "k", mine), ("STRLEN", "k"), ("GET", "k")]) == [
        "OK", len(mine), mine]


def test_a_forged_envelope_harms_only_its_own_key(redis, client):
    plant(redis, "7", "good")
    redis.batch([("SET", "secret", "s"), ("SET", "thief", envelope("secret")), ("RPUSH", "l", 1)])
    assert client.call("MGET", "7", "thief") == [TEXT, envelope("secret")]
    whole = envelope("bad")
    for damaged in [whole[:16], whole[:20], whole[:-1], whole + b"x", whole[:16] + b"9z",
                    whole[:18] + b"\xff" * 4 + whole[22:]]:
        redis.call("SET", "bad", damaged)
        replies = client.pipeline([("GET", "bad"), ("MULTI",), ("MGET", "good", "bad"),
                                   ("GET", "good"), ("EXEC",)])
        assert "damaged" in replies[0] and "damaged" in replies[4][0] and replies[4][1] == TEXT
    assert client.call("SORT", "l", "GET", "*") == [None] and not hidden(redis)


def test_one_reply_inflates_only_so_far(redis, client):
    plant(redis, "bomb", value=bytes(60 << 20))
    assert client.error("MGET", *["bomb"] * 5).startswith("TOOBIG")


def test_merge_all_finds_values_that_nothing_lists(redis, proxy):
    direct = redis.client()
    direct.pipeline([("SET", "a", envelope("a")), ("SELECT", 2), ("SET", "b", envelope("b"))])
    assert cli(proxy, "merge", "--all")["compressed_values"] == 2
    assert [redis.call("GET", "a"), direct.call("GET", "b")] == [TEXT, TEXT]


def test_merge_all_fails_while_a_slot_moves(cluster, new_proxy):
    proxy = new_proxy(RULE, backend=cluster)
    proxy.client().call("SET", "z:a", TEXT)
    proxy.reload("")
    slot, source = key_slot("z:a"), cluster.owner("z:a")
    target = next(node for node in cluster.primaries if node is not source)
    cluster.open_slot(slot, source, target)
    try:
        cluster.move_keys(["z:a"], source, target)
        assert "a slot moved" in refusal(proxy, "merge", "--all")
        assert cluster.owner(REGISTRY).call("HEXISTS", REGISTRY, "z:z:*")
        assert "incomplete" in [each["check"] for each in cli(proxy, "scan")["health"]]
    finally:
        cluster.finish_slot(slot, source, target)
        cluster.move_slot(slot, target, source)
        cluster.wait_until_settled()
    assert cli(proxy, "merge", "--all")["compressed_values"] == 1
    assert source.call("GET", "z:a") == TEXT


def before_request(relay, word, act):
    """Calls act() once, just before Redis gets a request with the word."""
    done = threading.Event()

    def intercept(_, data):
        if word in data and not done.is_set():
            done.set()
            act()
        return data
    relay.on_request = intercept


@pytest.mark.parametrize("upheaval", ["swap", "failover"])
def test_a_change_that_is_undone_during_a_walk(redis, new_relay, new_proxy, upheaval):
    commands = {"swap": [("SWAPDB", 0, 1)] * 2,
                "failover": [("REPLICAOF", "127.0.0.1", free_port()), ("REPLICAOF", "NO", "ONE")]}
    relay, direct = new_relay(redis), redis.client()
    proxy = new_proxy(backend=relay)
    plant(redis, "a")

    def checks():
        return [each["check"] for each in cli(proxy, "scan")["health"]]
    assert "incomplete" not in checks()
    before_request(relay, b"SCAN", lambda: direct.pipeline(commands[upheaval]))
    assert "incomplete" in checks()


@pytest.mark.parametrize("policy", ["noeviction", "allkeys-lru"])
def test_merge_all_checks_its_room_first(redis, proxy, policy):
    keys = [f"k{i}" for i in range(40)]
    plant(redis, *keys, value=TEXT * 50)
    used = int(redis.info("memory")["used_memory"])
    redis.call("CONFIG", "SET", "maxmemory", used + (10 << 20), "maxmemory-policy", policy)
    assert "maxmemory leaves room" in refusal(proxy, "merge", "--all")
    assert redis.call("MGET", *keys) == [envelope(key, TEXT * 50) for key in keys]


def test_merge_all_stops_before_maxmemory(redis, new_relay, new_proxy):
    relay, direct, keys = new_relay(redis), redis.client(), [f"k{i}" for i in range(40)]
    proxy = new_proxy(OPEN, backend=relay)
    plant(redis, *keys, value=TEXT * 50)
    most = int(redis.info("memory")["used_memory"]) + (10 << 20)
    before_request(relay, b"~:expand", lambda: direct.call(
        "CONFIG", "SET", "maxmemory", most, "maxmemory-policy", "allkeys-lru"))
    assert "maxmemory leaves room" in refusal(proxy, "merge", "--all")
    assert redis.info("stats")["evicted_keys"] == "0" and redis.call("EXISTS", *keys) == 40


def test_merge_all_can_be_cancelled_while_it_expands(redis, new_relay, new_proxy):
    relay, keys = new_relay(redis), [f"k{i}" for i in range(40)]
    proxy = new_proxy(OPEN, backend=relay)
    client = proxy.client()
    plant(redis, *keys, value=TEXT * 50)
    relay.hold_replies_from(b"~:expand")
    number = client.call("KEYWEIR", "MERGEALL")
    relay.link_with(b"~:expand")
    client.call("KEYWEIR", "JOB", number, "CANCEL")
    relay.release()
    assert wait_for_job(client, number)["state"] == "cancelled"
    assert sum(redis.call("STRLEN", key) < len(TEXT) for key in keys) > 30
    assert client.call("MGET", *keys) == [TEXT * 50] * 40


def test_a_damaged_value_does_not_keep_later_dbs_compressed(redis, new_proxy):
    direct = redis.client()
    direct.pipeline([("SET", "bad", envelope("bad") + b"damage"), ("SELECT", 3),
                     ("SET", "sound", envelope("sound"))])
    error = refusal(new_proxy(), "merge", "--all")
    assert "db 0 is not clear: the compressed value of bad" in error
    assert direct.call("GET", "sound") == TEXT
