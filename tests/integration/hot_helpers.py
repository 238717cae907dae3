"""Making keys hot, and seeing what the proxy does about them."""
from support import wait_until

SERVED = {"cache": "cached_reads", "copies": "copy_reads", "replicas": "replica_reads"}
COPIES = "*~keyweir~:copy:*"


def hot_policy(action="auto", more="", window="20s"):
    """A few dozen reads make a key hot, and it stays so for the window."""
    return f"[defaults]\nhot-qps = 2\nhot-window = {window}\nhot-action = {action}\n{more}\n"


def counter(client, name):
    return int(client.call("KEYWEIR", "INFO", "hotkeys").split(f"\n{name}:".encode())[1].split()[0])


def explain(client, key):
    facts = client.call("KEYWEIR", "EXPLAIN", key)
    return {name.decode(): value.decode() for name, value in zip(facts[::2], facts[1::2])}


def hotkeys(proxy, *arguments):
    with proxy.client(protocol=3) as client:
        return client.call("KEYWEIR", "HOTKEYS", *arguments)


def read_until(client, read, condition, what):
    def attempt():
        client.pipeline([read] * 20)
        return condition()
    return wait_until(attempt, what)


def relieve(client, action, *read, admin=None):
    """Reads until the offload answers this client."""
    def is_served():
        before = counter(admin or client, SERVED[action])
        client.pipeline([read])
        return counter(admin or client, SERVED[action]) > before
    read_until(client, read, is_served, f"{action} for {read}")


def read_until_reason(client, text, *read):
    """Reads until EXPLAIN gives this reason, and returns the relief that it names."""
    def relief():
        facts = explain(client, read[1])
        return text in facts["relief_reason"] and facts["relief"]
    return read_until(client, read, relief, text)
