"""What a split key costs its commands, and what a move costs everyone."""
import itertools
import threading
import time
from collections.abc import Callable
from functools import partial

from rig import Repeat, Rig, cpu_ns, table
from support import Client, Keyweir, Redis

FILL = """
for i = ARGV[1] + 0, ARGV[1] + 9999 do
  redis.call('HSET', KEYS[1], ('f:%012d'):format(i), ('value:%010d'):format(i))
end
"""
NO_RELIEF = "[defaults]\nhot-action = report\n"


def fill(redis: Redis, key: str, count: int) -> None:
    for first in range(0, count, 10_000):
        redis.call("EVAL", FILL, 1, key, first)


def run_job(proxy: Keyweir, *command: str) -> None:
    with proxy.client(3) as client:
        number = client.call("KEYWEIR", *command)
        while (job := client.call("KEYWEIR", "JOB", number))[b"state"] == b"running":
            time.sleep(0.05)
        assert job[b"state"] == b"done", job


def throughput(rig: Rig) -> None:
    loads = [Repeat(f"{name} of one big hash, depth {depth}", command, depth, keys=1_000_000)
             for name, command in [("HGET", "HGET h f:__rand_int__"),
                                   ("HSET", "HSET h f:__rand_int__ value:0123456789")]
             for depth in (1, 16)]
    loads += [Repeat("HLEN of one big hash", "HLEN h"),
              Repeat("HSET of one big hash, one client", "HSET h f:__rand_int__ v", clients=1)]
    loads += [Repeat(f"{command.split()[0]} of 10,000 small hashes, depth 16", command, 16,
                     keys=10_000)
              for command in ("HSET s:__rand_int__ f v", "HGET s:__rand_int__ f")]
    if not any(rig.wants(load.name) for load in loads):
        return
    targets = []
    for name, rule in [("plain", ""), ("split", "[rule small]\nmatch = s:*\nbuckets = 8\n")]:
        redis = rig.redis()
        fill(redis, "h", 1_000_000)
        proxy = rig.keyweir(redis, NO_RELIEF + rule)
        if rule:
            run_job(proxy, "SPLIT", "h")
            proxy.client().call("HSET", "s:first", "f", "v")
        targets.append(rig.target(name, redis, proxy))
    for load in loads:
        rig.compare(load, targets)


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
    throughput(rig)
    deletion(rig)
    moves(rig, 1_000_000)
    moves(rig, 10_000_000)
