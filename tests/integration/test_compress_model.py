"""Random string and key commands under a compress rule, against a plain Redis."""
import os
import random

import pytest
from support import Error

POLICY = "[defaults]\nmax-value = off\n"
RULE = "[rule pages]\nmatch = z:*\ncompress = 1kb\n"
TEXT = b"".join(b'{"id":%d,"name":"widget"},' % (i % 50) for i in range(200))
NOISE = random.Random(1).randbytes(1500)
KEYS = ["z:a", "z:b", "z:c", "plain", "tmp"]
STEPS = int(os.environ.get("COMPRESS_STEPS", 500))

LOGINS = {"all": ["~*", "+@all"], "scriptless": ["~*", "+@all", "-@scripting"],
          "narrow": ["~z:*", "~tmp", "+@all", "-setrange", "-getrange"],
          "reader": ["%R~*", "+@read", "+@connection", "+@transaction"]}
NEVER_REFUSED = set("GET MGET GETDEL GETEX GETSET MSET MSETNX SETNX SETEX STRLEN GETRANGE INCR "
                    "INCRBYFLOAT PFADD PFCOUNT TYPE DEL EXISTS LPUSH SWAPDB PERSIST".split())


def random_command(dice):
    def key():
        return dice.choice(KEYS)

    def index():
        return dice.choice([0, 1, -1, 5, -7, 1500, -1500, 10 ** 6, -10 ** 6])
    value = dice.choice([TEXT[:dice.randrange(3000)], TEXT, NOISE, b"7", b"1." + b"0" * 2000,
                         b"\xffKWZ" + TEXT[:dice.randrange(30)]])
    command = list(dice.choice([
        ("SET", key(), value), ("SET", key(), value), ("SET", key(), value, "GET", "EX", 1000),
        ("SETNX", key(), value), ("SETEX", key(), 1000, value), ("GETSET", key(), value),
        ("GET", key()), ("GET", key()), ("MSET", key(), value, key(), value),
        ("MSETNX", key(), value), ("MGET", key(), key(), key()), ("GETDEL", key()),
        ("GETEX", key(), "PERSIST"), ("STRLEN", key()), ("APPEND", key(), "x"),
        ("GETRANGE", key(), index(), index()), ("SETRANGE", key(), 2, "y"), ("INCR", key()),
        ("INCRBYFLOAT", key(), 1.5), ("SETBIT", key(), 9, 1), ("GETBIT", key(), 9),
        ("BITCOUNT", key()), ("BITPOS", key(), 1), ("BITOP", "OR", key(), key(), key()),
        ("BITOP", "NOT", key(), key()), ("BITFIELD_RO", key(), "GET", "i64", 0),
        ("BITFIELD", key(), "OVERFLOW", "FAIL", "INCRBY", "u4", 0, 9, "GET", "i8", 3),
        ("PFADD", key(), "e"), ("PFCOUNT", key()), ("RENAME", key(), key()),
        ("RENAMENX", key(), key()), ("COPY", key(), key(), "REPLACE"),
        ("COPY", key(), key(), "DB", dice.randrange(2)), ("MOVE", key(), dice.randrange(2)),
        ("SWAPDB", 0, 1), ("LCS", key(), "none", "IDX"), ("DUMP", key()), ("TYPE", key()),
        ("DEL", key()), ("EXISTS", key(), key()), ("PERSIST", key()), ("LPUSH", key(), "e"),
        ("EVAL", "return redis.pcall('STRLEN', KEYS[1])", 1, key()),
        ("SET", key(), value, "IFEQ", value), ("DIGEST", key()), ("DELEX", key(), "IFEQ", value),
    ]))
    if dice.random() < 0.15 and command[0] != "SWAPDB":
        at = dice.randrange(1, len(command) + 1)
        command[at:at + dice.randrange(2)] = dice.choice([[], ["junk"], [-1], [""], [key()]])
    return tuple(command)


def is_refusal(reply):
    return isinstance(reply, Error) and (reply.startswith("UNSUPPORTED") or "keyweir" in reply)


def gist(reply):
    """An error's wording depends on whether a script ran the command."""
    if isinstance(reply, list):
        return [gist(each) for each in reply]
    return ("error", reply.split()[0]) if isinstance(reply, Error) else reply


@pytest.mark.versions
@pytest.mark.parametrize("seed", [0, 1])
def test_every_command_gets_plain_redis_s_reply_or_a_refusal(redis, new_redis, new_proxy, seed):
    twin, dice, refused = new_redis(), random.Random(seed), set()
    proxies = [new_proxy(POLICY + RULE), new_proxy(POLICY)]
    pairs = []
    for name, rights in LOGINS.items():
        for server in [redis, twin]:
            server.call("ACL", "SETUSER", name, "on", ">pw", *rights)
        for proxy in proxies:
            pairs.append([each.client(protocol=2 + seed % 2) for each in [proxy, twin]])
            for client in pairs[-1]:
                client.call("AUTH", name, "pw")
    for client in pairs[0]:
        client.pipeline([("SELECT", 1), ("SET", "z:a", TEXT), ("SELECT", 0), ("SET", "z:a", TEXT)])

    for _ in range(STEPS):
        client, model = dice.choice([*pairs, pairs[0], pairs[0], pairs[2]])
        commands = [random_command(dice) for _ in range(dice.choice([1, 1, 3, 8]))]
        in_multi = dice.random() < 0.3
        commands = [("MULTI",), *commands, ("EXEC",)] if in_multi else commands
        commands.insert(0, ("SELECT", int(dice.random() < 0.2)))
        stepwise = dice.random() < 0.3
        replies = ([client.pipeline([each])[0] for each in commands] if stepwise
                   else client.pipeline(commands))
        story = str([[str(word)[:12] for word in each] for each in commands])

        refused |= {command[0] for command, reply in zip(commands, replies) if is_refusal(reply)}
        if in_multi and any(map(is_refusal, replies)):
            assert replies[-1].startswith("EXECABORT"), story
            continue
        kept = [pair for pair in zip(commands, replies) if not is_refusal(pair[1])]
        expected = model.pipeline([command for command, _ in kept])
        assert gist([reply for _, reply in kept]) == gist(expected), story

    assert "APPEND" in refused and not refused & NEVER_REFUSED
    for db in [0, 1]:
        reads = [("SELECT", db), ("MGET", *KEYS)]
        assert pairs[1][0].pipeline(reads) == pairs[1][1].pipeline(reads)


@pytest.mark.parametrize("login", ["all", "scriptless"])
@pytest.mark.parametrize("command, reply", [(("COPY", "tmp", "z:1", "DB", 1), 1),
                                            (("RENAME", "tmp", "z:1"), "OK"),
                                            (("BITOP", "OR", "z:1", "tmp"), 5)])
def test_only_the_destination_is_under_the_rule(redis, new_proxy, login, command, reply):
    redis.call("ACL", "SETUSER", login, "on", ">pw", *LOGINS[login])
    client = new_proxy(RULE).client()
    client.pipeline([("AUTH", login, "pw"), ("SET", "z:big", TEXT), ("SET", "tmp", "value")])
    assert client.call(*command) == reply
    client.pipeline([("FLUSHALL",), ("SET", "tmp", "value")])
    assert client.pipeline([("MULTI",), command, ("EXEC",)])[2] == [reply]
