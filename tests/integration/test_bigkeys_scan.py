"""keyweir scan, and the health checks in its report."""
import re
from html.parser import HTMLParser

import pytest
from bigkeys_helpers import ADDERS, build, cli, hidden, refusal
from split_helpers import run_job
from support import run_cli

POLICY = """
    [rule carts]
    match = user:*:cart
    owner = shop <team>
    max-elements = 10
    [rule blobs]
    match = blob:*
    max-value = 100
    max-bytes = 1mb
"""


def by_key(report):
    return {row["key"]: row for row in report["offenders"]}


@pytest.mark.versions
@pytest.mark.parametrize("scripts", ["+eval_ro", "-eval_ro"])
def test_every_offender_is_listed_and_no_other_key(new_redis, new_proxy, scripts):
    redis = new_redis()
    redis.call("ACL", "SETUSER", "default", scripts)
    redis.call("EVAL", "for i = 1, 5000 do redis.call('SET', 'small:' .. i, i) end", 0)
    for kind in ["hash", "set", "zset", "list", "stream"]:
        build(redis, f"over:{kind}", kind, 5001)
        build(redis, f"at:{kind}", kind, 5000)
    for user in range(5):
        build(redis, f"user:{user}:cart", "list", 9 + user)
    redis.call("MSET", "blob:over", "x" * 101, "blob:at", "x" * 100, "long", "x" * 10241)
    redis.call("EXPIRE", "long", 1000)
    build(redis, "blob:skewed", "hash", 2000)
    redis.call("HSET", "blob:skewed", "one", "x" * 2000000)

    report = cli(new_proxy(POLICY, backend=redis), "scan")
    found = by_key(report)
    assert set(found) == {"over:hash", "over:set", "over:zset", "over:list", "over:stream", "long",
                          "user:2:cart", "user:3:cart", "user:4:cart", "blob:over", "blob:skewed"}
    assert report["scanned"] == redis.call("DBSIZE") and report["measured"] < 30
    assert report["offenders"][0]["key"] == "blob:skewed"
    assert found["blob:skewed"]["limit"] == "max-bytes"
    assert found["long"]["bytes"] == 10241 and 0 < found["long"]["ttl_ms"] <= 1000000
    assert [found[key]["cure"] for key in ["long", "over:set", "over:zset"]] == [
        "compress", "split", "trim"]
    expected = {"type": "list", "elements": 13, "ttl_ms": None, "node": redis.address,
                "rule": "carts", "owner": "shop <team>", "pattern": "user:*:cart", "allowed": 10}
    assert found["user:4:cart"].items() >= expected.items()
    carts, = [row for row in report["patterns"] if row["pattern"] == "user:*:cart"]
    assert (carts["keys"], carts["elements"]) == (3, 36)
    assert not hidden(redis)


@pytest.mark.versions
def test_large_items_are_found(redis, new_proxy):
    proxy = new_proxy("[rule any]\nmatch = any:*\nmax-item = off")
    for kind in ADDERS:
        for name, count, pad in [("few", 20, 10300), ("at", 20, 10238), ("any", 20, 10300),
                                 ("outlier", 2000, 900000), ("hidden", 4000, 10300)]:
            build(redis, f"{name}:{kind}", kind, count)
            build(redis, f"{name}:{kind}", kind, 1, pad=pad, first=count + 1)
    redis.call("COPY", "hidden:hash", "split")
    run_job(proxy.client(), "SPLIT", "split", "BUCKETS", 16)

    found = by_key(cli(proxy, "scan"))
    evident = {f"{name}:{kind}" for name in ["few", "outlier"] for kind in ADDERS}
    assert set(found) >= evident
    assert found["few:zset"].items() >= {"limit": "max-item", "allowed": 10240, "cure": "rewrite",
                                         "largest_item": 10302}.items()
    assert set(by_key(cli(proxy, "scan", "--items"))) == {
        "split", *evident, *[f"hidden:{kind}" for kind in ADDERS]}


def test_all_dbs_unless_one_is_named(redis, proxy):
    with redis.client() as direct:
        for db in [0, 3]:
            direct.call("SELECT", db)
            direct.call("MSET", "a", "x" * 20000, "b", "x" * 20000)

    def places(*flags):
        return sorted((row["db"], row["key"]) for row in cli(proxy, "scan", *flags)["offenders"])
    assert places() == [(0, "a"), (0, "b"), (3, "a"), (3, "b")]
    assert places("--db", 3) == [(3, "a"), (3, "b")]
    assert places("--match", "a*") == [(0, "a"), (3, "a")]
    assert "a pattern" in refusal(proxy, "scan", "--match", "", "--items", status=2)


def test_a_cluster_and_a_split_key(cluster, new_proxy):
    proxy = new_proxy(backend=cluster)
    nodes = {cluster.key_on(node): node for node in cluster.primaries}
    for key, node in nodes.items():
        build(node, key, "hash", 6000, pad=50)
    split = next(iter(nodes))
    run_job(proxy.client(), "SPLIT", split, "BUCKETS", 64)
    found = by_key(cli(proxy, "scan"))
    assert {key: row["node"] for key, row in found.items()} == {
        key: node.address for key, node in nodes.items()}
    assert found[split].items() >= {"type": "hash", "elements": 6000, "buckets": 64,
                                    "cure": "none"}.items()
    assert 300000 < found[split]["bytes"] < 1200000


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attrs)

    def handle_data(self, data):
        self.text += data


def test_odd_names_stay_text_in_the_table_and_the_page(redis, new_proxy, tmp_path):
    proxy = new_proxy(POLICY)
    redis.call("SET", b"<script src=x>\x1b[2J\xff\n", "x" * 20000)
    build(redis, "user:1:cart", "set", 11)
    table = proxy.cli("scan").stdout
    assert "<script src=x>\\x1b[2J\\xff\\x0a" in table and "\x1b" not in table
    assert re.search(r"user:1:cart +0 +set +11 .* carts +shop <team> +split", table)

    assert proxy.cli("scan", "--html", tmp_path / "r.html").returncode == 0
    page = Page((tmp_path / "r.html").read_text())
    assert {"svg", "rect", "table"} <= page.tags and "script" not in page.tags
    assert not page.attributes & {"src", "href"}
    assert "<script src=x>" in page.text and "shop <team>" in page.text
    assert "cannot write" in refusal(proxy, "scan", "--html", tmp_path / "no" / "r.html")


def test_a_scan_has_only_its_callers_rights(redis, proxy):
    redis.call("MSET", "mine", "x" * 20000, "theirs", "x" * 20000)
    redis.call("ACL", "SETUSER", "ann", "on", ">pw", "~mine", "+@admin", "+@read")
    done = run_cli("scan", "--proxy", f"redis://ann:pw@{proxy.address}")
    assert "mine" in done.stdout and "theirs" not in done.stdout, done.stderr
    assert "no right to measure 1 keys" in done.stdout

    number = run_job(proxy.client(), "SCAN")["id"]
    with proxy.client() as ann:
        ann.call("AUTH", "ann", "pw")
        assert "no such job" in ann.error("KEYWEIR", "PULL", number)


def test_each_health_warning_has_a_fix_that_ends_it(new_redis, new_proxy):
    redis = new_redis(maxmemory="100mb", maxmemory_policy="allkeys-lru", lazyfree_lazy_expire="no")
    redis.call("ACL", "SETUSER", "weir", "on", ">pw", "~app:*", "+@all", "-@scripting")
    proxy = new_proxy("[backend]\nuser = weir\npassword = pw", backend=redis)
    fixes = {row["check"]: row["fix"] for row in cli(proxy, "scan")["health"]}
    assert fixes["rights"] == "ACL SETUSER weir +eval +eval_ro ~*"
    for check in ["rights", "lazyfree", "eviction"]:
        redis.call(*fixes[check].split(",")[0].split())
    assert {row["check"] for row in cli(proxy, "scan")["health"]} <= {"fragmentation"}


@pytest.mark.parametrize("ratio, flagged", [(b"1.50", False), (b"1.51", True)])
def test_fragmentation_is_flagged_and_purged_above_the_ratio(redis, new_relay, new_proxy, ratio,
                                                             flagged):
    def with_ratio(_, data):
        field = rb"(?<=mem_fragmentation_ratio:)[0-9.]+"
        return re.sub(field, lambda found: ratio.ljust(len(found[0]), b"0"), data)
    relay = new_relay(redis)
    relay.on_reply = with_ratio
    proxy = new_proxy("[proxy]\npurge-every = 1d\nlog-level = debug", backend=relay)
    proxy.wait_for_log(f"purged {int(flagged)} of 1")
    assert redis.calls("memory|purge") == flagged
    assert flagged == any(row["check"] == "fragmentation" for row in cli(proxy, "scan")["health"])
