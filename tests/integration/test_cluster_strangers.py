"""Another server takes the address of a Cluster's node."""
import pytest

from support import Error, free_port, wait_until
from workload import Reconnecting

pytestmark = pytest.mark.versions

IMPATIENT = "[backend]\nconnect-timeout = 300ms\non-backend-loss = error\n"
APP = "app on >pw ~* +@all -cluster"


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(replicas=0, cluster_node_timeout=100_000, user=APP)


@pytest.fixture
def lone_node(new_redis):
    """Starts a Cluster of one node."""
    def start(**options):
        node = new_redis(cluster_enabled="yes", cluster_port=free_port(), user=APP, **options)
        node.call("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
        wait_until(lambda: b"cluster_state:ok" in node.call("CLUSTER", "INFO"))
        return node
    return start


def logged_in(proxy, user):
    client = proxy.client()
    client.call(*(["AUTH", user, "pw"] if user == "app" else ["PING"]))
    return client


def served(client, *command):
    return wait_until(lambda: not isinstance(client.pipeline([command])[0], Error), str(command))


@pytest.mark.threaded
@pytest.mark.parametrize("kind", ["cluster", "standalone"])
def test_a_strangers_keys_are_neither_read_nor_written(
        kind, cluster, new_proxy, new_redis, lone_node):
    seed, alive, _ = cluster.nodes
    lost, kept = cluster.key_on(seed), cluster.key_on(alive)
    proxy = new_proxy(IMPATIENT, cluster)
    clients = [logged_in(proxy, user) for user in ("default", "app")]
    for client in clients:
        assert client.pipeline([["SET", lost, "ours"], ["SET", kept, "ours"]]) == ["OK"] * 2
    seed.kill()
    stranger = (lone_node(port=seed.port) if kind == "cluster"
                else new_redis(port=seed.port, user=APP))
    stranger.batch([["SET", lost, "theirs"], ["SET", kept, "theirs"]])
    proxy.wait_for_log("no connection to")
    for client in [*clients, logged_in(proxy, "app")]:
        wait_until(lambda: "not in this Cluster" in client.error("GET", lost))
        for command in (["SET", lost, "x"], ["BLPOP", lost, 1], ["FLUSHALL"]):
            client.error(*command)
            alive.call("SET", kept, "ours")
        assert client.call("GET", kept) == b"ours"
    assert stranger.batch([["GET", lost], ["GET", kept]]) == [b"theirs"] * 2


@pytest.mark.parametrize("user", ["default", "app"])
def test_a_node_that_is_reset_loses_its_connections(cluster, new_proxy, user):
    _, alive, node = cluster.nodes
    lost, kept = cluster.key_on(node), cluster.key_on(alive)
    proxy = new_proxy(IMPATIENT, cluster)
    client = logged_in(proxy, user)
    assert client.pipeline([["GET", lost], ["SET", kept, "ours"]]) == [None, "OK"]
    node.batch([["FLUSHALL"], ["CLUSTER", "RESET", "HARD"], ["CLUSTER", "ADDSLOTSRANGE", 0, 16383]])
    proxy.wait_for_log("not in this Cluster")
    wait_until(lambda: b"cluster_state:ok" in node.call("CLUSTER", "INFO"))
    node.call("SET", lost, "theirs")
    wait_until(lambda: "not in this Cluster" in str(client.pipeline([["GET", lost]])))
    assert "not in this Cluster" in client.error("SET", lost, "x")
    assert (node.call("GET", lost), client.call("GET", kept)) == (b"theirs", b"ours")


def test_a_seed_is_not_believed_when_every_node_is_gone(cluster, new_proxy, lone_node):
    proxy = new_proxy(IMPATIENT, cluster)
    client = proxy.client()
    key = cluster.key_on(cluster.nodes[0])
    client.call("SET", key, "ours")
    for node in cluster.nodes:
        node.kill()
    stranger = lone_node(port=cluster.nodes[0].port)
    wait_until(lambda: stranger.calls("cluster|slots") > 20, "the proxy to ask")
    assert "not in this Cluster" in client.error("SET", key, "x")
    assert stranger.call("DBSIZE") == 0
    proxy.stop()
    proxy.start()
    assert proxy.client().call("SET", key, "x") == "OK"


def test_a_stranger_with_a_password_locks_no_one_out(cluster, new_proxy, new_redis):
    seed, alive, _ = cluster.nodes
    key = cluster.key_on(alive)
    proxy = new_proxy(IMPATIENT, cluster)
    proxy.client().call("SET", key, "ours")
    seed.kill()
    stranger = new_redis(port=seed.port, requirepass="other")
    wait_until(lambda: "errorstat_NOAUTH" in stranger.info("errorstats"), "the proxy to try it")
    assert proxy.client().call("GET", key) == b"ours"


@pytest.mark.parametrize("user", ["default", "app"])
def test_a_node_is_restarted_and_then_replaced(user, cluster, new_proxy, new_redis):
    old, *others = cluster.nodes
    key = cluster.key_on(old)
    client = logged_in(new_proxy(IMPATIENT, cluster), user)
    client.call("SET", key, "v")
    old.kill()
    old.start()
    served(client, "SET", key, "restarted")
    assert old.call("GET", key) == b"restarted"

    old.kill()
    bus = free_port()
    new = new_redis(port=old.port, cluster_enabled="yes", cluster_port=bus, user=APP)
    for node in others:
        node.call("CLUSTER", "FORGET", cluster.ids[old])
        node.call("CLUSTER", "MEET", new.host, new.port, bus)
    new.call("CLUSTER", "ADDSLOTSRANGE", 0, 16384 // 3 - 1)
    served(client, "SET", key, "replaced")
    assert new.call("GET", key) == b"replaced"


def test_a_cluster_that_is_built_anew_on_all_its_addresses(cluster, new_proxy):
    proxy = new_proxy(IMPATIENT, cluster)
    client = proxy.client()
    keys = [cluster.key_on(node) for node in cluster.nodes]
    client.call("PING")
    buses = [node.call("CONFIG", "GET", "cluster-port")[1] for node in cluster.nodes]
    for node in cluster.nodes:
        node.kill()
    for i, node in enumerate(cluster.nodes):
        (node.folder / "nodes.conf").unlink()
        node.start()
        node.call("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        node.call("CLUSTER", "ADDSLOTSRANGE", 16384 * i // 3, 16384 * (i + 1) // 3 - 1)
        for other, bus in zip(cluster.nodes[:i], buses):
            node.call("CLUSTER", "MEET", other.host, other.port, bus)
    for key in keys:
        served(client, "SET", key, "new")
    assert [node.call("DBSIZE") for node in cluster.nodes] == [1, 1, 1]
    assert "a new Cluster has the addresses" in proxy.log


def test_a_cluster_of_one_node_is_built_anew(new_proxy, lone_node):
    old = lone_node()
    client = Reconnecting(new_proxy(backend=old))
    assert client.call("SET", "k", "old") == "OK"
    old.kill()
    new = lone_node(port=old.port)
    wait_until(lambda: client.call("SET", "k", "new") == "OK")
    assert new.call("GET", "k") == b"new"


def test_no_login_may_run_cluster_commands(cluster, new_proxy):
    keys = [cluster.key_on(node) for node in cluster.nodes]
    for node in cluster.nodes:
        node.call("ACL", "SETUSER", "default", "-cluster")
    client = new_proxy(backend=cluster).client()
    assert client.pipeline(["INCR", key] for key in keys) == [1, 1, 1]


def test_a_busy_node_can_be_reached_to_kill_its_script(new_cluster, new_proxy):
    cluster = new_cluster(replicas=0, busy_reply_threshold=10, user=APP)
    node = cluster.nodes[1]
    key = cluster.key_on(node)
    client = logged_in(new_proxy(backend=cluster), "app")
    node.client().send("EVAL", "while true do end", 0)
    wait_until(lambda: isinstance(node.client().pipeline([["PING"]])[0], Error), "BUSY")
    assert client.error("GET", key).startswith("BUSY")
    assert client.call("SCRIPT", "KILL") == "OK"
    served(client, "GET", key)
