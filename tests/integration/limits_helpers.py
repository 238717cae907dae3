"""What the tests of limits share."""
import re
from dataclasses import dataclass

from support import Error, parse_info, wait_until
from support.keyweir import ROOT

LENGTH = {"hash": "HLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "stream": "XLEN"}
TYPES = list(LENGTH)
STRING_LIMIT = "[defaults]\nmax-value = 10kb\nmax-item = 10kb observe\n"


@dataclass
class Row:
    name: str
    arity: int
    details: str


def command_table():
    text = (ROOT / "protocol/commands/table.def").read_text()
    rows = re.findall(r'^KW_COMMAND\(\w+, "(.+?)", (-?\d+),(.*?)\)$', text, re.M | re.S)
    return {name: Row(name, int(arity), details) for name, arity, details in rows}


def limits(**options):
    lines = [f"{name.replace('_', '-')} = {value}\n" for name, value in options.items()]
    return "[defaults]\n" + "".join(lines)


def add(kind, key, name, value="v"):
    """The command that adds one element."""
    return {"hash": ("HSET", key, name, value), "list": ("RPUSH", key, f"{name}{value}"),
            "set": ("SADD", key, f"{name}{value}"), "zset": ("ZADD", key, 1, f"{name}{value}"),
            "stream": ("XADD", key, "*", name, value)}[kind]


def fill(server, kind, key, count, value="v"):
    with server.client() as direct:
        direct.pipeline(add(kind, key, i, value) for i in range(count))


def refused(reply, what=""):
    return isinstance(reply, Error) and reply.startswith(f"TOOBIG {what}")


def passed(replies):
    """How many were not refused. Any other error fails the test."""
    assert not [reply for reply in replies if isinstance(reply, Error) and not refused(reply)]
    return sum(not refused(reply) for reply in replies)


def metric(proxy, name):
    with proxy.client() as client:
        return int(parse_info(client.call("KEYWEIR", "INFO"))[name])


def listed(proxy, command):
    """BIGKEYS or REJECTS, by key."""
    with proxy.client(protocol=3) as client:
        return {entry[b"key"]: entry for entry in client.call("KEYWEIR", command)}


def wait_for_big_key(proxy, key):
    wait_until(lambda: key in listed(proxy, "BIGKEYS"), f"{key} among the big keys")
    return listed(proxy, "BIGKEYS")[key]
