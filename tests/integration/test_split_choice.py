"""Which keys are split: not small ones, and none whose buckets something else would see."""
import pytest

from split_helpers import (REGISTRY, RULE, bucket_count, explanation, fields, fill, marker,
                           run_job, split, wait_for_split)
from support import encode, wait_until


@pytest.mark.versions
def test_small_keys_stay_plain_and_get_plain_commands(redis, new_proxy):
    client = new_proxy(RULE.replace("8", "64")).client()
    fill(client, "s:big", fields(1000))
    wait_for_split(redis, "s:big", 64)
    redis.call("HSET", REGISTRY, "sweep", 2 ** 50)
    keys = [f"s:{i}" for i in range(500)]
    before = sum(map(redis.calls, ["evalsha", "evalsha_ro", "eval_ro", "xrevrange"]))
    for key in keys:
        client.pipeline([["MULTI"], ["HSET", key, "name", "x" * 200, "n", 1], ["EXPIRE", key, 99],
                         ["EXEC"], ["HGETALL", key], ["SADD", key + "s", "a", "b"], ["TYPE", key]])
    assert sum(map(redis.calls, ["evalsha", "evalsha_ro", "eval_ro", "xrevrange"])) - before < 5
    assert {redis.call("TYPE", key) for key in keys} == {"hash"}
    assert len(redis.call("KEYS", "s:[0-9]*")) == 1000
    assert "it is small" in explanation(client, "s:1")


@pytest.mark.versions
def test_a_key_is_split_however_it_became_big(redis, new_proxy):
    client = new_proxy(RULE).client()
    for field, value in fields(600).items():
        client.call("HSET", "s:slowly", field, value)
    fill(client, "s:heavy", {b"f%d" % i: b"x" * 9000 for i in range(20)})
    fill(client, "s:set", [f"m{i}" for i in range(600)])
    wait_until(lambda: client.call("HLEN", "s:slowly") and bucket_count(redis, "s:slowly"))
    for key in ("s:heavy", "s:set"):
        wait_for_split(redis, key)


def test_a_proxy_follows_changes_without_reading_the_registry_again(redis, new_proxy):
    client, reader = new_proxy().client(), new_proxy().client()
    split(client, {"first": fields(5)})
    listed = [part for i in range(20000) for part in (f"k:key{i}", 1)]
    redis.call("HSET", REGISTRY, "stamp", "other", "sweep", 2 ** 50, *listed)
    split(client, {"second": fields(5)})
    assert reader.pipeline([["MULTI"], ["HLEN", "second"], ["EXEC"]])[2] == [5]
    monitor = redis.client()
    monitor.call("MONITOR")
    split(client, {"third": fields(5)})
    assert reader.pipeline([["MULTI"], ["HLEN", "third"], ["EXEC"]])[2] == [5]
    redis.call("ECHO", "the end")
    for line in iter(monitor.read, None):
        assert '"HSCAN" ":~keyweir~:registry"' not in line
        if "the end" in line:
            break


@pytest.mark.versions
@pytest.mark.parametrize("pattern", ["~*:7", "%R~*owner", "(+@read ~s:h:*)"])
def test_no_split_that_an_acl_pattern_would_see(redis, new_proxy, pattern):
    redis.call("ACL", "SETUSER", "tenant", "on", ">p", "+@all", pattern)
    client = new_proxy(RULE).client()
    fill(client, "s:h", fields(600))
    assert "ACL pattern" in run_job(client, "SPLIT", "s:h", "FORCE", state="failed")["message"]
    assert "ACL pattern" in explanation(client, "s:h") and not marker(redis, "s:h")


def test_acl_patterns_that_do_no_harm_or_come_later(redis, new_proxy):
    redis.call("ACL", "SETUSER", "tenant", "on", ">p", "+@all", "~*:8", "~s:*", "~other:*")
    client = new_proxy(RULE).client()
    fill(client, "s:h", fields(600))
    wait_for_split(redis, "s:h")
    assert "ACL pattern" in run_job(client, "SPLIT", "s:h", "BUCKETS", 9, state="failed")["message"]
    redis.call("ACL", "SETUSER", "tenant", "~*:7")
    assert "the ACL pattern ~*:7" in explanation(client, "s:h")


def test_a_proxy_that_may_not_list_the_logins(redis, new_proxy):
    redis.call("ACL", "SETUSER", "proxy", "on", ">p", "+@all", "-acl|list", "~*")
    client = new_proxy(RULE, f"redis://proxy:p@{redis.address}").client()
    fill(redis, "h", fields(600))
    assert "ACL LIST" in run_job(client, "SPLIT", "h", state="failed")["message"]
    run_job(client, "SPLIT", "h", "FORCE")


def with_search_index(relay, prefix):
    """The servers at hand have no search module, so scripts give its two replies."""
    replies = {encode("FT._LIST"): "{'people'}",
               encode("FT.INFO", "people"): "{'index_name', 'people', 'index_definition', "
               "{'key_type', 'HASH', 'prefixes', {'none:', '%s'}}}" % prefix}

    def answer(_, data):
        for command, reply in replies.items():
            data = data.replace(command, encode("EVAL", "return " + reply, 0))
        return data
    relay.on_request = answer
    return relay


@pytest.mark.parametrize("prefix", ["s:", "s:h:"])
def test_no_split_that_a_search_index_would_see(redis, new_relay, new_proxy, prefix):
    client = new_proxy(RULE, with_search_index(new_relay(redis), prefix)).client()
    fill(client, "s:h", fields(600))
    assert "search index people" in run_job(client, "SPLIT", "s:h", state="failed")["message"]
    assert "search index people" in explanation(client, "s:h")
    split(client, {"s:set": ["a"], "other": fields(5)})
