"""The proxy's memory under clients that misbehave, and what they cost another client."""
import threading
import time
from collections.abc import Callable
from functools import partial

from rig import Repeat, Rig, table
from support import Client, Keyweir, encode

MB = 1 << 20
POLICY = "[defaults]\nmax-value = 10kb\n"
Misbehave = Callable[[Keyweir, Client], None]


def never_reads(key: str, count: int, proxy: Keyweir, client: Client) -> None:
    client.write(encode("GET", key) * count)
    time.sleep(2)


def sends_too_much(proxy: Keyweir, client: Client) -> None:
    client.write(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n" % (256 * MB))
    for _ in range(256):
        client.write(bytes(MB))
    client.write(b"\r\n")
    assert client.read().startswith("TOOBIG")


def reads_last(proxy: Keyweir, client: Client) -> None:
    client.write(encode("EXISTS", "missing") * 2_000_000)
    client.read_bytes(len(b":0\r\n") * 2_000_000)


def reads_distinct_keys(proxy: Keyweir, client: Client) -> None:
    Repeat("", "GET key:__rand_int__", depth=64, keys=10 ** 9).drive(proxy.port, False, 5_000_000)


CLIENTS: dict[str, Misbehave] = {
    "2,000 unread replies of 1 MB": partial(never_reads, "1", 2000),
    "200 unread replies of 10 MB": partial(never_reads, "10", 200),
    "A refused value of 256 MB": sends_too_much,
    "2,000,000 commands before a read": reads_last,
    "5,000,000 distinct keys": reads_distinct_keys,
}


def watch(proxy: Keyweir, misbehave: Misbehave) -> list[object]:
    worst = 0.0
    with proxy.client() as other, proxy.client() as client:
        other.call("INCR", "other")
        thread = threading.Thread(target=misbehave, args=(proxy, client))
        thread.start()
        while thread.is_alive():
            sent = time.perf_counter()
            other.call("INCR", "other")
            worst = max(worst, time.perf_counter() - sent)
    time.sleep(4)
    return [proxy.memory("VmHWM") // MB, proxy.memory() // MB, round(worst * 1e3)]


def run(rig: Rig) -> None:
    redis = rig.redis()
    for megabytes in (1, 10):
        redis.call("SET", megabytes, bytes(megabytes * MB))
    table("Memory under one client", ["", "peak MB", "MB afterwards", "another's worst wait, ms"],
          [[name, *watch(rig.keyweir(redis, POLICY), misbehave)]
           for name, misbehave in CLIENTS.items() if rig.wants(name)])
