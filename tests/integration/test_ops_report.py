"""keyweir report."""
import json

import pytest

from ops_helpers import EASILY_HOT, LARGE, LIMITED, ODD_KEYS, reading
from support import Error, run_cli, wait_until


def report(proxy, *arguments):
    done = proxy.cli("report", "--json", *arguments)
    assert done.returncode == 0, done.stderr
    return {row["pattern"]: row for row in json.loads(done.stdout)["patterns"]}


@pytest.mark.threaded
def test_a_light_load_is_counted_exactly(new_proxy):
    proxy = new_proxy(args=["--observe"])
    for _ in range(3):
        client = proxy.client()
        client.pipeline([("SET", f"user:{i}:name", "x" * 64) for i in range(200)])
        client.pipeline([("GET", f"user:{i}:name") for i in range(100)])
        client.call("MSET", "user:1:name", "x" * 900, "page:7", LARGE)
        client.call("PUBLISH", "news:1", LARGE)
    rows = report(proxy)
    names = rows["user:*:name"]
    assert (names["p99_size"], names["largest_size"], names["observed"]) == (64, 900, 0)
    assert names["commands"] + rows["page:*"]["commands"] == 903
    assert names["commands"] - names["writes"] == 300
    assert rows["page:*"]["limits"] == {
        "max-value": {"largest": len(LARGE), "observed": 3, "refused": 0}}
    assert rows["news:*"]["limits"]["max-message"]["observed"] == 3


def test_under_load_counts_are_close_and_a_rare_large_value_is_exact(new_proxy):
    proxy = new_proxy(args=["--observe"])
    client = proxy.client()
    for batch in range(100):
        client.pipeline([("SET", f"{'abbb'[i % 4]}x:{i}", "v") for i in range(2000)])
        if batch == 70:
            client.call("SET", "ax:1", "x" * 1500)
    rows = report(proxy)
    assert rows["ax:*"]["commands"] == pytest.approx(50000, rel=0.5)
    assert rows["bx:*"]["commands"] == pytest.approx(150000, rel=0.5)
    assert (rows["ax:*"]["p99_size"], rows["ax:*"]["largest_size"]) == (1, 1500)


@pytest.mark.parametrize("prefix", [b"", b"odd:"])
def test_the_same_traffic_passes_under_the_suggested_policy(new_proxy, redis, tmp_path, prefix):
    odd = [*ODD_KEYS, b"${HOME}:$${x}", b"[a*?\\", b"; a #b", b"long" * 500, b"a:" * 400, b" "]
    traffic = [("SET", prefix + key, LARGE) for key in odd] + [
        ("SET", "user:1", LARGE), ("SET", "user:2:cart", LARGE * 9),
        ("RPUSH", "user:3", LARGE * 20), ("SETRANGE", "bits:1", 3000000, "x"),
        ("SADD", "tags:1", *range(6000)), ("SCARD", "tags:1")]
    trial = new_proxy(args=["--observe"])
    trial.client().pipeline(traffic)
    text = trial.cli("report").stdout
    assert "would have been refused" in text and "max-elements = 10000 observe" in text
    assert all(line.isprintable() for line in text.split("\n"))
    (tmp_path / "policy.ini").write_text(text)
    checked = run_cli("check", tmp_path / "policy.ini")
    assert checked.returncode == 0, checked.stderr

    redis.call("FLUSHALL")
    client = new_proxy(text).client()
    assert not [reply for reply in client.pipeline(traffic) if isinstance(reply, Error)]
    if prefix:
        assert client.error("SET", "other", LARGE).startswith("TOOBIG")
    else:
        assert "This loosens every other key too" in text
    assert client.error("SET", "user:1", LARGE * 3).startswith("TOOBIG")


def test_many_names_become_one_pattern(proxy, client):
    names = [a + b + c for a in "ghijklmnop" for b in "ghijklmnop" for c in "ghijklmnop"]
    client.pipeline([("GET", f"user:{name}:cart") for name in names])
    assert {name: row["commands"] for name, row in report(proxy).items()} == {"user:*:cart": 1000}


def test_a_fleet_is_merged_and_reset(new_proxy):
    first, second = new_proxy(LIMITED), new_proxy(LIMITED)
    first.client().error("SET", "blob:1", LARGE)
    second.client().error("SET", "blob:2", LARGE * 100)
    row = report(first, "--proxy", second.url, "--reset")["blob:*"]
    assert (row["refused"], row["largest_size"]) == (2, len(LARGE) * 100)
    assert report(first) == report(second) == {}
    assert "No command with a key" in first.cli("report").stdout


def test_hot_keys_are_named(new_proxy):
    proxy = new_proxy(EASILY_HOT, args=["--observe"])
    with reading(proxy, ["item:1"]):
        wait_until(lambda: ";   item:1: " in proxy.cli("report").stdout)


def test_evict_is_suggested_where_every_write_expires(new_proxy):
    trial = new_proxy()
    trial.client().pipeline([
        ("SET", "page:1", LARGE, "EX", 60), ("SETEX", "page:2", 60, "small"), ("DEL", "page:2"),
        ("PSETEX", "token:1", 60000, "small"), ("GET", "read:1"),
        ("SET", "mixed:1", LARGE, "EX", 60), ("MSET", "other:1", 1, "mixed:2", 1),
        ("SET", "grown:1", LARGE, "PX", 60000), ("APPEND", "grown:1", "x"),
        ("SET", "user:1", LARGE, "EX", 60), ("SET", "user:1:name", "Ada"),
        ("SET", "lock:1", "owner", "NX", "EX", 60), ("SETEX", "celery-task-meta-1", 60, LARGE),
        ("SET", "kept:1", LARGE)])
    client = new_proxy(trial.cli("report").stdout).client(protocol=3)
    keys = ["page:1", "token:1", "read:1", "mixed:1", "grown:1", "user:1", "kept:1", "lock:1",
            "celery-task-meta-1"]
    assert [key for key in keys if client.call("KEYWEIR", "EXPLAIN", key)[b"on-refusal"] == b"evict"
            ] == ["page:1", "token:1"]
    assert client.pipeline([("SET", "page:1", LARGE), ("STRLEN", "page:1"),
                            ("SET", "page:1", LARGE * 9), ("GET", "page:1")]) == [
        "OK", len(LARGE), "OK", None]
