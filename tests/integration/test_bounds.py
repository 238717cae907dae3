"""No client can make the proxy hold much, or hold the others up."""
import threading

import pytest
from support import Error, encode, wait_until

MB = 1 << 20


def assert_peak_below(proxy, megabytes):
    assert proxy.sanitized or proxy.memory("VmHWM") < megabytes * MB


def wait_for_redis_to_settle(redis, other):
    def settled():
        before = int(redis.info("stats")["total_net_output_bytes"])
        assert [other.call("ECHO", i) for i in range(100)] == [b"%d" % i for i in range(100)]
        return int(redis.info("stats")["total_net_output_bytes"]) - before < MB
    wait_until(settled)


def test_a_slow_reader_of_large_values_gets_them_all(redis, new_proxy):
    proxy = new_proxy(args=["--observe"])
    redis.call("SET", "big", "x" * 5 * MB)
    hog, other = proxy.client(), proxy.client()
    other.call("PING")
    hog.write(encode("GET", "big") * 50 + encode("PING"))
    wait_until(lambda: redis.calls("get"))
    wait_for_redis_to_settle(redis, other)
    assert_peak_below(proxy, 128)
    assert [len(hog.read()) for _ in range(50)] == [5 * MB] * 50
    assert hog.read() == "PONG"
    wait_until(lambda: proxy.sanitized or proxy.memory() < 32 * MB, "memory to fall")


def deepen(client):
    """Lets the client's window grow as far as it can."""
    for _ in range(3):
        client.write(encode("GET", "missing") * 5000)
        assert client.read_bytes(5 * 5000) == b"$-1\r\n" * 5000


HOGS = {
    "plain": ("hot-action = report", [], []),
    "shared reads": ("hot-qps = 10", [], []),
    "watching": ("", [["WATCH", "big"]], []),
    "transaction": ("", [["MULTI"]], [["EXEC"]]),
}


@pytest.mark.parametrize("backend", ["redis", "cluster"])
@pytest.mark.parametrize("kind", HOGS)
def test_a_deep_pipeline_that_is_not_read_stays_in_redis(kind, backend, new_proxy, request):
    policy, before, after = HOGS[kind]
    servers = request.getfixturevalue(backend)
    redis = servers.owner("big") if backend == "cluster" else servers
    proxy = new_proxy(f"[defaults]\n{policy}", servers)
    value, count = b"x" * (MB // 4), 600
    hog, other = proxy.client(), proxy.client()
    redis.call("SET", "big", value)
    if kind == "shared reads":
        wait_until(lambda: other.pipeline([("STRLEN", "big")] * 50)
                   and b"\nshared_reads:0\r" not in other.call("KEYWEIR", "INFO", "all"))
    deepen(hog)
    commands = [*before, *[["GET", "big"]] * count, *after, ["ECHO", "end"]]
    with proxy.paused():  # so that the other's command comes right behind
        hog.write(b"".join(encode(*command) for command in commands))
        other.send("EXISTS", "big")
    assert other.read() == 1
    wait_for_redis_to_settle(redis, other)
    assert_peak_below(proxy, 80)
    *replies, end = [hog.read() for _ in commands]
    assert end == b"end" and (replies[-1] if after else replies[len(before):]) == [value] * count


@pytest.mark.parametrize("backend", ["redis", "cluster"])
@pytest.mark.parametrize("writes", [False, True])
def test_a_client_behind_huge_replies_does_not_make_them_pile_up(writes, backend, new_proxy,
                                                                 request):
    servers = request.getfixturevalue(backend)
    redis = servers.owner("big") if backend == "cluster" else servers
    proxy = new_proxy(backend=servers, args=["--observe"])
    hog, other = proxy.client(), proxy.client()
    size, count = 4 * MB, 40
    redis.call("SET", "big", "x" * size)
    hog.pipeline([["EXISTS", "big"]] * 20)  # opens its window to 64
    other.call("EXISTS", "big")
    commands = [["GETRANGE", "big", i, -1] for i in range(count)]
    expected = [size - i for i in range(count)]
    if writes:  # the reads before it must not see it
        commands.insert(20, ["APPEND", "big", "x"])
        expected[20:] = [size + 1, *(length + 1 for length in expected[20:])]
    with proxy.paused():
        hog.write(b"".join(encode(*command) for command in commands))
        other.send("INCR", "{big}n")
    assert other.read() == 1
    wait_for_redis_to_settle(redis, other)
    assert_peak_below(proxy, 128)
    hog.send("DEL", "big")
    replies = [hog.read() for _ in commands]
    assert [reply if isinstance(reply, int) else len(reply) for reply in replies] == expected
    assert hog.read() == 1


@pytest.mark.parametrize("setting", [["maxclients", 1], ["requirepass", "new"]], ids=str)
def test_a_deep_pipeline_needs_no_new_connection(setting, redis, proxy):
    client, admin = proxy.client(), redis.client()
    client.call("GET", "n")
    admin.call("CONFIG", "SET", *setting)
    assert client.pipeline([("INCR", "n")] * 3000) == list(range(1, 3001))


def test_huge_writes_in_a_pipeline_are_held_once(redis, new_proxy):
    proxy = new_proxy(args=["--observe"])
    values = [bytes([i]) * size for i, size in enumerate([64 * MB, 10, 2 * MB, 2 * MB + 1, 10])]
    commands = [command for value in values for command in (["SET", "k", value], ["STRLEN", "k"])]
    assert proxy.client().pipeline(commands)[1::2] == [len(value) for value in values]
    assert_peak_below(proxy, 100)


def test_half_a_large_reply_is_followed_by_nothing(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy("[backend]\non-backend-loss = error", relay).client()
    redis.call("SET", "big", "x" * MB)
    client.pipeline([("MULTI",), ("GET", "big")])
    relay.on_reply = lambda link, data: data if len(link.replies) < MB // 2 else link.cut() or b""
    client.write(encode("EXEC") + encode("PING"))
    header = b"*1\r\n$%d\r\n" % MB
    assert (header + b"x" * MB).startswith(client.read_to_end())


def test_a_congested_client_that_leaves_frees_its_link(redis, new_proxy):
    proxy = new_proxy(args=["--observe"])
    redis.call("SET", "big", "x" * 5 * MB)
    hog, other = proxy.client(), proxy.client()
    hog.write(encode("GET", "big") * 30)
    wait_until(lambda: redis.calls("get"))
    wait_for_redis_to_settle(redis, other)
    hog.close()
    wait_until(lambda: b"omem=0" in min(redis.call("CLIENT", "LIST").splitlines(),
                                        key=lambda line: b"omem=0" in line), "Redis to be read")


def test_a_loader_that_reads_last_needs_no_more_than_its_replies(new_proxy):
    proxy = new_proxy()
    client, chunk, chunks = proxy.client(), encode("SET", "k", "x" * 200) * 5000, 100
    client.socket.settimeout(100)
    for _ in range(chunks):
        client.write(chunk)
    assert client.read_bytes(5 * 5000 * chunks) == b"+OK\r\n" * 5000 * chunks
    assert_peak_below(proxy, 48)


@pytest.mark.slow
def test_millions_of_distinct_keys(new_proxy):
    proxy = new_proxy()
    client = proxy.client()
    for start in range(0, 5_000_000, 10_000):
        client.write(b"".join(b"*2\r\n$3\r\nGET\r\n$8\r\n%08d\r\n" % number
                              for number in range(start, start + 10_000)))
        assert client.read_bytes(50_000) == b"$-1\r\n" * 10_000
    assert_peak_below(proxy, 48)


def test_a_subscriber_that_never_reads_is_closed(redis, new_proxy):
    proxy = new_proxy("[proxy]\nsubscriber-output-limit = 1mb")
    subscriber = proxy.client()
    subscriber.call("SUBSCRIBE", "c")
    wait_until(lambda: redis.call("PUBLISH", "c", "x" * 100_000) == 0)
    proxy.wait_for_log("subscriber-output-limit")
    assert proxy.client().call("PING") == "PONG"


@pytest.mark.parametrize("opening", [["BLPOP", "q", 0], ["MULTI"]])
def test_input_that_waits_has_a_limit(redis, new_proxy, opening):
    proxy = new_proxy("[proxy]\nclient-input-limit = 1mb")
    client = proxy.client()
    with pytest.raises((OSError, EOFError)):
        client.write(encode(*opening) + encode("SET", "k", "x" * 1000) * 5000)
        while True:
            client.read()
    proxy.wait_for_log("client-input-limit")
    assert redis.call("GET", "k") is None


def test_a_guest_cannot_pile_up_replies(new_redis, new_proxy):
    proxy = new_proxy(backend=new_redis(requirepass="secret"))
    client = proxy.client()
    with pytest.raises(OSError):
        for _ in range(10_000):
            client.write(b"x\n" * 10_000)
    assert_peak_below(proxy, 48)


def test_one_client_too_many_is_told_so(new_proxy):
    proxy = new_proxy("[proxy]\nmax-clients = 2")
    first, second = proxy.client(), proxy.client()
    assert [first.call("PING"), second.call("PING")] == ["PONG"] * 2
    assert proxy.client().read_to_end() == b"-ERR max number of clients reached\r\n"
    assert first.call("PING") == "PONG"


def test_running_out_of_descriptors_hurts_only_newcomers(new_proxy):
    proxy = new_proxy(prefix=["prlimit", "--nofile=80"])
    veteran = proxy.client()
    veteran.call("SET", "k", "v")
    crowd = [proxy.client() for _ in range(100)]
    assert crowd[-1].read() == "ERR max number of clients reached"
    assert veteran.call("GET", "k") == b"v"
    for client in crowd:
        client.close()
    wait_until(lambda: len(veteran.call("CLIENT", "LIST").splitlines()) == 1)
    assert proxy.client().call("GET", "k") == b"v"


def test_running_out_of_memory_hurts_only_the_client_that_asked(redis, proxy, new_proxy):
    if proxy.sanitized:
        pytest.skip("sanitizers reserve more address space than any limit allows")
    proxy = new_proxy("[defaults]\nmax-value = off", prefix=["prlimit", f"--data={150 * MB}"])
    glutton, other = proxy.client(), proxy.client()
    other.call("PING")
    with pytest.raises((OSError, EOFError)):
        glutton.call("SET", "k", b"x" * 200 * MB)
    assert other.pipeline([("INCR", "n"), ("GET", "k")]) == [1, None]


def test_scripts_do_not_hide_busy_from_other_clients(redis, proxy):
    redis.call("CONFIG", "SET", "lua-time-limit", 10)
    runner, other = proxy.client(), proxy.client()
    for client in (runner, other):
        client.call("PING")
    with proxy.paused():  # so that both commands are read in one turn
        runner.write(encode("PING") + encode("EVAL", "while true do end", 0))
        other.send("PING")
    other.read()
    wait_until(lambda: isinstance(other.pipeline([("PING",)])[0], Error), "BUSY")
    assert other.call("SCRIPT", "KILL") == "OK"
    assert runner.read() == "PONG" and "killed" in runner.read()


def test_a_paused_writer_does_not_hold_up_readers(redis, proxy):
    writer, reader = proxy.client(), proxy.client()
    for client in (writer, reader):
        client.call("GET", "k")
    redis.call("CLIENT", "PAUSE", 60_000, "WRITE")
    thread = threading.Thread(target=writer.call, args=("SET", "k", "v"))
    thread.start()
    redis.wait_for_blocked()
    assert reader.call("GET", "k") is None
    assert reader.call("CLIENT", "UNPAUSE") == "OK"
    thread.join()
    assert reader.call("GET", "k") == b"v"
