"""What sharing connections to Redis must not change, and what it saves."""
import resource

import pytest

from support import Error, encode, wait_until


def links(redis):
    return int(redis.info("clients")["connected_clients"]) - 1


def connections_made(redis):
    return int(redis.info("stats")["total_connections_received"])


@pytest.mark.threaded
def test_5000_clients_share_a_handful_of_links(redis, new_proxy):
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if most < 6000:
        pytest.skip("needs 6,000 file descriptors")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    proxy = new_proxy()
    clients = [proxy.client() for _ in range(5000)]
    for client in clients:
        client.write(encode("CLIENT", "SETNAME", "app") + encode("INCR", "n"))
    assert {client.read() for client in clients} == {"OK"}
    assert sorted(client.read() for client in clients) == list(range(1, 5001))
    assert links(redis) <= 20


EPISODES = {
    "watch": [["WATCH", "k"], ["MULTI"], ["INCR", "k"], ["EXEC"]],
    "unwatch": [["WATCH", "k"], ["UNWATCH"]],
    "blocking": [["RPUSH", "q", 1], ["BLPOP", "q", 0]],
    "subscribe": [["SUBSCRIBE", "c"], ["UNSUBSCRIBE"]],
    "tracking": [["CLIENT", "TRACKING", "ON"], ["CLIENT", "TRACKING", "OFF"]],
    "reset": [["SUBSCRIBE", "c"], ["RESET"]],
    "transaction": [["MULTI"], ["INCR", "k"], ["EXEC"]],
}


@pytest.mark.parametrize("name", EPISODES)
def test_dedicated_links_are_given_back(name, redis, proxy):
    clients = [proxy.client() for _ in range(40)]
    for client in clients:
        client.call("GET", "k")
    before = connections_made(redis)
    for client in clients:
        for command in EPISODES[name]:
            client.call(*command)
    wait_until(lambda: links(redis) <= 10)
    # These two leave state that only closing the link is sure to end.
    assert name in ("tracking", "reset") or connections_made(redis) - before <= 5


@pytest.mark.versions
def test_wait_counts_the_clients_own_writes(redis, replica, client):
    with replica.paused():
        assert client.pipeline([("SET", "k", 1), ("WAIT", 1, 50)]) == ["OK", 0]
        client.call("SET", "k", 2)
        assert client.call("WAIT", 1, 50) == 0
    assert client.call("WAIT", 1, 0) == 1
    assert replica.call("GET", "k") == b"2"


def test_wait_holds_nobody_else_up(redis, proxy, client):
    client.call("SET", "k", 1)
    client.send("WAIT", 1, 0)
    redis.wait_for_blocked()
    assert proxy.client().call("GET", "k") == b"1"


@pytest.mark.parametrize("protocol, nil", [(2, b"*-1\r\n"), (3, b"_\r\n")])
def test_a_blocking_command_times_out(proxy, protocol, nil):
    assert proxy.client(protocol).raw("BLPOP", "q", 0.01) == nil


def test_a_waiter_with_a_long_pipeline_is_cancelled_when_it_hangs_up(redis, client):
    client.write(encode("BLPOP", "q", 0) + encode("PING") * 20_000)
    redis.wait_for_blocked()
    client.close()
    redis.wait_for_blocked(0)


def test_a_dedicated_link_waits_for_earlier_commands(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()

    def hold_the_push(link, data):
        if b"RPUSH" in data:
            link.hold_requests()
        return data
    relay.on_request = hold_the_push
    client.write(encode("RPUSH", "q", "job") + encode("BLPOP", "q", 0.01))
    relay.link_with(b"RPUSH")
    assert client.is_silent()
    relay.release()
    assert [client.read(), client.read()] == [1, [b"q", b"job"]]


@pytest.mark.parametrize("start, kill", [
    (["EVAL", "while true do end", 0], ["SCRIPT", "KILL"]),
    (["FCALL", "spin", 0], ["FUNCTION", "KILL"])], ids=["script", "function"])
@pytest.mark.parametrize("newcomer", [False, True], ids=["connected", "newcomer"])
def test_kill_overtakes_the_script(start, kill, newcomer, redis, proxy, client):
    redis.call("CONFIG", "SET", "busy-reply-threshold", 10)
    redis.call("FUNCTION", "LOAD", "#!lua name=l\n"
               "redis.register_function('spin', function() while true do end end)")
    killer, direct = proxy.client(), redis.client()
    killer.call("PING")
    client.send(*start)
    wait_until(lambda: isinstance(direct.pipeline([["PING"]])[0], Error), "BUSY")
    assert (proxy.client() if newcomer else killer).call(*kill) == "OK"
    assert "killed" in client.read()
    assert killer.call("PING") == "PONG"


def test_unpause_overtakes_the_paused_write(redis, proxy, client):
    admin = proxy.client()
    admin.call("CLIENT", "PAUSE", 100_000, "WRITE")
    client.send("SET", "k", "v")
    redis.wait_for_blocked()
    assert admin.call("CLIENT", "UNPAUSE") == "OK"
    assert client.read() == "OK"


def test_unsubscribing_from_all_channels(client):
    client.write(encode("SUBSCRIBE", *"abc") + encode("PING") + encode("UNSUBSCRIBE")
                 + encode("GET", "nokey"))
    replies = [client.read() for _ in range(8)]
    assert replies[:4] == [[b"subscribe", b"a", 1], [b"subscribe", b"b", 2],
                           [b"subscribe", b"c", 3], [b"pong", b""]]
    assert [(kind, left) for kind, _, left in replies[4:7]] == [
        (b"unsubscribe", left) for left in (2, 1, 0)]
    assert replies[7] is None


@pytest.mark.parametrize("protocol", [2, 3])
def test_monitor(protocol, proxy, client):
    monitor = proxy.client(protocol)
    assert monitor.call("MONITOR") == "OK"
    client.call("SET", "k", "seen")
    wait_until(lambda: monitor.read().endswith('"SET" "k" "seen"'))
    monitor.send("RESET")
    wait_until(lambda: monitor.read() == "RESET")
    client.call("SET", "k", "unseen")
    assert monitor.call("GET", "k") == b"unseen"


def test_databases_stay_apart_on_a_hot_key(new_proxy):
    proxy = new_proxy("[defaults]\nhot-qps = 100\nhot-action = cache")
    clients = [proxy.client() for _ in range(4)]
    for i, client in enumerate(clients):
        client.pipeline([("SELECT", i % 2), ("SET", "k", i % 2)])

    def read():
        for client in clients:
            client.send("GET", "k")
        assert [client.read() for client in clients] == [b"0", b"1", b"0", b"1"]
    wait_until(lambda: [read() for _ in range(50)]
               and len(clients[0].call("KEYWEIR", "HOTKEYS")) == 2, "both keys to be hot")
    for _ in range(500):
        read()


def test_a_renamed_command_works(new_redis, new_proxy):
    redis = new_redis(rename_command="BLPOP TAKE")
    proxy = new_proxy(backend=redis)
    waiter = proxy.client()
    waiter.send("TAKE", "q", 0)
    redis.wait_for_blocked()
    assert proxy.client().call("RPUSH", "q", "job") == 1
    assert waiter.read() == [b"q", b"job"]


def test_a_server_that_hides_its_admin_commands(new_redis, new_proxy):
    redis = new_redis(user="default on nopass ~* &* +@all -@admin -@dangerous -command")
    client = new_proxy(backend=redis).client()
    assert client.pipeline([("RPUSH", "q", 1), ("BLPOP", "q", 0)]) == [1, [b"q", b"1"]]


def test_idle_links_that_redis_drops_go_unnoticed(redis, client):
    client.pipeline([("SELECT", 1), ("SET", "k", "v"), ("BLPOP", "q", 0.001)])
    redis.call("CLIENT", "KILL", "TYPE", "normal")
    assert client.is_silent()
    assert client.pipeline([("GET", "k"), ("BLPOP", "q", 0.001)]) == [b"v", None]
