"""Kinds of load."""
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from support import Client, Error, ReplyError, encode
from support.keyweir import ROOT
from support.resp import Argument

Command = Sequence[Argument]


class Timing(NamedTuple):
    seconds: float
    p50_ms: float
    p99_ms: float


class Load(Protocol):
    name: str

    @property
    def batch(self) -> int:
        """Requests in flight at a time. Every count is a multiple of it."""

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        """Makes that many requests."""


def output_of(command: Sequence[object], given: str = "") -> str:
    return subprocess.run([str(word) for word in command], input=given, text=True, check=True,
                          capture_output=True, timeout=30).stdout


@dataclass
class Repeat:
    """One command, from redis-benchmark. Each `__rand_int__` becomes a number below `keys`.

    `value` is the size of one more argument, put last.
    """

    name: str
    command: str
    depth: int = 1
    clients: int = 50
    keys: int = 100_000
    value: int = 0
    flags: Sequence[str] = ()
    reconnects: bool = False  # for each request

    @property
    def batch(self) -> int:
        return self.clients * self.depth

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        command = ["redis-benchmark", "--csv", "-p", port, "-n", count, "-c", self.clients,
                   "-P", self.depth, "-r", self.keys, "-k", int(not self.reconnects), *self.flags,
                   *(["--tls", "--insecure"] if tls else []), *(["-x"] if self.value else []),
                   *self.command.split()]
        output = output_of(command, "x" * self.value)
        rate, _, _, p50, _, p99, _ = output.replace('"', "").rsplit(",", 7)[1:]
        return Timing(max(count / float(rate), 1e-3), float(p50), float(p99))


@dataclass
class Paced:
    """GETs at random moments, at one mean rate for every target, over `batch` connections."""

    name: str
    per_second: int
    batch: int = 50
    keys: int = 100_000

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        command = [ROOT / "build/bench/rig/paced", port, self.batch, self.per_second, count,
                   self.keys]
        return Timing(*map(float, output_of(command).split()))


def time_rounds(one_round: Callable[[], None], rounds: int) -> Timing:
    taken = []
    for _ in range(rounds):
        start = time.perf_counter()
        one_round()
        taken.append(time.perf_counter() - start)
    taken.sort()
    return Timing(sum(taken), taken[rounds // 2] * 1e3, taken[rounds * 99 // 100] * 1e3)


@contextmanager
def connected(port: int, count: int) -> Iterator[list[Client]]:
    with ExitStack() as stack:
        yield [stack.enter_context(Client(("127.0.0.1", port), timeout=5)) for _ in range(count)]


def read_replies(clients: Sequence[Client], count: int) -> None:
    for client in clients:
        for _ in range(count):
            if isinstance(reply := client.read(), Error):
                raise ReplyError(reply)


@dataclass
class Exchange:
    """Several commands that count as one request. All clients write, then all read."""

    name: str
    commands: Sequence[Command]
    batch: int = 50
    then: Sequence[Command] = ()  # sent by one more client, for each of the others

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        request = b"".join(encode(*command) for command in self.commands)
        answer = b"".join(encode(*command) for command in self.then) * self.batch
        with connected(port, self.batch + 1) as (other, *clients):
            def one_round() -> None:
                for client in clients:
                    client.write(request)
                other.write(answer)
                read_replies([other], len(self.then) * self.batch)
                read_replies(clients, len(self.commands))
            return time_rounds(one_round, count // self.batch)


@dataclass
class FanOut:
    """Published messages. Each delivery to a subscriber counts as a request."""

    name: str
    subscribers: int
    depth: int = 16

    @property
    def batch(self) -> int:
        return self.subscribers * self.depth

    def drive(self, port: int, tls: bool, count: int) -> Timing:
        message = ("news", "x" * 64)
        with connected(port, self.subscribers + 1) as (publisher, *subscribers):
            for subscriber in subscribers:
                subscriber.call("SUBSCRIBE", "news")

            def one_round() -> None:
                publisher.write(encode("PUBLISH", *message) * self.depth)
                read_replies([publisher], self.depth)
                for subscriber in subscribers:
                    subscriber.read_bytes(len(encode("message", *message)) * self.depth)
            return time_rounds(one_round, count // self.batch)
