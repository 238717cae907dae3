"""Runs each fuzz target, from seeds that real servers give.

By default the run is short and repeatable. $FUZZ_SECONDS asks for a long one instead.
"""
import gzip
import inspect
import os
import re
import subprocess

import pytest

from support import encode, wait_until
from support.keyweir import BINARY, ROOT

SECONDS = int(os.environ.get("FUZZ_SECONDS", 0))
OPTIONS = ("NX XX GT CH EX KEEPTTL COUNT LIMIT STORE STOREDIST BY GET KEYS STREAMS BLOCK GROUP "
           "FIELDS MAXLEN MINID ~ * BYSCORE BYLEX REV WITHSCORES SET INCRBY u8 #1 -1 +inf").split()


def requests():
    table = (ROOT / "protocol/commands/table.def").read_text()
    for name in re.findall(r'^KW_COMMAND\(\w+, "(.+?)"', table, re.M):
        yield f"{name.replace('|', ' ')} 1 2 3\r\n".encode()
    yield b'SET k "a\\x41 b" \'c\'\n' + encode("HSET", "k", "f", "v" * 30) + b"*0\r\n"
    yield encode("XADD", "k", *OPTIONS) + f"SORT k {' '.join(OPTIONS)}\n".encode()


def replies(redis):
    for client in (redis.client(2), redis.client(3)):
        yield client.raw("HELLO")
        yield client.raw("COMMAND", "INFO", "get")
        for kind in "string double bignum null array set map attrib verbatim true nosuch".split():
            yield client.raw("DEBUG", "PROTOCOL", kind)


def dumps(redis):
    for size in (2, 150):
        for words in ([str(i) for i in range(size)], [f"{i:070}" for i in range(size)]):
            pairs = [word for pair in enumerate(words) for word in pair]
            for command in (["SET", "".join(words)], ["RPUSH", *words], ["SADD", *words],
                            ["HSET", *pairs], ["ZADD", *pairs], ["XADD", "*", *pairs]):
                redis.call(command[0], "k", *command[1:])
                yield redis.call("DUMP", "k")
                redis.call("DEL", "k")


def policies():
    for path in [*ROOT.glob("conf/**/*.ini"), *ROOT.glob("docs/*.md")]:
        text = path.read_bytes()
        yield from re.findall(rb"```ini\n(.*?)```", text, re.S) if path.suffix == ".md" else [text]
    yield b"[backend]\nurl = redis+sentinel://u:p%40@[::1]:1,host:2/name\ntimeout = 1.5s\n"


def markers(redis, new_proxy):
    new_proxy("[defaults]\nbuckets = 2").client().call("HSET", "key", "f", "v")
    direct = redis.client()
    yield direct.raw("XREVRANGE", "key", "+", "-", "COUNT", 1)
    for name in direct.call("KEYS", "*"):
        yield from (name, direct.raw("HGETALL", name))


def snapshots(redis, new_proxy):
    proxy = new_proxy("[rule packed]\nmatch = packed\ncompress = 100")
    client = proxy.client()
    client.call("SET", "packed", "text " * 100)
    yield redis.call("GET", "packed")
    redis.batch([["SET", "string", "v"], ["RPUSH", "list", 1, 2], ["SADD", "set", 1, 2],
                 ["HSET", "hash", "f", "v"], ["ZADD", "zset", 1, "m"], ["EXPIRE", "zset", 1000],
                 ["XADD", "stream", "*", "f", "v"], ["XGROUP", "CREATE", "stream", "g", 0],
                 ["XREADGROUP", "GROUP", "g", "c", "STREAMS", "stream", ">"]])
    for key in ("string", "list", "set", "hash", "zset", "stream"):
        proxy.cli("snapshot", key, proxy.folder / key).check_returncode()
        yield gzip.decompress((proxy.folder / key).read_bytes())
    new_proxy("[proxy]\nscan-every = 1d\n[defaults]\nmax-elements = 1")
    yield wait_until(lambda: redis.call("GET", ":~keyweir~:history"), "the history")


def cluster_maps(cluster):
    yield from (cluster.nodes[0].client(resp).raw("CLUSTER", "SLOTS") for resp in (2, 3))


SEEDS = {"request": requests, "reply": replies, "dump": dumps, "policy": policies,
         "marker": markers, "snapshot": snapshots, "cluster_map": cluster_maps}


@pytest.mark.timeout(SECONDS + 300)
@pytest.mark.parametrize("target", SEEDS)
def test_fuzz(target, request, tmp_path):
    fixtures = map(request.getfixturevalue, inspect.signature(SEEDS[target]).parameters)
    for number, seed in enumerate(SEEDS[target](*fixtures)):
        (tmp_path / str(number)).write_bytes(seed)
    length = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", "-runs=5000"]
    done = subprocess.run(
        [BINARY.parent / f"tests/fuzz/fuzz_{target}", tmp_path, *length, "-max_len=2048",
         "-timeout=20", f"-artifact_prefix={BINARY.parent}/{target}-"],
        env=os.environ | {"UBSAN_OPTIONS": "halt_on_error=1"}, capture_output=True,
        errors="replace")
    print(done.stderr[-4000 if done.returncode else -200:])
    assert done.returncode == 0
