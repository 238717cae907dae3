"""Seeded clients that mix deep pipelines, huge replies and late reading, all at once.

$PRESSURE_STEPS makes the run longer.
"""
import os
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import encode

STEPS = int(os.environ.get("PRESSURE_STEPS", 15))
SIZE = 3 << 20


class Reader:
    """Knows what each reply must be, as only it changes its keys."""

    def __init__(self, proxy, number):
        self.proxy, self.random = proxy, random.Random(number)
        self.big, self.counter = f"{{{number}}}big", f"{{{number}}}counter"
        self.value, self.count = self.random.randbytes(SIZE), 0
        self.client = proxy.client(protocol=2 + number % 2)
        self.client.call("SET", self.big, self.value)

    def read(self, size):
        first = self.random.randrange(SIZE - size)
        return ["GETRANGE", self.big, first, first + size - 1], self.value[first:first + size]

    def write(self):
        if self.random.random() < 0.9:
            self.count += 1
            return ["INCR", self.counter], self.count
        self.value = self.value[::-1]
        return ["EVAL", "redis.call('SET', KEYS[1], redis.call('GET', KEYS[1]):reverse())", 1,
                self.big], None

    def pipeline(self):
        depth, size = self.random.choice([(1, 10), (60, 10), (400, 10), (200, 70_000),
                                          (40, SIZE - 9), (40, SIZE - 9)])
        writes = self.random.choice([0, 0, 2 / depth])
        pairs = [self.write() if self.random.random() < writes else self.read(size)
                 for _ in range(depth)]
        commands, replies = map(list, zip(*pairs))
        if self.random.random() < 0.2:
            return [["MULTI"], *commands, ["EXEC"]], ["OK", *["QUEUED"] * depth, replies]
        return commands, replies

    def run(self):
        for _ in range(STEPS):
            self.client.pipeline([["EXISTS", self.big]] * self.random.choice([1, 40]))
            commands, replies = self.pipeline()
            self.client.write(b"".join(encode(*command) for command in commands))
            time.sleep(self.random.choice([0, 0.3]))
            assert all(self.client.read() == reply for reply in replies)


@pytest.mark.slow
@pytest.mark.timeout(120 + 10 * STEPS)
@pytest.mark.parametrize("backend", ["redis", "cluster"])
@pytest.mark.parametrize("action", ["report", "auto"])
def test_every_reply_is_right_under_pressure(action, backend, new_proxy, request):
    proxy = new_proxy(f"""
        [backend]
        timeout = 100s
        [defaults]
        max-value = 4mb
        hot-qps = 20
        hot-action = {action}
    """, request.getfixturevalue(backend))
    with ThreadPoolExecutor(3) as pool:
        runs = [pool.submit(Reader(proxy, number).run) for number in range(3)]
        with proxy.client() as other:
            while not all(run.done() for run in runs):
                assert other.pipeline([["ECHO", i] for i in range(3)]) == [b"0", b"1", b"2"]
                time.sleep(0.001)
        for run in runs:
            run.result()
