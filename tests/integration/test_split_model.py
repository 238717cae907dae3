"""Random commands go to a plain Redis and, through two proxies, to one whose keys keep moving."""
import os

import pytest

from split_helpers import MARK, job, scan_all
from split_model import SEED, Commands, ask, normal
from support import Error

POLICY = """
[rule fixed]
match = {s}:fixed*
buckets = 5
[rule auto]
match = {s}:auto*
buckets = auto
max-elements = 10
"""
KEYS = ["{s}:fixed-h", "{s}:auto-h", "{s}:other-h", "{s}:fixed-s", "{s}:auto-s", "{s}:other-s"]
ROUNDS = int(os.environ.get("MODEL_ROUNDS", 1000))
LEAST_MOVES = 15


def stir(dice, admin, running):
    """Starts a move, or cancels a slow one so that it turns round."""
    if running and dice.random() < 0.4:
        admin.pipeline([["KEYWEIR", "JOB", running.pop(), "CANCEL"]])
        return
    key = dice.choice(KEYS)
    pace = dice.choice(["adaptive", "adaptive", "gentle"])
    goal = dice.choice([["MERGE", key], ["SPLIT", key, "FORCE"],
                        *[["SPLIT", key, "BUCKETS", dice.choice([1, 3, 64, 300]), "FORCE"]] * 3])
    number = admin.call("KEYWEIR", *goal, "PACE", pace)
    running += [number] * (pace == "gentle")


def moves(admin):
    return int(admin.info("keyweir")["split_moves"])


def run_model(new_proxy, backend, reference, seed):
    proxies = [new_proxy(POLICY, backend), new_proxy("", backend)]
    pairs = [(proxy.client(protocol), reference.client(protocol))
             for proxy in proxies for protocol in (2, 3)]
    commands = Commands(seed, reference.version, KEYS)
    dice, admin, running = commands.random, proxies[0].client(), []
    for number in range(20 * ROUNDS):
        # Moves take time, so a fast machine needs more rounds to see enough of them.
        if number >= ROUNDS and number % 100 == 0 and moves(admin) >= LEAST_MOVES:
            break
        if dice.random() < 0.04:
            stir(dice, admin, running)
        client, plain = dice.choice(pairs)
        sent = commands.round()
        for command, got, expected in zip(sent, ask(client, sent), ask(plain, sent)):
            assert got == expected, f"{command}: {got} instead of {expected}"
        for key in KEYS if dice.random() < 0.05 else []:
            if reference.call("TYPE", key) == "string":
                assert client.call("DEL", key) == reference.call("DEL", key)

    client = pairs[0][0]
    assert sorted(client.call("KEYS", "*")) == sorted(reference.call("KEYS", "*"))
    assert set(scan_all(client, "SCAN", None)) == set(reference.call("KEYS", "*"))
    assert moves(admin) >= LEAST_MOVES
    for number in running:
        reply = admin.pipeline([["KEYWEIR", "JOB", number, "CANCEL"]])[0]
        assert not isinstance(reply, Error) or job(admin, number)["state"] != "running"
    merged = proxies[1].cli("merge", "--all")
    assert merged.returncode == 0, merged.stderr


def assert_same_content(nodes, reference):
    names = [(name, node) for node in nodes for name in node.call("KEYS", "*")]
    assert sorted(name for name, _ in names) == sorted(reference.call("KEYS", "*"))
    for name, node in names:
        assert MARK not in name
        read = {"hash": "HGETALL", "set": "SMEMBERS"}.get(reference.call("TYPE", name), "GET")
        for command in ([read, name], ["PEXPIRETIME", name]):
            assert normal(command, node.call(*command)) == normal(command, reference.call(*command))


@pytest.mark.versions
@pytest.mark.threaded
def test_every_reply_is_plain_redis_s(new_proxy, redis, new_redis):
    reference = new_redis()
    run_model(new_proxy, redis, reference, SEED)
    assert_same_content([redis], reference)


def test_and_on_a_cluster(new_proxy, cluster, redis):
    run_model(new_proxy, cluster, redis, os.environ.get("MODEL_SEED", "2"))
    assert_same_content(cluster.primaries, redis)
