"""max-elements and max-bytes."""
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from limits_helpers import LENGTH, TYPES, add, fill, limits, listed, metric, passed, refused
from support import Error, encode, wait_until


def transaction(*commands):
    return [("MULTI",), *commands, ("EXEC",)]


def test_the_limit_is_exact_in_a_pipeline_to_a_key_that_was_there(redis, new_proxy):
    client = new_proxy(limits(max_elements=500)).client()
    for kind in TYPES:
        fill(redis, kind, kind, 123)
        replies = client.pipeline(add(kind, kind, f"new{i}") for i in range(400))
        assert passed(replies[:377]) == 377 and passed(replies[377:]) == 0
        assert replies[-1] == ("TOOBIG Collection too large: 501 elements, "
                               "but max-elements is 500 elements in rule defaults")
        assert redis.call(LENGTH[kind], kind) == 500


def test_a_key_over_its_limit_is_updated_shrunk_and_moved(redis, new_proxy):
    client = new_proxy(limits(max_elements=5, max_bytes=100)).client()
    for kind in TYPES:
        fill(redis, kind, kind, 20, "")
    fill(redis, "list", "other", 20)
    allowed = [
        ("HSET", "hash", 1, "longer", 2, 5), ("HINCRBY", "hash", 2, 1), ("HSETNX", "hash", 1, 1),
        ("SADD", "set", 1, 2), ("ZADD", "zset", 5, 1), ("ZINCRBY", "zset", 1, 1),
        ("ZADD", "zset", "XX", 1, "new"), ("LSET", "list", 0, "longer"),
        ("LPUSHX", "none", *"abcdef"),
        ("LMOVE", "other", "list", "LEFT", "LEFT"), ("BRPOPLPUSH", "other", "list", 1),
        ("XADD", "stream", "MAXLEN", "~", 50, "*", "f", "v"), ("HDEL", "hash", 3), ("LPOP", "list"),
        ("RENAME", "set", "moved"), ("DEL", "other")]
    assert passed(client.pipeline(allowed)) == len(allowed)
    assert passed(client.pipeline([
        ("HSET", "hash", 1, 1, "new", 1), ("HINCRBY", "hash", "new", 1), ("SADD", "moved", "new"),
        ("ZINCRBY", "zset", 1, "new"), ("GEOADD", "zset", 1, 2, "new"), ("LPUSHX", "list", 1),
        ("LINSERT", "list", "AFTER", 5, 1), ("XADD", "stream", "*", "f", "v")])) == 0
    assert client.error("SADD", "hash", 1).startswith("WRONGTYPE")


@pytest.mark.parametrize("arrival", [
    ("RENAME", "full", "k"), ("COPY", "full", "k", "REPLACE"), ("SUNIONSTORE", "k", "full"),
    ("EVAL", "redis.call('sadd', KEYS[1], 1, 2, 3, 4)", 1, "k")])
def test_growth_that_could_not_be_foreseen_counts_for_the_next_write(redis, new_proxy, arrival):
    fill(redis, "set", "full", 5)
    client = new_proxy(limits(max_elements=5)).client()
    replies = client.pipeline([("SADD", "k", "first"), arrival, ("SADD", "k", "second")])
    assert passed(replies[:2]) == 2 and refused(replies[2])


def test_a_transaction_is_judged_with_all_that_it_has_queued(redis, new_proxy):
    client = new_proxy(limits(max_elements=5)).client()
    replies = client.pipeline(transaction(*[("RPUSH", "k", i) for i in range(6)]))
    assert replies[1:6] == ["QUEUED"] * 5 and refused(replies[6])
    assert replies[7].startswith("EXECABORT") and redis.call("EXISTS", "k") == 0
    assert client.pipeline(transaction(*[("RPUSH", "k", i) for i in range(5)]))[-1][-1] == 5
    for kind, removal in [
            ("list", ("DEL", "k")), ("list", ("LTRIM", "k", 1, -1)), ("list", ("RPOP", "k")),
            ("list", ("LREM", "k", -1, "2v")), ("hash", ("HDEL", "k", 0, "none")),
            ("zset", ("ZREMRANGEBYSCORE", "k", 0, 1)), ("set", ("SMOVE", "k", "j", "1v")),
            ("stream", ("XTRIM", "k", "MAXLEN", 4))]:
        redis.call("DEL", "k")
        fill(redis, kind, "k", 5)
        assert isinstance(client.pipeline(transaction(removal, add(kind, "k", "new")))[-1], list)
    redis.call("DEL", "k")
    fill(redis, "hash", "k", 5)
    assert refused(client.pipeline(transaction(("HDEL", "k", "none"), add("hash", "k", "a")))[2])


def test_a_transaction_follows_content_that_is_renamed_copied_or_rebuilt(redis, new_proxy):
    client = new_proxy(limits(max_elements=5)).client()
    fill(redis, "set", "full", 5, "")
    for queued, key, fits in [
            ([("RENAME", "full", "k")], "k", False),
            ([("RENAME", "small", "full")], "full", True),
            ([("RENAME", "none", "full")], "full", False),
            ([("RENAMENX", "small", "full")], "full", False),
            ([("COPY", "full", "k")], "k", False),
            ([("COPY", "full", "small")], "small", True),
            ([("COPY", "full", "small", "REPLACE")], "small", False),
            ([("COPY", "full", "k", "DB", 1)], "k", True),
            ([("SREM", "full", 0), ("RENAME", "full", "j"), ("RENAME", "j", "k")], "k", True),
            ([("SADD", "j", *range(4)), ("RENAME", "j", "k"), ("SADD", "k", 3, 4)], "k", False),
            ([("RENAME", "full", "k"), ("SADD", "k", 0), ("SREM", "k", 1)], "k", True),
            ([("RESTORE", "k", 0, redis.call("DUMP", "full"))], "k", False),
            ([("SINTERSTORE", "full", "small")], "full", True),
            ([("SUNIONSTORE", "full", "full", "small")], "full", False)]:
        client.pipeline([("DEL", "full", "small", "j", "k"), ("SADD", "full", *range(5)),
                         ("SADD", "small", 0)])
        *replies, last, _ = client.pipeline(transaction(*queued, ("SADD", key, "new")))
        assert replies[1:] == ["QUEUED"] * len(queued) and refused(last) != fits, queued


def test_a_queued_rename_does_not_tell_the_size_of_a_forbidden_key(redis, new_proxy):
    fill(redis, "list", "secret", 7)
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "+@all", "~k")
    replies = new_proxy(limits(max_elements=5)).client().pipeline([
        ("AUTH", "app", "pw"), *transaction(("RENAME", "secret", "k"), ("RPUSH", "k", 1))])
    assert [reply.split()[0] for reply in replies[2:]] == ["NOPERM", "QUEUED", "EXECABORT"]


def test_room_held_by_a_transaction_comes_back(redis, new_proxy):
    proxy = new_proxy(limits(max_elements=5))
    holder, other = proxy.client(), proxy.client()
    holder.pipeline([("MULTI",), ("RPUSH", "k", *range(5))])
    assert refused(other.error("RPUSH", "k", 1))
    holder.close()
    wait_until(lambda: other.pipeline([("RPUSH", "k", *range(5))]) == [5], "room")


def test_an_update_is_judged_again_if_an_open_transaction_replaces_its_field(redis, new_proxy):
    fill(redis, "hash", "k", 5)
    proxy = new_proxy(limits(max_elements=5))
    swapper, updater = proxy.client(), proxy.client()
    swapper.pipeline([("MULTI",), ("HDEL", "k", 0), ("HSET", "k", "new", 1)])
    probes = redis.calls("hexists")
    updater.send("HSET", "k", 0, "again")
    wait_until(lambda: redis.calls("hexists") > probes, "the update's probe")
    assert swapper.call("EXEC") == [1, 1]
    updater.read()
    assert redis.call("HLEN", "k") == 5


@pytest.mark.threaded
@pytest.mark.parametrize("kind", ["hash", "list"])
def test_the_limit_is_exact_among_many_clients(redis, new_proxy, kind):
    proxy = new_proxy(limits(max_elements=150))

    def write(number):
        with proxy.client() as client:
            return sum(passed(client.pipeline(add(kind, key, f"{number}:{i}") for i in range(30)))
                       for key in range(5))
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(write, range(8))) == 5 * 150
    assert [redis.call(LENGTH[kind], key) for key in range(5)] == [150] * 5


def test_several_proxies_overshoot_by_a_sixteenth_each(redis, new_proxy):
    clients = [new_proxy(limits(max_elements=1600)).client() for _ in range(3)]
    for turn in range(200):
        clients[turn % 3].pipeline([("RPUSH", "k", 1)] * 10)
    assert 1600 <= redis.call("LLEN", "k") <= 1600 + 2 * 101


def test_a_direct_clients_writes_are_noticed(redis, new_proxy):
    client = new_proxy(limits(max_elements=100)).client()
    client.call("RPUSH", "k", 1)
    fill(redis, "list", "k", 100)
    assert passed(client.pipeline([("RPUSH", "k", 1)] * 50)) <= 16


def test_max_bytes(redis, new_proxy):
    client = new_proxy(limits(max_bytes="200kb")).client()
    for kind in TYPES:
        replies = client.pipeline(add(kind, kind, i, "v" * 1000) for i in range(300))
        assert refused(replies[-1], "Collection too large") and "max-bytes" in replies[-1]
        assert 0.85 < redis.call("MEMORY", "USAGE", kind, "SAMPLES", 0) / 204800 < 1.15
    assert refused(client.error("RPUSH", "new", *["v" * 1000] * 300))


def test_a_pipeline_to_new_keys_does_not_wait_for_each(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    packets = []
    relay.on_request = lambda link, data: packets.append(data) or data
    client = new_proxy(limits(max_elements=100), relay).client()
    assert client.pipeline(("SADD", key, 1) for key in range(500)) == [1] * 500
    assert len(packets) < 250


def test_a_pipeline_of_updates_to_a_full_key_does_not_wait_for_each(redis, new_relay, new_proxy):
    fill(redis, "hash", "k", 100)
    relay = new_relay(redis)
    packets = []
    relay.on_request = lambda link, data: packets.append(data) or data
    client = new_proxy(limits(max_elements=100), relay).client()
    names = ["new" if i in (300, 700) else i % 100 for i in range(1000)]
    replies = client.pipeline(("HSET", "k", name, 1) for name in names)
    assert [refused(reply) for reply in replies] == [name == "new" for name in names]
    assert len(packets) < 500


def test_a_flood_of_names_is_refused_without_looking_each_up(redis, new_proxy):
    client = new_proxy(limits(max_elements=100)).client()
    assert client.call("SADD", "k", *[i % 100 for i in range(1000)]) == 100
    assert refused(client.error("SADD", "k", *range(50000)))
    assert redis.calls("sismember") == 1000


def test_probes_use_whichever_login_has_the_right(new_redis, new_proxy):
    redis = new_redis(requirepass="secret")
    redis.call("ACL", "SETUSER", "writer", "on", ">pw", "~*", "+rpush")
    address = f"{redis.host}:{redis.port}"
    for key, url, login, length in [("a", f"redis://{address}", ["secret"], 3),
                                    ("b", f"redis://:secret@{address}", ["writer", "pw"], 3),
                                    ("c", f"redis://{address}", ["writer", "pw"], 5)]:
        proxy = new_proxy(limits(max_elements=3), url)
        client = proxy.client()
        client.call("AUTH", *login)
        assert passed(client.pipeline([("RPUSH", key, 1)] * 5)) == length
    proxy.wait_for_log("pass unchecked")


def test_a_login_without_the_right_does_not_learn_the_size(redis, new_proxy):
    fill(redis, "list", "k", 5)
    proxy = new_proxy(limits(max_elements=3, max_read=3))
    for user, keys, codes in (("none", "~other", ["NOPERM", "NOPERM"]),
                              ("reader", "%R~*", ["NOPERM", "TOOBIG"]),
                              ("writer", "%W~*", ["TOOBIG", "NOPERM"])):
        redis.call("ACL", "SETUSER", user, "on", ">pw", "+@all", keys)
        replies = proxy.client().pipeline([("AUTH", user, "pw"), ("RPUSH", "k", 1),
                                           ("LRANGE", "k", 0, -1)])
        assert [reply.split()[0] for reply in replies[1:]] == codes


def test_auto_splits_what_would_be_refused(redis, new_proxy):
    client = new_proxy(limits(max_elements=100, max_read=200, buckets="auto")).client()
    for kind, accepted in (("hash", 300), ("set", 300), ("list", 100)):
        assert passed(client.pipeline(add(kind, kind, i) for i in range(300))) == accepted
    for key in ("hash", "set"):
        wait_until(lambda: redis.call("TYPE", key) == "stream", "the split")
    assert refused(client.error("HGETALL", "hash"), "Reply too large: 300 elements")


def test_a_key_that_an_operator_split_has_no_limit(redis, new_proxy):
    fill(redis, "hash", "k", 20)
    proxy = new_proxy(limits(max_elements=10))
    client = proxy.client()
    assert refused(client.error(*add("hash", "k", "new"))) and b"k" in listed(proxy, "BIGKEYS")
    client.call("KEYWEIR", "SPLIT", "k")
    wait_until(lambda: redis.call("TYPE", "k") == "stream", "the split")
    assert passed(client.pipeline(add("hash", "k", i) for i in range(50))) == 50
    assert client.call("HLEN", "k") == 50 and not listed(proxy, "BIGKEYS")


def test_limits_hold_on_a_cluster(cluster, new_proxy):
    client = new_proxy(limits(max_elements=3, max_read=2), cluster).client()
    for node in cluster.primaries:
        key = cluster.key_on(node)
        assert passed(client.pipeline(("SADD", key, i % 5) for i in range(10))) == 6
        assert refused(client.error("SMEMBERS", key), "Reply")


def test_small_collections_are_hardly_probed_by_default(proxy, client):
    client.pipeline(("HSET", i % 2000, i, 1) for i in range(20000))
    wait_until(lambda: metric(proxy, "probes"), "a sample")
    assert metric(proxy, "probes") < 200


def random_write(rng):
    name, other = rng.choices("abcdefghij", k=2)
    value = "v" * rng.choice([1, 1, 1, 5, 30])
    hash_, list_, set_, zset, text = (f"{kind}{rng.randrange(2)}" for kind in "hlszt")
    return rng.choice([
        ("HSET", hash_, name, value, other, value), ("HSETNX", hash_, name, value),
        ("HDEL", hash_, name), ("RPUSH", list_, value, name), ("LPUSHX", list_, name),
        ("LPOP", list_), ("LTRIM", list_, 0, 3), ("SADD", set_, name, other), ("SREM", set_, name),
        ("ZADD", zset, rng.randrange(9), name, 1, other), ("ZREM", zset, name),
        ("ZINCRBY", zset, 1, name), ("APPEND", text, value), ("SET", text, value),
        ("SETRANGE", text, rng.randrange(25), value), ("SETBIT", text, rng.randrange(200), 1),
        ("DEL", rng.choice([hash_, list_, set_, zset, text]))])


@pytest.mark.parametrize("seed", range(3))
def test_a_refused_command_changes_nothing_and_would_have_passed_a_limit(redis, new_redis,
                                                                         new_proxy, seed):
    """A second Redis gets only what the proxy accepted, and tries what it refused on a copy."""
    client = new_proxy(limits(max_elements=5, max_value=20)).client()
    model, rng = new_redis().client(), random.Random(seed)
    lengths = {"h": "HLEN", "l": "LLEN", "s": "SCARD", "z": "ZCARD", "t": "STRLEN"}

    def breaks_a_limit(command):
        key = command[1]
        size = model.pipeline([command, (lengths[key[0]], key)])[1]
        return "v" * 30 in command or size > (20 if key[0] == "t" else 5)

    for _ in range(60):
        groups = [[random_write(rng) for _ in range(rng.choice([1, 1, 4]))] for _ in range(8)]
        replies = iter(client.pipeline(command for group in groups for command in (
            transaction(*group) if group[1:] else group)))
        for group in groups:
            answers = [next(replies) for _ in range(len(group) + 2 * bool(group[1:]))]
            verdicts = [refused(reply) for reply in (answers[1:-1] if group[1:] else answers)]
            keys = {command[1] for command in group}
            model.pipeline(("COPY", key, f"saved:{key}") for key in keys)
            for command, verdict in zip(group, verdicts):
                assert breaks_a_limit(command) == verdict, (group, answers)
                if verdict:
                    assert isinstance(answers[-1], Error)
                    model.call("DEL", *keys)
                    model.pipeline(("RENAME", f"saved:{key}", key) for key in keys)
                    break
            model.call("DEL", *(f"saved:{key}" for key in keys))
        assert redis.call("DEBUG", "DIGEST") == model.call("DEBUG", "DIGEST")


@pytest.mark.threaded
def test_the_limit_holds_while_clients_vanish_and_the_policy_changes(redis, new_proxy):
    policies = [limits(max_elements=5, max_value=20, **more) for more in (
        {}, {"max_bytes": "1kb", "max_read": 3}, {"rate": "500/s", "max_bytes": "99 observe"})]
    proxy = new_proxy(policies[0])

    def visit(seed):
        rng = random.Random(seed)
        commands = [command for _ in range(10) for command in rng.choice([
            [random_write(rng)], [("HGETALL", "h0")], transaction(random_write(rng)),
            transaction(*(write for write in map(random_write, [rng] * 3) if write[0] != "DEL"))])]
        with proxy.client() as client:
            client.pipeline(commands)
            client.write(b"".join(encode(*command) for command in commands[:rng.randrange(12)]))
        return seed % 10 or listed(proxy, "BIGKEYS")

    with ThreadPoolExecutor(6) as pool:
        for seed, _ in enumerate(pool.map(visit, range(150))):
            if seed % 15 == 0:
                proxy.reload(policies[seed // 15 % 3])
            for key, length in (("h0", "HLEN"), ("l0", "LLEN"), ("s0", "SCARD"), ("z0", "ZCARD")):
                assert redis.call(length, key) <= 5


@pytest.mark.parametrize("command", [("MOVE", "l", 1), ("COPY", "l", "l", "DB", 1),
                                     ("SWAPDB", 0, 1)], ids=lambda command: command[0])
def test_a_key_from_another_db_is_measured_when_it_has_come(new_proxy, command):
    proxy = new_proxy(limits(max_elements=8))
    mover, writer = proxy.client(), proxy.client()
    mover.call("RPUSH", "l", *range(8))
    mover.pipeline([("MULTI",), command])
    assert writer.pipeline([("SELECT", 1), ("RPUSH", "l", 1), ("LPOP", "l")]) == ["OK", 1, b"1"]
    mover.call("EXEC")
    assert writer.error("RPUSH", "l", 1).startswith("TOOBIG")
