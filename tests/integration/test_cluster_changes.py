"""Slots move and nodes fail under a client that knows nothing of it."""
import time
from collections import Counter

import pytest

from support import encode, key_slot, wait_until
from workload import Writer, running


@pytest.fixture
def proxy(new_proxy, cluster):
    return new_proxy(backend=cluster)


class Move:
    """The slot of `key`, about to move, after the proxy has learned where it is."""

    def __init__(self, cluster, client):
        self.source, self.target, _ = cluster.primaries
        self.key = cluster.key_on(self.source)
        self.sibling = f"{{{self.key}}}sibling"
        self.route = key_slot(self.key), self.source, self.target
        client.call("MSET", self.key, "moved", self.sibling, "unmoved")


@pytest.fixture
def move(cluster, client):
    move = Move(cluster, client)
    yield move
    cluster.finish_slot(*move.route)


def errors(node, kind):
    return int(node.info("errorstats").get(f"errorstat_{kind}", "count=0").split("=")[1])


def map_requests(cluster):
    return sum(node.calls(f"cluster|{kind}") for node in cluster.nodes
               for kind in ("slots", "shards", "nodes"))


@pytest.mark.versions
def test_ask_leaves_the_slot_map_alone(cluster, client, move):
    cluster.open_slot(*move.route)
    cluster.move_keys([move.key], move.source, move.target)
    for _ in range(3):
        assert client.pipeline([("GET", move.key), ("GET", move.sibling)]) == [b"moved", b"unmoved"]
    assert move.target.calls("asking") >= 3
    assert errors(move.target, "MOVED") == 0


def test_transactions_and_scripts_follow_ask(cluster, client, move):
    cluster.open_slot(*move.route)
    cluster.move_keys([move.key], move.source, move.target)
    assert client.pipeline([["MULTI"], ["APPEND", move.key, "!"], ["EXEC"]]) == [
        "OK", "QUEUED", [6]]
    assert client.call("EVAL", "return redis.call('GET', KEYS[1])", 1, move.key) == b"moved!"


def test_tryagain_is_waited_out(cluster, client, move):
    cluster.open_slot(*move.route)
    cluster.move_keys([move.key], move.source, move.target)
    client.write(encode("RENAME", move.key, move.sibling) + encode("GET", move.sibling))
    wait_until(lambda: errors(move.source, "TRYAGAIN") + errors(move.target, "TRYAGAIN"))
    cluster.finish_slot(*move.route)
    assert [client.read(), client.read()] == ["OK", b"moved"]


def test_moved_keeps_the_order_of_a_pipeline(cluster, client, move):
    cluster.move_slot(*move.route)
    with move.target.paused():
        client.write(encode("SET", move.key, 1) + encode("SET", move.key, 2))
        wait_until(lambda: errors(move.source, "MOVED"))
        client.write(encode("APPEND", move.key, 3) + encode("GET", move.key))
    assert [client.read() for _ in range(4)] == ["OK", "OK", 2, b"23"]


def test_a_later_command_does_not_overtake_one_that_will_be_redirected(
        cluster, proxy, client, move):
    """The proxy learns of the move from another node while the first SET is still unanswered."""
    cluster.move_slot(*move.route)
    with move.source.paused():
        client.send("SET", move.key, 1)
        assert client.is_silent(1.2)
        client.send("SET", move.key, 2)
        assert client.is_silent()
    assert [client.read(), client.read(), client.call("GET", move.key)] == ["OK", "OK", b"2"]


@pytest.mark.parametrize("watch", [False, True])
def test_a_transaction_follows_moved(watch, cluster, client, move):
    cluster.move_slot(*move.route)
    commands = [["WATCH", move.key]] * watch + [["MULTI"], ["APPEND", move.key, "!"], ["EXEC"]]
    assert client.pipeline(commands)[-3:] == ["OK", "QUEUED", [6]]


def test_a_watch_is_not_lost_when_its_slot_moves(cluster, client, move):
    client.call("WATCH", move.key)
    cluster.move_slot(*move.route)
    move.target.call("SET", move.key, "changed")
    assert client.pipeline([["MULTI"], ["SET", move.key, "mine"], ["EXEC"]])[-1] is None
    assert client.call("GET", move.key) == b"changed"


def test_a_waiter_follows_its_slot(cluster, client, move):
    queue = f"{{{move.key}}}queue"
    client.send("BLPOP", queue, 0)
    move.source.wait_for_blocked()
    cluster.move_slot(*move.route)
    move.target.wait_for_blocked()
    move.target.call("RPUSH", queue, "job")
    assert client.read() == [queue.encode(), b"job"]


@pytest.mark.threaded
def test_no_stampede_for_the_slot_map(cluster, proxy, move):
    clients = [proxy.client() for _ in range(100)]
    cluster.move_slot(*move.route)
    before = map_requests(cluster)
    for client in clients:
        client.write(encode("GET", move.key) * 10)
    assert {client.read() for client in clients for _ in range(10)} == {b"moved"}
    assert map_requests(cluster) - before <= 20


class Counters:
    """Pipelines of INCR, MGET and transactions whose every reply is known beforehand."""

    def __init__(self, client, name):
        self.client, self.name = client, name
        self.counts, self.expected = Counter(), []

    def increment(self, key):
        self.counts[key] += 1
        return self.counts[key]

    def send(self, tags):
        keys = [f"{{{tag}}}{self.name}{i}" for tag in tags for i in range(2)]
        commands = [["INCR", key] for key in keys * 2]
        self.expected += [self.increment(key) for key in keys * 2]
        commands += [["MULTI"], ["INCR", keys[0]], ["EXEC"], ["MGET", *keys]]
        self.expected += ["OK", "QUEUED", [self.increment(keys[0])]]
        self.expected += [[b"%d" % self.counts[key] for key in keys]]
        self.client.write(b"".join(encode(*command) for command in commands))

    def check(self):
        assert [self.client.read() for _ in self.expected] == self.expected
        self.expected = []


@pytest.mark.threaded
@pytest.mark.versions
def test_counters_stay_exact_while_1500_slots_move(new_cluster, new_proxy):
    cluster = new_cluster()
    source, target, _ = cluster.primaries
    proxy = new_proxy(backend=cluster)
    tag_of = {key_slot(tag): tag for tag in range(150_000)}
    loads = [Counters(proxy.client(), name) for name in "ab"]
    for first in range(0, 1500, 50):
        slots = range(first, first + 50)
        tags = [tag_of[slot] for slot in slots]
        for load in loads:
            load.send(tags)
            load.check()
        # Each step of the move races with pipelines that are already on their way.
        for step, what in ((cluster.open_slot, slots),
                           (cluster.move_keys, [f"{{{tag}}}a0" for tag in tags]),
                           (cluster.finish_slot, slots)):
            for load in loads:
                load.send(tags)
            step(what, source, target)
        for load in loads:
            load.send(tags)
            load.check()
    assert errors(source, "MOVED") + errors(source, "ASK")
    for load in loads:
        assert target.client().pipeline(["GET", key] for key in load.counts) == [
            b"%d" % count for count in load.counts.values()]


@pytest.mark.parametrize("fault", ["planned", "killed", "frozen"])
def test_service_resumes_after_a_failover(fault, new_cluster, new_proxy, cleanup):
    cluster = new_cluster(cluster_node_timeout=1000)
    old = cluster.nodes[0]  # the seed, so the new map must come from another node
    [new] = cluster.replicas_of(old)
    proxy = new_proxy(backend=cluster)
    writer = Writer(proxy, cluster.key_on(old))
    with running(writer):
        writer.wait_for_more()
        if fault == "killed":
            old.kill()
        elif fault == "frozen":
            cleanup.enter_context(old.paused())
        new.call("CLUSTER", "FAILOVER", *([] if fault == "planned" else ["FORCE"]))
        wait_until(lambda: new.call("ROLE")[0] == b"master"
                   and b"cluster_state:ok" in new.call("CLUSTER", "INFO"), "the failover")
        promoted = time.monotonic()
        writer.wait_for_more(3)
        assert time.monotonic() - promoted < (3 if proxy.sanitized else 1)
    stored = writer.stored(new)
    assert writer.acknowledged[-1] in stored
    if fault == "planned":
        assert (writer.errors, stored) == ([], writer.acknowledged)


def test_a_dead_node_does_not_slow_the_others(new_cluster, new_proxy):
    cluster = new_cluster(replicas=0, cluster_node_timeout=100_000)
    proxy = new_proxy("[backend]\ntimeout = 100s", cluster)
    dead, *alive = cluster.primaries
    lost, *keys = [cluster.key_on(node) for node in (dead, *alive)]
    stuck = proxy.client()
    with dead.paused():
        stuck.write(encode("INCR", lost) * 1000)
        assert proxy.client().pipeline(("INCR", key) for key in keys) == [1, 1]
        assert stuck.is_silent(0)
    assert stuck.read() == 1
    dead.kill()
    for count in range(2, 10):
        assert proxy.client().pipeline(("INCR", key) for key in keys) == [count] * 2
