"""Split keys while Redis is loading, slow or away."""
import re
import time

import pytest

from split_helpers import REGISTRY, RULE, split
from support import wait_until

ERRORS = "[backend]\non-backend-loss = error\nconnect-timeout = 200ms\n"
LOADING = b"-LOADING Redis is loading the dataset in memory\r\n"


def test_while_redis_loads(redis, new_relay, new_proxy):
    split(new_proxy().client(), {"s:1": {"f": "v"}})
    relay = new_relay(redis)

    def refuse_to_size_the_registry(link, data):
        asked = link.requests.endswith(REGISTRY + b"\r\n")
        return re.sub(rb"(?m)^:\d+\r\n\Z", LOADING, data) if asked else data
    relay.on_reply = refuse_to_size_the_registry
    client = new_proxy(ERRORS, relay).client()
    assert client.error("HGET", "s:1", "f").startswith("LOADING")
    relay.on_reply = lambda link, data: data
    wait_until(lambda: client.pipeline([["HGET", "s:1", "f"]]) == [b"v"])


def test_while_redis_is_slow(redis, new_proxy):
    split(new_proxy().client(), {"s:1": {"f": "v"}})
    client = new_proxy().client()
    client.call("PING")
    with redis.paused():
        client.send("HGET", "s:1", "f")
        time.sleep(1.2)  # longer than a command waits for a registry that has been read before
    assert client.read() == b"v"


@pytest.mark.parametrize("policy", ["", RULE], ids=["no rule", "rule"])
def test_while_the_registry_s_node_is_away(policy, cluster, new_proxy):
    away = cluster.owner(REGISTRY)
    key, plain = [next(f"{prefix}{i}" for i in range(99) if cluster.owner(f"{prefix}{i}") != away)
                  for prefix in ("s:", "plain")]
    split(new_proxy("", cluster).client(), {key: {"f": "v"}})
    client = new_proxy(ERRORS + policy, cluster).client()
    client.call("PING")
    with away.paused():
        assert client.pipeline([["HGET", key, "f"], ["HSET", plain, "f", "v"]]) == [b"v", 1]


@pytest.mark.parametrize("command", [["HSET", "s:1", "g", "w"], ["STRLEN", "z:1"]], ids=str)
def test_a_command_fails_while_redis_is_away(redis, new_relay, new_proxy, command):
    split(new_proxy().client(), {"s:1": {"f": "v"}})
    relay = new_relay(redis)
    client = new_proxy(ERRORS + "[rule z]\nmatch = z:*\ncompress = 100\n", relay).client()
    client.call("SET", "z:1", "x" * 500)
    relay.close()
    client.error("GET", "plain")
    assert client.error(*command).startswith("UNREACHABLE")


def test_a_command_ends_when_each_round_trip_outlasts_the_lease(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()
    split(client, {"s:1": ["a", "b"]})
    client.call("SADD", "s:1", "a")
    relay.on_reply = lambda link, data: time.sleep(0.55) or data
    assert sorted(client.call("SUNION", "s:1", "none")) == [b"a", b"b"]
