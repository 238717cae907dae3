"""Each call that a script makes fails in turn. Scripts do not roll back, yet nothing is lost.

Trial N has keys with the hash tag {N}, and the Nth call made for them fails without running.
"""
import hashlib
import itertools

import pytest

from split_helpers import MARK, fields, wait_for_job
from split_model import (DEADLINE, Planted, assert_exact, back_out, by_command, code, flat,
                         list_keys, look, members, sweep_once, write)
from support import wait_until

pytestmark = pytest.mark.versions

MOST_TRIALS, AT_ONCE = 400, 20
# The count runs on from one run of the script to the next, so it is kept in Redis.
WRAPPER = b"""
local real, trial = redis, ((KEYS[1] or '') .. (ARGV[1] or '')):match('{(%%d+)}') or ''
local left, failed = tonumber(real.call('HGET', 'countdown', trial)), nil
local function fails(...)
  left = left and left - 1
  failed = left == 0 and table.concat({...}, ' ') or failed
  return left == 0
end
local redis = setmetatable({
  call = function(...) return fails(...) and error({err = 'ERR injected'}) or real.call(...) end,
  pcall = function(...) return fails(...) and {err = 'ERR injected'} or real.pcall(...) end,
}, {__index = real})
local ok, reply = pcall(function() %s end)
real.call('SELECT', 0)
if left then real.call('HSET', 'countdown', trial, left) end
if failed then real.call('HSET', 'failed', trial, failed) end
return not ok and type(reply) ~= 'table' and {err = reply} or reply
"""


class Trials:
    """A proxy whose runs of one script are wrapped on their way to Redis."""

    def __init__(self, redis, new_relay, new_proxy, script, names):
        self.redis, self.heading = redis, b"--%s%s\n" % (MARK, script.encode())
        self.bodies = {}
        list_keys(redis, [f"{{{n}}}{name}" for n in range(1, MOST_TRIALS) for name in names])
        Planted(redis, "{x}bystander", fields(9))  # also keeps the registry from going
        list_keys(redis, ["{x}bystander"])
        relay = new_relay(redis)
        relay.on_request = by_command(self.rewrite)
        self.proxy = new_proxy("", relay)
        self.client = self.proxy.client()

    def rewrite(self, _, words):
        if words[0].upper().startswith(b"EVAL"):
            body = self.bodies.get(words[1], words[1])
            if body.startswith(self.heading):
                self.bodies[hashlib.sha1(body).hexdigest().encode()] = body
                words[:2] = b"EVAL", self.heading + WRAPPER % body
        return words

    def arm(self, numbers):
        self.redis.call("HSET", "countdown", *flat({number: number for number in numbers}))

    def disarm(self, numbers):
        """The call that failed in each trial; None where there were not that many."""
        return self.redis.batch([["DEL", "countdown"], ["HMGET", "failed", *numbers]])[1]

    def run(self, scene):
        """`scene` is a generator of one trial; see the scenes below."""
        for first in range(1, MOST_TRIALS - AT_ONCE, AT_ONCE):
            numbers = range(first, first + AT_ONCE)
            trials = [scene(self, f"{{{number}}}k") for number in numbers]
            self.advance(trials)
            self.arm(numbers)
            self.advance(trials)
            self.advance(trials)
            failed = self.disarm(numbers)
            print(*zip(numbers, failed), sep="\n")
            self.advance(trials)
            self.advance(trials)
            assert first > 1 or failed[0], "the script did not run"
            if not failed[-1]:
                return
        pytest.fail("the script makes more calls than there are trials")

    def advance(self, trials):
        if "sweep" in [next(trial, None) for trial in trials]:
            sweep_once(self.redis)

    def start(self, *command):
        return self.client.call("KEYWEIR", *command)

    def finish(self, *command):
        outcome = wait_for_job(self.client, self.start(*command))
        assert outcome["state"] == "done", outcome


# A scene sets up its key, starts something, waits for it, puts right what an operator would, and
# checks. It yields between these, "sweep" if it needs one. The second and third meet the failure.

def check_and_merge(trials, key, content):
    assert_exact(trials.client, key, content, DEADLINE)
    number = trials.start("MERGE", key)
    yield
    assert wait_for_job(trials.client, number)["state"] == "done", key
    assert_exact(trials.redis.client(), key, content, DEADLINE)


def move(content, before, *goal):
    """The job may end either way. The key is exact at once, and can then be merged."""
    def scene(trials, key):
        if before is None:
            trials.redis.batch([write(key, content), ["PEXPIREAT", key, DEADLINE]])
        else:
            Planted(trials.redis, key, content, *before, deadline=DEADLINE)
        yield
        number = trials.start(goal[0], key, *goal[1:])
        yield
        wait_for_job(trials.client, number)
        yield
        yield from check_and_merge(trials, key, content)
    return scene


def steer(verb):
    def scene(trials, key):
        content = fields(300)
        Planted(trials.redis, key, content, 2, deadline=DEADLINE)
        number = trials.start("SPLIT", key, "BUCKETS", 3, "PACE", "gentle")
        wait_until(lambda: trials.redis.call("EXISTS", key.encode() + MARK + b"job"), "the move")
        yield
        trials.client.pipeline([["KEYWEIR", "JOB", number, verb]])
        yield
        yield
        yield from check_and_merge(trials, key, content)
    return scene


def rename(*before):
    """Either the key has its new name, or the command fails and it has its old one."""
    def scene(trials, key):
        Planted(trials.redis, key, fields(12), *before, deadline=DEADLINE)
        yield
        reply = trials.client.pipeline([["RENAME", key, key + "2"]])[0]
        yield
        yield
        there, gone = (key, key + "2") if code(reply) else (key + "2", key)
        assert_exact(trials.client, there, fields(12), DEADLINE, reply)
        assert_exact(trials.client, gone, {}, note=reply)
    return scene


def swept(*blow, db=0):
    """A sweep meets the failure, and after the next one the key is exact."""
    def scene(trials, key):
        record = Planted(trials.redis, key, fields(12), 3, deadline=DEADLINE).prefix + b"owner"
        yield
        trials.redis.call(*([blow[0], key, *blow[1:]] if blow else ["DEL", record]))
        yield "sweep"
        yield
        yield "sweep"
        with trials.proxy.client() as client:
            client.call("SELECT", db)
            assert_exact(client, key, fields(12), DEADLINE)
    return scene


def deleted(trials, key):
    """The buckets of a key that has ended go, and those of its successor stay."""
    planted = Planted(trials.redis, key, fields(12), 3, 2)
    yield
    assert trials.client.pipeline([["DEL", key], ["HSET", key, "new", 1]]) == [1, 1]
    yield "sweep"
    yield
    yield "sweep"
    wait_until(lambda: not trials.redis.call("EXISTS", *planted.buckets), f"{key}'s buckets to go")
    assert_exact(trials.client, key, {b"new": b"1"})


def audited(trials, key):
    """A whole read fails while a bucket is away, and the key is exact once that is back."""
    planted = Planted(trials.redis, key, fields(12), 3, deadline=DEADLINE)
    bucket, names = next(iter(planted.buckets.items()))
    trials.redis.call("DEL", bucket)
    yield
    assert code(trials.client.error("HGETALL", key)) == "DAMAGED"
    yield
    yield
    assert code(trials.client.error("HGETALL", key)) == "DAMAGED"
    trials.redis.call(*write(bucket, planted.part(names)))
    trials.finish("REPAIR", key)
    assert_exact(trials.client, key, fields(12), DEADLINE)


def repaired(blow, lose=False):
    """A repair that failed gives no part of the key, and a second one completes it."""
    def scene(trials, key):
        planted = Planted(trials.redis, key, fields(12), 3, deadline=DEADLINE)
        bucket, names = next(iter(planted.buckets.items()))
        left = planted.part(set(planted.content) - set(names if lose else []))
        trials.redis.batch([[blow[0], key, *blow[1:]], ["DEL", bucket if lose else "nothing"]])
        command = ["REPAIR", key, *["ACCEPTLOSS"] * lose]
        yield
        number = trials.start(*command)
        yield
        state = wait_for_job(trials.client, number)["state"]
        yield
        if state != "done":
            found = look(trials.client, key, "hash")[0]
            assert found in (left, {}) or code(found) in ("DAMAGED", "WRONGTYPE"), (key, found)
            trials.finish(*command)
        assert_exact(trials.client, key, left, DEADLINE)
    return scene


def verified(trials, key):
    Planted(trials.redis, key, fields(12), 3)
    yield
    number = trials.start("VERIFY", key)
    yield
    outcome = wait_for_job(trials.client, number)
    yield
    assert (outcome["elements"] == 12 if outcome["state"] == "done"
            else "injected" in outcome["message"]), outcome
    assert_exact(trials.client, key, fields(12))


MOVES = {
    "split": move(fields(8), None, "SPLIT", "BUCKETS", 3),
    "regrow": move(members(8), [2], "SPLIT", "BUCKETS", 16),
    "merge": move(fields(8), [3], "MERGE"),
}
SCENES = {
    **{f"{script} {name}": MOVES[name] for script in ("begin", "step") for name in MOVES},
    "inspect split": MOVES["split"],
    "register split": MOVES["split"],
    "page verify": verified,
    "steer take": move(fields(8), [3, 2], "MERGE"),
    "steer pause": steer("PAUSE"),
    "steer cancel": steer("CANCEL"),
    "prepare at-rest": rename(3),
    "prepare moving": rename(3, 0),
    "reclaim unrecorded": swept(),
    "reclaim trimmed": swept("XTRIM", "MAXLEN", 0),
    "reclaim moved": swept("MOVE", 1, db=1),
    "reclaim deleted": deleted,
    "audit shortfall": audited,
    "repair deleted": repaired(["DEL"]),
    "repair trimmed": repaired(["XTRIM", "MAXLEN", 0]),
    "repair loss": repaired(["TYPE"], lose=True),
}


@pytest.mark.parametrize("name", SCENES)
def test_upkeep(redis, new_relay, new_proxy, name):
    trials = Trials(redis, new_relay, new_proxy, name.split()[0], ["k"])
    trials.run(SCENES[name])
    assert_exact(trials.client, "{x}bystander", fields(9))
    back_out(trials.proxy, redis)


# Name: content, buckets, and old buckets. The last one is listed but plain.
KEYS = {"h": (fields(9), 3, None), "moving": (fields(9), 3, 0), "s": (members(9), 3, None),
        "last": (members(1), 2, None), "doomed": (fields(4), 2, None), "plain": (fields(2),)}
BATCHES = {
    "elements": [
        "HSET h a 1 b 2 f0 3", "SADD s a b m0", "HSET moving f1 x c 1", "HINCRBY h n 5",
        "HDEL moving f2 f3", "HSET h d 1", "HSET h e 1", "HSET h f 1", "SREM last m0",
        "HSETNX plain p 1", "HINCRBY s n 1", "HDEL doomed f0", "DEL doomed", "HSET doomed z 1",
        f"PEXPIREAT h {DEADLINE + 1}", "HMGET moving f1 f2 f4", "SREM s m1 m2", "SADD last again",
        "HLEN h", "SCARD s", "HLEN moving", "HGET h a", "TYPE s"],
    "any_form": [
        "HGETALL moving", "HSET h a 1", "SMOVE s last m1", "HSCAN h 0", "SMEMBERS s",
        "SMOVE last s m0", "SPOP last 5", "HRANDFIELD doomed 9", "HDEL moving f1", "HKEYS moving",
        "SCARD s", "SCARD last", "HLEN h"],
}


def parts_of(command):
    """What a command that failed may have done: nothing, all, or its first few elements."""
    name, key, *rest = command
    if name == "SMOVE":
        return [[], [["SADD", *rest]], [command]]
    step = {"HSET": 2, "SADD": 1, "SREM": 1, "HDEL": 1}.get(name)
    ends = range(step, len(rest), step) if step else []
    return [[], [command], *([[name, key, *rest[:end]]] for end in ends)]


def unordered(command, reply):
    if command[0] == "HSCAN" and not code(reply):
        return reply[0], unordered(["HGETALL"], reply[1])
    if not isinstance(reply, list) or command[0] == "HMGET":
        return reply
    return sorted(zip(reply[::2], reply[1::2]) if command[0] == "HGETALL" else reply)


def contents(client, tag):
    return [look(client, tag + name, "hash" if isinstance(content, dict) else "set")
            for name, (content, *_) in KEYS.items()]


def explanations(twin, tag, commands, failed):
    """Each way that plain keys could have answered and ended up, had these commands failed."""
    first = parts_of(commands[failed[0]]) if failed else [[]]
    for done in first:
        steps = [(False, command) for name, (content, *_) in KEYS.items()
                 for command in (["DEL", tag + name], write(tag + name, content),
                                 ["PEXPIREAT", tag + name, DEADLINE])]
        for at, command in enumerate(commands):
            if at not in failed:
                steps.append((True, command))
            elif at == failed[0]:
                steps += [(False, part) for part in done]
        replies = twin.pipeline(command for _, command in steps)
        yield [unordered(command, reply) for (compared, command), reply in zip(steps, replies)
               if compared], contents(twin, tag)


@pytest.mark.parametrize("queued", [False, True], ids=["pipeline", "transaction"])
@pytest.mark.parametrize("script", BATCHES)
def test_a_batch(redis, new_redis, new_relay, new_proxy, script, queued):
    """One command fails, or those on a key that could not be read. All others are exact."""
    trials, twin = Trials(redis, new_relay, new_proxy, script, KEYS), new_redis().client()
    client = trials.client
    for number in itertools.count(1):
        tag = f"{{{number}}}"
        for name, (content, *layout) in KEYS.items():
            if layout:
                Planted(redis, tag + name, content, *layout, DEADLINE)
            else:
                redis.batch([write(tag + name, content), ["PEXPIREAT", tag + name, DEADLINE]])
        commands = [[tag + word if word in KEYS else word for word in line.split()]
                    for line in BATCHES[script]]
        trials.arm([number])
        replies = (client.pipeline([["MULTI"], *commands, ["EXEC"]])[-1] if queued
                   else client.pipeline(commands))
        call = trials.disarm([number])[0]
        failed = [at for at, reply in enumerate(replies) if code(reply) == "ERR"]
        note = f"call {number}, {call}, gave {replies}"
        assert not failed or call, note
        assert not failed or any(all(tag + name in commands[at] for at in failed)
                                 for name in KEYS), note
        got = [unordered(*pair) for at, pair in enumerate(zip(commands, replies))
               if at not in failed], contents(client, tag)
        assert got in explanations(twin, tag, commands, failed), f"{note} and left {got[1]}"
        if not call:
            break
    assert number > len(commands)
    back_out(trials.proxy, redis)
