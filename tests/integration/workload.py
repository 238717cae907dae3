"""Background loads that check their own results while a test changes the deployment."""
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import Client, Error, wait_until


@contextmanager
def running(*steps):
    """Repeats each function in a thread of its own. An exception in one fails the test."""
    stop = threading.Event()

    def repeat(step):
        while not stop.is_set():
            step()
    with ThreadPoolExecutor(len(steps)) as pool:
        futures = [pool.submit(repeat, step) for step in steps]
        try:
            yield
        finally:
            stop.set()
            for future in futures:
                future.result()


class Reconnecting:
    """A client that, as libraries do, connects again when its socket closes."""

    def __init__(self, server):
        self.address = (server.host, server.port)
        self.client = None

    def call(self, *command):
        """Returns the reply, or an Error if the connection was lost."""
        self.client = self.client or Client(self.address)
        try:
            return self.client.pipeline([command])[0]
        except (EOFError, BrokenPipeError, ConnectionResetError):
            self.close()
            return Error("closed")

    def close(self):
        if self.client:
            self.client.close()
        self.client = None


class Writer(Reconnecting):
    """Appends 0, 1, 2... to a list, never resending, and notes which were acknowledged."""

    def __init__(self, server, key):
        super().__init__(server)
        self.key, self.sent, self.acknowledged, self.errors = key, 0, [], []

    def __call__(self):
        number, self.sent = self.sent, self.sent + 1
        reply = self.call("RPUSH", self.key, number)
        if isinstance(reply, Error):
            self.errors.append(reply)
        else:
            self.acknowledged.append(number)

    def wait_for_more(self, count=20):
        goal = len(self.acknowledged) + count
        wait_until(lambda: len(self.acknowledged) >= goal, "writes to succeed")

    def stored(self, redis):
        """What Redis holds, checked to be in order with nothing applied twice."""
        numbers = [int(item) for item in redis.call("LRANGE", self.key, 0, -1)]
        assert numbers == sorted(set(numbers))
        return numbers
