"""A real Redis Cluster."""
import binascii
import itertools
from collections.abc import Iterable
from typing import Any

from .process import free_port, wait_until
from .redis import Redis
from .resp import Argument, ReplyError, to_bytes

SLOTS = 16384
Slots = int | range


def key_slot(key: Argument) -> int:
    name = to_bytes(key)
    tag, closed, _ = name.partition(b"{")[2].partition(b"}")
    return binascii.crc_hqx(tag if tag and closed else name, 0) % SLOTS


def for_each(node: Redis, slots: Slots, subcommand: str, *rest: Argument) -> list[Any]:
    return node.batch(["CLUSTER", subcommand, slot, *rest]
                      for slot in ([slots] if isinstance(slots, int) else slots))


class Cluster:
    """Three primaries, each with `replicas` replicas. Other arguments go to every Redis."""

    def __init__(self, replicas: int = 1, **options: Any):
        options = {"cluster_enabled": "yes", "cluster_node_timeout": 5000,
                   "cluster_allow_replica_migration": "no", "cluster_replica_validity_factor": 0,
                   "repl_ping_replica_period": 1, **options}
        bus_ports = [free_port() for _ in range(3 * (1 + replicas))]
        self.nodes = [Redis(cluster_port=port, **options) for port in bus_ports]
        self.ids = {node: node.call("CLUSTER", "MYID") for node in self.nodes}
        self.url = self.nodes[0].url
        for i, node in enumerate(self.nodes):
            node.call("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
        for i, node in enumerate(self.nodes[:3]):
            node.call("CLUSTER", "ADDSLOTSRANGE", SLOTS * i // 3, SLOTS * (i + 1) // 3 - 1)
        for (node, _), (other, bus) in itertools.combinations(zip(self.nodes, bus_ports), 2):
            node.call("CLUSTER", "MEET", other.host, other.port, bus)
        pairs = list(zip(self.nodes[3:], itertools.cycle(self.nodes[:3])))
        for replica, primary in pairs:
            wait_until(lambda: self.ids[primary] in replica.call("CLUSTER", "NODES"), "gossip")
            replica.call("CLUSTER", "REPLICATE", self.ids[primary])
        for replica, primary in pairs:
            # Until its offset moves, CLUSTER SLOTS leaves a replica out.
            replica.wait_for_sync(primary)
            primary.call("PUBLISH", "cluster-ready", "")
        self.wait_until_settled()

    def wait_until_settled(self) -> None:
        """Waits until every node is up, and all agree on a map that lists every node."""
        def view(node: Redis) -> list[tuple[int, bytes, int]]:
            return [(first, owner[2], len(replicas))
                    for first, _, owner, *replicas in node.call("CLUSTER", "SLOTS")]

        def settled() -> bool:
            try:
                first, *others = map(view, self.nodes)
            except ReplyError as error:  # a replica may be loading its primary's data
                if "LOADING" in str(error):
                    return False
                raise
            listed = sum(1 + replicas for _, replicas in {entry[1:] for entry in first})
            return listed == len(self.nodes) and all(other == first for other in others) and all(
                b"cluster_state:ok" in node.call("CLUSTER", "INFO") for node in self.nodes)
        wait_until(settled, "the cluster")

    @property
    def running(self) -> list[Redis]:
        return [node for node in self.nodes if node.process.poll() is None]

    @property
    def primaries(self) -> list[Redis]:
        return [node for node in self.running if node.call("ROLE")[0] == b"master"]

    def replicas_of(self, primary: Redis) -> list[Redis]:
        return [node for node in self.running
                if node.info("replication").get("master_port") == str(primary.port)]

    def slot_owner(self, slot: int) -> Redis:
        for node in self.primaries:
            for first, last, owner, *_ in node.call("CLUSTER", "SLOTS"):
                if first <= slot <= last and owner[2] == self.ids[node]:
                    return node
        raise LookupError(f"no running primary serves slot {slot}")

    def owner(self, key: Argument) -> Redis:
        return self.slot_owner(key_slot(key))

    def key_on(self, node: Redis, prefix: str = "key") -> str:
        """Returns a key name that this primary serves."""
        return next(key for i in itertools.count() if self.owner(key := f"{prefix}{i}") is node)

    def open_slot(self, slots: Slots, source: Redis, target: Redis) -> None:
        for_each(target, slots, "SETSLOT", "IMPORTING", self.ids[source])
        for_each(source, slots, "SETSLOT", "MIGRATING", self.ids[target])

    def move_keys(self, keys: Iterable[Argument], source: Redis, target: Redis) -> None:
        """Moves the keys of each slot in one step."""
        login = ["AUTH", target.password] if target.password else []
        source.batch(["MIGRATE", target.host, target.port, "", 0, 30000, *login, "KEYS", *group]
                     for _, group in itertools.groupby(keys, key_slot))

    def finish_slot(self, slots: Slots, source: Redis, target: Redis) -> None:
        """Moves the keys that are left in open slots, and hands them over."""
        while any(found := for_each(source, slots, "GETKEYSINSLOT", 100)):
            self.move_keys(itertools.chain(*found), source, target)
        for node in dict.fromkeys([target, source, *self.primaries]):
            for_each(node, slots, "SETSLOT", "NODE", self.ids[target])

    def move_slot(self, slots: Slots, source: Redis, target: Redis) -> None:
        self.open_slot(slots, source, target)
        self.finish_slot(slots, source, target)

    def reset(self) -> None:
        for node in self.primaries:
            node.call("FLUSHALL")
            node.call("FUNCTION", "FLUSH")
        for node in self.running:
            node.call("SCRIPT", "FLUSH")
            node.call("CONFIG", "RESETSTAT")

    def close(self) -> None:
        for node in self.nodes:
            node.close()
