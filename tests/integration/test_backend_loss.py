"""Redis is slow, gone, or not up yet."""
import os
import socket
import subprocess

import pytest

from support import Error, encode, free_port, wait_until
from workload import Reconnecting, Writer, running

SLOW_SCRIPT = """
    local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
    local start = now()
    while now() - start < 300000 do end
    return {err = '10001'}
"""
ERRORS = "[backend]\non-backend-loss = error\n"


@pytest.fixture
def relay(redis, new_relay):
    return new_relay(redis)


def lose_the_reply(relay, client, *commands):
    """Redis runs the commands; their replies are swallowed, and the link closes."""
    relay.hold_replies_from(b"INCR")
    client.write(b"".join(encode(*command) for command in commands))
    wait_until(lambda: relay.target.call("GET", "n"))
    relay.link_with(b"INCR").cut()


@pytest.mark.parametrize("commands", [
    [["INCR", "n"]], [["MULTI"], ["INCR", "n"], ["EXEC"]], [["WATCH", "w"], ["INCR", "n"]],
], ids=["shared", "transaction", "dedicated"])
def test_a_write_that_may_have_run_is_never_resent(commands, relay, new_proxy):
    proxy = new_proxy(backend=relay)
    client = proxy.client()
    lose_the_reply(relay, client, *commands)
    assert b":" not in client.read_to_end()
    assert proxy.client().call("GET", "n") == b"1"


def test_errors_say_whether_the_command_was_sent(relay, new_proxy):
    client = new_proxy(ERRORS, relay).client()
    lose_the_reply(relay, client, ["INCR", "n"])
    assert client.read().startswith("UNCERTAIN")
    assert client.call("GET", "n") == b"1"
    relay.close()
    wait_until(lambda: client.error("GET", "n").startswith("UNREACHABLE"))
    assert client.error("INCR", "n").startswith("UNREACHABLE")
    relay.start()
    wait_until(lambda: client.pipeline([["GET", "n"]]) == [b"1"])


@pytest.mark.parametrize("mode", ["close", "error"])
def test_a_late_reply_answers_nothing_else(mode, redis, new_proxy):
    proxy = new_proxy(f"[backend]\ntimeout = 100ms\non-backend-loss = {mode}")
    redis.call("SET", "b", "mine")
    slow, other = Reconnecting(proxy), Reconnecting(proxy)

    def answered(client, command, expected):
        reply = client.call(*command)
        assert reply == expected or reply.startswith(("closed", "UNCERTAIN", "UNREACHABLE"))
        return reply == expected
    with running(lambda: answered(other, ["GET", "b"], b"mine")):
        while not redis.calls("eval"):
            answered(slow, ["EVAL", SLOW_SCRIPT, 0], expected=None)
        wait_until(lambda: answered(slow, ["ECHO", "a"], b"a"))


def test_blocking_commands_are_exempt_from_the_timeout(redis, new_proxy):
    proxy = new_proxy("[backend]\ntimeout = 300ms")
    waiter, subscriber, waiting = proxy.client(), proxy.client(), proxy.client()
    subscriber.call("SUBSCRIBE", "c")
    waiter.send("BLPOP", "q", 0)
    waiting.send("WAIT", 1, 0)
    redis.wait_for_blocked(2)
    assert waiter.is_silent(1) and waiting.is_silent(0)
    redis.call("RPUSH", "q", "job")
    redis.call("PUBLISH", "c", "hello")
    assert (waiter.read(), subscriber.read()[2]) == ([b"q", b"job"], b"hello")


def test_the_proxy_starts_before_redis(new_redis, new_proxy):
    port = free_port()
    proxy = new_proxy(backend=f"redis://127.0.0.1:{port}")
    early = proxy.client()
    early.socket.settimeout(5)
    early.send("INCR", "n")
    assert early.read_to_end() == b""
    new_redis(port=port)
    wait_until(lambda: Reconnecting(proxy).call("INCR", "n") == 1)


def test_a_cluster_is_detected_when_it_comes_up_later(cluster, new_relay, new_proxy):
    relay = new_relay(cluster.nodes[0])
    relay.close()
    client = Reconnecting(new_proxy(backend=relay))
    relay.start()
    keys = [cluster.key_on(node) for node in cluster.primaries]
    assert wait_until(lambda: (reply := client.call("MGET", *keys)) != "closed" and reply) == [
        None] * 3


def test_unsent_commands_are_held_through_a_short_gap(relay, new_proxy):
    client = new_proxy("[backend]\nconnect-timeout = 20s", relay).client()
    client.call("SELECT", 3)
    client.call("INCR", "n")
    relay.close()
    assert client.is_silent()
    client.send("INCR", "n")
    assert client.is_silent()
    relay.start()
    assert client.read() == 2


@pytest.mark.parametrize("policy", ["", ERRORS], ids=["close", "error"])
@pytest.mark.parametrize("command", [["SUBSCRIBE", "c"], ["CLIENT", "TRACKING", "ON"], ["MONITOR"]])
def test_a_client_is_closed_when_its_state_is_lost(command, policy, relay, new_proxy):
    client = new_proxy(policy, relay).client(protocol=3)
    client.call(*command)
    relay.cut()
    assert b"+OK" not in client.read_to_end()


def test_a_lost_watch_never_commits(redis, relay, new_proxy):
    client = Reconnecting(new_proxy(ERRORS, relay))
    client.call("WATCH", "k")
    relay.cut()
    redis.call("SET", "k", "theirs")
    for command in (["MULTI"], ["SET", "k", "mine"], ["EXEC"]):
        if isinstance(client.call(*command), Error):
            break
    assert redis.call("GET", "k") == b"theirs"


@pytest.mark.threaded
def test_no_write_runs_twice_while_links_keep_breaking(redis, relay, new_proxy):
    proxy = new_proxy(backend=relay)
    writers = [Writer(proxy, f"log{i}") for i in range(3)]
    with running(*writers):
        for _ in range(10):
            writers[0].wait_for_more()
            relay.cut()
    for writer in writers:
        assert set(writer.stored(redis)) >= set(writer.acknowledged)


def test_a_backend_that_speaks_no_resp(relay, new_proxy):
    proxy = new_proxy(backend=relay)
    client = proxy.client()
    client.call("GET", "k")
    relay.on_reply = lambda link, data: b"HTTP/1.1 400 Bad Request\r\n\r\n"
    client.send("GET", "k")
    assert client.read_to_end() == b""
    relay.on_reply = lambda link, data: data
    wait_until(lambda: Reconnecting(proxy).call("GET", "k") is None)


def test_a_name_is_resolved_again_on_reconnect(new_redis, new_proxy, tmp_path):
    first = new_redis(host="127.0.0.2", protected_mode="no")
    second = new_redis(host="127.0.0.3", port=first.port, protected_mode="no")
    first.call("SET", "where", "first")
    second.call("SET", "where", "second")
    hosts = tmp_path / "hosts"
    hosts.write_text("127.0.0.2 redis.test\n")
    wrapper = subprocess.check_output(["pkg-config", "--libs", "nss_wrapper"], text=True).strip()
    client = Reconnecting(new_proxy(backend=f"redis://redis.test:{first.port}", env={
        "LD_PRELOAD": wrapper, "NSS_WRAPPER_HOSTS": str(hosts), "NSS_WRAPPER_DISABLE_DEEPBIND": "1",
        "UV_THREADPOOL_SIZE": "1",  # the test resolver rereads its file without a lock
        "ASAN_OPTIONS": "verify_asan_link_order=0"}))
    assert client.call("GET", "where") == b"first"
    written = hosts.stat().st_mtime
    hosts.write_text("127.0.0.3 redis.test\n")
    os.utime(hosts, (written + 2, written + 2))  # the resolver compares whole seconds
    first.kill()
    wait_until(lambda: client.call("GET", "where") == b"second")


def test_ipv6_on_both_sides(new_redis, new_proxy):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    client = new_proxy(backend=new_redis(host="::1"), host="::1").client()
    assert client.call("INCR", "n") == 1
    assert b"addr=[::1]:" in client.call("CLIENT", "INFO")


def test_localhost_reaches_a_redis_on_either_family(redis, new_proxy):
    assert new_proxy(backend=f"redis://localhost:{redis.port}").client().call("INCR", "n") == 1
