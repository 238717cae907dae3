"""Where one mechanism meets another: refused transactions, endings, WAIT, moving slots."""
import socket
import time
from types import SimpleNamespace

import pytest
from support import encode, key_slot, wait_until


def log_in(proxy, user):
    client = proxy.client()
    client.call("AUTH", user, "pw")
    return client


@pytest.mark.parametrize("ending", [b"", encode("EXEC")])
@pytest.mark.parametrize("change", [["SELECT", 1], ["AUTH", "boss", "pw"]])
def test_what_runs_after_a_refused_multi_reaches_no_other_client(redis, proxy, change, ending):
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+@all", "-multi")
    redis.call("ACL", "SETUSER", "boss", "on", ">pw", "~*", "+@all")
    first, second = log_in(proxy, "app"), log_in(proxy, "app")
    first.write(encode("MULTI") + encode(*change) + ending + encode("QUIT"))
    assert first.read_to_end().startswith(b"-NOPERM")
    second.call("WATCH", "k")
    second.call("SET", "k", "v")
    assert (second.call("ACL", "WHOAMI"), redis.call("GET", "k")) == (b"app", b"v")


@pytest.mark.parametrize("data", [
    b"RPUSH q a\r\nBLPOP q 0\r\nSET done 1\r\n",
    b"SET k v\r\nWAIT 0 0\r\nSET done 1\r\n",
    b"MULTI\r\nSET k v\r\nQUIT\r\n",
    b"MULTI\r\nSET k v\r\n*x\r\n",
])
def test_a_half_closed_client_ends_as_on_redis(redis, proxy, data):
    def converse(server):
        redis.call("FLUSHALL")
        client = server.client()
        client.write(data)
        client.socket.shutdown(socket.SHUT_WR)
        return client.read_to_end(), redis.call("GET", "done")
    assert converse(proxy) == converse(redis)


def test_a_redirect_target_survives_reset(redis, proxy):
    target, reader = proxy.client(), proxy.client()
    reader.call("CLIENT", "TRACKING", "ON", "REDIRECT", target.call("CLIENT", "ID"))
    target.call("RESET")
    target.call("SUBSCRIBE", "__redis__:invalidate")
    reader.call("GET", "k")
    redis.call("SET", "k", 1)
    assert target.read() == [b"message", b"__redis__:invalidate", [b"k"]]


def test_wait_works_when_redis_is_full(redis, client):
    client.call("SET", "k", 1)
    redis.call("CONFIG", "SET", "maxmemory", 1)
    client.call("DEL", "k")
    assert client.call("WAIT", 0, 10) == 0


def test_wait_is_not_troubled_by_an_idle_link_that_redis_closes(redis, proxy, client):
    proxy.client().call("SELECT", 1)
    client.call("INCR", "n")
    for line in redis.call("CLIENT", "LIST").splitlines():
        if b" db=1 " in line:
            redis.call("CLIENT", "KILL", "ID", line.split()[0][len("id="):])
    assert client.call("WAIT", 0, 10) == 0


def test_a_transaction_s_reply_is_not_kept_past_the_output_limit(redis, new_proxy):
    proxy = new_proxy("[proxy]\nclient-output-limit = 8mb\n")
    redis.call("SET", "big", b"x" * 1_000_000)
    client, other = proxy.client(), proxy.client()
    client.write(encode("MULTI") + encode("GET", "big") * 80 + encode("EXEC"))
    proxy.wait_for_log("client-output-limit")
    assert other.call("INCR", "n") == 1
    assert proxy.sanitized or proxy.memory("VmHWM") < 48 << 20


def test_waiting_for_earlier_commands_is_no_connect_timeout(new_redis, new_relay, new_proxy,
                                                            certificate):
    redis = new_redis(tls=certificate)
    relay = new_relay(SimpleNamespace(host=redis.host, port=redis.tls_port))
    client = new_proxy(f"[backend]\ntls-ca = {certificate.ca}\nconnect-timeout = 2s\n",
                       f"rediss://localhost:{relay.port}").client()
    client.call("PING")
    relay.on_reply = lambda link, data: time.sleep(0.12) or data
    assert client.pipeline([["DEBUG", "SLEEP", 2.1], ["EVAL", "return 1", 0]]) == ["OK", 1]


def test_shutdown_delivers_a_popped_job_to_a_slow_client(redis, proxy, client):
    job = b"x" * 500_000
    redis.call("RPUSH", "q", job)
    client.send("LPOP", "q")
    wait_until(lambda: not redis.call("EXISTS", "q"))
    proxy.process.terminate()
    time.sleep(0.8)  # longer than it lingers for a client that has everything
    client.send("PING")
    assert client.read() == job
    client.close()
    proxy.wait_for_exit()


def test_scan_and_wait_while_the_first_slot_moves(new_cluster, new_proxy):
    cluster = new_cluster(0)
    source, _, target = cluster.nodes
    client = new_proxy(backend=cluster).client()
    keys = {b"k%d" % i for i in range(300) if key_slot(b"k%d" % i)}
    client.pipeline([["SET", key, 1] for key in keys])
    cursor, seen = client.call("SCAN", 0, "COUNT", 1000)
    cluster.open_slot(0, source, target)
    assert client.call("WAIT", 0, 10) == 0
    cluster.finish_slot(0, source, target)
    in_slot_0 = next(key for key in map(b"x%d".__mod__, range(10**6)) if not key_slot(key))
    assert client.call("GET", in_slot_0) is None  # so that the proxy hears of the move
    while cursor != b"0":
        cursor, page = client.call("SCAN", cursor, "COUNT", 1000)
        seen += page
    assert set(seen) == keys
