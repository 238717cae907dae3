"""What the limits cost, and how far a key can pass one."""
import itertools
import random
import time
from collections.abc import Callable, Sequence

from rig import Repeat, Rig, table
from support import Client, Error, Redis
from support.resp import Argument

OFF = "max-value = off\nmax-item = off\nmax-elements = off\nmax-bytes = off"
POLICIES = {"limits off": OFF, "default": "", "max-elements": "max-elements = 5000",
            "and max-bytes": "max-elements = 5000\nmax-bytes = 10mb"}
SPREAD = "HSET hash:__rand_int__ field"
WRITES = [
    Repeat("SET, depth 64", "SET key:__rand_int__", value=64, depth=64),
    Repeat("HSET to 100,000 small hashes, no pipeline", SPREAD, value=16),
    Repeat("HSET to 100,000 small hashes, depth 16", SPREAD, value=16, depth=16),
    Repeat("HSET to 1,000 small hashes, depth 16", SPREAD, value=16, depth=16, keys=1000),
    Repeat("HSET in place in a full hash, depth 16", "HSET full __rand_int__", value=16, depth=16,
           keys=5000),
]
READS = [
    Repeat("HGETALL of 100,000 small hashes, no pipeline", "HGETALL hash:__rand_int__"),
    Repeat("HGETALL of 100,000 small hashes, depth 16", "HGETALL hash:__rand_int__", depth=16),
]
ELEMENT_SIZES: dict[str, Callable[[random.Random], int]] = {
    "8 bytes": lambda rng: 8, "1 kB": lambda rng: 1000,
    "1 byte to 8 kB": lambda rng: int(2 ** rng.uniform(0, 13))}


def compare(rig: Rig, redis: Redis, policies: dict[str, str], loads: Sequence[Repeat]) -> None:
    targets = [rig.target(name, redis, rig.keyweir(redis, f"[defaults]\n{text}\nhot-qps = off\n"
                                                          "hot-share = off\n"))
               for name, text in policies.items()]
    for load in loads:
        rig.compare(load, targets)


def addition(kind: str, name: int, value: bytes) -> list[Argument]:
    member = b"%d:%s" % (name, value)
    commands: dict[str, list[Argument]] = {
        "hash": ["HSET", "k", name, value], "list": ["RPUSH", "k", value],
        "set": ["SADD", "k", member], "sorted set": ["ZADD", "k", 1, member],
        "stream": ["XADD", "k", "*", "f", value]}
    return commands[kind]


def grow_until_refused(clients: Sequence[Client], kind: str,
                       size: Callable[[random.Random], int]) -> None:
    rng, names, writing = random.Random(1), itertools.count(), list(clients)
    while writing:
        client = writing.pop(0)
        replies = client.pipeline(addition(kind, next(names), rng.randbytes(size(rng)))
                                  for _ in range(20))
        if not isinstance(replies[-1], Error):
            writing.append(client)


def overshoot(rig: Rig, redis: Redis) -> None:
    if rig.wants(title := "Size at the first refusal, as a part of max-bytes = 1mb"):
        client = rig.keyweir(redis, "[defaults]\nmax-bytes = 1mb\n").client()

        def fill(kind: str, size: Callable[[random.Random], int]) -> str:
            redis.call("DEL", "k")
            grow_until_refused([client], kind, size)
            return f"{redis.call('MEMORY', 'USAGE', 'k', 'SAMPLES', 0) / 2 ** 20:.2f}"
        table(title, ["elements of", *ELEMENT_SIZES],
              [[kind, *(fill(kind, size) for size in ELEMENT_SIZES.values())]
               for kind in ("hash", "list", "set", "sorted set", "stream")])
    if rig.wants(title := "Length reached under max-elements = 5000"):
        clients = [rig.keyweir(redis, "[defaults]\nmax-elements = 5000\n").client()
                   for _ in range(8)]
        rows = []
        for count in (1, 2, 4, 8):
            for client in clients:
                client.pipeline([("RPUSH", "source", 1), ("RENAME", "source", "k"), ("DEL", "k")])
            grow_until_refused(clients[:count], "list", ELEMENT_SIZES["8 bytes"])
            rows.append([str(count), str(redis.call("LLEN", "k"))])
        table(title, ["proxies", "elements"], rows)


def deletion(rig: Rig, redis: Redis) -> None:
    if not rig.wants(title := "DEL of a hash of 2,000,000 fields"):
        return
    rows = []
    for name, client in (("keyweir", rig.keyweir(redis).client()), ("Redis alone", redis.client())):
        redis.call("EVAL", "for i = 1, 2e6 do redis.call('hset', KEYS[1], i, i) end", 1, "huge")
        started = time.perf_counter()
        client.call("DEL", "huge")
        rows.append([name, f"{(time.perf_counter() - started) * 1000:.1f}"])
    table(title, ["through", "ms"], rows)


def run(rig: Rig) -> None:
    redis = rig.redis()
    with redis.client() as client:
        client.pipeline(("HSET", f"hash:{i:012}", "field", 1) for i in range(100_000))
        client.pipeline(("HSET", "full", f"{i:012}", 1) for i in range(5000))
    compare(rig, redis, POLICIES, WRITES)
    compare(rig, redis, {"default": "", "max-read": "max-read = 1000", "rate": "rate = 1000/s"},
            READS)
    overshoot(rig, redis)
    deletion(rig, redis)
