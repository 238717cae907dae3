"""Rates, HOTKEYS, INFO hotkeys and shared reads."""
import json
import re
import time

import pytest

from hot_helpers import counter, explain, hot_policy, hotkeys, read_until, read_until_reason
from support import encode, wait_until

EXACT = "[defaults]\nhot-qps = 10\nhot-window = 10s\nhot-action = report\n"


def wait_for_keys(proxy, *names):
    wait_until(lambda: {key[b"key"] for key in hotkeys(proxy)} == set(names), f"{names} to be hot")
    return {key[b"key"]: key for key in hotkeys(proxy)}


@pytest.mark.threaded
def test_counts_of_all_workers_add_up_exactly(new_proxy):
    proxy = new_proxy(EXACT)
    for _ in range(10):
        proxy.client().pipeline([("GET", "under")] * 10 + [("GET", "over")] * 12)
    wait_until(lambda: [(key[b"key"], key[b"qps"]) for key in hotkeys(proxy)] == [(b"over", 12)])


def test_every_key_of_a_command_counts_and_a_script_counts_for_its_first(new_proxy):
    proxy = new_proxy(EXACT)
    proxy.client().pipeline([("MGET", "a", "b"), ("EVAL", "return 1", 2, "c", "not"), ("MULTI",),
                             ("INCR", "d"), ("EXEC",), ("ZUNIONSTORE", "e", 1, "f"),
                             ("PUBLISH", "channel", "x"), ("ECHO", "word")] * 150)
    keys = wait_for_keys(proxy, b"a", b"b", b"c", b"d", b"e", b"f")
    assert (keys[b"a"][b"kind"], keys[b"d"][b"kind"]) == (b"read", b"write")


def test_a_hot_key_is_described(redis, new_proxy):
    proxy = new_proxy(EXACT + "[rule sale]\nmatch = item:*\nowner = shop team\n")
    loud, quiet = proxy.client(), proxy.client()
    loud.call("CLIENT", "SETNAME", "loud")
    redis.call("SET", "item:1", "x" * 5000)
    quiet.pipeline([("STRLEN", "item:1")] * 5)
    wait_until(lambda: loud.pipeline([("GET", "item:1")] * 100) and len(hotkeys(proxy)) == 1
               and (key := hotkeys(proxy)[0])[b"bytes_per_second"] > 2000 * key[b"qps"])
    key, = hotkeys(proxy)
    assert (key[b"rule"], key[b"owner"], key[b"action"]) == (b"sale", b"shop team", b"report")
    assert key[b"node"].decode() == redis.address
    assert key[b"commands"][0][b"command"] == b"get"
    top = key[b"clients"][0]
    assert (top[b"name"], top[b"user"]) == (b"loud", b"default") and top[b"share"] > 0.9
    assert top[b"addr"].decode() == "%s:%d" % loud.socket.getsockname()
    assert quiet.call("KEYWEIR", "HOTKEYS", 1)[0][:2] == [b"key", b"item:1"]
    assert quiet.call("KEYWEIR", "HOTKEYS", 0) == []
    assert quiet.error("KEYWEIR", "HOTKEYS", "many").startswith("ERR")
    assert quiet.error("KEYWEIR", "HOTKEYS", 1, 2).startswith("ERR")
    assert explain(quiet, "item:2")["hot"] == "no"


def test_a_name_of_any_bytes_stays_text(new_proxy):
    proxy = new_proxy(hot_policy())
    name, client = b"a,b=\r\n\x1b\xff", proxy.client()
    client.call("SELECT", 3)
    client.pipeline([("GET", name)] * 100)
    wait_for_keys(proxy, name)
    assert re.search(rb"\nhotkey0:key=a\\x2cb\\x3d\\x0d\\x0a\\x1b\\xff,db=3,qps=\d+,share=1.00,"
                     rb"action=shared\r\n", client.call("KEYWEIR", "INFO", "hotkeys"))
    proxy.wait_for_log(r"hot key a\x2cb")


def test_a_large_share_is_hot_above_the_floor(new_proxy):
    proxy = new_proxy("[defaults]\nhot-window = 10s\nhot-floor = 10\nhot-share = 20%\n")
    reads = [("GET", "large")] * 6 + [("GET", "small")]
    proxy.client().pipeline(command for i in range(150)
                            for command in reads + [("GET", f"{i}:{j}") for j in range(10)])
    assert 0.3 < wait_for_keys(proxy, b"large")[b"large"][b"share"] < 0.45


def test_a_key_that_cooled_is_in_the_history(new_proxy):
    proxy = new_proxy(hot_policy(window="200ms"))
    read_until(proxy.client(), ("GET", "k"), lambda: hotkeys(proxy, "HISTORY"), "a period")
    wait_for_keys(proxy)
    period, = hotkeys(proxy, "HISTORY", 5)
    assert period[b"key"] == b"k" and period[b"qps"] > 2 and period[b"clients"]
    assert time.time() - 60 < period[b"first_seen"] <= period[b"last_seen"] <= time.time()


def test_identical_reads_go_to_redis_once(redis, new_proxy):
    client = new_proxy(hot_policy()).client()
    client.call("SET", "k", "v")
    read_until(client, ("GET", "k"), lambda: counter(client, "shared_reads"), "shared reads")
    before = redis.calls("get")
    assert client.pipeline([("GET", "k")] * 200) == [b"v"] * 200
    assert redis.calls("get") - before < 20


def test_reads_behind_other_commands_are_shared_when_most_are_not_sampled(redis, new_proxy):
    client = new_proxy("[defaults]\nhot-qps = 1000\n").client()
    pipeline = ([("INCR", "k")] + [("GET", "k")] * 50) * 20
    wait_until(lambda: client.pipeline(pipeline) and counter(client, "shared_reads"), "sharing")
    before, first = redis.calls("get"), int(redis.call("GET", "k")) + 1
    replies = client.pipeline(pipeline)
    assert [int(reply) for reply in replies] == [first + i // 51 for i in range(len(pipeline))]
    assert redis.calls("get") - before < 200


def test_shared_reads_keep_a_clients_order(new_proxy):
    proxy = new_proxy(hot_policy())
    clients = [proxy.client() for _ in range(4)]
    read_until(clients[0], ("GET", "k"), lambda: counter(clients[0], "shared_reads"), "sharing")
    for client in clients:
        client.write((encode("GET", "k") * 2 + encode("INCR", "k")) * 300)
    for client in clients:
        seen = [int(client.read() or 0) for _ in range(900)]
        assert seen == sorted(seen)


@pytest.mark.parametrize("action", ["auto", "cache"])
def test_databases_and_protocols_are_not_mixed(new_proxy, action):
    proxy = new_proxy(hot_policy(action))
    readers = {}
    for db in (0, 1):
        for protocol in (2, 3):
            client = proxy.client(protocol=protocol)
            client.pipeline([("SELECT", db), ("HSET", "k", "db", db)])
            readers[client] = client.raw("HGETALL", "k")
    served = "cached_reads" if action == "cache" else "shared_reads"

    def all_read():
        for client in readers:
            client.write(encode("HGETALL", "k") * 10)
        for client, expected in readers.items():
            assert {client.read_raw() for _ in range(10)} == {expected}
        return counter(client, served) > 400
    wait_until(all_read)
    assert len(set(readers.values())) == 4


def test_random_picks_are_not_shared(new_proxy):
    client = new_proxy(hot_policy("cache")).client()
    client.call("SADD", "k", *range(100))
    read_until(client, ("SCARD", "k"), lambda: counter(client, "cached_reads"), "the cache")
    assert len(set(client.pipeline([("SRANDMEMBER", "k")] * 100))) > 20


def test_observing_relieves_nothing(redis, new_proxy):
    client = new_proxy(hot_policy("copies"), args=["--observe"]).client()
    client.call("SET", "k", "v")
    assert read_until_reason(client, "observes", "GET", "k") == "report"
    before = redis.calls("get")
    client.pipeline([("GET", "k")] * 100)
    assert redis.calls("get") - before == 100
    assert redis.call("DBSIZE") == 1


def test_a_drill_reports_what_still_reaches_redis(redis, new_proxy):
    proxy = new_proxy("[defaults]\nhot-qps = 50\nhot-action = cache\n")
    redis.call("HSET", "k", "a", 1, "b", 2)
    done = proxy.cli("drill", "k", "--rate", 2000, "--for", "2s", "--clients", 4, "--json")
    result = json.loads(done.stdout)
    assert (result["command"], result["relief"]) == ("HGET", "cache")
    assert 0 < result["flagged_after_ms"] < 2000
    node, = result["nodes"]
    assert node["node"] == redis.address
    assert node["reads_per_second"] < result["reads_per_second"] / 2 < 2000
    assert "not flagged" in proxy.cli("drill", "j", "--rate", 10, "--for", "100ms").stdout
    assert proxy.cli("drill", "k", "--read", "HDEL a").returncode == 2
    failed = proxy.cli("drill", "k", "--read", "LRANGE 0 -1")
    assert failed.returncode == 1 and "WRONGTYPE" in failed.stderr
