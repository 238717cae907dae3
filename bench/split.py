"""What a split key costs its commands, and what a move costs everyone."""
import itertools
import threading
import time
from collections.abc import Callable
from functools import partial

from rig import Exchange, Load, Repeat, Rig, Target, cpu_ns, table
from rig.measure import measure
from support import Client, Cluster, Keyweir, Redis

FILL = """
for i = ARGV[1] + 0, ARGV[2] - 1 do
  if ARGV[3] == 'set' then
    redis.call('SADD', KEYS[1], ('f:%012d'):format(i))
  else
    redis.call('HSET', KEYS[1], ('f:%012d'):format(i), ('value:%010d'):format(i))
  end
end
"""
NO_RELIEF = "[defaults]\nhot-action = report\nmax-elements = off\n"
SMALL_RULE = "[rule small]\nmatch = s:*\nbuckets = 8\n"
BIG, SMALL_KEYS = 1_000_000, 10_000
FIELD, SMALL = "f:__rand_int__", "s:__rand_int__"

# The keys that an operator splits: name, type and size.
KEYS = [("h", "hash", BIG), ("set", "set", BIG), ("h1k", "hash", 1000), ("h50k", "hash", 50_000)]
COMMON: list[Load] = [
    *(Repeat(f"{command.split()[0]} of the big hash, depth {depth}", command, depth, keys=BIG)
      for command in (f"HGET h {FIELD}", f"HSET h {FIELD} value:0123456789") for depth in (1, 16)),
    *(Repeat(f"{command.split()[0]} of small hashes, depth 16", command, 16, keys=SMALL_KEYS)
      for command in (f"HGET {SMALL} f1", f"HSET {SMALL} f1 v", f"HGETALL {SMALL}")),
]
FURTHER: list[Load] = [
    Repeat("HSET of the big hash, one client", f"HSET h {FIELD} v", clients=1, keys=BIG),
    *(Repeat(f"{name}, depth 16", command, 16, keys=BIG) for name, command in [
        ("HMGET of 10 fields", "HMGET h" + f" {FIELD}" * 10),
        ("HSET of 10 fields", "HSET h" + f" {FIELD} v" * 10),
        ("HLEN", "HLEN h"),
        ("HSCAN of 100", "HSCAN h 0 COUNT 100"),
        ("SISMEMBER", f"SISMEMBER set {FIELD}"),
        ("SADD", f"SADD set {FIELD}"),
        ("SRANDMEMBER", "SRANDMEMBER set")]),
    Repeat("HINCRBY, depth 16", "HINCRBY h n:__rand_int__ 1", 16),
    Repeat("HSET of 8 KB values", "HSET h v:__rand_int__", keys=10_000, value=8192),
    Repeat("HGETALL of 1,000 fields", "HGETALL h1k", clients=4),
    Repeat("HGETALL of 50,000 fields", "HGETALL h50k", clients=1),
    *(Exchange(f"MULTI of {count} HSETs",
               [["MULTI"], *(("HSET", "h", i, i) for i in range(count)), ["EXEC"]])
      for count in (4, 100)),
    Exchange("HSET and GET in turn, four each", [["HSET", "h", "f", "v"], ["GET", "other"]] * 4),
]


def fill(redis: Redis, key: str, count: int, kind: str = "hash") -> None:
    for first in range(0, count, 10_000):
        redis.call("EVAL", FILL, 1, key, first, min(first + 10_000, count), kind)


def run_job(proxy: Keyweir, *command: str) -> None:
    with proxy.client(3) as client:
        number = client.call("KEYWEIR", *command)
        while (job := client.call("KEYWEIR", "JOB", number))[b"state"] == b"running":
            time.sleep(0.05)
        assert job[b"state"] == b"done", job


def stocked(rig: Rig, backend: Redis | Cluster, name: str) -> Target:
    proxy = rig.keyweir(backend, NO_RELIEF + (SMALL_RULE if name == "split" else ""))
    for key, kind, count in KEYS[:1] if isinstance(backend, Cluster) else KEYS:
        fill(backend.owner(key) if isinstance(backend, Cluster) else backend, key, count, kind)
        if name == "split":
            run_job(proxy, "SPLIT", key)
    content = [word for i in range(10) for word in (f"f{i}", f"{i}")]
    proxy.client().pipeline(["HSET", f"s:{i:012}", *content] for i in range(SMALL_KEYS))
    return rig.target(name, backend, proxy)


def throughput(rig: Rig, title: str, start: Callable[[], Redis | Cluster],
               loads: list[Load]) -> None:
    if not (loads := [load for load in loads if rig.wants(f"{title}: {load.name}")]):
        return
    targets = [stocked(rig, start(), name) for name in ("plain", "split")]
    rows = []
    for load in loads:
        plain, split = measure(load, targets, rig.options.rounds, rig.options.seconds).values()
        rows.append([load.name, round(split.per_second), split.per_second / plain.per_second,
                     plain.redis_ns / 1e3, split.redis_ns / 1e3,
                     plain.proxy_ns / 1e3, split.proxy_ns / 1e3])
    table(title, ["", "split requests/s", "of plain", "Redis µs plain", "split", "proxy µs plain",
                  "split"], rows)


def under_writes(redis: Redis, client: Client, count: int,
                 action: Callable[[], object]) -> list[str]:
    """Runs the action while one client overwrites fields, and describes how that went."""
    def used() -> int:
        return int(redis.info("memory")["used_memory"])

    redis.call("SLOWLOG", "RESET")
    before = peak = used()
    worker = threading.Thread(target=action)
    started, cpu_before, worst = time.perf_counter(), cpu_ns(redis), 0.0
    worker.start()
    for i in itertools.count():
        sent = time.perf_counter()
        client.call("HSET", "h", f"f:{i * 7919 % count:012}", f"value:{i:010}")
        worst = max(worst, time.perf_counter() - sent)
        peak = max(peak, used()) if i % 20 == 0 else peak
        if not worker.is_alive():
            break
    longest = max((entry[2] for entry in redis.call("SLOWLOG", "GET", -1)), default=0)
    return [f"{time.perf_counter() - started:.1f}", f"{(cpu_ns(redis) - cpu_before) / 1e9:.1f}",
            f"{worst * 1e3:.0f}", f"{longest / 1e3:.0f}", f"{peak / before - 1:+.1%}",
            f"{used() / before - 1:+.1%}"]


def moves(rig: Rig, count: int) -> None:
    title = f"Moves of {count:,} fields under live writes"
    if not rig.wants(title):
        return
    redis = rig.redis(slowlog_log_slower_than=2000, slowlog_max_len=100_000)
    fill(redis, "h", count)
    proxy = rig.keyweir(redis, NO_RELIEF)
    client = proxy.client()
    steps = [("split", partial(run_job, proxy, "SPLIT", "h")),
             ("merge", partial(run_job, proxy, "MERGE", "h"))]
    rows = [[name, *under_writes(redis, client, count, action)] for name, action in steps]
    table(title, ["", "seconds", "Redis CPU s", "worst wait ms", "longest script ms",
                  "peak memory", "final memory"], rows)
    assert client.call("HLEN", "h") == count


def deletion(rig: Rig) -> None:
    title = "HLEN and DEL by size"
    if not rig.wants(title):
        return
    redis = rig.redis()
    proxy = rig.keyweir(redis, NO_RELIEF)
    client, rows = proxy.client(), []
    for count in (20_000, 1_000_000):
        fill(redis, "h", count)
        run_job(proxy, "SPLIT", "h")
        client.call("HLEN", "h")
        rows.append([f"{count:,}"])
        for command in ("HLEN", "DEL"):
            sent = time.perf_counter()
            client.call(command, "h")
            rows[-1].append(f"{(time.perf_counter() - sent) * 1e3:.2f}")
    table(title, ["fields", "HLEN ms", "DEL ms"], rows)


def run(rig: Rig) -> None:
    throughput(rig, "One Redis", rig.redis, COMMON + FURTHER)
    throughput(rig, "Cluster", rig.cluster, COMMON)
    deletion(rig)
    moves(rig, 1_000_000)
    moves(rig, 10_000_000)
