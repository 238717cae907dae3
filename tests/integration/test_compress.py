"""compress = SIZE."""
import random
import struct
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from bigkeys_helpers import cli, hidden, refusal
from split_helpers import REGISTRY
from support import key_slot, wait_until

RULE = "[rule pages]\nmatch = z:*\ncompress = 1kb\n"
TEXT = b"".join(b'{"id":%d,"name":"widget"},' % (i % 50) for i in range(4000))
HUGE = b"a" * 5000000
NOISE = random.Random(1).randbytes(20000)


@pytest.fixture
def proxy(new_proxy):
    return new_proxy(RULE)


def test_max_value_judges_the_stored_size(redis, new_proxy):
    client = new_proxy("[defaults]\nmax-value = 10kb\n" + RULE).client()
    client.call("MSET", "z:text", TEXT, "z:small", "x" * 1024, "z:huge", HUGE, "z:n", NOISE[:9000])
    assert redis.call("STRLEN", "z:text") < 1000
    assert redis.call("MGET", "z:small", "z:n") == [b"x" * 1024, NOISE[:9000]]
    assert client.call("MGET", "z:huge", "no", "z:text", "z:small") == [
        HUGE, None, TEXT, b"x" * 1024]
    assert "20000 bytes" in client.error("SET", "z:text", NOISE)
    assert client.error("SET", "other", TEXT).startswith("TOOBIG")
    assert client.error("MSET", "z:a", TEXT, "other", TEXT).startswith("TOOBIG")
    assert client.call("GET", "z:text") == TEXT and not client.call("EXISTS", "z:a")


def test_an_application_s_bytes_are_never_taken_for_an_envelope(redis, client):
    client.call("SET", "z:a", TEXT)
    envelope = redis.call("GET", "z:a")
    redis.call("MSET", "z:direct", envelope, "direct", envelope)
    assert client.call("MGET", "z:direct", "direct") == [envelope] * 2
    for commands in [[("SET", "z:a", envelope)],
                     [("APPEND", "z:a", envelope[:9]), ("APPEND", "z:a", envelope[9:])],
                     [("SETRANGE", "z:a", 0, envelope)], [("COPY", "direct", "z:a")],
                     [("BITOP", "OR", "z:a", "direct")]]:
        client.pipeline([("DEL", "z:a"), *commands])
        assert client.pipeline([("GET", "z:a"), ("STRLEN", "z:a")]) == [envelope, len(envelope)]


def test_inflating_is_bounded(redis, proxy, client):
    client.call("SET", "z:a", TEXT)
    header, bomb = redis.call("GET", "z:a")[:18], zlib.compress(bytes(70 << 20), 1)
    for claimed in [100, 70 << 20, 2 ** 32 - 1]:
        redis.call("SET", "z:a", header + struct.pack(">I", claimed) + bomb)
        assert "damaged" in client.error("GET", "z:a")
    assert proxy.sanitized or proxy.memory("VmHWM") < 40 << 20
    assert client.call("SET", "z:a", TEXT) == "OK"


def test_scripts_and_sort_never_see_an_envelope(client):
    script = ("EVAL", "return redis.call('GET', KEYS[1])", 1)
    client.pipeline([("SET", "z:1", TEXT), ("SET", "z:2", "small"), ("RPUSH", "l", 1)])
    assert client.call(*script, "z:2") == b"small"
    assert client.error(*script, "z:1").startswith("UNSUPPORTED")
    assert client.pipeline([("SET", "z:2", TEXT), (*script, "z:2")])[1].startswith("UNSUPPORTED")
    assert client.pipeline([("MULTI",), ("SET", "z:3", TEXT), (*script, "z:3"),
                            ("EXEC",)])[-1].startswith("EXECABORT")
    assert client.error("SORT", "l", "GET", "z:*").startswith("UNSUPPORTED")
    assert client.call("SORT", "l", "GET", "y:*", "GET", "z:*->f") == [None, None]


def test_a_login_without_scripts(redis, client):
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~z:*", "+@string", "+@connection")
    client.call("AUTH", "app", "pw")
    replies = client.pipeline([("SET", "z:a", TEXT), ("GET", "z:a"), ("APPEND", "z:b", "x"),
                               ("STRLEN", "z:a"), ("GETRANGE", "z:a", 1, 4),
                               ("APPEND", "z:a", "x")])
    assert replies[:5] == ["OK", TEXT, 1, len(TEXT), TEXT[1:5]]
    assert replies[5].startswith("UNSUPPORTED")


def test_a_refusal_aborts_the_transaction(redis, client):
    client.call("SET", "z:old", TEXT)
    for key in ["z:old", "z:new"]:
        replies = client.pipeline([("MULTI",), ("SET", "z:new", TEXT), ("APPEND", key, "x"),
                                   ("SET", "other", 1), ("EXEC",)])
        assert replies[2].startswith("UNSUPPORTED") and replies[4].startswith("EXECABORT")
    assert not redis.call("EXISTS", "z:new", "other")
    replies = client.pipeline([("MULTI",), ("RENAME", "z:old", "z:new"), ("APPEND", "z:new", "x"),
                               ("EXEC",)])
    assert replies[1] == "QUEUED" and replies[3].startswith("EXECABORT")


def test_a_proxy_that_may_not_read_the_registry(redis, client, new_proxy):
    client.call("SET", "z:1", TEXT)
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~z:*", "+@all")
    redis.call("ACL", "SETUSER", "default", "resetkeys")
    other = new_proxy().client()
    other.call("AUTH", "app", "pw")
    assert other.call("MGET", "z:1", "z:2") == [TEXT, None]
    assert other.error("APPEND", "z:1", "x").startswith("UNSUPPORTED")


def libraries(server):
    return server.call("FUNCTION", "LIST")


@pytest.mark.versions
@pytest.mark.parametrize("upheaval, db", [([("SWAPDB", 0, 1)], 1), ([("DEL", REGISTRY)], 0),
                                          ([("MOVE", "z:a", 1)], 1), ([("FLUSHALL",)], 0)])
def test_a_proxy_without_the_rule_is_never_caught_out(redis, client, new_proxy, upheaval, db):
    client.call("SET", "z:a", TEXT)
    envelope, other = redis.call("GET", "z:a"), new_proxy().client()
    other.call("SELECT", db)
    if db:
        assert other.call("GET", "z:a") is None
    redis.batch(upheaval)
    if upheaval == [("FLUSHALL",)]:  # as a proxy that has yet to learn of it would write
        redis.call("SET", "z:a", envelope)
    if not db:  # nothing lists the pattern, so only a read can tell this proxy of the key
        assert other.call("GET", "z:a") == TEXT
    replies = other.pipeline([("GET", "z:a"), ("STRLEN", "z:a"), ("APPEND", "z:a", "x")])
    assert replies[:2] == [TEXT, len(TEXT)] and replies[2].startswith("UNSUPPORTED")


def test_a_swap_brings_no_unknown_pattern_to_db_0(redis, client, new_proxy):
    client.pipeline([("SELECT", 3), ("SET", "z:a", TEXT)])
    other = new_proxy().client()
    assert other.call("GET", "z:a") is None
    assert client.pipeline([("MULTI",), ("SWAPDB", 0, 3), ("EXEC",)])[2] == ["OK"]
    replies = other.pipeline([("STRLEN", "z:a"), ("APPEND", "z:a", "x"), ("GET", "z:a")])
    assert replies[::2] == [len(TEXT), TEXT] and replies[1].startswith("UNSUPPORTED")
    assert not libraries(redis)


SCRIPT = "return redis.call('APPEND', KEYS[1], 'x')"


class Racer:
    """Stores an envelope under z:a just before Redis gets the next request with a certain word."""

    def __init__(self, redis, new_relay, new_proxy, policy=""):
        relay, self.direct, self.armed = new_relay(redis), redis.client(), threading.Event()
        relay.on_request = self.intercept
        self.client = new_proxy(RULE + policy, backend=relay).client()
        self.client.call("SET", "z:a", TEXT)
        self.envelope = redis.call("GET", "z:a")
        self.client.call("SET", "z:a", "small")

    def arm(self, word):
        self.word = word
        self.armed.set()

    def intercept(self, _, data):
        if self.armed.is_set() and self.word in data:
            self.armed.clear()
            self.direct.call("SET", "z:a", self.envelope)
        return data


@pytest.mark.versions
@pytest.mark.parametrize("policy", ["", "buckets = auto"])
def test_a_set_just_before_a_command_stops_it(redis, new_relay, new_proxy, policy):
    redis.call("FUNCTION", "LOAD", "#!lua name=app\nredis.register_function('grow', "
               f"function(KEYS) {SCRIPT} end)")
    racer = Racer(redis, new_relay, new_proxy, policy)
    for word, command in [(SCRIPT, ("EVAL", SCRIPT, 1, "z:a")),
                          ("grow", ("FCALL", "grow", 1, "z:a")),
                          ("i64", ("BITFIELD", "z:a", "SET", "i64", 0, 1)),
                          ("DUMP", ("DUMP", "z:a"))]:
        racer.client.call("SET", "z:a", "small")
        racer.arm(word.encode())
        assert "stores this value compressed" in racer.client.error(*command)
        assert redis.call("GET", "z:a") == racer.envelope


def test_a_set_just_before_the_command_of_a_login_without_scripts(redis, new_relay, new_proxy):
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~z:*", "+@string", "-setrange")
    racer = Racer(redis, new_relay, new_proxy)
    racer.client.call("AUTH", "app", "pw")
    assert racer.client.error("SETRANGE", "z:a", 0, "x").startswith("NOPERM")
    racer.arm(b"APPEND")
    assert "stores this value compressed" in racer.client.error("APPEND", "z:a", "x")
    racer.client.call("SET", "z:a", "small")
    racer.arm(b"STRLEN")
    assert racer.client.call("STRLEN", "z:a") == len(TEXT)


def test_a_set_just_before_exec_gives_an_error_and_no_envelope(redis, new_relay, new_proxy):
    racer = Racer(redis, new_relay, new_proxy)
    racer.arm(b"EXEC")
    script = ("EVAL", "return #redis.call('GET', KEYS[1])", 1)
    results = racer.client.pipeline([("MULTI",), (*script, "z:a"), ("INCR", "n"), ("EXEC",)])[-1]
    assert results[0].startswith("UNSUPPORTED") and results[1:] == [1]


def test_a_script_is_as_ever_around_watch_errors_and_a_full_redis(redis, proxy, client):
    client.call("SET", "z:big", TEXT)
    count = ("EVAL", "return redis.call('INCR', KEYS[1])", 1, "z:n")
    assert client.pipeline([("WATCH", "w"), count, count]) == ["OK", 1, 2]
    redis.call("SET", "w", 1)
    assert client.pipeline([("MULTI",), count, ("EXEC",)])[-1] is None
    assert client.error("EVALSHA", "f" * 40, 1, "z:n").startswith("NOSCRIPT")

    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-multi")
    with proxy.client() as app:
        assert app.pipeline([("AUTH", "app", "pw"), count, count]) == ["OK", 3, 4]
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert client.call("EVAL", "return redis.call('GET', KEYS[1])", 1, "z:n") == b"4"


def test_scripts_that_share_a_key_each_run_once(redis, proxy, client):
    client.call("SET", "z:big", TEXT)
    count = ("EVAL", "return redis.call('INCR', KEYS[1])", 1, "z:n", "x" * 40000)
    clients = [proxy.client(), *[proxy.client(protocol=3) for _ in range(3)]]
    with ThreadPoolExecutor() as pool:
        counts = pool.map(lambda each: each.pipeline([count] * 50), clients)
        assert sorted(sum(counts, [])) == list(range(1, 201))


def test_a_script_follows_its_slot(cluster, new_proxy):
    client, source = new_proxy(RULE, backend=cluster).client(), cluster.owner("z:n")
    client.call("SET", "z:big", TEXT)
    count = ("EVAL", "return redis.call('INCR', KEYS[1])", 1, "z:n")
    target = next(node for node in cluster.primaries if node is not source)
    for expected, (old, new) in enumerate([(source, target), (target, source)], 1):
        cluster.move_slot(key_slot("z:n"), old, new)
        assert client.call(*count) == expected
    assert client.error("EVAL", "return 1", 2, "z:n", "z:m").startswith("CROSSSLOT")


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_script_that_returns_an_undeclared_key(redis, proxy, new_proxy, protocol):
    proxy.client().call("SET", "z:1", TEXT)
    client = new_proxy().client(protocol=protocol)
    read = "redis.call('GET', 'z:' .. ARGV[1])"
    nested = f"return {{1, {{{read}}}, {{}}, 'a'}}"
    assert client.call("EVAL", nested, 0, 1) == [1, [TEXT], [], b"a"]
    assert "does not declare" in client.error("EVAL", f"return 'a' .. {read}", 0, 1)

    envelope = redis.call("GET", "z:1")
    client.call("SET", "mine", envelope)
    assert client.call("EVAL", "return redis.call('GET', KEYS[1])", 1, "mine") == envelope
    assert client.call("EVAL", "return ARGV[1]", 0, envelope) == envelope


def test_a_flush_and_a_swap_need_no_right_to_functions(redis, new_proxy):
    redis.call("ACL", "SETUSER", "default", "-function")
    client = new_proxy(RULE).client()
    others = [new_proxy().client(), new_proxy().client()]
    client.call("SET", "z:a", TEXT)
    redis.call("FLUSHALL")
    assert others[0].call("GET", "z:a") is None
    client.call("SET", "z:a", TEXT)
    assert others[0].call("GET", "z:a") == TEXT

    assert others[1].pipeline([("SELECT", 1), ("GET", "z:a")]) == ["OK", None]
    assert client.pipeline([("MULTI",), ("SWAPDB", 0, 1), ("EXEC",)])[2] == ["OK"]
    assert others[1].call("GET", "z:a") == TEXT
    assert not redis.call("ACL", "LOG")


@pytest.mark.parametrize("right", ["eval", "hget", "getrange"])
def test_a_right_that_is_granted_later_takes_effect(redis, new_proxy, right):
    redis.call("ACL", "SETUSER", "default", "-" + right)
    proxy = new_proxy(RULE + "max-value = off")
    client = proxy.client()
    steps = [("SET", "z:a", TEXT), ("RENAME", "z:a", "z:b"), ("GET", "z:b")]
    client.pipeline(steps)
    redis.call("ACL", "SETUSER", "default", "+" + right)
    wait_until(lambda: client.pipeline(steps) == ["OK", "OK", TEXT] and
               redis.call("STRLEN", "z:b") < 1000, "compression")


def test_values_outlive_the_rule_and_the_registry(redis, proxy, client, new_proxy):
    client.call("SET", "z:a", TEXT)
    proxy.reload("")
    assert new_proxy().client().call("GET", "z:a") == TEXT
    redis.call("DEL", REGISTRY)

    def put_back():
        assert client.call("GET", "z:a") == TEXT
        return redis.call("HEXISTS", REGISTRY, "z:z:*")
    wait_until(put_back, "the pattern")


@pytest.mark.threaded
def test_a_hot_compressed_key(new_proxy):
    client = new_proxy(RULE + "hot-qps = 100\nhot-window = 200ms\nhot-action = cache").client()
    client.call("SET", "z:a", TEXT[:5000])

    def cached():
        assert set(client.pipeline([("GET", "z:a")] * 50)) == {TEXT[:5000]}
        return b"action=cache" in client.call("KEYWEIR", "INFO", "hotkeys")
    wait_until(cached, "the cache")
    assert cached() and client.call("STRLEN", "z:a") == 5000


def test_snapshot_and_merge_all_give_plain_values(cluster, new_proxy, tmp_path):
    proxy = new_proxy(RULE, backend=cluster)
    client, keys = proxy.client(), [f"z:{i}" for i in range(20)]
    client.call("MSET", *[part for key in keys for part in (key, TEXT)])
    client.pipeline([("EXPIRE", "z:0", 1000), ("SET", "z:huge", HUGE), ("SET", "z:brief", HUGE),
                     ("EXPIREAT", "z:brief", 4000000000)])
    assert client.call("MGET", *keys) == [TEXT] * 20
    envelope = cluster.owner("z:1").call("GET", "z:1")
    client.call("SET", "z:1", envelope)
    cli(proxy, "snapshot", "z:0", tmp_path / "f")
    cli(proxy, "restore", "copy", tmp_path / "f")

    plan = cli(proxy, "merge", "--all", "--dry-run")
    assert plan["compressed_values"] == 22 and "compress values again: pages" in plan["message"]
    proxy.reload("")
    assert cli(proxy, "merge", "--all")["compressed_values"] == 22
    for key in [*keys, "copy"]:
        assert cluster.owner(key).call("GET", key) == (envelope if key == "z:1" else TEXT)
    assert client.call("TTL", "z:0") > 0 and not any(map(hidden, cluster.primaries))
    for key, deadline in [("z:huge", -1), ("z:brief", 4000000000)]:
        assert cluster.owner(key).batch([("GET", key), ("EXPIRETIME", key)]) == [HUGE, deadline]
    assert not any(map(libraries, cluster.primaries))


def test_merge_all_keeps_the_pattern_while_a_value_cannot_be_expanded(redis, proxy, client):
    client.call("MSET", "z:a", TEXT, "z:b", TEXT)
    redis.call("APPEND", "z:a", "damage")
    assert "z:a cannot be read" in refusal(proxy, "merge", "--all")
    assert client.call("GET", "z:b") == TEXT and redis.call("HEXISTS", REGISTRY, "z:z:*")
