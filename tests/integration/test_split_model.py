"""Random commands go to a plain Redis and, through two proxies, to one whose keys keep moving."""
import os
import random

import pytest

from split_helpers import MARK, as_dict, job, scan_all
from support import Error, encode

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
UNORDERED = {"HKEYS", "HVALS", "SMEMBERS", "SINTER", "HRANDFIELD", "SRANDMEMBER", "SPOP"}
VALUES = [0, 7, -1, 2 ** 63 - 1, 2 ** 53 + 1, "1.5", "text", "", b"\0\r\n\xff"]
ROUNDS = int(os.environ.get("MODEL_ROUNDS", 1000))
LEAST_MOVES = 15


class Commands:
    def __init__(self, seed, version):
        self.random = random.Random(seed)
        self.version = version

    def key(self, kind):
        """Now and then one of the other type."""
        return self.random.choice(KEYS if self.random.random() < 0.03 else
                                  [key for key in KEYS if key.endswith(kind)])

    def element(self):
        return self.random.choice([f"e{self.random.randrange(150)}", self.random.randrange(50), ""])

    def elements(self):
        return [self.element() for _ in range(self.random.choice([1, 1, 2, 5, 40]))]

    def hash(self):
        key, field, value = self.key("h"), self.element(), self.random.choice(VALUES)
        pairs = [part for name in self.elements() for part in (name, value)]
        names = self.elements()
        listed = ["FIELDS", len(names), *names]
        return self.random.choice([
            *[["HSET", key, *pairs]] * 4, ["HMSET", key, *pairs], ["HSET", key, *pairs[1:]],
            ["HSETNX", key, field, value], ["HINCRBY", key, field, value],
            ["HINCRBYFLOAT", key, field, value], *[["HDEL", key, *names]] * 2,
            *[["HGET", key, field]] * 4, ["HEXISTS", key, field], ["HSTRLEN", key, field],
            ["HMGET", key, *names], *[["HLEN", key]] * 2, ["HGETALL", key], ["HKEYS", key],
            ["HVALS", key], ["HRANDFIELD", key, 1000], ["HRANDFIELD", key, "x"],
            ["HSCAN", key, "x"], ["HGET", key],
            *([["HGETDEL", key, *listed], ["HTTL", key, *listed], ["HPERSIST", key, *listed]]
              if self.version >= (8,) else [])])

    def set(self):
        key, other = self.key("s"), self.key("s")
        return self.random.choice([
            *[["SADD", key, *self.elements()]] * 3, ["SREM", key, *self.elements()],
            *[["SISMEMBER", key, self.element()]] * 2, ["SMISMEMBER", key, *self.elements()],
            ["SCARD", key], ["SMEMBERS", key], ["SMOVE", key, other, self.element()],
            ["SPOP", key, 0], ["SPOP", key, -1], ["SRANDMEMBER", key, 1000]])

    def harmless(self):
        key = self.random.choice(KEYS)
        return self.random.choice([
            ["TYPE", key], ["EXISTS", key, KEYS[0]], ["PEXPIRETIME", key], ["PERSIST", key],
            ["PEXPIREAT", key, 4 * 10 ** 12 + self.random.randrange(99), "GT"],
            ["PEXPIREAT", key, 4 * 10 ** 12], ["EXPIRE", key, "x"], ["GET", key], ["LLEN", key]])

    def drastic(self):
        key, first, second = self.random.choice(KEYS), self.key("s"), self.key("s")
        return self.random.choice([
            ["DEL", key], ["UNLINK", key, first], ["EXPIRE", key, -1], ["SET", key, "v"],
            ["SPOP", first, 1000], ["RENAME", first, second], ["COPY", first, second, "REPLACE"],
            ["SINTER", first, second], ["SUNIONSTORE", first, first, second], ["XLEN", key],
            ["SORT", first, "ALPHA", "LIMIT", 0, 0], ["ZUNION", 2, first, second]])

    def one(self):
        makers = [self.hash, self.set, self.harmless, self.drastic]
        return self.random.choices(makers, [60, 40, 12, 0.4])[0]()

    def round(self):
        commands = [self.one() for _ in range(self.random.choice([1, 1, 3, 20]))]
        if self.random.random() < 0.15:
            return [["MULTI"], *commands, ["EXEC"]]
        return commands


def normal(command, reply):
    name = command[0]
    if isinstance(reply, list) and name == "HGETALL":
        return len(reply), as_dict(reply)
    if isinstance(reply, list) and name in UNORDERED:
        return sorted(reply)
    return type(reply), reply


def ask(client, commands):
    """Each reply with its RESP type, and with no order where Redis promises none."""
    client.write(b"".join(encode(*command) for command in commands))
    replies, queued = [], []
    for command in commands:
        reply = client.read()
        if command[0] == "EXEC" and isinstance(reply, list):
            reply = [normal(*pair) for pair in zip(queued, reply, strict=True)]
        elif reply == "QUEUED":
            queued.append(command)
        replies.append((client._buffer[0], normal(command, reply)))
    return replies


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
    commands = Commands(seed, reference.version)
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
    run_model(new_proxy, redis, reference, os.environ.get("MODEL_SEED", "1"))
    assert_same_content([redis], reference)


def test_and_on_a_cluster(new_proxy, cluster, redis):
    run_model(new_proxy, cluster, redis, os.environ.get("MODEL_SEED", "2"))
    assert_same_content(cluster.primaries, redis)
