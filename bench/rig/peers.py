"""The other proxies, each with one thread."""
import shlex
from collections.abc import Sequence
from pathlib import Path

from support import Certificate, Cluster, Redis, free_port
from support.process import Server


class Peer(Server):
    def start(self, prefix: Sequence[str], command: str, config: str = "") -> "Peer":
        """The command runs in a folder where the file `config` holds that text."""
        (self.folder / "config").write_text(config)
        self.spawn([*prefix, *shlex.split(command)])
        self.wait_for(self.accepts, "listening")
        return self


def twemproxy(prefix: Sequence[str], redis: Redis) -> Peer:
    peer = Peer()
    return peer.start(prefix, f"nutcracker -c config -a 127.0.0.1 -s {free_port()}", f"""
pool:
  listen: {peer.address}
  redis: true
  backlog: 4096
  servers:
   - {redis.address}:1
""")


def haproxy(prefix: Sequence[str], redis: Redis, tls: Certificate | None = None) -> Peer:
    peer = Peer()
    if tls:
        (peer.folder / "pem").write_text(tls.cert.read_text() + tls.key.read_text())
    return peer.start(prefix, "haproxy -db -f config", f"""
global
  nbthread 1
listen redis
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  bind {peer.address} {"ssl crt pem" if tls else ""}
  server redis {redis.address}
""")


def predixy(prefix: Sequence[str], binary: Path, backend: Redis | Cluster) -> Peer:
    if isinstance(backend, Cluster):
        pool = f"ClusterServerPool {{\nServers {{\n+ {backend.nodes[0].address}\n}}\n}}"
    else:
        pool = ("StandaloneServerPool {\nRefreshMethod fixed\n"
                f"Group redis {{\n+ {backend.address}\n}}\n}}")
    peer = Peer()
    return peer.start(prefix, shlex.join([str(binary), "config"]),
                      f"Bind {peer.address}\nWorkerThreads 1\nLogInfoSample 0\n{pool}\n")


def other(prefix: Sequence[str], command: str, redis: Redis) -> Peer:
    peer = Peer()
    return peer.start(prefix, command.format(port=peer.port, backend=redis.port))
