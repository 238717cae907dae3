"""The common loads, with default policy."""
from rig import Paced, Repeat, Rig
from rig.report import draw_chart

GET, SET = "GET key:__rand_int__", "SET key:__rand_int__"
LOADS = [
    Repeat("GET, no pipeline", GET),
    Repeat("GET, depth 16", GET, depth=16),
    Repeat("GET, depth 64", GET, depth=64),
    Repeat("SET, no pipeline", SET, value=64),
    Repeat("SET, depth 16", SET, value=64, depth=16),
    Repeat("SET, depth 64", SET, value=64, depth=64),
    Repeat("MGET of 20, depth 4", "MGET" + " key:__rand_int__" * 20, depth=4),
    Repeat("GET, one client", GET, clients=1),
]


def run(rig: Rig) -> None:
    redis = rig.redis()
    rig.fill(redis)
    targets = rig.field(redis)
    results = {load.name: rig.compare(load, targets) for load in LOADS if rig.wants(load.name)}
    if rig.options.chart:
        draw_chart(rig.options.chart, results)
    for rate in (10_000, 30_000, 50_000):
        rig.compare(Paced(f"GET, paced at {rate:,} a second", rate), targets)
