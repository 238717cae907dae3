"""A hash of 3,000,000 fields never stalls its node."""
import random
import time

import pytest

from split_helpers import bucket_count
from support import key_slot, wait_until
from workload import running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
FIELDS = 3_000_000


@pytest.fixture
def cluster(new_cluster):
    return new_cluster(cluster_node_timeout=5000, slowlog_log_slower_than=500_000)


@pytest.fixture
def client(cluster, new_proxy):
    client = new_proxy("[defaults]\nbuckets = auto", cluster).client()
    for first in range(0, FIELDS, 1000):
        client.call("HSET", "huge", *(word for i in range(first, first + 1000) for word in (i, i)))
    owner = cluster.owner("huge")
    # A command that meets an outgrown key starts its next move.
    wait_until(lambda: client.call("HLEN", "huge") == FIELDS and
               (bucket_count(owner, "huge") or 0) >= FIELDS / 100, "the split", 600)
    return client


def assert_undisturbed(cluster, primaries):
    assert cluster.primaries == primaries
    assert [node.call("SLOWLOG", "GET") for node in primaries] == [[]] * 3


def test_deleting_it(cluster, client):
    owner, primaries = cluster.owner("huge"), cluster.primaries
    pinger = owner.client()

    def ping():
        began = time.monotonic()
        pinger.call("PING")
        assert time.monotonic() - began < 1
        time.sleep(0.01)

    def reclaimed():
        assert client.call("EXISTS", "huge") == 0
        return owner.call("CLUSTER", "COUNTKEYSINSLOT", key_slot("huge")) == 0
    with running(ping):
        assert client.call("DEL", "huge") == 1
        wait_until(reclaimed, timeout=300)
    assert_undisturbed(cluster, primaries)


def test_moving_its_slot(cluster, client):
    source, primaries, chance = cluster.owner("huge"), cluster.primaries, random.Random(1)
    target = next(node for node in primaries if node is not source)

    def read():
        field = chance.randrange(FIELDS)
        replies = client.pipeline([["HGET", "huge", field], ["HLEN", "huge"]])
        assert replies == [b"%d" % field, FIELDS]
    client.socket.settimeout(300)
    with running(read):
        cluster.move_slot(key_slot("huge"), source, target)
    read()
    assert_undisturbed(cluster, primaries)
