"""Other sizes, commands and numbers of clients."""
from basic import GET, SET
from rig import Exchange, FanOut, Load, Paced, Repeat, Rig, Target, table
from rig.loads import connected
from support import Redis

IDLE_CLIENTS = 10_000
LOADS: list[Load] = [
    Repeat("GET, 1,000 clients", GET, clients=1000),
    Paced("GET, 10,000 clients, 40,000 a second", 40_000, batch=10_000),
    Repeat("GET, a connection each", GET, reconnects=True),
    Repeat("GET in RESP3, depth 16", GET, depth=16, flags=["-3"]),
    Repeat("LRANGE of 100", "LRANGE list:__rand_int__ 0 99", keys=100),
    Repeat("LRANGE of 4,000", "LRANGE list:__rand_int__ 0 -1", keys=100, clients=10),
    Repeat("HSET, depth 16", "HSET hash:__rand_int__ field", value=64, depth=16),
    Repeat("EVAL, depth 16", "EVAL return(redis.call('GET',KEYS[1])) 1 key:__rand_int__", depth=16),
    Exchange("MULTI of 3", [["MULTI"], *(["INCR", f"count:{i}"] for i in range(3)), ["EXEC"]]),
    Exchange("WATCH and MULTI", [["WATCH", "still"], ["MULTI"], ["INCR", "count:0"], ["EXEC"]]),
    Exchange("BLPOP woken by RPUSH", [["BLPOP", "jobs", 0]], then=[["RPUSH", "jobs", "job"]]),
    FanOut("PUBLISH to 10", subscribers=10),
    FanOut("PUBLISH to 500", subscribers=500),
]
VALUE_SIZES = {"16 B": 16, "4 kB": 4 << 10, "100 kB": 100 << 10, "10 MB": 10 << 20}


def idle_memory(target: Target) -> list[object]:
    assert target.proxy
    before = target.proxy.memory()
    with connected(target.port, IDLE_CLIENTS) as clients:
        try:
            for client in clients:
                client.call("GET", "missing")
        except (EOFError, OSError):
            return [target.name, "fails", ""]
        after = target.proxy.memory()
    return [target.name, (after - before) // IDLE_CLIENTS, after / 1e6]


def value_sizes(rig: Rig, redis: Redis) -> None:
    targets = rig.field(redis, "[defaults]\nmax-value = 16mb\n")
    for name, size in VALUE_SIZES.items():
        keys, clients = min(100_000, (200 << 20) // size), 50 if size < 1 << 20 else 4
        loads = [Repeat(f"GET of {name}", GET, clients=clients, keys=keys),
                 Repeat(f"SET of {name}", SET, clients=clients, keys=keys, value=size)]
        if any(rig.wants(load.name) for load in loads):
            redis.call("FLUSHALL")
            rig.fill(redis, keys, size)
        for load in loads:
            rig.compare(load, targets)


def workers(rig: Rig, redis: Redis) -> None:
    everywhere = ["taskset", "-c", ",".join(map(str, rig.cores))]
    targets = [rig.target(f"threads = {threads}", redis,
                          rig.keyweir(redis, threads=threads, prefix=everywhere))
               for threads in (1, 2, 4)]
    rig.compare(Repeat("Workers on all cores: GET, depth 16", GET, depth=16), targets)


def run(rig: Rig) -> None:
    redis = rig.redis()
    rig.fill(redis)
    for i in range(100):
        redis.call("RPUSH", f"list:{i:012}", *["x" * 16] * 4000)
    targets = rig.field(redis)
    if rig.wants(title := f"Memory with {IDLE_CLIENTS:,} idle clients"):
        table(title, ["", "bytes a client", "MB in all"],
              [idle_memory(target) for target in targets if target.proxy])
    for load in LOADS:
        rig.compare(load, targets)
    workers(rig, redis)
    value_sizes(rig, redis)
