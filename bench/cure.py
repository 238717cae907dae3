"""Scan against redis-cli --memkeys; what each job costs Redis and the proxy; and compression."""
import json
import os
import random
import subprocess
import tempfile
import time
from pathlib import Path

from rig import Repeat, Rig, cpu_ns, table
from support import Keyweir, Redis
from support.keyweir import BINARY

KEYS = 1_000_000
JOB_FIGURES = ["s", "longest command ms", "worst PING ms", "proxy MB", "subcommand MB"]
ADDERS = {"hash": "'HSET', KEYS[1], 'field:' .. i, i", "set": "'SADD', KEYS[1], 'member:' .. i",
          "zset": "'ZADD', KEYS[1], i, 'member:' .. i", "list": "'RPUSH', KEYS[1], 'item:' .. i",
          "stream": "'XADD', KEYS[1], '*', 'field', i"}
SMALL = """for i = ARGV[1], ARGV[2] do
  local key = 'small:' .. i
  if i % 10 < 7 then redis.call('SET', key, ('x'):rep(20 + i % 500))
  elseif i % 10 < 9 then redis.call('HSET', key, 'name', i, 'mail', i .. '@example.org')
  else redis.call('RPUSH', key, 1, 2, 3) end
end"""


def repeat(redis: Redis, script: str, count: int, *keys: str) -> None:
    for first in range(0, count, 50_000):
        redis.call("EVAL", script, len(keys), *keys, first, min(first + 50_000, count) - 1)


def build(redis: Redis, key: str, kind: str, count: int) -> None:
    repeat(redis, f"for i = ARGV[1], ARGV[2] do redis.call({ADDERS[kind]}) end", count, key)


def watch(redis: Redis) -> None:
    redis.call("CONFIG", "SET", "slowlog-log-slower-than", 500, "slowlog-max-len", 100_000)
    redis.call("SLOWLOG", "RESET")


def longest_ms(redis: Redis) -> str:
    return f"{max([entry[2] for entry in redis.call('SLOWLOG', 'GET', -1)] + [500]) / 1000:.1f}"


def timed(*command: object) -> tuple[float, str]:
    start = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    return time.monotonic() - start, done.stdout


def scan(rig: Rig) -> None:
    title = "scan of 1,000,000 keys"
    if not rig.wants(title):
        return
    redis, dice, planted = rig.redis(), random.Random(8), set()
    repeat(redis, SMALL, KEYS - 120)
    for i, kind in enumerate([*ADDERS, "string"] * 20):
        planted.add(key := f"big:{i}:{kind}")
        if kind == "string":
            redis.call("SET", key, "x" * dice.randrange(10241, 30000))
        else:
            build(redis, key, kind, dice.randrange(5001, 15000))
    proxy, rows = rig.keyweir(redis), []
    for _ in range(min(rig.options.rounds, 3)):
        watch(redis)
        start = cpu_ns(redis)
        ours, text = timed(BINARY, "scan", "--json", "--proxy", proxy.url)
        found, longest = {row["key"] for row in json.loads(text)["offenders"]}, longest_ms(redis)
        assert found == planted, found ^ planted
        middle = cpu_ns(redis)
        theirs, _ = timed("redis-cli", "-p", redis.port, "--memkeys")
        rows.append([f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.1f}",
                     f"{(middle - start) / 1e9:.2f}", f"{(cpu_ns(redis) - middle) / 1e9:.2f}",
                     f"{len(found)} of {len(planted)}", longest])
    table(title, ["keyweir s", "--memkeys s", "times as fast", "Redis CPU s", "with --memkeys",
                  "found", "longest command ms"], rows)


def run_job(redis: Redis, proxy: Keyweir, *words: object) -> list[str]:
    """The seconds, Redis's longest command, the longest wait of a direct client's PING, and the
    peak memory of the proxy and the subcommand."""
    watch(redis)
    start, peak, wait = time.monotonic(), 0, 0.0
    child = subprocess.Popen([BINARY, *map(str, words), "--proxy", proxy.url],
                             stdout=subprocess.DEVNULL)
    while child.poll() is None:
        status = Path(f"/proc/{child.pid}/status").read_text().partition("VmHWM:")[2].split()
        peak = int(status[0]) if status else peak
        sent = time.monotonic()
        redis.call("PING")
        wait = max(wait, time.monotonic() - sent)
        time.sleep(0.005)
    assert child.returncode == 0, words
    return [f"{time.monotonic() - start:.2f}", longest_ms(redis), f"{wait * 1000:.0f}",
            f"{proxy.memory('VmHWM') / 2 ** 20:.1f}", f"{peak / 1024:.1f}"]


def jobs(rig: Rig, kind: str, counts: list[int], replicated: bool = False) -> None:
    title = f"jobs on a {kind}" + ", with a replica" * replicated
    if not rig.wants(title):
        return
    redis, rows = rig.redis(), []
    if replicated:
        replica = rig.redis()
        os.sched_setaffinity(replica.process.pid, rig.cores[-1:])
        replica.follow(redis)
    for count in counts:
        proxy = rig.keyweir(redis)
        if kind == "string":
            for _ in range(count // 1_000_000):
                redis.call("APPEND", "k", os.urandom(500_000).hex())
        else:
            build(redis, "k", kind, count)
        with tempfile.TemporaryDirectory() as folder:
            steps: list[list[object]] = [["scan"], ["snapshot", "k", f"{folder}/k"],
                                         ["restore", "k", f"{folder}/k", "--replace"]]
            if kind in ["list", "zset", "stream"]:
                steps.append(["trim", "k", "--keep", count // 2, "--oldest", "head"])
            steps.append(["delete", "k"])
            rows += [[f"{count:,}", str(words[0]), *run_job(redis, proxy, *words)]
                     for words in steps]
    table(title, ["size", "job", *JOB_FIGURES], rows)


def expansion(rig: Rig) -> None:
    title = "merge --all with one compressed value of 60 MB"
    if not rig.wants(title):
        return
    redis = rig.redis()
    proxy = rig.keyweir(redis, "[defaults]\nmax-value = off\ncompress = 1kb")
    proxy.client().call("SET", "k", "".join(f'{{"id":{i % 5000:7}}},' for i in range(4_000_000)))
    proxy.reload("")
    table(title, JOB_FIGURES, [run_job(redis, proxy, "merge", "--all")])


def compression(rig: Rig) -> None:
    redis = rig.redis()
    rule = "[rule pages]\nmatch = page:*\ncompress = 1kb\n"
    plain = rig.redis()
    targets = [rig.target("never used", plain, rig.keyweir(plain)),
               rig.target("compress = 1kb", redis, rig.keyweir(redis, rule))]
    for load in [Repeat("compress: SET 8 KB", "SET page:__rand_int__", value=8192, keys=1000),
                 Repeat("compress: GET 8 KB", "GET page:__rand_int__", keys=1000),
                 Repeat("compress: GET of other keys", "GET key:__rand_int__", depth=16),
                 Repeat("compress: a script on a small key under the pattern",
                        "EVAL return(redis.call([[GET]],KEYS[1])) 1 page:n:__rand_int__")]:
        rig.compare(load, targets)


def run(rig: Rig) -> None:
    scan(rig)
    for kind in ADDERS:
        jobs(rig, kind, [100_000, 1_000_000])
    jobs(rig, "string", [10_000_000, 100_000_000, 500_000_000])
    jobs(rig, "string", [100_000_000], replicated=True)
    expansion(rig)
    compression(rig)
