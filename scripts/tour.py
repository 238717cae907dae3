"""Shows keyweir's three jobs in front of a throwaway Redis."""
import argparse
import signal
import subprocess
import sys
import time
from contextlib import closing, suppress

from support import Client, Error, Keyweir, Redis, wait_until
from support.resp import Argument

POLICY = """\
[defaults]
max-value = 10kb

[rule sale]
match = item:*
hot-action = copies

[rule profiles]
match = user:profile:*
buckets = 16
"""


def brief(value: object) -> str:
    if isinstance(value, Error):
        return f"(error) {value}"
    if isinstance(value, list):
        return ", ".join(map(brief, value))
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text if len(text) < 60 else f"<{len(text):,} bytes>"


def show(client: Client, *command: Argument) -> None:
    print("  >", *map(brief, command))
    print("   ", brief(client.pipeline([command])[0]))


def refuse_big_values(proxy: Keyweir) -> None:
    print("\n1. A value over the written limit is refused, and the connection carries on")
    client = proxy.client()
    show(client, "SET", "page", "small")
    show(client, "SET", "page", "x" * 1_000_000)
    show(client, "GET", "page")


def hot_keys(proxy: Keyweir) -> list[str]:
    with proxy.client() as client:
        lines = client.call("KEYWEIR", "INFO", "hotkeys").decode().splitlines()
    return [line for line in lines if "key=item:1," in line]


def relieve_a_hot_key(redis: Redis, proxy: Keyweir) -> None:
    print("\n2. A hot key is spotted and fanned out, and is never stale")
    client = proxy.client()
    show(client, "SET", "item:1", "price=100")
    print("  50 clients now read item:1 as fast as they can.")
    load = subprocess.Popen(["redis-benchmark", "-p", str(proxy.port), "-l", "GET", "item:1"],
                            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_until(lambda: any("action=copies" in line for line in hot_keys(proxy)), "copies")
        before = redis.calls("get")
        time.sleep(1)
        gets = redis.calls("get") - before
        print("  > KEYWEIR INFO hotkeys\n   ", *hot_keys(proxy))
        print(f"  In one second of that, Redis ran {gets:,} GETs.")
        print("  Someone changes the key directly on Redis: SET item:1 price=80")
        redis.call("SET", "item:1", "price=80")
        show(client, "GET", "item:1")
    finally:
        load.kill()
        load.wait()


def split_a_hash(redis: Redis, proxy: Keyweir) -> None:
    print("\n3. A big hash is stored in buckets, and still looks like one key")
    client, key = proxy.client(), "user:profile:1"
    for first in range(0, 8000, 500):
        client.call("HSET", key, *(f"{word}{i}" for i in range(first, first + 500)
                                   for word in ("field", "value")))
    wait_until(lambda: b"split" in client.call("KEYWEIR", "EXPLAIN", key), "the split")
    show(client, "HLEN", key)
    show(client, "HGET", key, "field4242")
    show(client, "TYPE", key)
    show(client, "KEYS", "user:*")
    sizes = [redis.call("HLEN", name) for name in redis.call("KEYS", f"{key}*:[0-9]*")]
    print(f"  Redis itself holds {len(sizes)} hashes of {min(sizes)} to {max(sizes)} fields.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--stay", action="store_true", help="keep running afterwards")
    stay = parser.parse_args().stay
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with closing(Redis()) as redis, closing(Keyweir(redis.url, POLICY)) as proxy:
        print(f"Redis is on {redis.address} and keyweir on {proxy.address}, with this policy:\n")
        print(*(f"  {line}" for line in POLICY.splitlines()), sep="\n")
        refuse_big_values(proxy)
        relieve_a_hot_key(redis, proxy)
        split_a_hash(redis, proxy)
        if stay:
            print(f"\nTry `redis-cli -p {proxy.port}`, or edit {proxy.policy_file}. "
                  "Ctrl-C stops both servers.", flush=True)
            with suppress(KeyboardInterrupt):
                signal.pause()
        else:
            print("\nTo try it yourself with redis-cli: scripts/demo --stay")


if __name__ == "__main__":
    main()
