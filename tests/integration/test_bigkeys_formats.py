"""What release 0.1.0 stored still opens. These bytes came from it: never renew them."""
import gzip
import json
import time

import pytest
from bigkeys_helpers import build, cli, content
from split_helpers import MARK, REGISTRY
from support import encode, wait_until

VALUES = {
    "z:a": (b"\xffKWZcba2db377b631z\x00\x00\x01\xf4x\x9c+I\xad(Q(\x19%F\x12\x01\x00\xaa\x91\xbdu",
            b"text " * 100),
    "z:b": (b"\xffKWZ5f181821d72f1s\xffKWZ5f181821d72fmine", b"\xffKWZ5f181821d72fmine"),
}
LISTING = ("version 1 stamp a8b2a504a2d34879 z:z:* 1799074222773 born a8b2a504a2d34879 "
           "sweep 1799074232773")

# The records after the first, and the content.
SNAPSHOTS = {
    "string": ("add v\0|end -1 unchanged 1489644511", b"v\0"),
    "list": ("add 1|add 2 3|end -1 unchanged 2829954102", [b"1", b"2", b"3"]),
    "set": ("add 1 2|end -1 unchanged 2984376225", {b"1", b"2"}),
    "hash": ("add f v|end -1 unchanged 4057276493", {b"f": b"v"}),
    "zset": ("add 1.5 m|end 999849 unchanged 3165124437", [b"m", b"1.5"]),
    "stream": ("add 2-0 f w|ids 2-0 2 1-0|group g 2-0 2|consumer g c|pending g c 1-0 184 1|"
               "pending g c 2-0 184 1|end -1 unchanged 1220014423", [[b"2-0", [b"f", b"w"]]]),
}
SAVED_BY_TRIM = bytes.fromhex(
    "1f8b0800000000000403d332e1e5523134e3e5ca4ead2c4fcd2cd22dce4b2c28cec82f0109f37201910a50454e6631"
    "4800ce02009de595f8360000001f8b0800000000000403d332e6e55231e5e54a2bcacf2b01320d79b9402240ca8897"
    "0b00afd1e8861d0000001f8b0800000000000403d332e1e55231e6e54acd4b01328c78b9740d81b4252f57695e7246"
    "625e7a2a48d8d08097cbd0d2c2d8c8d8c8dc18280f00b324140c35000000")
HISTORY = '{"version":1,"keys":{"0:3e9db079ffc99ceb":[1799074223627,1799074223627,6000,20176]}}'


def test_compressed_values(redis, new_proxy):
    redis.call("HSET", REGISTRY, *LISTING.split())
    for key, (stored, _) in VALUES.items():
        redis.call("SET", key, stored)
    proxy, values = new_proxy(), [value for _, value in VALUES.values()]
    assert proxy.client().call("MGET", *VALUES) == values
    for name in ["keyweir_z1_7a3a2a", "mine"]:  # the first is how e4f2cae listed z:*
        redis.call("FUNCTION", "LOAD",
                   f"#!lua name={name}\nredis.register_function('{name}', function() end)")
    cli(proxy, "merge", "--all")
    assert [library[1] for library in redis.call("FUNCTION", "LIST")] == [b"mine"]
    assert redis.call("MGET", *VALUES) == values


@pytest.mark.parametrize("kind", SNAPSHOTS)
def test_snapshots(redis, proxy, tmp_path, kind):
    records, expected = SNAPSHOTS[kind]
    records = f"keyweir-snapshot 1 {kind} {kind}|{records}".split("|")
    (tmp_path / "f").write_bytes(gzip.compress(b"".join(encode(*each.split()) for each in records)))
    cli(proxy, "restore", "k", tmp_path / "f")
    assert content(redis, "k") == (kind, expected)
    assert (redis.call("TTL", "k") > 900) == (kind == "zset")
    if kind == "stream":
        assert redis.call("XPENDING", "k", "g") == [2, b"1-0", b"2-0", [[b"c", b"2"]]]


def test_what_a_trim_saved(redis, proxy, tmp_path):
    (tmp_path / "f").write_bytes(SAVED_BY_TRIM)
    cli(proxy, "restore", "k", tmp_path / "f")
    assert content(redis, "k") == ("list", [b"2", b"3"])


def test_the_scan_history(redis, new_proxy):
    yesterday = int(time.time() * 1000) - 86400000
    redis.call("SET", MARK + b"history", HISTORY.replace("1799074223627", str(yesterday)))
    build(redis, "log", "list", 7000)
    proxy = new_proxy("[proxy]\nscan-every = 1d")

    def extended():
        numbers, = json.loads(redis.call("GET", MARK + b"history"))["keys"].values()
        return numbers[4:] and numbers
    assert wait_until(extended, "a second reading")[:4] == [yesterday, yesterday, 6000, 20176]
    offender, = cli(proxy, "scan")["offenders"]
    assert offender["growth_per_day"]["elements"] == pytest.approx(1000, abs=2)
