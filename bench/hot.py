"""What counting hot keys costs, and what each relief saves Redis."""
import math
import random
import time
from dataclasses import dataclass, field

from rig import Repeat, Rig, cpu_ns, table
from rig.loads import Timing, connected, time_rounds
from support import Keyweir, encode

NIL = b"$-1\r\n"


def action(name: str) -> str:
    return f"[defaults]\nhot-action = {name}\n"


def zipf_pipeline(draw: random.Random, depth: int) -> bytes:
    ranks = (int(math.exp(draw.random() * math.log(10_000_001))) for _ in range(depth))
    return b"".join(encode("GET", f"zipf:{rank:011}") for rank in ranks)


@dataclass
class Zipf:
    """GETs of 10,000,000 missing keys, with an exponent of 1."""

    name: str
    depth: int = 64
    clients: int = 50
    pipelines: list[bytes] = field(default_factory=list)

    @property
    def batch(self) -> int:
        return self.clients * self.depth

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        draw = random.Random(1)
        self.pipelines = self.pipelines or [zipf_pipeline(draw, self.depth) for _ in range(20_000)]
        with connected(port, self.clients) as clients:
            def one_round() -> None:
                for client in clients:
                    client.write(draw.choice(self.pipelines))
                for client in clients:
                    left = len(NIL) * self.depth
                    while left and (received := client.socket.recv(left)):
                        left -= len(received)
            return time_rounds(one_round, count // self.batch)


def counting(rig: Rig) -> None:
    redis = rig.redis()
    policies = {"no thresholds": "[defaults]\nhot-qps = off\nhot-share = off\n",
                "report": action("report"), "default": ""}
    rig.compare(Zipf("Zipf GET, depth 64"), [rig.target(name, redis, rig.keyweir(redis, policy))
                                             for name, policy in policies.items()])


def one_key(rig: Rig) -> None:
    redis = rig.redis()
    redis.call("SET", "string", "x" * 512)
    redis.call("RPUSH", "list", *(f"element{i:03}" for i in range(100)))
    policies = {"default": "", "report": action("report"), "cache": action("cache")}
    targets = [rig.target(name, redis, rig.keyweir(redis, policy))
               for name, policy in policies.items()] + [rig.target("Redis alone", redis)]
    for load in [Repeat("hot GET of 512 bytes", "GET string"),
                 Repeat("hot GET of 512 bytes, depth 16", "GET string", depth=16),
                 Repeat("hot LRANGE of 100", "LRANGE list 0 99"),
                 Repeat("hot GET, 5 clients", "GET string", clients=5),
                 Repeat("hot GET, a lone reader", "GET string", clients=1),
                 Repeat("hot LRANGE, a lone reader", "LRANGE list 0 99", clients=1)]:
        rig.compare(load, targets)


def wait_for_relief(proxy: Keyweir, load: Repeat, name: str) -> None:
    deadline = time.monotonic() + 10
    with proxy.client() as client:
        while f"action={name}".encode() not in client.call("KEYWEIR", "INFO", "hotkeys"):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the key got no {name}")
            load.drive(proxy.port, False, 20_000)


def spread(rig: Rig) -> None:
    title = "Many different HGETs of one key on three primaries"
    if not rig.wants(title):
        return
    cluster = rig.cluster()
    cluster.owner("hash").call("HSET", "hash", *(
        part for i in range(10_000) for part in (f"field:{i:012}", "x" * 64)))
    rows = []
    for name in ("report", "copies"):
        proxy = rig.keyweir(cluster, action(name))
        for depth in (1, 16):
            load = Repeat(title, "HGET hash field:__rand_int__", depth=depth, keys=10_000)
            wait_for_relief(proxy, load, name)
            count = load.batch * round(2000 * rig.options.seconds / math.sqrt(depth))
            before = [cpu_ns(node) for node in cluster.nodes]
            timing = load.drive(proxy.port, False, count)
            work = [cpu_ns(node) - start for node, start in zip(cluster.nodes, before)]
            rows.append([name, depth, round(count / timing.seconds), round(max(work) / count),
                         f"{max(work) / sum(work):.0%}"])
    table(title, ["hot-action", "depth", "requests/s", "busiest node, ns", "its part"], rows)


def run(rig: Rig) -> None:
    one_key(rig)
    spread(rig)
    counting(rig)
