"""What the model tests of split keys share: random commands, ready-made keys and exact reads."""
import os
import random
import zlib

from split_helpers import MARK, REGISTRY, as_dict, sweep
from support import Error, encode
from support.resp import to_bytes

SEED = os.environ.get("MODEL_SEED", "1")
SCALE = int(os.environ.get("MODEL_SCALE", 1))
AGENDA = MARK + b"agenda"
DEADLINE = 4 * 10 ** 12
NEVER = 2 ** 50
UNORDERED = {"HKEYS", "HVALS", "SMEMBERS", "SINTER", "HRANDFIELD", "SRANDMEMBER", "SPOP"}
VALUES = [0, 7, -1, 2 ** 63 - 1, 2 ** 53 + 1, "1.5", "text", "", b"\0\r\n\xff"]
JUNK = ["x", "", "-0", "1e400", "nan", " 1", 2 ** 63, "0x10"]
PICKS = {"HRANDFIELD", "SRANDMEMBER", "SPOP"}
NEED_PLAIN_KEYS = {"RENAME", "COPY", "SINTER", "SUNIONSTORE", "SORT", "ZUNION"}


class Commands:
    """Random commands. The keys for hashes end in h, and those for sets in s."""

    def __init__(self, seed, version, keys):
        self.random = random.Random(seed)
        self.version, self.keys = version, keys

    def key(self, kind):
        """Now and then one of the other type."""
        return self.random.choice(self.keys if self.random.random() < 0.03 else
                                  [key for key in self.keys if key.endswith(kind)])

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
        key = self.random.choice(self.keys)
        return self.random.choice([
            ["TYPE", key], ["EXISTS", key, self.keys[0]], ["PEXPIRETIME", key], ["PERSIST", key],
            ["PEXPIREAT", key, 4 * 10 ** 12 + self.random.randrange(99), "GT"],
            ["PEXPIREAT", key, 4 * 10 ** 12], ["EXPIRE", key, "x"], ["GET", key], ["LLEN", key]])

    def drastic(self):
        key, first, second = self.random.choice(self.keys), self.key("s"), self.key("s")
        return self.random.choice([
            ["DEL", key], ["UNLINK", key, first], ["EXPIRE", key, -1], ["SET", key, "v"],
            ["SPOP", first, 1000], ["RENAME", first, second], ["COPY", first, second, "REPLACE"],
            ["SINTER", first, second], ["SUNIONSTORE", first, first, second], ["XLEN", key],
            ["SORT", first, "ALPHA", "LIMIT", 0, 0], ["ZUNION", 2, first, second]])

    def spoiled(self):
        """A command with a key of the other type, or an argument too many, too few or unfit."""
        name, key, *rest = self.random.choice([self.hash, self.set, self.harmless])()
        junk, other = self.random.choice(JUNK), self.random.choice(self.keys)
        if name == "HSCAN":
            return [self.random.choice([name, "SSCAN"]), other, 0, "COUNT", junk]
        if name in PICKS:
            return [name, other, junk]
        at = self.random.randrange(len(rest) + 1)
        return self.random.choice([
            *[[name, other, *rest]] * 3, [name, key, *rest[:-1]], [name, key, *rest, junk],
            [name, key, *rest[:at], junk, *rest[at + 1:]]])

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


def send(client, commands):
    client.write(b"".join(encode(*command) for command in commands))


def ask(client, commands):
    send(client, commands)
    return hear(client, commands)


def hear(client, commands):
    """Each reply with its RESP type, and with no order where Redis promises none."""
    replies, queued = [], []
    for command in commands:
        reply = client.read()
        if command[0] == "EXEC" and isinstance(reply, list):
            reply = [normal(*pair) for pair in zip(queued, reply, strict=True)]
        elif reply == "QUEUED":
            queued.append(command)
        replies.append((client._buffer[0], normal(command, reply)))
    return replies


def follow(twin, commands, replies, excused):
    """Requires of what hear() gave that a plain Redis answers the same.

    `excused(command, error code, in a transaction)` names the errors that are allowed besides, and
    is also asked about TYPE's "stream". Such a command must have changed nothing, so the twin does
    not get it.
    """
    replies, queued = list(replies), commands[0] == ["MULTI"]

    def is_excused(command, reply):
        if reply == (str, "stream"):
            return excused(command, "stream", queued)
        return reply[:1] == (Error,) and excused(command, code(reply[1]), queued)

    left_out = {at for at, command in enumerate(commands) if is_excused(command, replies[at][1])}
    if queued:
        mark, (kind, results) = replies[-1]
        if left_out:
            assert kind is Error and code(results) == "EXECABORT", (commands, replies)
            return
        if kind is list:
            left_out = {at for at, each in enumerate(results, 1) if is_excused(commands[at], each)}
            kept = [each for at, each in enumerate(results, 1) if at not in left_out]
            replies[-1] = mark, (kind, kept)
    pairs = [pair for at, pair in enumerate(zip(commands, replies)) if at not in left_out]
    for (command, got), expected in zip(pairs, ask(twin, [command for command, _ in pairs])):
        assert got == expected, f"{command}: {got} instead of {expected}, in {commands!s:.2000}"


def assert_same(client, twin, keys):
    reads = [[name, key] for key in keys for name in
             ("TYPE", "HGETALL", "HLEN", "SMEMBERS", "SCARD", "PEXPIRETIME")]
    follow(twin, reads, ask(client, reads), lambda *_: False)


def take_command(data):
    """The first command in the bytes and what follows it, or None if it has not all come."""
    head, found, _ = data[:32].partition(b"\r\n")
    if not found:
        return None
    at, words = len(head) + 2, []
    for _ in range(int(head[1:])):
        start = data.find(b"\r\n", at) + 2
        if start < 2 or (at := start + int(data[at + 1:start - 2]) + 2) > len(data):
            return None
        words.append(data[start:at - 2])
    return words, data[at:]


def by_command(hook):
    """A relay's `on_request` that has `hook(link, words)` return each command to pass on."""
    unparsed = {}

    def on_request(link, data):
        data, passed = unparsed.get(link, b"") + data, []
        while taken := take_command(data):
            words, data = taken
            passed.append(encode(*hook(link, words)))
        unparsed[link] = data
        return b"".join(passed)
    return on_request


def members(count):
    return {b"m%d" % i for i in range(count)}


def flat(content):
    if isinstance(content, dict):
        return [part for pair in content.items() for part in pair]
    return sorted(content)


def write(key, content):
    return ["HSET" if isinstance(content, dict) else "SADD", key, *flat(content)]


def code(reply):
    """The first word of an error; None for any other reply."""
    return reply.split()[0] if isinstance(reply, Error) else None


def list_keys(redis, keys):
    """Lists keys as of long ago, so that a split need not wait, and puts off the next sweep."""
    entries = [part for key in keys for part in (b"k:" + to_bytes(key), 1)]
    redis.call("HSET", REGISTRY, "version", 1, "stamp", os.urandom(8).hex(), "born", 1,
               "sweep", NEVER, *entries)


def sweep_once(redis):
    """Waits for one sweep, and puts off the next."""
    sweep(redis)
    redis.call("HSET", REGISTRY, "sweep", NEVER)


class Planted:
    """A split key written directly, which is far quicker than a job. Its name has a hash tag.

    With `old` buckets it is half way through a move that no proxy is working on.
    """

    def __init__(self, redis, key, content, buckets=4, old=None, deadline=-1, paused=True):
        self.key, self.content, self.deadline = to_bytes(key), content, deadline
        self.stem = self.key + MARK
        self.prefix, self.old_prefix = (self.stem + digit * 16 + b":" for digit in (b"a", b"b"))
        self.kind = "hash" if isinstance(content, dict) else "set"
        self.layout = b"%s 7 1 %d %s" % (self.kind.encode(), buckets, self.prefix)
        self.token = os.urandom(8).hex().encode()
        self.buckets = {}
        for at, name in enumerate(sorted(content)):
            prefix, count = self.prefix, buckets
            if old is not None and at % 2:
                prefix, count = self.old_prefix, old
            bucket = prefix + b"%d" % (zlib.crc32(name) % max(count, 1))
            self.buckets.setdefault(bucket, []).append(name)
        moving = b"" if old is None else b"%d %s" % (old, self.old_prefix)
        self.fields = [MARK, 1, "count", len(content), "layout", self.layout]
        self.fields += ["old", moving] if moving else []
        commands = [write(bucket, self.part(names)) for bucket, names in self.buckets.items()]
        commands.append(["XADD", key, f"1-{len(content)}", *self.fields])
        for prefix in [self.prefix, self.old_prefix] if moving else [self.prefix]:
            commands += [["HSET", prefix + b"owner", "version", 1, "key", key, "token", self.token,
                          "deadline", deadline, "layout", self.layout, "old", moving],
                         ["XGROUP", "CREATE", key, self.token + b" " + prefix, "$"]]
        if moving:
            commands.append(["HSET", self.stem + b"job", "tag", 7, "id", "planted", "paused",
                             int(paused), "total", len(content), "old-sizing", 1])
        if deadline >= 0:
            commands.append(["PEXPIREAT", key, deadline])
        redis.batch([["MULTI"], *commands, ["EXEC"]])

    def part(self, names):
        if self.kind == "hash":
            return {name: self.content[name] for name in names}
        return set(names)


def plant_at_random(dice, redis, twin, key, split=True):
    """Gives both servers a key with elements that Commands names, in any layout."""
    names = [b"e%d" % i for i in dice.sample(range(150), dice.choice([1, 3, 60]))]
    content = dict.fromkeys(names, b"7") if key.endswith("h") else set(names)
    twin.call(*write(key, content))
    if split:
        layout = dice.choice([[1], [5], [64], [5, 0], [8, 3], [0, 4]])
        Planted(redis, key, content, *layout, paused=False)
    else:
        redis.call(*write(key, content))


def content_of(kind, reply):
    """The reply to a whole read as a dict or a set, in which no element may have come twice."""
    if isinstance(reply, Error):
        return reply
    content = as_dict(reply) if kind == "hash" else set(reply)
    assert len(reply) == len(content if isinstance(reply, dict) else flat(content)), reply
    return content


def look(client, key, kind):
    """A key's content, length and deadline."""
    whole, length = ("HGETALL", "HLEN") if kind == "hash" else ("SMEMBERS", "SCARD")
    replies = client.pipeline([[whole, key], [length, key], ["PEXPIRETIME", key]])
    return content_of(kind, replies[0]), *replies[1:]


def assert_exact(client, key, content, deadline=-1, note=""):
    """The key holds just this, whether it is read whole or by element."""
    is_hash = isinstance(content, dict)
    found = look(client, key, "hash" if is_hash else "set")
    expected = content, len(content), deadline if content else -2
    assert found == expected, f"{key!r} {note}: {found} instead of {expected}"
    if content:
        each = client.pipeline([["HMGET" if is_hash else "SMISMEMBER", key, *content]])[0]
        assert each == (list(content.values()) if is_hash else [1] * len(content)), (key, note)


def back_out(proxy, redis):
    merged = proxy.cli("merge", "--all")
    assert merged.returncode == 0, merged.stderr
    left = redis.call("KEYS", b"*" + MARK + b"*")
    assert not left, left
