"""Faults that users of other proxies have met, where no other test has the very input."""
import threading

import pytest

from limits_helpers import limits, metric, refused
from hot_helpers import hot_policy, relieve
from support import encode, wait_until

MB = 1 << 20


def test_an_inline_quit_is_no_error(proxy, client):
    client.write(b'PING\r\nSET k "a b"\nGET k\r\nQUIT\r\n')
    assert client.read_to_end() == b"+PONG\r\n+OK\r\n$3\r\na b\r\n+OK\r\n"
    assert metric(proxy, "protocol_errors") == 0


def test_a_bare_unsubscribe_counts_down_from_several_channels(client):
    client.write(b"SUBSCRIBE a b c\r\nPING\r\nUNSUBSCRIBE\r\nGET nokey\r\n")
    replies = [client.read() for _ in range(8)]
    assert replies[:4] == [[b"subscribe", b"a", 1], [b"subscribe", b"b", 2],
                           [b"subscribe", b"c", 3], [b"pong", b""]]
    kinds, channels, counts = zip(*replies[4:7])
    assert set(kinds) == {b"unsubscribe"} and set(channels) == {b"a", b"b", b"c"}
    assert counts == (2, 1, 0) and replies[7] is None


def test_an_oversized_value_gets_an_error_and_no_broken_pipe(redis, new_proxy):
    proxy = new_proxy(limits(max_value="1mb"))
    redis.call("SET", "k", "old")
    refusal, pong = proxy.client().pipeline([("SET", "k", b"x" * 64 * MB), ("PING",)])
    assert refused(refusal, f"Value too large: {64 * MB} bytes") and pong == "PONG"
    assert redis.call("GET", "k") == b"old"
    assert proxy.sanitized or proxy.memory("VmHWM") < 32 * MB


def test_a_replica_that_answers_loading_is_passed_over(redis, new_redis, new_relay, new_proxy):
    replica = new_redis()
    relay = new_relay(replica)
    replica.call("CONFIG", "SET", "replica-announce-port", relay.port)
    replica.follow(redis)
    client = new_proxy(hot_policy("replicas")).client()
    client.call("SET", "k", "value")
    relieve(client, "replicas", "GET", "k")
    relay.on_reply = lambda link, data: data.replace(b"$5\r\nvalue\r\n", b"-LOADING Redis is\r\n")

    def asked_the_replica():
        before = replica.calls("get")
        assert client.call("GET", "k") == b"value"
        return replica.calls("get") > before
    wait_until(asked_the_replica)


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_a_gigabyte_of_small_writes_to_a_stopped_redis(redis, proxy, client):
    chunk = encode("SET", "k", "x" * 72) * 10_000
    chunks = 1024 * MB // len(chunk)
    client.call("PING")
    client.socket.settimeout(500)
    loader = threading.Thread(target=lambda: [client.write(chunk) for _ in range(chunks)])
    with redis.paused():
        loader.start()
        loader.join(2)
        assert loader.is_alive()
    other = proxy.client()
    for _ in range(chunks):
        assert client.read_bytes(5 * 10_000) == b"+OK\r\n" * 10_000
        assert other.call("PING") == "PONG"
    loader.join()
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 * MB
    wait_until(lambda: proxy.sanitized or proxy.memory() < 32 * MB, "memory to fall")
