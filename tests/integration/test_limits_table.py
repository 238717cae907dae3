"""The command table agrees with a live server, and max-value covers all that it stores."""
import re

import pytest

from limits_helpers import command_table, limits, refused
from support import Error

pytestmark = pytest.mark.versions

# A call of each storing command, with V for the value.
STORING = """
    set k V; setnx k V; setex k 9 V; psetex k 9000 V; getset k V; append k V; setrange k 0 V
    mset a 1 k V; msetnx a 1 k V; msetex 2 a 1 k V ex 9
    hset k a 1 f V; hset k V 1; hmset k f V; hsetnx k f V; hsetex k ex 9 fields 1 f V
    hincrby k V 1; hincrbyfloat k V 1
    lpush k a V; rpush k V a; lpushx list V; rpushx list V; linsert list before a V; lset list 0 V
    sadd k a V; zadd k nx ch 1 a 2 V; zincrby k 1 V; geoadd k nx 1 2 V
    xadd k * f V; xadd k maxlen ~ 9 limit 5 * V 1
    arset k 0 a V; armset k 0 V; arinsert k V; arring k 4 V
    vadd k values 1 1 V; vsetattr k e V
    eval return 1 k V; evalsha 0 0 V; fcall f 1 k a V; publish k V; spublish k V
    restore k 0 DUMP; restore-asking k 0 DUMP
"""
# Every other write. These keep no argument as a value: they remove, move, compute, or set a number,
# a name or an option.
NOT_STORING = """
    del unlink delex delifeq getdel getex incr decr incrby decrby incrbyfloat increx setbit bitfield
    bitop pfadd pfmerge pfdebug expire pexpire expireat pexpireat persist rename renamenx copy move
    migrate sort flushall flushdb swapdb hdel hgetdel hgetex hexpire hpexpire hexpireat hpexpireat
    hpersist lpop rpop blpop brpop lmpop blmpop lrem ltrim lmove blmove rpoplpush brpoplpush srem
    spop smove sunionstore sinterstore sdiffstore zrem zremrangebylex zremrangebyrank
    zremrangebyscore zpopmin zpopmax bzpopmin bzpopmax zmpop bzmpop zrangestore zunionstore
    zinterstore zdiffstore geosearchstore georadius georadiusbymember xreadgroup xdel xdelex xackdel
    xtrim xack xnack xclaim xautoclaim xsetid xcfgset xidmprecord xgroup arseek ardel ardelrange
    vrem function cluster trimslots
""".split()
EXAMPLES = [line.split() for line in re.split("[;\n]", STORING) if line.strip()]
MOVABLE = """
    eval s 1 a b c; fcall_ro f 0 a; zunionstore d 2 a b weights 1 2; zinter 2 a b withscores
    sintercard 2 a b limit 1; lmpop 2 a b left; bzmpop 0.01 2 a b min; msetex 2 a 1 b 2 ex 5
    xread count 1 streams a b 0 0; xreadgroup group g c noack streams a b > >
    sort a limit 0 1 store d; georadius a 1 2 3 km storedist d; georadiusbymember a m 3 km store d
    bitop and d a b; mset a 1 b 2; blpop a b 0.01; copy a d; object encoding a; smove a b m
"""


def live_commands(redis):
    rows = [row for parent in redis.call("COMMAND") for row in [parent, *parent[9]]]
    return {row[0].decode().lower(): row for row in rows}


def test_rows_match_the_server(redis):
    table = command_table()
    for name, (_, arity, flags, first, last, step, *_) in live_commands(redis).items():
        row = table[name]
        words = set(re.findall(r"\w+", row.details))
        assert row.arity == arity or -abs(arity) <= row.arity < 0, name
        keys = re.search(r"KEYS\(\w+, (\d+), (-?\d+), (\d+)", row.details)
        positions = tuple(map(int, keys.groups())) if keys else (int("KEY" in words),) * 3
        assert positions == (first, last, step), name
        assert "write" not in flags or "W" in words, name
        assert ("readonly" in flags) == bool({"R", "SAME"} & words), name
        assert "blocking" not in flags or "BLOCKS" in words, name
        if "movablekeys" in flags and name != "sort_ro":
            assert {"NUMKEYS", "SYNTAX"} & words, name


def test_keys_are_those_that_the_server_finds(redis, new_proxy):
    """An argument is a key to the proxy if a rate on its name throttles the call."""
    proxy = new_proxy("[rule one]\nmatch = *:marked\nrate = 1/s\n")
    client, known = proxy.client(), live_commands(redis)
    for number, line in enumerate(re.split("[;\n]", MOVABLE.strip())):
        words = line.split()
        for at in range(1, len(words) * (words[0] in known)):
            if not re.fullmatch("[a-z]", words[at]):
                continue
            call = [*words[:at], f"{number}:{at}:marked", *words[at + 1:]]
            is_key = call[at].encode() in redis.call("COMMAND", "GETKEYS", *call)
            replies = client.pipeline([("MULTI",), *[call] * 10, ("DISCARD",)])
            assert any(str(reply).startswith("THROTTLED") for reply in replies) == is_key, call


def test_every_write_is_known_to_store_or_not(redis):
    storing = {name for name, row in command_table().items() if "STORES" in row.details}
    assert storing == {example[0] for example in EXAMPLES}
    for name, row in live_commands(redis).items():
        if "write" in row[2]:
            assert (name in storing) != (name.split("|")[0] in NOT_STORING), name


@pytest.mark.parametrize("limit", [100, 100_000])
def test_every_storing_command_is_judged(redis, new_proxy, limit):
    client = new_proxy(limits(max_value=limit, max_message=limit)).client()
    for example in EXAMPLES:
        for size in (limit + 1, limit):
            redis.call("FLUSHALL")
            redis.call("RPUSH", "list", "a")
            redis.call("SET", "source", "x" * size)
            values = {"V": "x" * size, "DUMP": redis.call("DUMP", "source")}
            before = redis.call("DEBUG", "DIGEST")
            reply, pong = client.pipeline([[values.get(word, word) for word in example], ["PING"]])
            assert refused(reply, "Value too large: ") == (size > limit), (example, reply)
            assert pong == "PONG"
            if isinstance(reply, Error):
                assert redis.call("DEBUG", "DIGEST") == before
