"""A proxy that could not yet read the registry takes no split key for a plain one."""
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
