"""on-refusal = evict."""
import json
import random

import pytest

from limits_helpers import limits, listed, metric, refused
from hot_helpers import explain, relieve
from split_helpers import bucket_count, fields, fill, run_job
from support import Error, encode, run_cli, wait_until
from workload import running

EVICT = limits(max_value=100, on_refusal="evict")
BIG = b"x" * 101
HUGE = b"y" * 300_000  # more than one read, so that it is dropped while it arrives
NOISE = random.Random(1).randbytes(20000)
sizes = pytest.mark.parametrize("big", [BIG, HUGE], ids=["whole", "streamed"])


@pytest.fixture
def proxy(new_proxy):
    return new_proxy(EVICT)


def login(redis, proxy, *rights):
    redis.call("ACL", "SETUSER", "app", "reset", "on", ">secret", *rights)
    client = proxy.client()
    client.call("AUTH", "app", "secret")
    return client


def writes(big):
    options = ["", "NX", "XX", "GET", "nx get", "XX GET EX 60", "KEEPTTL", "KEEPTTL KEEPTTL GET",
               "PX 60000", "EXAT 99999999999", "PXAT 99999999999999 NX", "EX no EX 60", "IFEQ old",
               "IFEQ other GET", "IFEQ EX", "IFNE old", "IFNE KEEPTTL PX 60000", "IFDEQ 0",
               "IFDNE 0123456789abcdef", "NX XX", "EX", "EX 0", "EX -1", "EX 1.5", "EX 060",
               "EX 9223372036854775", "PX 9223372036854775807", "EXAT 9223372036854776",
               "EX 60 PX 60", "EX 60 KEEPTTL", "KEEPTTL PXAT no", "EX 0 WHAT", "GET EX 0", "IFEQ"]
    yield from (("SET", "a", big, *each.split()) for each in options)
    for command in "SETEX", "PSETEX":
        yield from ((command, "a", ttl, big) for ttl in (60000, 0, -5, "soon", 2 ** 63 - 1))
    yield from (("SETNX", "a", big), ("GETSET", "a", big))
    for pairs in (["a", big], ["a", big, "b", big], ["a", big, "b", 1], ["b", 1, "a", big, "c", 2],
                  ["a", big, "a", 1], ["a", 1, "a", big], ["a", big, "b", 1, "b", big, "a", 2]):
        yield from (("MSET", *pairs), ("MSETNX", *pairs), ("MSET", *pairs, "odd"))


def msetex_writes(big):
    for pairs in (["a", big], ["a", big, "b", big], ["a", big, "b", 1], ["a", big, "a", 1]):
        for options in "", "EX 60", "KEEPTTL", "NX", "XX PX 60000", "EX 0", "NX EX no", "WHAT":
            yield "MSETEX", len(pairs) // 2, *pairs, *options.split()


STATES = [[], [("SET", "a", "old", "EX", 500)], [("SET", "b", "old")], [("RPUSH", "a", "old")],
          [("MSET", "a", "old", "b", "old", "c", "old")]]
LOOK = [(command, key) for key in "abc" for command in ("GET", "EXPIRETIME")]


@pytest.mark.versions
@pytest.mark.parametrize("big, protocol, transaction", [
    (BIG, 2, False), (BIG, 3, True), (HUGE[:70_000], 3, False), (HUGE[:70_000], 2, True)],
    ids=["whole", "whole-multi", "streamed", "streamed-multi"])
def test_a_write_answers_as_if_stored_and_at_once_evicted(new_redis, redis, proxy, big, protocol,
                                                          transaction):
    def play(client, state, write):
        body = [("MULTI",), write, ("PING",), ("EXEC",)] if transaction else [write]
        replies = client.pipeline([("FLUSHALL",), *state, *body, *LOOK])
        values, deadlines = replies[-6::2], replies[-5::2]
        return replies[:-6], [(value, min(end, 0)) for value, end in zip(values, deadlines)]

    direct, client = new_redis().client(protocol=protocol), proxy.client(protocol=protocol)
    has_msetex = redis.call("COMMAND", "INFO", "msetex") != [None]
    for write in [*writes(big), *(msetex_writes(big) if has_msetex else [])]:
        for state in STATES:
            replies, keys = play(direct, state, write)
            expected = replies, [(None, -2) if each[0] == big else each for each in keys]
            shown = [word for word in write if word is not big]
            assert play(client, state, write) == expected, (state, shown)


def test_it_is_counted_listed_and_logged(proxy, client):
    client.pipeline([("SET", "k", BIG), ("MSET", "small", 1, "k", HUGE), ("SET", "k", BIG[1:])])
    names = "refused", "refused_max_value", "refusals_evicted", "observed"
    assert [metric(proxy, name) for name in names] == [2, 2, 2, 0]
    [(key, entry)] = listed(proxy, "REJECTS").items()
    assert (key, entry[b"refused"], entry[b"size"], entry[b"command"]) == (
        b"k", 2, len(HUGE), b"mset")
    proxy.wait_for_log("refused set: key=k")
    assert "evicted the key: 101 bytes" in proxy.log and "TOOBIG" not in proxy.log


def test_huge_values_are_discarded_as_they_arrive(redis, proxy, client):
    redis.call("MSET", "k", "old", "0", "old")
    client.write(b"*6\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n" % (256 << 20))
    for _ in range(256):
        client.write(b"x" * (1 << 20))
    client.write(b"\r\n$3\r\nGET\r\n$2\r\nEX\r\n$1\r\n9\r\n" + encode("GET", "k"))
    assert (client.read(), client.read()) == (b"old", None)
    pairs = [word for i in range(2000) for word in (i, HUGE[:40_000], f"small{i}", i)]
    assert client.call("MSET", *pairs) == "OK"
    assert redis.call("MGET", 0, 1999, "small0", "small1999") == [None, None, b"0", b"1999"]
    assert proxy.sanitized or proxy.memory("VmHWM") < 32 << 20


@pytest.mark.parametrize("limit", [1, 100])
def test_a_command_may_be_cut_anywhere_around_its_value(new_proxy, redis, limit):
    proxy = new_proxy(limits(max_value=limit, on_refusal="evict"))
    client = proxy.client()
    command = encode("MSET", "a", HUGE[:20_000], "b", HUGE[:20_000], "c", 1)
    middle = command.index(b"$1\r\nb")
    for cut in [*range(30), *range(middle - 4, middle + 20), *range(-20, 0)]:
        redis.call("MSET", "a", "old", "b", "old", "c", "old")
        before = metric(proxy, "bytes_received")
        client.write(command[:cut])
        wait_until(lambda: metric(proxy, "bytes_received") >= before + len(command[:cut]))
        client.write(command[cut:] + encode("MGET", "a", "b", "c"))
        assert (client.read(), client.read()) == ("OK", [None, None, b"1"]), cut


def test_a_dropped_value_is_evicted_whatever_a_reload_says(redis, proxy, client):
    redis.call("SET", "k", "old")
    command = encode("SET", "k", HUGE)
    client.write(command[:-10])
    wait_until(lambda: metric(proxy, "bytes_received") >= len(HUGE))
    proxy.reload("")
    client.write(command[-10:])
    assert client.read() == "OK" and redis.call("GET", "k") is None


def test_a_value_that_ends_wrongly_evicts_nothing(redis, client):
    redis.call("SET", "k", "old")
    client.write(encode("SET", "k", HUGE)[:-2] + b"xx")
    assert client.read().startswith("ERR Protocol error") and redis.call("GET", "k") == b"old"


@sizes
def test_other_writes_and_other_rules_get_the_error(new_proxy, redis, big):
    client = new_proxy(EVICT + "[rule kept]\nmatch = kept\non-refusal = error\n").client()
    redis.call("MSET", "k", "old", "kept", "old", "dumped", big)
    for write in [("APPEND", "k", big), ("SETRANGE", "k", 0, big), ("SETBIT", "k", 9999, 1),
                  ("RESTORE", "k", 0, redis.call("DUMP", "dumped"), "REPLACE"), ("RPUSH", "l", big),
                  ("EVAL", "return 1", 1, "k", big), ("SET", "kept", big),
                  ("MSET", "k", big, "kept", big), ("MSET", "kept", big, "k", big)]:
        assert refused(client.error(*write)), write[0]
    assert redis.call("MGET", "k", "kept") == [b"old", b"old"]


@sizes
def test_a_transaction_evicts_in_its_place_or_not_at_all(redis, client, big):
    redis.call("SET", "k", "old")
    assert [client.call(*each) for each in [("MULTI",), ("GET", "k"), ("MSET", "k", big, "j", 1),
                                            ("SETNX", "k", big), ("APPEND", "k", "new")]
            ] == ["OK"] + ["QUEUED"] * 4
    assert redis.call("GET", "k") == b"old"
    assert client.call("EXEC") == [b"old", "OK", 1, 3]
    for ending in [("DISCARD",)], [("APPEND", "j", big), ("EXEC",)]:
        client.pipeline([("MULTI",), ("MSET", "k", big, "j", 2), *ending])
        assert client.call("MGET", "k", "j") == [b"new", b"1"]


@pytest.mark.versions
@sizes
def test_the_right_to_write_is_all_that_it_takes(redis, proxy, big):
    client = login(redis, proxy, "~*", "+set", "+setex", "+getset", "+mset", "+msetnx")
    for write, reply in [(("SET", "k", big), "OK"), (("SETEX", "k", 9, big), "OK"),
                         (("GETSET", "k", big), b"old"), (("MSET", "j", 1, "k", big), "OK")]:
        redis.call("SET", "k", "old")
        assert client.call(*write) == reply and redis.call("GET", "k") is None
    assert client.call("MSETNX", "k", big, "l", big) == 1
    assert refused(client.error("MSETNX", "k", big, "l", 1)) and not redis.call("EXISTS", "k", "l")


@pytest.mark.versions
@pytest.mark.parametrize("rights, write, error", [
    (["~*", "-set"], ("SET", "k", HUGE), "NOPERM"),
    (["%R~*"], ("SET", "k", BIG), "NOPERM"),
    (["~*", "-setex"], ("SETEX", "k", 9, BIG), "NOPERM"),
    (["~*", "-mset"], ("MSET", "k", HUGE), "NOPERM"),
    (["~k"], ("MSET", "k", BIG, "j", 1), "NOPERM"),
    (["~j"], ("MSET", "k", BIG, "j", 1), "NOPERM"),
    (["~*", "-set"], ("MSET", "k", BIG, "j", 1), "TOOBIG")], ids=lambda each: str(each)[:12])
def test_a_login_without_the_right_changes_nothing(redis, proxy, rights, write, error):
    redis.call("MSET", "k", "old", "j", "old")
    client = login(redis, proxy, "+@all", *rights)
    assert client.error(*write).startswith(error)
    replies = client.pipeline([("MULTI",), write, ("EXEC",)])
    assert [reply.split()[0] for reply in replies] == ["OK", error, "EXECABORT"]
    assert redis.call("MGET", "k", "j") == [b"old", b"old"]


@pytest.mark.versions
def test_the_proxys_own_user_is_checked_like_any_other(new_redis, new_proxy):
    redis = new_redis()
    redis.call("SET", "k", "old")
    redis.call("ACL", "SETUSER", "default", "resetkeys", "~k*", "-setex")
    client = new_proxy(EVICT, redis).client()
    for write in ("MSET", "k", BIG, "secret", 1), ("SETEX", "k", 9, BIG):
        assert client.error(*write).startswith("NOPERM")
    assert redis.call("GET", "k") == b"old"


@pytest.mark.versions
@pytest.mark.parametrize("before", [[], [("WATCH", "w")]])
def test_aborting_a_transaction_takes_no_right_to_discard(redis, proxy, before):
    client = login(redis, proxy, "~*", "+@all", "-discard", "-setex")
    for bad in ("SETEX", "k", 9, BIG), ("APPEND", "k", BIG):
        commands = [*before, ("MULTI",), ("INCR", "n"), bad, ("EXEC",)]
        assert client.pipeline(commands)[-1].startswith("EXECABORT")
        assert [client.pipeline([each])[0] for each in commands][-1].startswith("EXECABORT")
    assert client.pipeline([("MULTI",), ("INCR", "n"), ("EXEC",)])[-1] == [1]


def test_many_small_values_before_many_large_ones(redis, client):
    small = [word for i in range(20000) for word in (f"small:{i}", i)]
    large = [word for i in range(200) for word in (f"large:{i}", NOISE)]
    redis.call("MSET", "large:0", "old", "large:199", "old")
    assert client.call("MSET", *small, *large, "huge", HUGE, "last", 1) == "OK"
    assert redis.call("MGET", "small:19999", "large:0", "large:199", "huge", "last") == [
        b"19999", None, None, None, b"1"]


@pytest.mark.versions
@pytest.mark.parametrize("in_transaction", [False, True])
def test_the_script_frees_the_buckets_of_a_split_key(redis, client, in_transaction):
    if not redis.call("COMMAND", "INFO", "MSETEX")[0]:
        pytest.skip("this server has no MSETEX")
    fill(client, "h", fields(2000))
    run_job(client, "SPLIT", "h")
    write = ("MSETEX", 2, "h", BIG, "j", 1, "XX")
    assert client.pipeline([write, ("HLEN", "h"), ("SET", "j", 0)]) == [0, 2000, "OK"]
    assert bucket_count(redis, "h")
    if in_transaction:
        assert client.pipeline([("MULTI",), write, ("EXEC",)])[-1] == [1]
    else:
        assert client.call(*write) == 1
    wait_until(lambda: not bucket_count(redis, "h"), "the buckets to go")


@pytest.mark.versions
def test_a_full_redis_and_a_replica_give_their_own_errors(redis, replica, new_proxy, client):
    redis.call("SET", "k", "old")
    wait_until(lambda: replica.call("GET", "k") == b"old")
    attempts = [("SET", "k", BIG), ("SETNX", "n", BIG), ("MSET", "k", HUGE, "j", 1),
                ("MSETNX", "n", BIG, "j", 1)]
    errors = new_proxy(EVICT, replica).client().pipeline(attempts)
    assert [error.split()[0] for error in errors] == ["READONLY"] * 4
    redis.call("CONFIG", "SET", "maxmemory", 1)
    assert [error.split()[0] for error in client.pipeline(attempts)] == ["OOM"] * 4
    assert redis.call("MGET", "k", "j") == [b"old", None]
    redis.call("CONFIG", "SET", "maxmemory", 0)
    client.call("SET", "k", BIG)
    wait_until(lambda: replica.call("GET", "k") != b"old", "the replica")
    assert replica.call("GET", "k") is None


@pytest.mark.versions
def test_watchers_and_trackers_hear_of_it(redis, proxy, client):
    redis.call("SET", "k", "old")
    watcher, tracker = proxy.client(), proxy.client(protocol=3)
    watcher.call("WATCH", "k")
    tracker.pipeline([("CLIENT", "TRACKING", "ON"), ("GET", "k")])
    client.call("SET", "k", BIG)
    assert tracker.read() == [b"invalidate", [b"k"]]
    assert watcher.pipeline([("MULTI",), ("SET", "k", 1), ("EXEC",)])[2] is None


@pytest.mark.versions
@pytest.mark.parametrize("action", ["cache", "copies"])
def test_a_hot_key_is_not_served_afterwards(new_proxy, action):
    policy = EVICT + f"hot-qps = 2\nhot-window = 20s\nhot-action = {action}\n"
    reader, writer = new_proxy(policy).client(), new_proxy(policy).client()
    writer.call("SET", "k", "old")
    relieve(reader, action, "GET", "k")
    writer.call("SETEX", "k", 60, HUGE)
    assert reader.call("GET", "k") is None


@pytest.mark.versions
@pytest.mark.threaded
def test_no_reader_sees_anything_but_a_real_value(redis, proxy, client):
    seen, reader = set(), redis.client()
    with running(lambda: seen.update(*reader.pipeline([("MGET", "a", "b")] * 20))):
        for _ in range(100):
            client.pipeline([("MSET", "a", "v", "b", "v"), ("MSET", "a", BIG, "b", "v"),
                             ("GETSET", "b", HUGE[:20_000]), ("MSETNX", "a", BIG, "b", "v")])
        wait_until(lambda: seen)
    assert seen <= {None, b"v"}


@pytest.mark.versions
@sizes
def test_on_a_cluster(new_proxy, cluster, big):
    client = new_proxy(EVICT, cluster).client()
    a, b, c = (cluster.key_on(node) for node in cluster.primaries)
    client.call("MSET", a, "old", b, "old", c, "old")
    assert client.error("MSETNX", a, big, b, big).startswith("CROSSSLOT")
    replies = client.pipeline([("MULTI",), ("MSET", a, big, b, 1), ("EXEC",)])
    assert [reply.split()[0] for reply in replies] == ["OK", "CROSSSLOT", "EXECABORT"]
    assert client.pipeline([("MGET", a, b), ("MSET", a, big, b, "new", c, big), ("MGET", a, b, c)]
                           ) == [[b"old", b"old"], "OK", [None, b"new", None]]
    assert client.pipeline([("MULTI",), ("MSETNX", "{t}a", big, "{t}b", 1), ("SETNX", "{t}b", big),
                            ("MGET", "{t}a", "{t}b"), ("EXEC",)])[-1] == [1, 0, [None, b"1"]]


@pytest.mark.versions
def test_a_value_is_compressed_first_and_a_compressed_one_is_evicted(new_proxy):
    client = new_proxy(limits(max_value="10kb", on_refusal="evict", compress="1kb")).client()
    assert client.call("MSET", "a", HUGE, "b", NOISE * 20, "c", HUGE) == "OK"
    assert client.call("MGET", "a", "b") == [HUGE, None]
    assert client.call("MSETNX", "a", NOISE, "b", 1) == client.call("SETNX", "a", NOISE) == 0
    assert client.call("GETSET", "a", NOISE) == client.call("SET", "c", NOISE, "GET") == HUGE
    assert client.call("MSETNX", "a", NOISE, "b", HUGE) == 1
    assert client.call("MGET", "a", "b", "c") == [None, HUGE, None]


@pytest.mark.versions
def test_a_split_key_is_replaced_like_any_other(redis, client):
    fill(client, "h", fields(2000))
    run_job(client, "SPLIT", "h")
    assert bucket_count(redis, "h")
    assert client.error("GETSET", "h", BIG).startswith("WRONGTYPE")
    assert client.pipeline([("SETNX", "h", BIG), ("MSETNX", "h", BIG, "j", 1), ("HLEN", "h"),
                            ("SETEX", "h", 60, HUGE), ("HLEN", "h"), ("EXISTS", "h", "j")]
                           ) == [0, 0, 2000, "OK", 0, 0]
    wait_until(lambda: not [name for name in redis.call("KEYS", "*{h}*")], "the buckets to go")


@pytest.mark.parametrize("policy", [EVICT + "mode = observe", EVICT + "[proxy]\nobserve = yes",
                                    limits(on_refusal="evict")])
def test_an_observed_limit_evicts_nothing(new_proxy, policy):
    proxy = new_proxy(policy)
    assert proxy.client().pipeline([("SET", "k", HUGE), ("GET", "k")]) == ["OK", HUGE]
    assert (metric(proxy, "observed_max_value"), metric(proxy, "refused")) == (1, 0)


def test_a_throttled_write_evicts_nothing(new_proxy, redis):
    replies = new_proxy(EVICT + "rate = 1/s").client().pipeline([("SET", "k", BIG)] * 50)
    assert any(isinstance(reply, Error) and reply.startswith("THROTTLED") for reply in replies)
    assert redis.calls("set") == replies.count("OK")


def test_an_override_explain_and_check_know_it(new_proxy, tmp_path):
    proxy = new_proxy(limits(max_value=100))
    client = proxy.client()
    assert proxy.cli("override", "page:*", "on-refusal=evict", "--for", "1h").returncode == 0
    assert client.call("SET", "page:1", HUGE) == "OK" and refused(client.error("SET", "k", HUGE))
    assert [explain(client, key)["on-refusal"] for key in ("page:1", "k")] == ["evict", "error"]
    policy = tmp_path / "policy.ini"
    policy.write_text("[rule pages]\nmatch = page:*\non-refusal = evict\n")
    checked = json.loads(run_cli("check", policy, "--json").stdout)
    assert checked["rules"][0]["on-refusal"] == "evict"
    assert "on-refusal does nothing until max-value is set" in checked["warnings"][0]
