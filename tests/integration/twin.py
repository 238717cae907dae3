"""Plays one dialogue to Redis directly and through keyweir, and requires the same bytes."""
import re
import shlex
import textwrap

from support import encode, wait_until

HELLO_ID = re.compile(rb"(\$2\r\nid\r\n:)\d+")
CLOSED = "closed"


class Side:
    """The named clients of one server."""

    def __init__(self, server, redis):
        self.server, self.redis = server, redis
        self.clients, self.ids = {}, {}
        redis.call("PING")  # connects before a dialogue can set a password

    def send(self, name, lines):
        if name not in self.ids:
            self.clients[name], self.ids[name] = self.server.client(), None
        if lines == ["hang up"]:
            self.hang_up(name)
        elif lines == ["note id"]:
            self.ids[name] = self.clients[name].call("CLIENT", "ID")
        else:
            self.clients[name].write(b"".join(map(self.frame, lines)))

    def frame(self, line):
        line = re.sub(r"<id of (\w+)>", lambda match: str(self.ids[match[1]]), line)
        return encode(*shlex.split(line.replace("\\n", "\n")))

    def hang_up(self, name):
        self.clients.pop(name).close()

    def read(self, name):
        try:
            return HELLO_ID.sub(rb"\1", self.clients[name].read_raw())
        except EOFError:
            self.hang_up(name)
            return CLOSED
        except TimeoutError:
            return "no reply"

    def read_all_arrived(self, name):
        replies = []
        while name in self.clients and not self.clients[name].is_silent(0):
            replies.append(self.read(name))
        return replies

    def waiters(self):
        state = self.redis.info("clients", "stats")
        return [state[field] for field in ("blocked_clients", "pubsub_patterns")], [
            self.redis.call("PUBSUB", kind, "c", "d") for kind in ("NUMSUB", "SHARDNUMSUB")]


def steps(dialogue, pipelined):
    """Each line is `name: COMMAND`, `name: hang up` or `name: note id`; `a` may go unnamed."""
    lines = [re.fullmatch(r"(?:(\w+): )?(.*)", line).groups("a")
             for line in textwrap.dedent(dialogue).strip().splitlines()]
    batches = []
    for name, line in lines:
        # From 7.2 on, Redis does not answer a failed AUTH while earlier replies are unsent.
        if (not pipelined or not batches or batches[-1][0] != name or "AUTH" in line
                or {line, batches[-1][1][0]} & {"hang up", "note id"}):
            batches.append((name, []))
        batches[-1][1].append(line)
    return batches


def play(dialogue, reference, proxy, backend, pipelined):
    direct, proxied = Side(reference, reference), Side(proxy, backend)

    def step(sender, lines):
        direct.send(sender, lines)
        proxied.send(sender, lines)
        # Redis has one thread: after a few round trips, all that the step caused has arrived.
        for _ in range(3):
            reference.call("PING")
        for name in list(direct.clients):
            for expected in direct.read_all_arrived(name):
                got = proxied.read(name)
                assert got == expected, f"to {name}, after {sender}: {lines}"
        expected = direct.waiters()
        wait_until(lambda: proxied.waiters() == expected, f"{expected} after {lines}")

    for sender, lines in steps(dialogue, pipelined):
        step(sender, lines)
    for name in list(direct.clients):
        step(name, ["QUIT"])
    assert backend.call("DEBUG", "DIGEST") == reference.call("DEBUG", "DIGEST")
