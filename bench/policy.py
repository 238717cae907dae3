"""What rules cost: to match, by their number and shape, and to check."""
import tempfile
import time
from pathlib import Path

from rig import Repeat, Rig, table
from support import run_cli

# The keys of the load come close to every pattern, and a rate makes each request look up its rule.
SHAPES = {
    "prefix": "match = key:{i:08}x*",
    "suffix": "match = key:*x{i:04}",
    "infix": "match = key:*{i:04}x*",
    "user": "match = key:*\nuser = team{i}",
}


def policy(shape: str, count: int) -> str:
    return "".join(f"[rule r{i}]\n{SHAPES[shape].format(i=i)}\nrate = 1000/s\n"
                   for i in range(count))


def seconds_to_check(text: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "policy.ini")
        path.write_text(text)
        start = time.perf_counter()
        run_cli("check", path).check_returncode()
        return f"{time.perf_counter() - start:.3f}"


def run(rig: Rig) -> None:
    redis = rig.redis()
    rig.fill(redis)
    for shape in SHAPES:
        load = Repeat(f"Rules by {shape}: GET, depth 64", "GET key:__rand_int__", depth=64)
        if rig.wants(load.name):
            rig.compare(load, [
                rig.target(f"{count} rules", redis, rig.keyweir(redis, policy(shape, count)))
                for count in (0, 10, 1000)])
    if rig.wants("Seconds for keyweir check"):
        counts = (10, 1000, 10_000)
        table("Seconds for keyweir check", ["rules by", *map(str, counts)],
              [[shape, *(seconds_to_check(policy(shape, count)) for count in counts)]
               for shape in SHAPES])
