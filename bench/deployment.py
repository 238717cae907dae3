"""In front of a Cluster, and with TLS on either side."""
from dataclasses import replace

from basic import LOADS
from rig import Repeat, Rig, Target, peers
from support import Authority, free_port

NAMES = ["GET, no pipeline", "GET, depth 16", "SET, depth 16", "MGET of 20, depth 4"]


def compare(rig: Rig, title: str, targets: list[Target]) -> None:
    for load in LOADS:
        if load.name in NAMES:
            rig.compare(replace(load, name=f"{title}: {load.name}"), targets)


def cluster(rig: Rig) -> None:
    targets = rig.field(rig.cluster())
    assert targets[0].proxy
    rig.fill(targets[0].proxy)
    compare(rig, "Cluster", targets)


def tls(rig: Rig) -> None:
    certificate = Authority(rig.redis().folder).issue("server")
    redis, port = rig.redis(tls=certificate), free_port()
    rig.fill(redis)
    front = rig.keyweir(redis, f"""
        [proxy]
        tls-listen = 127.0.0.1:{port}
        tls-cert = {certificate.cert}
        tls-key = {certificate.key}
    """)
    haproxy = rig.keep(peers.haproxy(rig.pin, redis, certificate))
    targets = [Target("keyweir", port, [redis], front, tls=True),
               Target("HAProxy", haproxy.port, [redis], haproxy, tls=True),
               Target("Redis alone", redis.tls_port, [redis], tls=True)]
    compare(rig, "TLS from clients", targets)
    rig.compare(Repeat("TLS from clients: a connection each", "GET key:__rand_int__",
                       reconnects=True), targets)
    back = rig.keyweir(redis.tls_url, f"[backend]\ntls-ca = {certificate.ca}\n")
    compare(rig, "TLS to Redis",
            [rig.target("plain", redis, front), rig.target("TLS", redis, back)])


def run(rig: Rig) -> None:
    cluster(rig)
    tls(rig)
