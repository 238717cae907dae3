"""A history checker: whatever happens to a hot key, no read through two proxies is stale.

One writer, connected to Redis directly, makes one change at a time and notes the value that each
leaves. A read must return a value that the key held between the read's request and its reply, and
one client's reads must never go back in time.
"""
import itertools
import random
import threading
import time
from dataclasses import dataclass

import pytest

from hot_helpers import SERVED, counter, hot_policy
from support import Error, key_slot, wait_until

KEY = "k"
DENIED = "denied"


@dataclass
class State:
    value: object
    earliest: float  # it began no earlier
    certain: float = float("inf")  # by then the state before it was over


class History:
    def __init__(self, proxies, action):
        self.action, self.versions = action, itertools.count()
        self.admins = [proxy.client() for proxy in proxies]
        self.states = [State(None, 0, 0)]
        self.reads, self.stopping = [], False
        self.threads = [threading.Thread(target=self.read, args=[proxy, seed])
                        for seed, proxy in enumerate(proxies * 2)]

    def __enter__(self):
        for thread in self.threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self.stopping = True
        for thread in self.threads:
            thread.join()

    def read(self, proxy, seed):
        depths, client = random.Random(seed), None
        self.reads.append(reads := [])
        while not self.stopping:
            try:
                if not client:
                    client = proxy.client(protocol=2 + seed // 2)
                    client.call("AUTH", "app", "pw")
                start = time.monotonic()
                replies = client.pipeline([("GET", KEY)] * depths.choice([1, 1, 4]))
            except (EOFError, OSError):
                client = None
                continue
            reads += [(start, time.monotonic(), DENIED if isinstance(reply, Error)
                       and reply.startswith("NOPERM") else reply) for reply in replies]

    def fresh_value(self):
        return b"v%d" % next(self.versions)

    def change(self, value, make):
        state = State(value, time.monotonic())
        self.states.append(state)
        make()
        state.certain = time.monotonic()

    def write(self, node, *options):
        value = self.fresh_value()
        self.change(value, lambda: node.call("SET", KEY, value, *options))

    def settle(self):
        """Waits until both proxies answer from an offload, so that the next change meets one."""
        for admin in self.admins:
            before = counter(admin, SERVED[self.action])
            wait_until(lambda: counter(admin, SERVED[self.action]) > before + 20, self.action)
        # One that ended too young would make the proxies back off.
        time.sleep(0.1 if self.action == "cache" else 0.25)

    def let_read(self):
        counts = [len(reads) for reads in self.reads]
        wait_until(lambda: all(len(reads) > count + 8 for reads, count in zip(self.reads, counts)))

    def stale_reads(self):
        ends = [state.certain for state in self.states[1:]] + [float("inf")]
        stale = []
        for reads in self.reads:
            reached = 0
            for start, end, value in reads:
                for index in range(reached, len(self.states)):
                    state = self.states[index]
                    if state.value == value and state.earliest <= end and start <= ends[index]:
                        reached = index
                        break
                else:
                    stale.append((start, end, value))
        return stale


def overwrite(history, node):
    for _ in range(2):
        history.write(node)


def expire(history, node):
    node.call("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    history.write(node, "PX", 600)

    def lapse():
        # The key is not touched from here, so it is a fence that finds it expired.
        deadline = node.call("PEXPIRETIME", KEY) / 1000
        wait_until(lambda: time.time() > deadline + 0.002)
    history.change(None, lapse)
    history.states[-1].earliest = history.states[-2].earliest + 0.598


def evict(history, node):
    def squeeze():
        node.call("CONFIG", "SET", "maxmemory-policy", "allkeys-random", "maxmemory", 1)
        wait_until(lambda: not node.call("EXISTS", KEY))
        node.call("CONFIG", "SET", "maxmemory", 0)
    history.change(None, squeeze)


def flush(history, node):
    history.change(None, lambda: node.call("FLUSHDB"))


def swap(history, node):
    history.change(b"swapped in", lambda: node.call("SWAPDB", 0, 1))


def kill_links(history, node):
    node.call("CLIENT", "KILL", "USER", "proxy")
    history.write(node)


def revoke(history, node):
    value = history.states[-1].value
    history.change(DENIED, lambda: node.call("ACL", "SETUSER", "app", "-get"))
    history.let_read()
    history.change(value, lambda: node.call("ACL", "SETUSER", "app", "+get"))


def start(new_proxy, nodes, action, more=""):
    for node in nodes:
        for user in ("app", "proxy"):
            node.call("ACL", "SETUSER", user, "on", ">pw", "~*", "+@all")
    url = f"redis://proxy:pw@{nodes[0].address}"
    return History([new_proxy(hot_policy(action, more), url) for _ in range(2)], action)


def disturb(history, node, disturbances):
    # Written beforehand, because tracking does not tell one db's key from another's.
    node.client().pipeline([("SELECT", 1), ("SET", KEY, "swapped in")])
    history.write(node)
    for disturbance in disturbances:
        history.settle()
        disturbance(history, node)
        history.let_read()
        if history.states[-1].value is None:
            history.write(node)


@pytest.mark.versions
@pytest.mark.threaded
@pytest.mark.parametrize("action", list(SERVED))
def test_no_read_is_stale(redis, replica, new_proxy, action):
    with start(new_proxy, [redis, replica], action) as history:
        disturb(history, redis, [swap, overwrite, expire, revoke, evict, kill_links, flush])
    assert history.stale_reads() == []


def test_no_shared_read_is_stale(redis, new_proxy):
    with start(new_proxy, [redis], "auto") as history:
        while min(counter(admin, "shared_reads") for admin in history.admins) < 500:
            history.write(redis)
    assert history.stale_reads() == []


def test_without_the_fence_the_checker_finds_stale_reads(redis, new_proxy):
    with start(new_proxy, [redis], "cache", "max-staleness = 1m") as history:
        def swap_until_stale():
            disturb(history, redis, [swap])
            return history.stale_reads()
        wait_until(swap_until_stale)


@pytest.mark.parametrize("action", list(SERVED))
def test_no_read_is_stale_while_slots_move(cluster, new_proxy, action):
    slot, source = key_slot(KEY), cluster.owner(KEY)
    target = next(node for node in cluster.primaries if node is not source)
    with start(new_proxy, cluster.nodes, action) as history:
        history.write(source)
        history.settle()
        cluster.open_slot(slot, source, target)
        cluster.move_keys([KEY], source, target)
        history.change(b"moving", lambda: target.client().pipeline(
            [("ASKING",), ("SET", KEY, "moving")]))
        history.let_read()
        cluster.finish_slot(slot, source, target)
        history.settle()
        history.write(target)
        history.let_read()
    assert history.stale_reads() == []
