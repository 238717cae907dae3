"""Real servers, a raw client and a faulty network, for the tests, the benchmarks and the demo."""
from .cluster import Cluster, key_slot
from .keyweir import Keyweir, run_cli
from .process import free_port, wait_until
from .redis import Redis
from .relay import Link, Relay
from .resp import Client, Error, Push, ReplyError, encode, parse_info
from .sentinel import Sentinels
from .tls import Authority, Certificate

__all__ = [
    "Authority", "Certificate", "Client", "Cluster", "Error", "Keyweir", "Link", "Push", "Redis",
    "Relay", "ReplyError", "Sentinels", "encode", "free_port", "key_slot", "parse_info", "run_cli",
    "wait_until",
]
