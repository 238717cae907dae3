"""What the tests of split keys share."""
from support import wait_until

MARK = b":~keyweir~:"
REGISTRY = MARK + b"registry"
RULE = "[rule split]\nmatch = s:*\nbuckets = 8\n"


def as_dict(pairs):
    return pairs if isinstance(pairs, dict) else dict(zip(pairs[::2], pairs[1::2]))


def fields(count, prefix="f"):
    return {f"{prefix}{i}".encode(): f"v{i}".encode() for i in range(count)}


def fill(client, key, content):
    """Writes a dict as a hash, and anything else as a set."""
    is_hash = isinstance(content, dict)
    items = [part for pair in content.items() for part in pair] if is_hash else list(content)
    for at in range(0, len(items), 2000):
        client.call("HSET" if is_hash else "SADD", key, *items[at:at + 2000])


def marker(redis, key):
    """The marker's fields as Redis holds them, or None for a key that is not split."""
    reply = redis.call("EVAL_RO", "return redis.call('TYPE', KEYS[1]).ok == 'stream' and "
                       "redis.call('XREVRANGE', KEYS[1], '+', '-')[1][2]", 1, key)
    return reply and as_dict(reply)


def bucket_count(redis, key):
    """None unless the key is split and at rest."""
    found = marker(redis, key)
    return int(found[b"layout"].split()[3]) if found and b"old" not in found else None


def buckets(redis):
    return redis.call("KEYS", b"*" + MARK + b"*:[0-9]*")


def explanation(client, key, field=None):
    lines = as_dict(client.call("KEYWEIR", "EXPLAIN", key))
    return lines[field.encode()].decode() if field else str(lines)


def job(client, number):
    return {name.decode(): value.decode() if isinstance(value, bytes) else value
            for name, value in as_dict(client.call("KEYWEIR", "JOB", number)).items()}


def wait_for_job(client, number):
    def ended():
        state = job(client, number)
        return state["state"] in ("done", "failed", "cancelled") and state
    return wait_until(ended, "the job")


def run_job(client, *command, state="done"):
    outcome = wait_for_job(client, client.call("KEYWEIR", *command))
    assert outcome["state"] == state, outcome
    return outcome


def split(client, contents, count=8):
    """Writes each key and has it split, whatever its size."""
    for key, content in contents.items():
        fill(client, key, content)
    for number in [client.call("KEYWEIR", "SPLIT", key, "BUCKETS", count) for key in contents]:
        outcome = wait_for_job(client, number)
        assert outcome["state"] == "done", outcome


def wait_for_split(redis, key, count=8):
    wait_until(lambda: bucket_count(redis, key) == count, f"{key!r} to be split")


def sweep(redis):
    """Has the next proxy that asks sweep the db, and waits until one has."""
    began = int(redis.batch([["TIME"], ["HSET", REGISTRY, "sweep", 0]])[0][0])

    def is_over():
        due, now = redis.batch([["HGET", REGISTRY, "sweep"], ["TIME"]])
        # A proxy claims its turn for a minute from a whole second.
        claims = range(1000 * (began + 60), 1000 * (int(now[0]) + 61), 1000)
        return due is None or int(due) and int(due) not in claims
    wait_until(is_over, "a sweep")


def start_slow_move(client, *command):
    """Returns the id of a move that has moved something and is far from its end."""
    number = client.call("KEYWEIR", *command, "PACE", "gentle")
    wait_until(lambda: job(client, number)["done"], "the first batch")
    return number


def scan_all(client, command, key, *options, between=lambda: None):
    cursor, items = b"0", []
    while True:
        cursor, page = client.call(command, *([key] if key else []), cursor, *options)
        assert int(cursor) < 2 ** 53
        items += page
        if cursor == b"0":
            return items
        between()
