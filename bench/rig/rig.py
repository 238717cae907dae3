"""Starts servers on their cores, and compares them."""
import argparse
import re
import shlex
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TypeVar

from support import Cluster, Keyweir, Redis
from support.keyweir import BINARY
from support.process import Server

from . import peers
from .loads import Load
from .measure import Result, Target, measure
from .report import print_results

S = TypeVar("S", bound=Server | Cluster)


class Rig:
    """Whatever it starts is stopped when the area ends."""

    def __init__(self, options: argparse.Namespace, cores: Sequence[int]):
        self.options = options
        self.cores = cores
        self.pin = ["taskset", "-c", str(cores[-1])]
        self._builds: list[Path] = options.keyweir or [BINARY]
        self._running = ExitStack()

    def close(self) -> None:
        self._running.close()

    def keep(self, server: S) -> S:
        self._running.callback(server.close)
        return server

    def redis(self, **options: Any) -> Redis:
        options = {"maxclients": 20000, "tcp_backlog": 4096, **options}
        return self.keep(Redis(**options))

    def cluster(self, replicas: int = 0, **options: Any) -> Cluster:
        return self.keep(Cluster(replicas, **options))

    def keyweir(self, backend: Redis | Cluster | str, policy: str = "", **options: Any) -> Keyweir:
        url = backend if isinstance(backend, str) else backend.url
        options = {"prefix": self.pin, "binary": self._builds[0], **options}
        return self.keep(Keyweir(url, policy, **options))

    def target(self, name: str, backend: Redis | Cluster, proxy: Server | None = None) -> Target:
        """Without a proxy, the load goes straight to Redis."""
        nodes = backend.nodes if isinstance(backend, Cluster) else [backend]
        return Target(name, (proxy or nodes[0]).port, nodes, proxy)

    def field(self, backend: Redis | Cluster, policy: str = "") -> list[Target]:
        """Each build of keyweir, then every peer that can serve this backend, then Redis alone."""
        proxies: dict[str, Server | None] = {}
        for i, binary in enumerate(self._builds):
            name = f"keyweir {i + 1}" if i else "keyweir"
            proxies[name] = self.keyweir(backend, policy, binary=binary)
        if not self.options.no_peers:
            proxies |= {name: self.keep(peer) for name, peer in self._peers(backend).items()}
        if isinstance(backend, Redis):
            proxies["Redis alone"] = None
        return [self.target(name, backend, proxy) for name, proxy in proxies.items()]

    def _peers(self, backend: Redis | Cluster) -> dict[str, Server]:
        found: dict[str, Server] = {}
        if isinstance(backend, Redis):
            found["twemproxy"] = peers.twemproxy(self.pin, backend)
            found["HAProxy"] = peers.haproxy(self.pin, backend)
            for command in self.options.proxy:
                found[Path(shlex.split(command)[0]).name] = peers.other(self.pin, command, backend)
        if self.options.predixy:
            found["predixy"] = peers.predixy(self.pin, self.options.predixy, backend)
        return found

    def fill(self, server: Server, keys: int = 100_000, size: int = 64) -> None:
        """Sets every key that `key:__rand_int__` can name."""
        with server.client() as client:
            for first in range(0, keys, 1000):
                replies = client.pipeline(("SET", f"key:{i:012}", b"x" * size)
                                          for i in range(first, min(first + 1000, keys)))
                assert set(replies) == {"OK"}, set(replies)

    def wants(self, name: str) -> bool:
        """Whether --only lets this load run."""
        return bool(re.search(self.options.only, name, re.IGNORECASE))

    def compare(self, load: Load, targets: Sequence[Target]) -> dict[str, Result]:
        """Measures and prints one load. Returns results by target name; none if not wanted."""
        if not self.wants(load.name):
            return {}
        results = measure(load, targets, self.options.rounds, self.options.seconds)
        print_results(load.name, [target.name for target in targets], results)
        return results
