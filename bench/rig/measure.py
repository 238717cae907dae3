"""CPU, throughput and latency of one load on several targets."""
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import astuple, dataclass

from support import ReplyError
from support.process import Server

from .loads import Load, Repeat, Timing


@dataclass
class Target:
    """Where a load is sent: a proxy, or Redis itself."""

    name: str
    port: int
    backends: Sequence[Server]
    proxy: Server | None = None
    tls: bool = False


@dataclass
class Result:
    per_second: float
    p50_ms: float
    p99_ms: float
    proxy_ns: float
    redis_ns: float


def cpu_ns(*servers: Server | None) -> int:
    """User and system time that the processes have used so far, in all their threads."""
    # The clock that clock_getcpuclockid(3) returns; Python has no wrapper for it.
    return sum(time.clock_gettime_ns(~server.process.pid << 3 | 2) for server in servers if server)


def spend(load: Load, target: Target, count: int) -> tuple[Timing, int, int]:
    proxy, redis = cpu_ns(target.proxy), cpu_ns(*target.backends)
    timing = load.drive(target.port, target.tls, count)
    return timing, cpu_ns(target.proxy) - proxy, cpu_ns(*target.backends) - redis


def run_once(load: Load, target: Target, count: int) -> Result:
    """The CPU of a run of one batch is taken off, and with it the cost of connecting once."""
    base = 0 if isinstance(load, Repeat) and load.reconnects else load.batch
    proxy_base, redis_base = spend(load, target, base)[1:] if base else (0, 0)
    timing, proxy, redis = spend(load, target, count + base)
    return Result((count + base) / timing.seconds, timing.p50_ms, timing.p99_ms,
                  (proxy - proxy_base) / count, (redis - redis_base) / count)


def warm_up(load: Load, target: Target, seconds: float) -> int:
    """Returns a number of requests that take about that long, and far longer than connecting."""
    def time_of(count: int) -> float:
        return load.drive(target.port, target.tls, count).seconds
    base, count = time_of(load.batch), 4 * load.batch
    while (taken := time_of(count) - base) < max(seconds / 8, base):
        count *= 4
    return max(4, round(count * max(seconds, 5 * base) / taken / load.batch)) * load.batch


def median(results: Sequence[Result]) -> Result:
    return Result(*(statistics.median(column) for column in zip(*map(astuple, results))))


def measure(load: Load, targets: Sequence[Target], rounds: int,
            seconds: float) -> dict[str, Result]:
    """Medians of interleaved runs. A target that cannot carry the load is left out."""
    able = []
    for target in targets:
        try:
            able.append((target, warm_up(load, target, seconds)))
        except (subprocess.SubprocessError, ReplyError, EOFError, OSError) as error:
            reason = getattr(error, "stderr", None) or repr(error)
            print(f"{target.name} fails {load.name!r}: {reason.strip()[-200:]}", file=sys.stderr)
    runs = [[run_once(load, target, count) for target, count in able] for _ in range(rounds)]
    return {target.name: median(results) for (target, _), results in zip(able, zip(*runs))}
