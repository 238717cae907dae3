"""A cache, copies and replicas in a hot key's place."""
import itertools

import pytest

from hot_helpers import (COPIES, SERVED, counter, explain, hot_policy, read_until,
                         read_until_reason, relieve)
from split_helpers import split
from support import Error, encode, wait_until

every_action = pytest.mark.parametrize("action", list(SERVED))
NUMBERS = range(1500)
VALUES = {
    "string": (("SET", bytes(range(256)) * 999), [("GET",), ("GETRANGE", 5, 70000), ("BITCOUNT",)]),
    "empty": (("SET", ""), [("GET",), ("STRLEN",)]),
    "hash": (("HSET", *NUMBERS), [("HGET", 2), ("HMGET", 4, "no"), ("HLEN",), ("LLEN",)]),
    "small hash": (("HSET", "b", 1, "a", 2), [("HGETALL",)]),
    "list": (("RPUSH", *NUMBERS), [("LRANGE", 0, -1), ("LINDEX", -1), ("LRANGE", "x", 1)]),
    "set": (("SADD", *NUMBERS), [("SCARD",), ("SMISMEMBER", 1499, 1500)]),
    "zset": (("ZADD", "-inf", "low", 1e-300, "tiny", *(x for i in NUMBERS for x in (i / 7, i))),
             [("ZRANGE", 0, -1, "WITHSCORES"), ("ZSCORE", 3)]),
}


@pytest.fixture
def backend(request, redis, action):
    if action == "replicas":
        request.getfixturevalue("replica")
    return redis


@pytest.mark.versions
@every_action
def test_every_type_reads_as_the_key_does(backend, new_proxy, action):
    proxy = new_proxy(hot_policy(action))
    pairs = [(proxy.client(protocol=protocol), backend.client(protocol=protocol))
             for protocol in (2, 3)]
    for key, ((write, *arguments), _) in VALUES.items():
        backend.call(write, key, *arguments)
        for client, _ in pairs:
            client.pipeline([("STRLEN", key)] * 30)
    for key, (_, reads) in VALUES.items():
        reads = [(name, key, *arguments) for name, *arguments in reads]
        for client, direct in pairs:
            relieve(client, action, *reads[0])
            expected = [direct.raw(*read) for read in reads]
            for _ in range(3):
                client.write(b"".join(encode(*read) for read in reads))
                assert [client.read_raw() for _ in reads] == expected


@every_action
def test_the_fields_and_values_of_a_hash_pair_up(backend, new_proxy, action):
    client = new_proxy(hot_policy(action)).client()
    client.call("HSET", "k", *(f"{i:070}" for i in range(60) for _ in range(2)))
    relieve(client, action, "HLEN", "k")
    for _ in range(20):
        assert client.call("HKEYS", "k") == client.call("HVALS", "k")
        backend.call("HMGET", "k", *range(5))  # rehashes a little


@every_action
def test_a_client_sees_its_own_writes_in_order(backend, new_proxy, action):
    client = new_proxy(hot_policy(action)).client()
    client.call("SET", "k", "old")
    relieve(client, action, "GET", "k")
    read = ("GET", "k")
    assert client.pipeline([read, ("SET", "k", "new"), read, ("PING",), ("DEL", "k"), read]) == [
        b"old", "OK", b"new", "PONG", 1, None]


@every_action
def test_a_login_loses_its_offload_with_its_right(backend, new_proxy, action):
    backend.call("ACL", "SETUSER", "app", "on", ">pw", "~k", "+get", "+strlen")
    backend.call("SET", "k", "secret")
    proxy = new_proxy(hot_policy(action))
    admin, client = proxy.client(), proxy.client()
    client.call("AUTH", "app", "pw")
    relieve(admin, action, "GETRANGE", "k", 0, -1)
    relieve(client, action, "GET", "k", admin=admin)
    assert client.error("GETRANGE", "k", 0, -1).startswith("NOPERM")
    backend.call("ACL", "SETUSER", "app", "-get")
    length, refusal = client.pipeline([("STRLEN", "k"), ("GET", "k")])
    assert length == 6 and refusal.startswith("NOPERM")
    backend.call("ACL", "SETUSER", "app", "resetkeys")
    assert client.error("STRLEN", "k").startswith("NOPERM")


@pytest.mark.parametrize("lacking", ["-client|tracking", "-acl", "-client|info", "resetkeys"])
def test_without_the_rights_to_track_reads_are_shared(redis, new_proxy, lacking):
    redis.call("ACL", "SETUSER", "proxy", "on", ">pw", "~*", "+@all", lacking)
    redis.call("SET", "k", "v")
    client = new_proxy(hot_policy("cache"), f"redis://proxy:pw@{redis.address}").client()
    assert read_until_reason(client, "NOPERM", "GET", "k") == "shared"
    assert client.call("GET", "k") == b"v"


def test_a_late_reply_is_not_cached_over_a_newer_write(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    proxy = new_proxy(hot_policy("cache"), relay)
    slow, other = proxy.client(), proxy.client(protocol=3)
    other.call("SET", "k", "v1")
    relieve(other, "cache", "STRLEN", "k")
    relay.hold_replies_from(encode("GET", "k"))
    slow.send("GET", "k")
    wait_until(lambda: b"v1" in relay.link_with(encode("GET", "k")).replies)
    other.call("SET", "k", "v2")
    relieve(other, "cache", "STRLEN", "k")
    relay.release()
    assert slow.read() == b"v1"
    assert slow.call("GET", "k") == b"v2"


def test_an_expiry_that_the_fence_itself_causes_is_seen(redis, new_proxy):
    redis.call("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    client = new_proxy(hot_policy("cache")).client()
    client.pipeline([("GET", "k")] * 50)
    redis.call("SET", "k", "v", "PX", 600)
    deadline = redis.call("PEXPIRETIME", "k")
    while True:
        seconds, microseconds = map(int, redis.call("TIME"))
        if client.call("GET", "k") is None:
            break
        assert seconds * 1000 + microseconds // 1000 <= deadline


@pytest.mark.versions
@pytest.mark.parametrize("value", ["small", "large" * 50])
def test_a_hash_with_a_field_ttl_gets_no_offload(redis, new_proxy, value):
    if not redis.call("COMMAND", "INFO", "HPEXPIRE")[0]:
        pytest.skip("this server has no field TTLs")
    client = new_proxy(hot_policy("cache")).client()
    client.call("HSET", "k", "a", value, "b", value)
    relieve(client, "cache", "HGET", "k", "a")
    redis.call("HPEXPIRE", "k", 60000, "FIELDS", 1, "a")
    assert read_until_reason(client, "fields with a TTL", "HGET", "k", "a") == "shared"


def test_a_cached_key_is_not_idle_to_redis(redis, new_proxy):
    client = new_proxy(hot_policy("cache")).client()
    client.call("SET", "k", "v")
    relieve(client, "cache", "GET", "k")
    touches = redis.calls("touch")
    wait_until(lambda: redis.calls("touch") > touches + 2)


def test_the_cache_keeps_to_its_budget(redis, new_proxy):
    redis.call("SET", "k", "x" * 100000)
    client = new_proxy(hot_policy("cache", "[proxy]\nhot-cache-size = 1mb")).client()
    relieve(client, "cache", "GET", "k")
    for start in range(50):
        assert len(client.call("GETRANGE", "k", start, -1)) == 100000 - start
        assert counter(client, "cache_bytes") <= 1 << 20
    relieve(client, "cache", "GETRANGE", "k", 49, -1)


def test_staleness_drops_the_fence_but_not_invalidation(redis, new_proxy):
    proxy = new_proxy(hot_policy("auto", "max-staleness = 30s"))
    client = proxy.client()
    client.call("SET", "k", "v1")
    admin = proxy.client()
    relieve(client, "cache", "GET", "k", admin=admin)

    def served_without_a_fence():
        fences, cached = counter(admin, "fences"), counter(admin, "cached_reads")
        assert [client.call("GET", "k") for _ in range(5)] == [b"v1"] * 5
        return (counter(admin, "fences"), counter(admin, "cached_reads")) == (fences, cached + 5)
    wait_until(served_without_a_fence)
    redis.call("SET", "k", "v2")
    wait_until(lambda: client.call("GET", "k") == b"v2", timeout=10)


@pytest.mark.parametrize("write", [
    [("SET", "k", "new")], [("EVAL", "redis.call('SET', 'k', 'new')", 0)],
    [("MULTI",), ("MSET", "j", 1, "k", "new"), ("EXEC",)]])
def test_staleness_never_hides_a_clients_own_write(redis, new_relay, new_proxy, write):
    relay = new_relay(redis)
    proxy = new_proxy(hot_policy("cache", "max-staleness = 30s"), relay)
    client = proxy.client()
    client.call("SET", "k", "old")
    relieve(client, "cache", "GET", "k", admin=proxy.client())
    relay.link_with(b"TRACKING").hold_replies()
    client.pipeline(write)
    client.send("GET", "k")
    client.is_silent()
    relay.release()
    assert client.read() == b"new"


@pytest.mark.threaded
def test_workers_share_one_set_of_hidden_copies(redis, new_proxy):
    proxy = new_proxy(hot_policy("copies", "hot-copies = 3"))
    clients = [proxy.client() for _ in range(6)]
    clients[0].call("SET", "k", "v")
    for client in clients:
        relieve(client, "copies", "GET", "k")
    copies = redis.call("KEYS", COPIES)
    assert len(copies) == 3
    assert all(0 < redis.call("PTTL", copy) <= 5000 for copy in copies)
    redis.call("SET", "k", "w")
    assert [client.call("GET", "k") for client in clients] == [b"w"] * 6


def test_copies_go_when_the_key_cools(redis, new_proxy):
    client = new_proxy(hot_policy("copies", window="300ms")).client()
    client.call("SET", "k", "v")
    relieve(client, "copies", "GET", "k")
    wait_until(lambda: redis.call("DBSIZE") == 1)
    assert redis.calls("unlink") >= 8 and counter(client, "copies") == 0


def test_a_missing_copy_never_reads_as_nil(redis, new_proxy):
    client = new_proxy(hot_policy("copies")).client()
    client.call("SET", "k", "v")
    relieve(client, "copies", "GET", "k")
    redis.call("DEL", *redis.call("KEYS", COPIES))
    assert [client.call("GET", "k") for _ in range(20)] == [b"v"] * 20
    relieve(client, "copies", "GET", "k")


def test_no_copies_are_made_without_memory_to_spare(new_redis, new_proxy):
    redis = new_redis(maxmemory="8mb")
    redis.call("SET", "k", "x" * 1000000)
    client = new_proxy(hot_policy("copies"), redis).client()
    assert read_until_reason(client, "no memory to spare", "STRLEN", "k") == "shared"
    assert redis.call("DBSIZE") == 1


@pytest.mark.parametrize("rules", [["~*:*"], ["~app:*", "(+get %R~*copy*)"]])
def test_no_copy_is_made_that_another_login_could_read(rules, redis, new_proxy):
    redis.batch([["SET", "secret", "v"], ["SET", "a:copy", "v"],
                 ["ACL", "SETUSER", "app", "on", "nopass", "+@all", *rules]])
    client = new_proxy(hot_policy("copies")).client()
    assert read_until_reason(client, "ACL pattern", "GET", "secret") == "shared"
    assert redis.call("DBSIZE") == 2
    relieve(client, "copies", "GET", "a:copy")


def test_copies_give_way_when_memory_runs_short(redis, new_proxy):
    client = new_proxy(hot_policy("copies")).client()
    client.call("SET", "k", "v")
    relieve(client, "copies", "GET", "k")
    redis.call("CONFIG", "SET", "maxmemory", int(int(redis.info("memory")["used_memory"]) * 1.1))
    assert read_until_reason(client, "no memory to spare", "GET", "k") == "shared"
    wait_until(lambda: redis.call("DBSIZE") == 1)


def test_a_large_key_is_copied_only_if_redis_frees_lazily(new_redis, new_proxy):
    redis = new_redis(lazyfree_lazy_expire="no")
    redis.call("EVAL", "for i = 1, 100001 do redis.call('SADD', 'k', i) end", 0)
    policy = hot_policy("copies", "hot-copies = 1")
    client = new_proxy(policy, redis).client()
    assert read_until_reason(client, "lazyfree-lazy-expire", "SCARD", "k") == "shared"
    redis.call("CONFIG", "SET", "lazyfree-lazy-expire", "yes")
    client = new_proxy(policy, redis).client()
    relieve(client, "copies", "SCARD", "k")
    assert client.call("SCARD", "k") == 100001 and redis.calls("sscan") > 300


def test_copies_spread_over_a_cluster(cluster, new_proxy):
    client = new_proxy(hot_policy("copies"), cluster).client()
    client.call("HSET", "{tag}k", *range(200))
    relieve(client, "copies", "HGET", "{tag}k", 0)
    wait_until(lambda: all(node.call("DBSIZE") == 1 for node in cluster.primaries))

    def is_spread():
        for _ in range(50):
            assert client.pipeline(("HGET", "{tag}k", i) for i in range(0, 200, 2)) == [
                b"%d" % i for i in range(1, 200, 2)]
        work = [node.calls("hget") for node in cluster.primaries]
        return max(work) < 0.45 * sum(work)
    wait_until(is_spread)


@pytest.mark.parametrize("fault", ["dies", "hangs", "loads", "follows another"])
def test_a_replica_in_trouble_is_skipped(redis, replica, new_redis, new_proxy, cleanup, fault):
    client = new_proxy(hot_policy("replicas")).client()
    client.call("SET", "k", "v")
    relieve(client, "replicas", "GET", "k")
    if fault == "dies":
        replica.kill()
    elif fault == "hangs":
        cleanup.enter_context(replica.paused())
    elif fault == "loads":
        replica.call("DEBUG", "POPULATE", 2000, "pad", 1000)
        replica.call("CONFIG", "SET", "key-load-delay", 10000, "rdbcompression", "no",
                     "loading-process-events-interval-bytes", 1024)
        replica.client().send("DEBUG", "RELOAD")
        wait_until(lambda: isinstance(replica.client().pipeline([("GET", "k")])[0], Error))
    else:
        other = new_redis()
        other.call("SET", "k", "another")
        replica.follow(other)
    assert [client.call("GET", "k") for _ in range(20)] == [b"v"] * 20


def test_a_lagging_replica_must_catch_up_first(redis, new_redis, new_relay, new_proxy):
    relay, replica = new_relay(redis), new_redis()
    redis.call("SET", "k", "old")
    replica.call("REPLICAOF", relay.host, relay.port)
    replica.wait_for_sync(redis)
    client = new_proxy(hot_policy("replicas")).client()
    relieve(client, "replicas", "GET", "k")
    for link in relay.links:
        link.hold_replies()
    redis.call("SET", "k", "new")
    probes = replica.calls("watch")
    wait_until(lambda: client.call("GET", "k") != b"new" or replica.calls("watch") > probes + 2)
    assert client.call("GET", "k") == b"new"
    relay.release()
    relieve(client, "replicas", "GET", "k")
    assert client.call("GET", "k") == b"new"


def test_replicas_serve_on_a_cluster(cluster, new_proxy):
    client = new_proxy(hot_policy("replicas"), cluster).client()
    client.call("SET", "k", "v")
    relieve(client, "replicas", "GET", "k")
    assert cluster.replicas_of(cluster.owner("k"))[0].calls("get")


def test_auto_caches_large_replies_until_writes_come_often(redis, new_proxy):
    client = new_proxy(hot_policy()).client()
    client.pipeline([("SET", "small", "v"), ("RPUSH", "list", *range(500))])
    assert read_until_reason(client, "reads are cheap", "GET", "small") == "shared"
    assert read_until_reason(client, "are large", "LRANGE", "list", 0, -1) == "cache"
    read_until(client, ("LRANGE", "list", 0, -1), lambda: redis.call("LSET", "list", 0, "x")
               and "written too often" in explain(client, "list")["relief_reason"], "backing off")
    relieve(client, "cache", "LRANGE", "list", 0, -1)


def test_auto_copies_for_many_different_reads_on_a_cluster(cluster, new_proxy):
    proxy = new_proxy(hot_policy(window="1s"), cluster)
    clients = [proxy.client() for _ in range(8)]
    cluster.owner("k").client().pipeline(("HSET", "k", i, "x" * 12000) for i in range(1000))
    fields = itertools.cycle(range(1000))

    def is_copied():
        for client in clients:
            client.pipeline(("HGET", "k", next(fields)) for _ in range(20))
        return explain(clients[0], "k")["relief"] == "copies"
    wait_until(is_copied)


def test_a_read_of_another_key_does_not_pass_one_that_waits_for_a_fence(redis, new_relay,
                                                                        new_proxy):
    relay = new_relay(redis)
    client = new_proxy(hot_policy("cache"), relay).client()
    client.call("MSET", "k", "v", "other", "w")
    relieve(client, "cache", "GET", "k")
    relay.link_with(b"TRACKING").hold_replies()  # so the fence times out, and the key is read
    assert client.pipeline([("GET", "k"), ("GET", "other")]) == [b"v", b"w"]
    sent = relay.link_with(encode("GET", "other")).requests
    assert sent.rindex(encode("GET", "k")) < sent.index(encode("GET", "other"))


def test_clients_may_leave_while_they_wait_for_a_fence(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    proxy = new_proxy(hot_policy("cache"), relay)
    stays, leaves = proxy.client(), proxy.client()
    stays.call("SET", "k", "v")
    relieve(stays, "cache", "GET", "k")
    relay.link_with(b"TRACKING").hold_replies()
    for client in (stays, leaves):
        client.write(encode("GET", "k") * 5 + encode("PING"))
    leaves.close()
    assert [stays.read() for _ in range(6)] == [b"v"] * 5 + ["PONG"]


@pytest.mark.parametrize("action, staleness, different", [
    ("auto", 0, 1), ("cache", "9s", 1), ("cache", 0, 2000), ("copies", 0, 1),
    ("copies", "9s", 2000), ("replicas", "9s", 1), ("replicas", 0, 2000)])
def test_a_client_that_does_not_read_its_replies_costs_little(backend, new_proxy, action,
                                                              staleness, different):
    proxy = new_proxy(hot_policy(action, f"hot-copies = 1\nmax-staleness = {staleness}"))
    client, deaf = proxy.client(), proxy.client()
    backend.call("SET", "k", "x" * 1000000)
    reads = [("GETRANGE", "k", i % different, -1) for i in range(2000)]
    relieve(client, "cache" if action == "auto" else action, *reads[0])
    for _ in range(3):  # so that it may have all the reads in flight
        deaf.pipeline([("STRLEN", "k")] * 2500)
    deaf.write(b"".join(encode(*read) for read in reads))
    deaf.read()
    for _ in range(100):
        assert client.call("STRLEN", "k") == 1000000
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 << 20
    assert [len(deaf.read()) for _ in range(150)] == [1000000 - read[2] for read in reads[1:151]]


def test_the_largest_field_of_a_copy_limits_what_a_client_gets_at_once(redis, new_proxy):
    proxy = new_proxy(hot_policy("copies", "hot-copies = 1"))
    client, deaf = proxy.client(), proxy.client()
    redis.call("HSET", "k", "small", 1, "large", "x" * 1000000)
    relieve(client, "copies", "HGET", "k", "small")
    for _ in range(3):
        deaf.pipeline([("HLEN", "k")] * 2500)
    deaf.write(encode("HGET", "k", "large") * 2000)
    assert len(deaf.read()) == 1000000 and client.call("HLEN", "k") == 2
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 << 20


def test_a_large_shared_reply_is_not_copied_for_a_whole_pipeline(redis, new_proxy):
    proxy = new_proxy(hot_policy("replicas"))
    client, deaf = proxy.client(), proxy.client()
    redis.call("SET", "k", "x" * 4000000)
    wait_until(lambda: client.pipeline([("GET", "k")] * 3) and counter(client, "shared_reads"))
    deaf.write(encode("GET", "k") * 2000)
    deaf.read()
    assert client.call("STRLEN", "k") == 4000000
    assert proxy.sanitized or proxy.memory("VmHWM") < 128 << 20


@pytest.mark.parametrize("action", ["auto", "copies"])
def test_a_split_key_is_cached_and_stays_exact(new_proxy, action):
    client, other = new_proxy(hot_policy(action)).client(), new_proxy(hot_policy(action)).client()
    split(other, {"k": {"a": 1, "b": 2}})
    relieve(client, "cache", "HGET", "k", "a")
    other.call("HSET", "k", "a", 3)
    assert client.pipeline([("HGET", "k", "a"), ("HLEN", "k")] * 2) == [b"3", 2] * 2
    relieve(client, "cache", "HGET", "k", "a")
    other.call("DEL", "k")
    assert client.call("HGET", "k", "a") is None
