"""In front of a Cluster, a client sees one server."""
import pytest

from support import encode

KEYS = [f"key{i}" for i in range(300)]


@pytest.fixture
def proxy(new_proxy, cluster):
    return new_proxy(backend=cluster)


@pytest.fixture
def spread(cluster):
    """A key on each primary."""
    return [cluster.key_on(node) for node in cluster.primaries]


@pytest.fixture
def filled(client):
    client.call("MSET", *(word for key in KEYS for word in (key, key)))
    return client


def scan(client, *options):
    cursor, keys = 0, []
    while True:
        cursor, page = client.call("SCAN", cursor, *options)
        assert int(cursor) < 2 ** 53
        keys += [key.decode() for key in page]
        if cursor == b"0":
            return keys


def test_it_looks_standalone(cluster, client):
    info, direct = client.info(), cluster.nodes[0].info()
    assert (info["redis_mode"], info["cluster_enabled"]) == ("standalone", "0")
    for field in ("redis_version", "maxmemory_policy"):
        assert info[field] == direct[field]
    assert client.call("HELLO", 3)[b"mode"] == b"standalone"
    assert "cluster support disabled" in client.error("CLUSTER", "SLOTS")
    assert client.call("CONFIG", "GET", "maxmemory-policy") == {b"maxmemory-policy": b"noeviction"}
    assert client.call("SELECT", 0) == "OK"
    client.error("SELECT", 1)
    assert client.call("SET", "k", "v") == "OK"


def test_any_node_will_do_as_the_seed(cluster, new_proxy, spread):
    client = new_proxy(backend=cluster.replicas_of(cluster.primaries[0])[0]).client()
    assert client.pipeline(("SET", key, 1) for key in spread) == ["OK"] * 3


@pytest.mark.threaded
def test_keys_go_straight_to_their_owners(cluster, client):
    keys = [*KEYS, "{tag}a", "b{tag}", "{}empty", "{open", "}{x}", "", b"\xff\0{\r\n}"]
    assert client.pipeline(("INCRBY", key, i) for i, key in enumerate(keys)) == [*range(len(keys))]
    assert not any("errorstat_MOVED" in node.info("errorstats") for node in cluster.nodes)
    assert cluster.owner("{tag}a").call("MGET", "{tag}a", "b{tag}") == [b"300", b"301"]


@pytest.mark.versions
@pytest.mark.parametrize("protocol", [2, 3])
def test_fan_out_answers_as_one_server_does(protocol, redis, proxy):
    direct, client = redis.client(protocol), proxy.client(protocol)
    commands = [
        ["MSET", "a", 1, "b"], ["MGET"], ["DEL"], ["DBSIZE", "x"], ["KEYS"], ["SCAN", "x"],
        ["SCAN", 0, "COUNT", 0], ["FLUSHDB", "NOSUCH"], ["RANDOMKEY"], ["KEYS", "*"], ["DBSIZE"],
        ["MSET", "a", 1, "b", 2, "a", 3], ["MGET", "b", "a", "nokey", "a"],
        ["MSET", *(word for key in KEYS for word in (key, key))], ["RPUSH", "list", 1],
        ["MGET", "list", *reversed(KEYS)], ["EXISTS", "a", "a", "nokey", *KEYS],
        ["TOUCH", "nokey", *KEYS], ["DBSIZE"], ["KEYS", "li*"], ["DEL", "a", "b", "a", "nokey"],
        ["UNLINK", *KEYS[:100]], ["DBSIZE"], ["FLUSHDB"], ["SET", "only", 1], ["RANDOMKEY"],
        ["FLUSHALL", "ASYNC"], ["DBSIZE"], ["PING"], ["ECHO", "x"], ["NOSUCHCMD", "x"],
    ]
    for side in (direct, client):
        side.write(b"".join(encode(*command) for command in commands))
    for command in commands:
        assert client.read_raw() == direct.read_raw(), command


def test_a_wide_fan_out(client):
    keys = [f"k{i}" for i in range(30_000)]
    client.call("MSET", *(word for key in keys for word in (key, key)))
    assert client.call("MGET", *keys) == [key.encode() for key in keys]
    assert client.call("DEL", *keys) == len(keys)


def test_scan_and_keys_cover_every_primary(filled):
    filled.call("HSET", "hash", "f", "v")
    assert set(scan(filled, "COUNT", 7)) == {*KEYS, "hash"}
    assert set(scan(filled, "MATCH", "key1?")) == set(KEYS[10:20])
    assert set(scan(filled, "TYPE", "hash")) == {"hash"}
    assert sorted(filled.call("KEYS", "key*")) == sorted(key.encode() for key in KEYS)


def test_a_cursor_works_on_another_proxy(filled, new_proxy, cluster):
    clients = [filled, new_proxy(backend=cluster.nodes[2]).client()]
    cursor, keys = None, set()
    while cursor != b"0":
        clients.reverse()
        cursor, page = clients[0].call("SCAN", cursor or 0)
        keys.update(page)
    assert len(keys) == len(KEYS)


def test_what_must_be_atomic_gets_crossslot(client, spread):
    a, b, _ = spread
    for command in (["MSETNX", a, 1, b, 2], ["RENAME", a, b], ["SUNION", a, b], ["BLPOP", a, b, 0],
                    ["EVAL", "return 1", 2, a, b], ["WATCH", a, b]):
        assert client.error(*command).startswith("CROSSSLOT"), command
    for queued in ([["SET", a, 1], ["SET", b, 1]], [["MSET", a, 1, b, 1]]):
        replies = client.pipeline([["MULTI"], *queued, ["EXEC"]])
        assert replies[-1].startswith(("CROSSSLOT", "EXECABORT"))
        assert any(reply.startswith("CROSSSLOT") for reply in replies)
    assert client.call("DBSIZE") == 0


def test_transactions_on_every_primary(proxy, client, spread):
    other = proxy.client()
    for key in spread:
        queued = [["MULTI"], ["PING"], ["INCR", key], ["INCR", f"{{{key}}}b"], ["EXEC"]]
        assert client.pipeline(queued)[-1] == ["PONG", 1, 1]
        client.call("WATCH", key)
        assert client.call("MGET", *spread)[spread.index(key)] == b"1"
        assert client.pipeline(queued)[-1] == ["PONG", 2, 2]
        client.call("WATCH", key)
        other.call("INCR", key)
        assert client.pipeline(queued)[-1] is None


def test_a_watch_on_another_primary_is_not_ignored(proxy, client, spread):
    watched, written, _ = spread
    client.call("WATCH", watched)
    proxy.client().call("SET", watched, 1)
    outcome = client.pipeline([["MULTI"], ["SET", written, 1], ["EXEC"]])[-1]
    assert outcome is None or outcome.startswith(("CROSSSLOT", "EXECABORT"))
    assert client.call("GET", written) is None


@pytest.mark.versions
def test_scripts_reach_every_primary(cluster, client, spread):
    sha = client.call("SCRIPT", "LOAD", "return 1")
    assert client.call("SCRIPT", "EXISTS", sha, "0" * 40) == [1, 0]
    assert client.pipeline(("EVALSHA", sha, 1, key) for key in spread) == [1] * 3
    cluster.primaries[1].call("SCRIPT", "FLUSH")
    assert client.call("SCRIPT", "EXISTS", sha) == [0]
    assert client.call("SCRIPT", "FLUSH") == "OK"
    assert all(client.error("EVALSHA", sha, 1, key).startswith("NOSCRIPT") for key in spread)


def test_functions_reach_every_primary(client, spread):
    library = "#!lua name=l\nredis.register_function('f', function(keys) return keys[1] end)"
    assert client.call("FUNCTION", "LOAD", library) == b"l"
    assert [client.call("FCALL", "f", 1, key).decode() for key in spread] == spread
    assert len(client.call("FUNCTION", "LIST")) == 1
    assert client.call("FUNCTION", "DELETE", "l") == "OK"
    assert all("not found" in client.error("FCALL", "f", 1, key) for key in spread)


def test_blocking_on_every_primary(cluster, proxy, client, spread):
    waiter = proxy.client()
    for key in spread:
        waiter.send("BLPOP", key, 0)
        cluster.owner(key).wait_for_blocked()
        client.call("RPUSH", key, "job")
        assert waiter.read() == [key.encode(), b"job"]


def test_wait_covers_the_primary_that_was_written(cluster, client, spread):
    for key in spread:
        [replica] = cluster.replicas_of(cluster.owner(key))
        with replica.paused():
            assert client.pipeline([("SET", key, 1), ("WAIT", 1, 50)]) == ["OK", 0]
        assert client.call("WAIT", 1, 0) == 1


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("prefix", ["", "s"], ids=["classic", "sharded"])
def test_pubsub(prefix, protocol, proxy, client, spread):
    subscriber = proxy.client(protocol)
    for count, channel in enumerate(spread, 1):
        assert subscriber.call(f"{prefix}subscribe", channel)[1:] == [channel.encode(), count]
    for channel in spread:
        client.call(f"{prefix}publish", channel, "hello")
        assert subscriber.read() == [f"{prefix}message".encode(), channel.encode(), b"hello"]
    subscriber.send(f"{prefix}unsubscribe")
    assert [subscriber.read()[2] for _ in spread] == [2, 1, 0]
    assert subscriber.call("GET", "k") is None


def test_tracking_covers_every_primary(proxy, client, spread):
    reader = proxy.client(protocol=3)
    reader.call("CLIENT", "TRACKING", "ON")
    for key in spread:
        reader.call("GET", key)
    for key in spread:
        client.call("SET", key, 1)
        assert reader.read() == [b"invalidate", [key.encode()]]


def test_a_refused_value_stops_the_whole_mset(new_proxy, cluster, spread):
    client = new_proxy("[defaults]\nmax-value = 10kb", cluster).client()
    assert client.error("MSET", spread[0], 1, spread[1], "x" * 20_000).startswith("TOOBIG")
    assert client.call("DBSIZE") == 0


def test_logins_hold_on_every_node(new_cluster, new_proxy):
    cluster = new_cluster(replicas=0, requirepass="secret", user="ann on >pw ~ann* +@all")
    client = new_proxy(backend=f"redis://:secret@{cluster.nodes[0].address}").client()
    keys = [cluster.key_on(node, "ann") for node in cluster.primaries]
    assert all(client.error("GET", key).startswith("NOAUTH") for key in keys)
    client.call("AUTH", "ann", "pw")
    assert client.pipeline(("INCR", key) for key in keys) == [1] * 3
    assert client.error("MGET", *keys, "other").startswith("NOPERM")
    assert client.call("DBSIZE") == 3
