"""A mixed workload over several proxies. Each load checks its replies, and later what Redis holds.

Redis itself must lose nothing meanwhile: the faults in test_chaos.py see to that.
"""
import hashlib
import itertools
import random
import time
from contextlib import suppress

from support import Client, Error, encode

POLICY = """
    [backend]
    timeout = 1s
    on-backend-loss = {on_loss}
    [defaults]
    max-value = 1kb
    hot-qps = 20
    hot-window = 500ms
    [rule cache]
    match = hot:cache
    hot-action = cache
    [rule copies]
    match = hot:copies
    hot-action = copies
    [rule replicas]
    match = hot:replicas
    hot-action = replicas
    [rule fixed]
    match = hash:fixed
    buckets = {buckets}
    [rule growing]
    match = hash:growing
    max-elements = 100
    buckets = auto
    [rule packed]
    match = packed
    max-value = 100kb
    compress = 1kb
    [rule limited]
    match = log*
    max-elements = 100000000
    rate = 1000000/s
"""
MAY_HAVE_RUN = ("closed", "UNCERTAIN")
DID_NOT_RUN = ("UNREACHABLE", "OOM", "CLUSTERDOWN", "LOADING", "TRYAGAIN", "EXECABORT", "NOSCRIPT",
               "UNBLOCKED")


class Load:
    def __init__(self, proxies, key):
        self.addresses = [(proxy.host, proxy.port) for proxy in proxies]
        self.key, self.random = key, random.Random(key)
        self.client, self.successes = None, 0
        self.tokens = (f"{key} {i}".encode() for i in itertools.count())

    def __call__(self):
        self.step()
        time.sleep(self.random.choice([0, 0, 0.002]))

    def run(self, *commands):
        """One reply for each. An echo behind them shows that the replies are this client's."""
        token, replies = next(self.tokens), []
        with suppress(EOFError, ConnectionError):
            if not self.client or self.random.random() < 0.01:
                self.close()
                self.client = Client(self.random.choice(self.addresses))
            self.client.write(b"".join(encode(*c) for c in [*commands, ["ECHO", token]]))
            for _ in commands:
                replies.append(self.client.read())
            echo = self.client.read()
            assert echo == token or failed(echo), (commands, replies, echo)
            self.successes += not any(isinstance(reply, Error) for reply in replies)
            return replies
        self.close()
        time.sleep(0.01)
        return replies + [Error("closed")] * (len(commands) - len(replies))

    def close(self):
        if self.client:
            self.client.close()
        self.client = None

    def check(self, client):
        pass


def failed(reply):
    """Whether it is an error. Only errors that a fault explains may occur."""
    assert not isinstance(reply, Error) or reply.startswith(MAY_HAVE_RUN + DID_NOT_RUN), reply
    return isinstance(reply, Error)


class Ledger:
    """Numbered writes, by what their replies said."""

    def __init__(self):
        self.numbers = itertools.count()
        self.acknowledged, self.uncertain = [], set()

    def note(self, number, reply):
        if not failed(reply):
            self.acknowledged.append(number)
        elif reply.startswith(MAY_HAVE_RUN):
            self.uncertain.add(number)

    def check(self, stored):
        stored = [int(number) for number in stored]
        assert len(stored) == len(set(stored)), "a write ran twice"
        assert set(stored) - self.uncertain == set(self.acknowledged)
        return [number for number in stored if number not in self.uncertain]


class Log(Load):
    """Pipelined appends, which must land once each and in order."""

    def __init__(self, proxies, key):
        super().__init__(proxies, key)
        self.ledger = Ledger()

    def append(self, number):
        return ["RPUSH", self.key, number]

    def step(self):
        depth = 300 if self.random.random() < 0.005 else self.random.randint(1, 8)
        numbers = list(itertools.islice(self.ledger.numbers, depth))
        *replies, refusal = self.run(*map(self.append, numbers), ["SET", self.key, "x" * 2000])
        assert refusal.startswith("TOOBIG") or failed(refusal)
        for number, reply in zip(numbers, replies):
            self.ledger.note(number, reply)
        self.successes += not isinstance(replies[-1], Error)
        return replies

    def check(self, client):
        assert self.ledger.check(client.call("LRANGE", self.key, 0, -1)) == self.ledger.acknowledged


class ScriptedLog(Log):
    SCRIPT = b"return redis.call('RPUSH', KEYS[1], ARGV[1])"

    def append(self, number):
        return ["EVALSHA", hashlib.sha1(self.SCRIPT).hexdigest(), 1, self.key, number]

    def step(self):
        if any(str(reply).startswith("NOSCRIPT") for reply in super().step()):
            failed(self.run(["SCRIPT", "LOAD", self.SCRIPT])[0])


class Transactions(Log):
    """Two lists that only ever grow together."""

    def step(self):
        number, twin = next(self.ledger.numbers), f"log{{{self.key}}}"
        watch = [["WATCH", self.key]] * self.random.randint(0, 1)
        reply = self.run(*watch, ["MULTI"], self.append(number), ["RPUSH", twin, number],
                         ["EXEC"])[-1]
        if reply is not None:
            self.ledger.note(number, reply)
            assert failed(reply) or reply[0] == reply[1]


class Jobs(Log):
    def __init__(self, proxies, key):
        super().__init__(proxies, key)
        self.worker, self.taken = Load(proxies, f"{{{key}}}done"), []

    def work(self):
        [job] = self.worker.run(["BLMOVE", self.key, self.worker.key, "LEFT", "RIGHT", 0.1])
        if job and not failed(job):
            self.taken.append(job)

    def check(self, client):
        done = client.call("LRANGE", self.worker.key, 0, -1)
        self.ledger.check(done + client.call("LRANGE", self.key, 0, -1))
        assert len(self.taken) == len(set(self.taken)) and set(self.taken) <= set(done)


class HotKey(Load):
    """A counter that is read all the time and raised now and then, through either proxy."""

    def __init__(self, proxies, key):
        super().__init__(proxies, key)
        self.writer, self.floor, self.ceiling = Load(proxies, f"writer of {key}"), 0, 0
        self.written = time.monotonic()

    def step(self):
        if time.monotonic() - self.written > 0.7:
            self.writer.close()
            [value] = self.writer.run(["INCR", self.key])
            self.ceiling += not failed(value) or value.startswith(MAY_HAVE_RUN)
            self.floor = self.floor if failed(value) else value
            self.written = time.monotonic()
        [depth] = self.random.choices([1, 30, 300], weights=[20, 10, 1])
        for value in self.run(*[["GET", self.key]] * depth):
            if not failed(value):
                assert self.floor <= int(value or 0) <= self.ceiling, self.key
                self.floor = int(value or 0)


class BigHash(Load):
    """Each field is incremented once, so it must hold 1."""

    def __init__(self, proxies, key):
        super().__init__(proxies, key)
        self.ledger = Ledger()

    def step(self):
        number, known = next(self.ledger.numbers), self.ledger.acknowledged
        least, old = len(known), self.random.choice(known or [-1])
        written, value, length = self.run(["HINCRBY", self.key, number, 1],
                                          ["HGET", self.key, old], ["HLEN", self.key])
        self.ledger.note(number, written)
        assert failed(written) or written == 1
        assert failed(value) or value == (b"1" if least else None)
        assert failed(length) or least <= length <= len(known) + len(self.ledger.uncertain)

    def check(self, client):
        flat = client.call("HGETALL", self.key)
        self.ledger.check(flat[::2])
        assert set(flat[1::2]) == {b"1"} and client.call("HLEN", self.key) == len(flat) // 2


class Packed(Load):
    """A value that is stored compressed, and must be read as one that was written."""

    def __init__(self, proxies, key):
        super().__init__(proxies, key)
        self.possible = {None}

    def step(self):
        value = next(self.tokens) * 500
        written, read = self.run(["SET", self.key, value], ["GET", self.key])
        if not failed(written):
            self.possible = {value}
        elif written.startswith(MAY_HAVE_RUN):
            self.possible.add(value)
        assert failed(read) or read in self.possible


class Workload:
    def __init__(self, proxies):
        jobs = Jobs(proxies, "jobs")
        self.loads = [Log(proxies, "log:plain"), ScriptedLog(proxies, "log:scripted"),
                      Transactions(proxies, "log:both"), jobs, Packed(proxies, "packed"),
                      *(HotKey(proxies, f"hot:{kind}") for kind in ("cache", "copies", "replicas")),
                      *(BigHash(proxies, f"hash:{kind}") for kind in ("fixed", "growing", "moved"))]
        self.steps = [*self.loads, jobs.work]
        self.keys = [load.key for load in self.loads]

    def progress(self):
        """Returns a condition that holds once every load has succeeded again."""
        before = [load.successes for load in self.loads]
        return lambda: all(load.successes > count for load, count in zip(self.loads, before))

    def check(self, client):
        for load in self.loads:
            load.check(client)
