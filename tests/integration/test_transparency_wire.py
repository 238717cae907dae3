"""Framing, long pipelines, half-closed sockets and Redis's own tools."""
import socket
import subprocess
import threading

import pytest

from support import Client, encode, wait_until

INPUTS = {
    "inline": b'PING\r\nSET k "a b"\nGET k\r\nQUIT\r\n',
    "inline escapes": b'ECHO "\\x41\\n\\"\\z"\r\n  ECHO \t \'it\\\'s\'  \r\nECHO ""\r\n',
    "inline stateful": b"select 1\nmulti\nincr n\nexec\nsubscribe c\nping\n",
    "empty requests": b"\r\n\n  \r\n*0\r\n*-1\r\nPING\r\n",
    "binary": encode("SET", b"\0\r\n\xff", b"\r\n$1\r\n") + encode("GET", b"\0\r\n\xff"),
    "empty name": encode("") + encode("PING"),
    "name with a line break": encode(b"NO\r\nSUCH", b"a\r\nb") + encode("PING"),
    "after quit": encode("QUIT") + encode("SET", "k", "v"),
    "cut short": encode("PING") + encode("SET", "k", "value")[:-4],
    "open quote": b'PING\r\nSET k "a\r\nPING\r\n',
    "text after a quote": b'ECHO "a"b\r\n',
    "bad count": b"PING\r\n*x\r\nPING\r\n",
    "huge count": b"*3000000000\r\n",
    "bad length": b"*1\r\n$-5\r\n",
    "padded length": b"*1\r\n$04\r\nPING\r\n",
    "huge length": b"*2\r\n$3\r\nGET\r\n$2000000000\r\n",
    "not a string": b"*1\r\n:1\r\n",
    "http": b"POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k v\r\n",
}


def converse(server, chunks):
    with server.client() as client:
        try:
            for chunk in chunks:
                client.write(chunk)
                client.is_silent(0.001)
            client.socket.shutdown(socket.SHUT_WR)
        except OSError:
            pass  # closed on a protocol error
        return client.read_to_end()


@pytest.mark.parametrize("bytewise", [False, True], ids=["whole", "bytewise"])
@pytest.mark.parametrize("name", INPUTS)
def test_same_bytes_as_redis(name, bytewise, new_redis, redis, proxy):
    data, reference = INPUTS[name], new_redis()
    chunks = [bytes([byte]) for byte in data] if bytewise else [data]
    assert converse(proxy, chunks) == converse(reference, [data])
    assert redis.call("DEBUG", "DIGEST") == reference.call("DEBUG", "DIGEST")


def test_an_endless_inline_request_is_refused(client):
    client.write(b"x" * 70_000)
    assert client.read() == "ERR Protocol error: too big inline request"


def test_a_half_closed_client_gets_every_reply(redis, client):
    redis.call("SET", "big", "x" * 100_000)
    client.write((encode("INCR", "n") + encode("GET", "big")) * 200)
    client.socket.shutdown(socket.SHUT_WR)
    for count in range(1, 201):
        assert (client.read(), len(client.read())) == (count, 100_000)
    assert client.read_to_end() == b""


def test_writes_count_when_the_client_closes_without_reading(redis, client):
    client.write(encode("INCR", "n") * 100)
    client.close()
    wait_until(lambda: redis.call("GET", "n") == b"100")


def test_a_whole_pipeline_may_be_written_before_any_read(client):
    count = 2_000_000
    client.socket.settimeout(100)
    client.write(encode("INCR", "n") * count)
    expected = b"".join(b":%d\r\n" % i for i in range(1, count + 1))
    assert client.read_bytes(len(expected)) == expected


def test_large_requests_and_replies(new_proxy):
    client = new_proxy("[defaults]\nmax-value = off").client()
    value = bytes(range(256)) * 80_000
    keys = [f"k{i}" for i in range(100_000)]
    replies = client.pipeline([("SET", "k7", value), ("MGET", *keys), ("PING",)])
    assert replies == ["OK", [None] * 7 + [value] + [None] * 99_992, "PONG"]


def test_a_deeply_nested_reply(redis, client):
    script = "local t = 1 for i = 1, 200 do t = {t} end return t"
    assert client.raw("EVAL", script, 0) == redis.client().raw("EVAL", script, 0)


@pytest.mark.threaded
def test_replies_reach_their_own_clients(proxy):
    clients = [proxy.client(protocol=2 + i % 2) for i in range(30)]
    for i, client in enumerate(clients):
        client.call("SELECT", i % 3)
    for turn in range(20):
        for i, client in enumerate(clients):
            client.write(encode("INCRBY", f"n{i}", i) * 5 + encode("ECHO", f"{i}" * turn * 50))
        with proxy.client() as quitter:
            quitter.write(encode("ECHO", "never read") * 100)
        for i, client in enumerate(clients):
            assert [client.read() for _ in range(5)] == [i * (turn * 5 + n) for n in range(1, 6)]
            assert client.read() == b"%d" % i * turn * 50


def test_a_stopped_redis_pushes_back_on_a_bulk_load(redis, new_proxy):
    proxy = new_proxy("[backend]\ntimeout = 100s")
    client, chunk, chunks = proxy.client(), encode("SET", "k", "x" * 1000) * 1000, 300
    client.call("PING")
    sent = []

    def load():
        for _ in range(chunks):
            client.write(chunk)
            sent.append(1)

    def stalled():
        before = len(sent)
        loader.join(0.3)
        return len(sent) == before
    loader = threading.Thread(target=load)
    with redis.paused():
        loader.start()
        wait_until(stalled)
        assert len(sent) < chunks
    assert client.read_bytes(5 * 1000 * chunks) == b"+OK\r\n" * 1000 * chunks
    loader.join()
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 << 20


def test_a_client_that_never_reads_holds_nobody_up(redis, proxy):
    redis.call("SET", "big", "x" * (1 << 20))
    hog, other = proxy.client(), proxy.client()
    hog.write(encode("GET", "big") * 2000)

    def settled():
        before = redis.info("stats")["total_net_output_bytes"]
        assert [other.call("ECHO", i) for i in range(200)] == [b"%d" % i for i in range(200)]
        return int(redis.info("stats")["total_net_output_bytes"]) - int(before) < 1 << 20
    wait_until(lambda: redis.calls("get") and settled())
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 << 20
    hog.close()
    wait_until(lambda: proxy.sanitized or proxy.memory() < 48 << 20, "memory to fall")


def test_unix_sockets_on_both_sides(new_redis, new_proxy, tmp_path):
    new_redis(unixsocket=tmp_path / "redis").call("SET", "k", "v")
    new_proxy(f"[proxy]\nlisten = {tmp_path}/proxy", f"unix://{tmp_path}/redis", listen=False)
    with Client(f"{tmp_path}/proxy") as client:
        assert client.call("GET", "k") == b"v"


def run_tool(tool, proxy, *arguments, stdin=b""):
    return subprocess.run([tool, "-p", str(proxy.port), *arguments], input=stdin, timeout=20,
                          stdout=subprocess.PIPE, stderr=subprocess.STDOUT)


def test_redis_cli_pipe(redis, proxy):
    load = b"".join(encode("SET", f"k{i}", i) for i in range(5))
    assert b"errors: 0, replies: 5" in run_tool("redis-cli", proxy, "--pipe", stdin=load).stdout
    assert redis.call("DBSIZE") == 5


def test_redis_benchmark(proxy):
    done = run_tool("redis-benchmark", proxy, "-n", "200", "-c", "5", "-P", "4", "--csv")
    assert done.returncode == 0 and b"MSET" in done.stdout and b"WARNING" not in done.stdout


def test_redis_cli_rdb_works_or_is_refused(redis, proxy, tmp_path):
    redis.call("SET", "k", "v")
    dump = tmp_path / "dump.rdb"
    done = run_tool("redis-cli", proxy, "--rdb", dump)
    assert b"UNSUPPORTED" in done.stdout or dump.read_bytes().startswith(b"REDIS")


@pytest.mark.parametrize("command", [["SYNC"], ["PSYNC", "?", -1]])
def test_replication_commands_are_refused(client, command):
    assert client.error(*command).startswith("UNSUPPORTED")
    assert client.call("PING") == "PONG"
