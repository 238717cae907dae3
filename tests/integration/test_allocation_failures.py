"""Fails a worker's allocations one by one, and plays the same commands after each."""
import itertools
from collections import namedtuple

import pytest

from split_helpers import fields, split
from support import Error, encode
from support.keyweir import BINARY

LIBRARY = BINARY.with_name("tests") / "integration/support/failing_malloc.so"
POLICY = """
    [defaults]
    max-value = 1000
    max-elements = 1000
    [rule full]
    match = full:*
    max-elements = 2
    [rule cache]
    match = cache:*
    on-refusal = evict
    [rule pages]
    match = page:*
    compress = 100
    max-value = off
    [rule blobs]
    match = blob:*
    max-value = off
    [rule hot]
    match = hot
    hot-qps = 10/s
"""
GAVE_UP = ("OOM", "UNREACHABLE", "UNCERTAIN", "EXECABORT", "TOOBIG", "ERR max number of clients")
OK, QUEUED = "OK", "QUEUED"

# Once `reply` has come, `read` must give `stored`. An error is compared by its first word.
Step = namedtuple("Step", "command reply read stored", defaults=[None, None])


def strings(n):
    blob = n * 100_000
    return [Step(["SET", "a", n], OK, ["GET", "a"], n), Step(["GET", "a"], n),
            Step(["MSET", "b", n, "c", n], OK, ["MGET", "b", "c"], [n, n]),
            Step(["MGET", "a", "b", "c"], [n] * 3),
            Step(["SET", "blob:1", blob], OK, ["STRLEN", "blob:1"], len(blob)),
            Step(["GET", "blob:1"], blob),
            Step(["EVAL", "return redis.call('GET', KEYS[1])", 1, "a"], n)]


def limits(n):
    return [Step(["SET", "a", n], OK, ["GET", "a"], n),
            Step(["SET", "a", n * 1001], "TOOBIG"), Step(["SET", "a", n * 100_000], "TOOBIG"),
            Step(["SET", "cache:1", n], OK),
            Step(["SET", "cache:1", n * 1001], OK, ["GET", "cache:1"], None),
            Step(["SADD", b"full:" + n, 1, 2], 2, ["SCARD", b"full:" + n], 2),
            Step(["SADD", b"full:" + n, 3], "TOOBIG")]


def compressed(n):
    page = n * 2000
    return [Step(["SET", "page:1", page], OK, ["GET", "page:1"], page),
            Step(["GET", "page:1"], page), Step(["STRLEN", "page:1"], len(page)),
            Step(["MGET", "page:1", "none"], [page, None])]


def split_keys(n):
    return [Step(["HSET", "split", n, n], 1, ["HGET", "split", n], n),
            Step(["HGET", "split", n], n), Step(["HMGET", "split", "f1", n], [b"v1", n]),
            Step(["TYPE", "split"], "hash"), Step(["EXISTS", "split", "none"], 1),
            Step(["MULTI"], OK), Step(["SET", "{split}1", n], QUEUED),
            Step(["HSET", "split", "f2", n], QUEUED), Step(["EXEC"], [OK, 0])]


def hot_keys(n):
    return [Step(["SET", "hot", n], OK, ["GET", "hot"], n), *[Step(["GET", "hot"], n)] * 30]


def sessions(n):
    return [Step(["CLIENT", "SETNAME", n], OK), Step(["CLIENT", "GETNAME"], n),
            Step(["MULTI"], OK), Step(["SET", "{t}1", n], QUEUED), Step(["SET", "{t}2", n], QUEUED),
            Step(["EXEC"], [OK, OK], ["GET", "{t}2"], n),
            Step(["WATCH", "b"], OK), Step(["MULTI"], OK), Step(["RPUSH", b"{b}" + n, n], QUEUED),
            Step(["EXEC"], [1]), Step(["BLPOP", b"{b}" + n, 1], [b"{b}" + n, n]),
            Step(["SUBSCRIBE", "news"], [b"subscribe", b"news", 1])]


# Reads of what one transaction writes.
TOGETHER = {sessions: [["GET", "{t}1"], ["GET", "{t}2"]],
            split_keys: [["GET", "{split}1"], ["HGET", "split", "f2"]]}


def gave_up(reply):
    if isinstance(reply, list):
        return any(map(gave_up, reply))
    return isinstance(reply, Error) and reply.startswith(GAVE_UP)


def play(client, steps, pipelined):
    """Returns the steps that got their reply, up to the first that the proxy gave up on."""
    done = []
    try:
        client.write(b"".join(encode(*step.command) for step in steps if pipelined))
        for step in steps:
            if not pipelined:
                client.send(*step.command)
            reply = client.read()
            if not (isinstance(reply, Error) and reply.startswith(f"{step.reply} ")):
                if gave_up(reply):
                    break
                assert reply == step.reply, step.command[:2]
            done.append(step)
    except (ConnectionError, EOFError):
        pass
    return done


@pytest.mark.parametrize("pipelined", [False, True], ids=["stepwise", "pipelined"])
@pytest.mark.parametrize("backend", ["redis", "cluster"])
@pytest.mark.parametrize("dialogue", [strings, limits, compressed, split_keys, hot_keys, sessions])
def test_a_failed_allocation_gives_no_wrong_reply(request, new_proxy, dialogue, backend, pipelined):
    """Nor does it lose an acknowledged write, leak, or disconnect an idle client."""
    proxy = new_proxy(POLICY, request.getfixturevalue(backend),
                      prefix=["env", f"LD_PRELOAD={LIBRARY}"],
                      env={"ASAN_OPTIONS": "verify_asan_link_order=0"})
    trigger, idle = proxy.folder / "fail-once", proxy.client()
    idle.call("PING")
    if dialogue is split_keys:
        split(idle, {"split": fields(20)})
        idle.call("SET", "{split}1", "v2")
    for failures in itertools.count():
        steps = dialogue(b"%d" % failures)
        trigger.touch()
        with proxy.client() as client:
            done = play(client, steps, pipelined)
        try:
            trigger.unlink()
        except FileNotFoundError:
            for step in done:
                assert not step.read or idle.call(*step.read) == step.stored
            if dialogue in TOGETHER:
                first, second = idle.pipeline([["MULTI"], *TOGETHER[dialogue], ["EXEC"]])[-1]
                assert first == second
        else:
            break
    assert done == steps
    assert failures >= 5
