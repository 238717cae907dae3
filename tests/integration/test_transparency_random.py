"""Seeded mixtures of stateful commands answer as on Redis. $DIALOGUES says how many to play."""
import os
import random

import pytest

from twin import play

COMMANDS = [line.strip() for line in """
    GET k | SET k v | INCR n | DEL k | MGET k n | RPUSH q job | LPOP q | GET | NOSUCHCMD | PING
    ECHO x | SELECT 0 | SELECT 1 | SELECT 99 | HELLO 2 | HELLO 3 | RESET | MULTI | MULTI | EXEC
    EXEC | EXEC | DISCARD | WATCH k | WATCH n | UNWATCH | CLIENT SETNAME x | CLIENT GETNAME
    AUTH ann pw | AUTH ann wrong | AUTH default x | ACL WHOAMI | SUBSCRIBE c | UNSUBSCRIBE c
    UNSUBSCRIBE | PSUBSCRIBE d* | PUNSUBSCRIBE | PUBLISH c m | PUBLISH d m | BLPOP q -1
    CLIENT TRACKING ON | CLIENT TRACKING OFF | WAIT 0 0 | EVAL "return 1" 0 | HGETALL h | HSET h f v
    BLPOP q 0 | CLIENT REPLY SKIP | SSUBSCRIBE c | SPUBLISH c m
    SUNSUBSCRIBE c | FLUSHDB ASYNC | CLIENT NO-EVICT ON | SET k v EX 0 | CLIENT CACHING YES
""".replace("\n", "|").split("|") if line.strip()]


def dialogue(seed):
    chance = random.Random(seed)
    vocabulary = chance.sample(COMMANDS, 16)
    if {"MULTI", "RESET"} & set(vocabulary):  # which CLIENT REPLY does not mix with
        vocabulary = [line for line in vocabulary if "REPLY" not in line]
    lines = ["root: ACL SETUSER ann on >pw ~k ~q &* +@all -incr"]
    for _ in range(15):
        name = chance.choice("abc")
        lines += [f"{name}: {line}" for line in chance.choices(vocabulary, k=chance.randint(1, 6))]
    return "\n".join(lines)


@pytest.mark.parametrize("seed", range(int(os.environ.get("DIALOGUES", 30))))
def test_random_dialogue(seed, new_redis, redis, proxy):
    print(dialogue(seed))
    play(dialogue(seed), new_redis(), proxy, redis, pipelined=seed % 2)
