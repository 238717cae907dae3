"""max-read, rate, and DEL as UNLINK."""
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from limits_helpers import fill, limits, metric, passed, refused
from support import Error, wait_until

TOO_MANY = """
    HGETALL hash; HKEYS hash; HVALS hash; HRANDFIELD hash 11 WITHVALUES; SMEMBERS set
    SRANDMEMBER a -11; SUNION a b; SUNION set a; SINTER set set; SDIFF set a; SORT list ALPHA
    SORT_RO set ALPHA LIMIT 0 11; LRANGE list 0 -1; LRANGE list -11 -1; LRANGE list 19 999
    ZRANGE zset 0 -1 WITHSCORES; ZREVRANGE zset 0 10; ZRANGEBYSCORE zset 0 10
    ZRANGE zset +inf -inf BYSCORE REV LIMIT 19 -1; ZREVRANGEBYLEX same + -; ZUNION 2 same set
    XRANGE stream - +; XREVRANGE stream + 1-20; XREAD STREAMS stream 1-19
    GEOSEARCH same FROMMEMBER 0v BYRADIUS 1 km
"""
FEW_ENOUGH = """
    HGETALL none; HRANDFIELD hash 10; SMEMBERS a; SRANDMEMBER a 99; SUNION a a; SINTER set a
    SDIFF a set; SORT list ALPHA LIMIT 25 99; LRANGE list 0 9; LRANGE list 20 -1
    ZRANGE zset -10 99 WITHSCORES; ZRANGEBYSCORE zset 0 (10; ZREVRANGEBYSCORE zset 9 -inf
    ZRANGE zset -inf +inf BYSCORE LIMIT 20 -1; ZRANGEBYLEX same [1 (2; ZINTER 2 zset same
    XRANGE stream - + COUNT 10; XRANGE stream 1-21 +; XREAD COUNT 99 STREAMS stream 1-20
    GEOSEARCH same FROMLONLAT 1 1 BYRADIUS 1 km
"""


def commands(text):
    return [line.split() for line in text.replace("\n", ";").split(";") if line.strip()]


@pytest.fixture
def collections(redis):
    for kind in ("hash", "list", "set"):
        fill(redis, kind, kind, 30)
    redis.call("SADD", "a", *range(8))
    redis.call("SADD", "b", *range(5, 13))
    for i in range(30):
        redis.call("ZADD", "zset", i, i)
        redis.call("ZADD", "same", 1, f"{i % 10}v{i // 10 or ''}")
        redis.call("XADD", "stream", f"1-{i + 1}", "f", "v")


@pytest.mark.versions
@pytest.mark.parametrize("protocol", [2, 3])
def test_reads_are_judged_by_what_they_would_return(redis, collections, new_proxy, protocol):
    client = new_proxy(limits(max_read=10)).client(protocol=protocol)
    for command in commands(TOO_MANY):
        assert refused(client.error(*command), "Reply too large: "), command
    assert redis.calls("hgetall") == redis.calls("smembers") == redis.calls("lrange") == 0
    for command in commands(FEW_ENOUGH):
        client.call(*command)
    assert client.error("HGETALL", "hash") == ("TOOBIG Reply too large: 30 elements, but max-read "
                                               "is 10 elements in rule defaults; use HSCAN")
    assert client.error("HGETALL", "list").startswith("WRONGTYPE")
    assert client.error("ZRANGEBYSCORE", "zset", "a", "b").startswith("ERR")


@pytest.mark.parametrize("protocol", [2, 3])
def test_an_observed_max_read_counts_the_same_reads(collections, new_proxy, protocol):
    proxy = new_proxy(limits(max_read="10 observe"))
    reads = commands(TOO_MANY + FEW_ENOUGH)
    assert passed(proxy.client(protocol=protocol).pipeline(reads)) == len(reads)
    assert metric(proxy, "observed_max_read") == len(commands(TOO_MANY))


def test_a_read_sees_the_writes_before_it(redis, new_proxy):
    client = new_proxy(limits(max_read=10)).client()
    replies = client.pipeline([*[("SMEMBERS", "k")] * 50, ("SADD", "k", *range(11)),
                               ("SMEMBERS", "k"), ("SPOP", "k"), ("SMEMBERS", "k")])
    assert refused(replies[51]) and passed(replies) == 53


def test_a_scan_is_shortened_and_a_pop_left_alone(redis, new_proxy):
    fill(redis, "set", "k", 2000)
    client = new_proxy(limits(max_read=10)).client()
    assert 0 < len(client.call("SSCAN", "k", 0, "MATCH", "*", "COUNT", 100000)[1]) < 100
    assert len(client.call("SPOP", "k", 100)) == 100


def throttled(replies):
    return sum(isinstance(reply, Error) and reply.startswith("THROTTLED ") for reply in replies)


@pytest.mark.threaded
def test_the_workers_share_one_bucket_for_each_key(redis, new_proxy):
    proxy = new_proxy("[rule slow]\nmatch = slow*\nrate = 100/s\n")
    clients = [proxy.client() for _ in range(6)]
    started = time.monotonic()
    with ThreadPoolExecutor(6) as pool:
        count = sum(pool.map(lambda c: throttled(c.pipeline([("INCR", "slow")] * 300)), clients))
    assert 100 <= 1800 - count <= 102 + 100 * (time.monotonic() - started)
    assert int(redis.call("GET", "slow")) == 1800 - count
    assert throttled(clients[0].pipeline([("GET", "slow2")] * 100 + [("GET", "fast")] * 500)) == 0
    wait_until(lambda: not throttled(clients[0].pipeline([("GET", "slow")])), "a token")


def test_a_throttled_command_costs_other_keys_and_redis_nothing(redis, new_proxy):
    client = new_proxy(limits(rate="5/s", max_read=10)).client()
    assert throttled(client.pipeline([("HGETALL", "a")] * 200)) > 150
    assert redis.calls("hlen") < 50
    replies = client.pipeline([("GET", "c")] * 20 + [("MGET", "b", "c")] * 20
                              + [("MGET", "b", "b")] * 3)
    assert throttled(replies[20:40]) > 17 and throttled(replies[40:]) == 0


@pytest.mark.parametrize("halves", [("00" * 8, "00" * 8), ("b8fe6c3923a44bbe", "ded46de9839097db")],
                         ids=["no secret", "the public secret"])
def test_keys_chosen_to_collide_stay_apart(new_proxy, halves):
    """XXH3 gives one hash to all 32-byte keys whose halves start as those of its secret do."""
    first, second = map(bytes.fromhex, halves)
    client = new_proxy(limits(rate="1/s")).client()
    reads = [("GET", first + b"%08d" % i + second + b"%08d" % i) for i in range(2000)]
    assert client.pipeline(reads) == [None] * len(reads)


def test_an_observed_rate_only_counts(new_proxy):
    proxy = new_proxy(limits(rate="10/s observe"))
    assert throttled(proxy.client().pipeline([("GET", "k")] * 500)) == 0
    assert 400 < metric(proxy, "observed_rate") <= 490


@pytest.mark.versions
def test_del_runs_as_unlink(redis, client):
    redis.call("MSET", "a", 1, "b", 1, "c", 1)
    assert client.pipeline([("DEL", "a", "b", "none"), ("MULTI",), ("del", "c"), ("EXEC",)]) == [
        2, "OK", "QUEUED", [1]]
    assert (redis.calls("unlink"), redis.calls("del")) == (2, 0)
    assert "'del' command" in client.error("DEL")


def test_an_observing_proxy_leaves_del_alone(redis, new_proxy):
    new_proxy(args=["--observe"]).client().call("DEL", "k")
    assert (redis.calls("unlink"), redis.calls("del")) == (0, 1)


@pytest.mark.parametrize("proxy_may_ask", [True, False])
def test_del_needs_the_right_to_del_alone(redis, new_proxy, proxy_may_ask):
    admin = redis.client()
    admin.call("ACL", "SETUSER", "admin", "on", ">pw", "~*", "+@all")
    admin.call("AUTH", "admin", "pw")
    admin.call("ACL", "SETUSER", "default", "+acl" if proxy_may_ask else "-acl")
    proxy = new_proxy()
    for user, rights, deleted, unlinked in [("both", ["+del", "+unlink"], 1, True),
                                            ("del", ["+del"], 1, False),
                                            ("unlink", ["+unlink"], 0, False)]:
        admin.call("ACL", "SETUSER", user, "on", ">pw", "~app:*", *rights)
        admin.call("SET", "app:k", 1)
        before, client = metric(proxy, "deletes_unlinked"), proxy.client()
        client.call("AUTH", user, "pw")
        [reply] = client.pipeline([("DEL", "app:k")])
        assert reply == 1 if deleted else reply.startswith("NOPERM")
        assert admin.call("EXISTS", "app:k") == 1 - deleted
        assert metric(proxy, "deletes_unlinked") - before == unlinked


def test_del_survives_losing_the_right_to_unlink(redis, client):
    client.call("DEL", "k")
    redis.call("SET", "k", 1)
    redis.call("ACL", "SETUSER", "default", "-unlink")
    assert client.call("DEL", "k") == 1
