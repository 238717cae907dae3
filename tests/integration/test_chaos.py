"""Seeded faults under a mixed workload through two proxies with every feature on.

$CHAOS_SEED and $CHAOS_ROUNDS choose the run; a round has each fault once. $SOAK_SECONDS is the
length of the soak.
"""
import os
import random
import signal
import statistics
import time
from contextlib import closing, suppress
from pathlib import Path

import pytest

from chaos_loads import POLICY, Workload
from support import Error, key_slot, wait_until
from workload import Reconnecting, running

SEED = int(os.environ.get("CHAOS_SEED", 1))
ROUNDS = int(os.environ.get("CHAOS_ROUNDS", 1))
SOAK_SECONDS = int(os.environ.get("SOAK_SECONDS", 60))
DURABLE = {"appendonly": "yes", "appendfsync": "no"}  # a killed Redis keeps all it acknowledged


class Faults:
    def __init__(self, new_proxy, backend):
        self.backend, self.random = backend, random.Random(SEED)
        self.proxies = [new_proxy(self.policy(), backend) for _ in range(2)]
        self.workload = Workload(self.proxies)
        self.gentle = [self.reload, self.flush_scripts, self.cut_links, self.change_a_layout]
        self.harsh = [self.kill_proxy, self.restart_proxy, self.pause_proxy, self.pause_redis,
                      self.restart_redis, self.fill_memory]

    def policy(self):
        return POLICY.format(on_loss=self.random.choice(["close", "error"]),
                             buckets=self.random.choice([4, 16]))

    def proxy(self):
        return self.random.choice(self.proxies)

    def primary(self):
        return self.backend

    def linger(self):
        time.sleep(self.random.choice([0.05, 0.3, 1.3]))

    def reload(self):
        proxy = self.proxy()
        proxy.write_policy(self.policy())
        proxy.process.send_signal(signal.SIGHUP)

    def flush_scripts(self):
        self.primary().call("SCRIPT", "FLUSH")

    def cut_links(self):
        self.primary().call("CLIENT", "KILL", "TYPE", "normal")

    def change_a_layout(self):
        for command in ("SPLIT", "MERGE"):
            with closing(Reconnecting(self.proxy())) as admin:
                job = admin.call("KEYWEIR", command, "hash:moved")
            print(command, job)
            self.linger()

    def kill_proxy(self):
        proxy = self.proxy()
        proxy.kill()
        proxy.wait_for_exit()
        proxy.start()

    def restart_proxy(self):
        proxy = self.proxy()
        proxy.stop()
        proxy.start()

    def pause_proxy(self):
        with self.proxy().paused():
            self.linger()

    def pause_redis(self):
        with self.primary().paused():
            self.linger()

    def restart_redis(self):
        redis = self.primary()
        redis.kill()
        redis.start()
        with redis.client() as client:
            wait_until(lambda: not isinstance(client.pipeline([["PING"]])[0], Error), "loading")

    def fill_memory(self):
        redis = self.primary()
        redis.call("CONFIG", "SET", "maxmemory", 1)
        self.linger()
        redis.call("CONFIG", "SET", "maxmemory", 0)


class ClusterFaults(Faults):
    def __init__(self, new_proxy, backend):
        super().__init__(new_proxy, backend)
        self.gentle += [self.reshard]
        self.harsh += [self.planned_failover, self.kill_and_fail_over]

    def primary(self):
        self.backend.wait_until_settled()
        return self.backend.owner(self.random.choice(self.workload.keys))

    def reshard(self):
        cluster = self.backend
        for key in self.random.sample(self.workload.keys, 5):
            cluster.wait_until_settled()
            source = cluster.owner(key)
            target = self.random.choice([node for node in cluster.primaries if node is not source])
            cluster.open_slot(key_slot(key), source, target)
            while keys := source.call("CLUSTER", "GETKEYSINSLOT", key_slot(key), 3):
                cluster.move_keys(keys, source, target)
                time.sleep(0.002)
            cluster.finish_slot(key_slot(key), source, target)

    def planned_failover(self):
        primary = self.primary()
        [replica] = self.backend.replicas_of(primary)
        replica.wait_for_sync(primary)
        replica.call("CLUSTER", "FAILOVER")
        # Redis gives up after 5 s if the shard had an election lately. Then it only paused writes.
        with suppress(TimeoutError):
            wait_until(lambda: primary.info("replication")["role"] == "slave", timeout=6)

    def kill_and_fail_over(self):
        primary = self.primary()
        [replica] = self.backend.replicas_of(primary)
        replica.wait_for_sync(primary)
        primary.call("CLIENT", "PAUSE", 60_000, "WRITE")
        replica.wait_for_sync(primary)
        primary.kill()
        replica.call("CLUSTER", "FAILOVER", "TAKEOVER")
        primary.start()
        wait_until(lambda: primary.info("replication")["role"] == "slave", "the demotion")


@pytest.fixture(params=["single", "cluster"])
def faults(request, new_redis, new_cluster, new_proxy):
    if request.param == "single":
        return Faults(new_proxy, new_redis(**DURABLE))
    return ClusterFaults(new_proxy, new_cluster(cluster_node_timeout=15_000, **DURABLE))


def inject(faults, kinds):
    for fault in faults.random.sample(kinds, len(kinds)):
        print(time.strftime("%T"), fault.__name__)
        fault()
        wait_until(faults.workload.progress(), f"service after {fault.__name__}")


@pytest.mark.threaded
@pytest.mark.timeout(120 * ROUNDS)
def test_chaos(faults):
    with running(*faults.workload.steps):
        wait_until(faults.workload.progress(), "service")
        for _ in range(ROUNDS):
            inject(faults, faults.gentle + faults.harsh)
    for proxy in faults.proxies:
        faults.workload.check(proxy.client())


@pytest.mark.slow
@pytest.mark.threaded
@pytest.mark.timeout(SOAK_SECONDS + 300)
def test_soak(faults):
    samples, end = [], time.monotonic() + SOAK_SECONDS
    with running(*faults.workload.steps):
        while time.monotonic() < end or len(samples) < 8:
            inject(faults, faults.gentle)
            samples.append((sum(proxy.memory() for proxy in faults.proxies), sum(
                len(list(Path(f"/proc/{proxy.process.pid}/fd").iterdir()))
                for proxy in faults.proxies)))
    faults.workload.check(faults.proxies[0].client())
    size = len(samples) // 4
    quarters = [[statistics.median(column) for column in zip(*samples[i * size:(i + 1) * size])]
                for i in range(4)]
    print("resident bytes and descriptors of both proxies, by quarter:", quarters)
    (memory, descriptors), (last_memory, last_descriptors) = quarters[1], quarters[3]
    assert faults.proxies[0].sanitized or last_memory < memory + (4 << 20)
    assert last_descriptors < descriptors * 1.5
