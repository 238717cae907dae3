"""How long each subcommand takes, on a small proxy and on a crowded one."""
import subprocess
import tempfile
import time
from collections.abc import Sequence

from cure import build, repeat
from rig import Rig, table
from support import Keyweir, Redis
from support.keyweir import BINARY

OFFENDERS = """for i = ARGV[1], ARGV[2] do
  redis.call('SET', 'team' .. i % 97 .. ':report:' .. i, ('x'):rep(200 + i % 300))
end"""
PAGE = b"".join(b'{"id":%d,"name":"widget"},' % (i % 50) for i in range(150))


def word(number: int) -> str:
    return "".join("ghijklmnop"[int(digit)] for digit in str(number))


def policy(rules: int, compress: bool = True) -> str:
    text = "[defaults]\nmax-value = 100 observe\nhot-qps = 20\nhot-floor = 20\nhot-window = 30s\n"
    text += "[rule pages]\nmatch = page:*\ncompress = 1kb\n" * compress
    return text + "".join(f"[rule r{i}]\nmatch = {word(i)}:*\nowner = team {i}\n"
                          for i in range(rules))


def crowd(redis: Redis, proxy: Keyweir, scale: int) -> None:
    """Gives every view something to show, and every job something to do."""
    repeat(redis, OFFENDERS, 50 * scale)
    build(redis, "hash", "hash", 200 * scale)
    build(redis, "stream", "stream", 100 * scale)
    redis.call("XGROUP", "CREATE", "stream", "g", 0)
    redis.call("XREADGROUP", "GROUP", "g", "c", "NOACK", "COUNT", 50 * scale, "STREAMS", "stream",
               ">")
    redis.call("XREADGROUP", "GROUP", "g", "c", "STREAMS", "stream", ">")
    with proxy.client() as client:
        client.pipeline(("SET", f"page:{i}", PAGE) for i in range(10 * scale))
        client.pipeline(("SET", f"{word(i)}:{word(i * 7)}:{i}", "x" * 20_000) for i in range(scale))
        client.pipeline(("KEYWEIR", "DELETE", f"missing:{i}") for i in range(scale))
        client.pipeline([("GET", f"hot:{i}") for i in range(1 + scale // 16)] * 1000)


def milliseconds(proxy: Keyweir, words: Sequence[str], runs: int) -> float:
    times = []
    where = [str(proxy.policy_file)] if words[0] == "check" else ["--proxy", proxy.url]
    for _ in range(runs):
        start = time.perf_counter()
        subprocess.run([BINARY, *words, *where], stdout=subprocess.DEVNULL, check=True)
        times.append(1000 * (time.perf_counter() - start))
    return sorted(times)[runs // 2]


def column(rig: Rig, scale: int, folder: str) -> dict[str, float]:
    redis = rig.redis()
    proxy = rig.keyweir(redis, policy(scale))
    crowd(redis, proxy, scale)
    quick = ["check", "top --once", "report", "jobs", "reload",
             "override a:* max-value=1mb --for 1m", "drill hot:0 --for 100ms"]
    slow = ["scan", "scan --items", "scan --html FILE", "verify hash", "split hash",
            "merge hash", "snapshot stream FILE --force", "restore copy FILE",
            "trim copy --keep 10", "delete stream", "merge --all --dry-run", "merge --all"]
    times = {}
    for line in quick + slow:
        if line == "merge --all":
            proxy.reload(policy(scale, compress=False))
        words = line.replace("FILE", f"{folder}/file").split()
        times[line] = milliseconds(proxy, words, 5 if line in quick else 1)
    return times


def run(rig: Rig) -> None:
    title = "Milliseconds for each subcommand"
    if not rig.wants(title):
        return
    with tempfile.TemporaryDirectory() as folder:
        small, large = [column(rig, scale, folder) for scale in (1, 1000)]
    table(title, ["", "small", "1,000 times as much"],
          [[line, small[line], large[line]] for line in small])
