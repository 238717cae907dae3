"""Stalls longer than any lease or fence may make a command wait or fail, but lose nothing."""
import threading

import pytest

from split_helpers import MARK, REGISTRY, RULE, as_dict, fields, fill, marker, run_job, split
from support import encode, wait_until

pytestmark = pytest.mark.versions


class Stalled:
    """A client whose commands stay on their way to Redis, from the one with a text on."""

    def __init__(self, redis, new_relay, new_proxy, policy=""):
        self.relay = new_relay(redis)
        self.client = new_proxy(policy, self.relay).client()

    def send(self, commands, text):
        held = threading.Event()

        def hold(link, data):
            if text in data and not held.is_set():
                link.hold_requests()
                held.set()
            return data
        self.relay.on_request = hold
        self.count = len(commands)
        self.client.write(b"".join(encode(*command) for command in commands))
        assert held.wait(30)

    def replies(self):
        self.relay.release()
        return [self.client.read() for _ in range(self.count)]


@pytest.fixture
def stalled(redis, new_relay, new_proxy):
    return lambda policy="": Stalled(redis, new_relay, new_proxy, policy)


def test_a_hash_that_is_built_and_renamed_into_place(redis, stalled):
    pairs = [part for pair in fields(600).items() for part in pair]
    late = stalled(RULE)
    late.send([["MULTI"], ["HSET", "s:tmp", *pairs], ["EXPIRE", "s:tmp", 100],
               ["RENAME", "s:tmp", "s:live"], ["EXEC"]], b"f599")
    redis.call("DEBUG", "SLEEP", 1.2)
    assert late.replies()[-1] == [600, 1, "OK"]
    assert as_dict(late.client.call("HGETALL", "s:live")) == fields(600)


@pytest.mark.parametrize("policy", ["", RULE], ids=["no rule", "rule"])
def test_commands_that_arrive_after_a_split_run_in_their_split_form(redis, client, stalled, policy):
    fill(redis, "s:h", fields(100))
    late = stalled(policy)
    late.send([["HSET", "s:h", "late", 1], ["INCR", "n"], ["HINCRBY", "s:h", "late", 1],
               ["TYPE", "s:h"], ["LLEN", "s:h"], ["HLEN", "s:h"], ["GET", "n"]], b"late")
    run_job(client, "SPLIT", "s:h")
    replies = late.replies()
    assert replies.pop(4).startswith("WRONGTYPE") and replies == [1, 1, 2, "hash", 101, b"1"]


def test_one_that_a_later_write_has_overtaken_is_not_sent_again(redis, client, stalled):
    fill(redis, "h", fields(100))
    late = stalled()
    late.send([["HSET", "h", "late", 1], ["EXPIRE", "h", 1000]], b"late")
    run_job(client, "SPLIT", "h")
    refused, expired = late.replies()
    assert refused.startswith("TRYAGAIN") and expired == 1 and client.call("HLEN", "h") == 100


def test_a_late_rename_takes_the_whole_key(redis, client, stalled):
    fill(redis, "tmp", fields(2000))
    late = stalled()
    late.send([["RENAME", "tmp", "live"]], b"live")
    run_job(client, "SPLIT", "tmp")
    assert late.replies() == ["OK"]
    assert as_dict(client.call("HGETALL", "live")) == fields(2000)
    wait_until(lambda: not redis.call("KEYS", "tmp*"), "the buckets to get their key's name")


@pytest.mark.parametrize("how", ["rule", "listed", "another is listed", "no scripts", "MULTI"])
@pytest.mark.parametrize("name", ["COPY", "DUMP", "MOVE", "MIGRATE"])
def test_a_late_command_takes_no_marker_elsewhere(redis, client, stalled, new_redis, name, how):
    fill(redis, "s:h", fields(100))
    target = new_redis() if name == "MIGRATE" else redis
    command = {"COPY": ["s:h", "late"], "DUMP": ["s:h"], "MOVE": ["s:h", 1],
               "MIGRATE": [target.host, target.port, "", 0, 5000, "KEYS", "absent", "s:h"]}[name]
    if "listed" in how:
        redis.call("HSET", REGISTRY, "version", 1, "stamp", 1, "sweep", 2 ** 50,
                   "k:s:h" if how == "listed" else "k:other", 1)
    late = stalled("" if "listed" in how else RULE)
    if how == "no scripts":
        redis.call("ACL", "SETUSER", "app", "on", ">p", "+@all", "-@scripting", "~*")
        late.client.call("AUTH", "app", "p")
    commands = [["MULTI"], [name, *command], ["EXEC"]] if how == "MULTI" else [[name, *command]]
    late.send(commands, b"--" + MARK + b"plain")
    run_job(client, "SPLIT", "s:h")
    assert "TRYAGAIN" in str(late.replies()[-1]) and not redis.call("EXISTS", "late")
    assert as_dict(client.call("HGETALL", "s:h")) == fields(100)


def test_a_paged_read_is_of_one_version(redis, client, stalled):
    split(client, {"h": fields(10000, "old")}, 64)
    for replace in [lambda: split(client, {"h": fields(10000, "new")}, 64),
                    lambda: fill(client, "h", fields(10000, "new"))]:
        late, pages = stalled(), []

        def hold_third_page(link, data):
            pages.extend([link] * data.count(b"page hscan"))
            if len(pages) == 3:
                link.hold_requests()
                late.relay.on_request = lambda _, data: data
            return data
        late.relay.on_request = hold_third_page
        late.client.send("HKEYS", "h")
        wait_until(lambda: len(pages) == 3 and not pages[2].requests_flow.is_set(), "the page")
        client.call("DEL", "h")
        replace()
        late.relay.release()
        assert sorted(late.client.read()) == sorted(fields(10000, "new"))


@pytest.mark.parametrize("direct", [False, True])
def test_after_swapdb(redis, proxy, client, new_proxy, direct):
    split(client, {"h": fields(100)})
    other = new_proxy().client()
    other.pipeline([["SELECT", 1], ["GET", "x"]])
    (redis if direct else client).call("SWAPDB", 0, 1)
    assert other.pipeline([["TYPE", "h"], ["HGET", "h", "f1"]]) == ["hash", b"v1"]


def test_every_proxy_knows_of_a_split_key_as_soon_as_swapdb_has_run(client, new_proxy):
    split(client, {"h": fields(2000)})
    other = new_proxy().client()
    other.pipeline([["SELECT", 1], ["GET", "x"]])
    client.call("SWAPDB", 1, 0)
    replies = other.pipeline([["XLEN", "h"], ["DUMP", "h"], ["MULTI"], ["HLEN", "h"], ["EXEC"]])
    assert [str(each).split()[0] for each in replies] == [
        "WRONGTYPE", "UNSUPPORTED", "OK", "QUEUED", "[2000]"]
    replies = client.pipeline([["MULTI"], ["SWAPDB", 0, 1], ["HLEN", "h"], ["EXEC"]])
    assert replies[3] == ["OK", 2000]


def test_a_refusal_survives_a_rewritten_command(redis, new_proxy):
    proxy = new_proxy("[defaults]\nmax-read = 100\n")
    split(proxy.client(), {"h": fields(2000)})
    redis.call("ACL", "SETUSER", "app", "on", ">p", "+@all", "-@scripting", "~*")
    app = proxy.client()
    app.call("AUTH", "app", "p")
    for count in (1000, 50):
        replies = app.pipeline([["MULTI"], ["INCR", "n"], ["HSCAN", "h", 0, "COUNT", count],
                                ["EXEC"]])
        assert replies[2].startswith("UNSUPPORTED") and replies[3].startswith("EXECABORT")
    assert not redis.call("EXISTS", "n")


def test_another_proxy_s_scripts_keep_a_key_plain(redis, new_proxy):
    scripted, other = new_proxy(RULE).client(), new_proxy().client()
    scripted.call("EVAL", "return redis.call('HSET', KEYS[1], 'f', 'v')", 1, "s:h")
    redis.call("HSET", REGISTRY, "version", 1, "stamp", 1, "sweep", 2 ** 50, "k:s:h", 1)
    wait_until(lambda: redis.call("KEYS", "s:h*plain"), "the fence")
    assert "scripts use it" in run_job(other, "SPLIT", "s:h", state="failed")["message"]
    assert not marker(redis, "s:h")
