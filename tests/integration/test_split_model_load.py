"""Random commands meet shared batches, long stalls, full memory and eviction."""
import random
import re
import threading
import time

import pytest

from split_helpers import MARK, REGISTRY, fields, wait_for_job
from split_model import (DEADLINE, NEED_PLAIN_KEYS, SCALE, SEED, Commands, Planted, ask,
                         assert_same, back_out, by_command, code, content_of, follow, hear,
                         list_keys, plant_at_random, send, take_command, write)

pytestmark = pytest.mark.versions

LOGINS = {"full": ["~*"], "scriptless": ["~*", "-@scripting"], "limited": ["~{*"]}


def keys_of(tag):
    return [f"{{{tag}}}{name}" for name in ("ah", "bh", "as", "bs")]


def log_in(server, login, protocol):
    client = server.client(protocol)
    client.call("AUTH", login, "p")
    return client


def most_clients_in_a_script(relay):
    most = 0
    for link in relay.links:
        for piece in re.split(rb"(?=\*\d+\r\n\$\d+\r\nEVAL)", bytes(link.requests))[1:]:
            words = (take_command(piece) or [[]])[0]
            most = max(most, len(set(re.findall(rb"\{\d+-(\d+)\}", b" ".join(words)))))
    return most


def test_clients_that_share_a_batch(redis, new_redis, new_relay, new_proxy):
    """Every reply is plain Redis's. Each client has its own keys, and its own part of a shared one.

    The proxy is stopped while they send, so that it finds all their commands in one turn.
    """
    dice, twin, relay = random.Random(SEED), new_redis(), new_relay(redis)
    epochs, version = range(10 * SCALE), twin.version
    logins = ["full"] * 5 + ["scriptless"] * 3 + ["limited"]
    for server in (redis, twin):
        for login, rights in LOGINS.items():
            server.call("ACL", "SETUSER", login, "on", ">p", "+@all", *rights)
    list_keys(redis, [key for epoch in epochs for who in ["all", *range(len(logins))]
                      for key in keys_of(f"{epoch}-{who}")])
    proxy = new_proxy("[rule all]\nmatch = {*\nbuckets = 5\n", relay)

    def some_commands(commands, who, shared):
        own = [f"{who}-{dice.randrange(4)}" for _ in range(2)]
        makers = [commands.hash, commands.set, commands.spoiled, commands.harmless,
                  commands.drastic, lambda: dice.choice([
                      ["HSET", shared, own[0], "x", own[1], 1], ["HINCRBY", shared, own[0], 1],
                      ["HDEL", shared, *own], ["HMGET", shared, *own], ["SADD", shared, *own]])]
        chosen = [make() for make in dice.choices(makers, [6, 5, 8, 1, 0.5, 4],
                                                  k=dice.choice([1, 2, 8]))]
        if dice.random() < 0.2:  # a key changes its type within the batch
            key = dice.choice(commands.keys)
            uses = [["SADD", key, "a"], ["HINCRBY", key, "n", 1], ["HSET", key, "f", "v"]]
            chosen = [*[["DEL", key]] * dice.randrange(2), *dice.sample(uses, 3), *chosen]
        return [["MULTI"], *chosen, ["EXEC"]] if dice.random() < 0.1 else chosen

    for epoch in epochs:
        shared, users, protocol = keys_of(f"{epoch}-all")[0], [], dice.choice([2, 3])
        plant_at_random(dice, redis, twin, shared)
        for who, login in enumerate(logins):
            keys = keys_of(f"{epoch}-{who}")
            for key in dice.sample(keys, dice.choice([3, 4])):
                plant_at_random(dice, redis, twin, key, dice.random() < 0.85)
            users.append((log_in(proxy, login, protocol), log_in(twin, login, protocol),
                          Commands(dice.random(), version, keys)))
        for _ in range(6):
            rounds = [some_commands(user[2], who, shared) for who, user in enumerate(users)]
            with proxy.paused():
                for (client, _, _), sent in zip(users, rounds):
                    send(client, sent)
            for (client, plain, _), sent in zip(users, rounds):
                follow(plain, sent, hear(client, sent), lambda *_: False)
        for client, plain, commands in users:
            assert_same(client, plain, [*commands.keys, shared])
            client.close()
            plain.close()
    assert most_clients_in_a_script(relay) >= 3
    back_out(proxy, redis)
    assert_same(redis.client(), twin.client(), twin.call("KEYS", "*"))


class Late:
    """A proxy of its own whose requests stop on their way, from the first that is a client's on.

    What it has asked until then, the registry and the fences, is so out of date when they arrive.
    """

    def __init__(self, redis, new_relay, new_proxy, cleanup):
        self.relay, self.tag = new_relay(redis), None
        self.held, self.lock = threading.Event(), threading.Lock()
        self.relay.on_request = by_command(self.hold)
        self.proxy = new_proxy("", self.relay)
        cleanup.callback(self.release)

    def hold(self, link, words):
        data = b" ".join(words)
        is_preamble = re.search(b"--%s(prepare|rights)" % MARK, data)
        with self.lock:
            if self.tag and (self.held.is_set() or self.tag in data and not is_preamble):
                link.hold_requests()
                self.held.set()
        return words

    def send(self, tag, commands):
        self.client = self.proxy.client()
        self.held.clear()
        self.tag = b"{%s}" % tag.encode()
        send(self.client, commands)
        assert self.held.wait(30)

    def release(self):
        with self.lock:
            self.tag = None
            self.relay.release()


def test_requests_that_outlast_every_lease_and_fence(redis, new_redis, new_relay, new_proxy,
                                                     cleanup):
    """A late command is exact, or it fails and changes nothing.

    It may fail only on a key that was plain when it was sent: with TRYAGAIN, or with WRONGTYPE
    if it is inside MULTI or has no split form. Inside MULTI, TYPE may say "stream" of such a key.
    """
    dice, twin = random.Random(SEED), new_redis()
    plain, version = twin.client(), twin.version
    tags = [[f"{epoch}-{who}" for who in range(16)] for epoch in range(2 * SCALE)]
    listed = {key for row in tags for tag in row for key in keys_of(tag) if dice.random() < 0.6}
    list_keys(redis, sorted(listed))
    mover = new_proxy()
    admin, lates = mover.client(), [Late(redis, new_relay, new_proxy, cleanup) for _ in tags[0]]

    def move(keys):
        goals = [["MERGE"], *(["SPLIT", "BUCKETS", count, "FORCE"] for count in (1, 3, 40))]
        numbers = [admin.call("KEYWEIR", goal[0], key, *goal[1:])
                   for key in keys for goal in [dice.choice(goals)]]
        return [wait_for_job(admin, number)["state"] for number in numbers].count("done")

    for row in tags:
        rounds, were_split = [], set()
        for late, tag in zip(lates, row):
            keys = keys_of(tag)
            for key in keys:
                were_split |= {key} if key in listed and dice.random() < 0.6 else set()
                plant_at_random(dice, redis, twin, key, key in were_split)
            commands = Commands(dice.random(), version, keys)
            makers = [commands.hash, commands.set, commands.harmless, commands.drastic]
            sent = [dice.choice([["HSET", keys[0], "late", 1], ["RENAME", *keys[:2]],
                                 ["COPY", *keys[2:], "REPLACE"], ["SADD", keys[2], "late"]]),
                    *(make() for make in dice.choices(makers, [5, 4, 2, 2], k=dice.randrange(9)))]
            # Stream commands look for a marker only on a key that is listed.
            sent = [each for each in sent if each[0] != "XLEN" or each[1] in listed]
            rounds.append([["MULTI"], *sent, ["EXEC"]] if dice.random() < 0.3 else sent)
            late.send(tag, rounds[-1])
        outlasted = time.monotonic() + 1.1
        keys = [key for tag in row for key in keys_of(tag)]
        assert move(keys) > len(keys) / 2
        for tag in dice.sample(row, 5):
            first, second = dice.choice([keys_of(tag)[:2], keys_of(tag)[2:]])
            swap = [["RENAME", first, "spare"], ["RENAME", second, first],
                    ["RENAME", "spare", second]]
            assert admin.pipeline(swap) == plain.pipeline(swap)
        move(dice.sample(keys, len(keys) // 2))
        time.sleep(max(outlasted - time.monotonic(), 0))

        for late, tag, sent in zip(lates, row, rounds):
            merged = {word for each in sent if each[0] in NEED_PLAIN_KEYS for word in each}

            def excused(command, error, queued):
                was_plain = set(command) & set(keys_of(tag)) - (were_split - merged)
                return was_plain and {"TRYAGAIN": True, "stream": queued, "WRONGTYPE":
                                      queued or command[0] in NEED_PLAIN_KEYS}.get(error)
            late.release()
            replies = hear(late.client, sent)
            print(f"{sent!s:.2000} gave {replies!s:.2000}")
            follow(plain, sent, replies, excused)
            assert_same(admin, plain, keys_of(tag))
    for late in lates:
        late.proxy.stop()
    back_out(mover, redis)
    assert_same(redis.client(), plain, twin.call("KEYS", "*"))


def test_memory_that_fills_at_random_moments(redis, new_redis, new_proxy):
    """Every reply is that of a plain Redis that is as full, but a merge for a command gets OOM.

    Of a transaction that is refused for want of memory, only EXEC's reply is compared.
    """
    dice, twin, epochs = random.Random(SEED), new_redis(), range(20 * SCALE)
    list_keys(redis, [key for epoch in epochs for key in keys_of(epoch)])
    proxy, version = new_proxy(), twin.version
    admin, pairs = proxy.client(), [(proxy.client(each), twin.client(each)) for each in (2, 3)]
    for epoch in epochs:
        commands, full, numbers = Commands(dice.random(), version, keys_of(epoch)), False, []
        for key in commands.keys:
            plant_at_random(dice, redis, twin, key)
        for _ in range(40):
            if dice.random() < 0.2:
                full = not full
                for server in (redis, twin):
                    server.call("CONFIG", "SET", "maxmemory", int(full))
            if dice.random() < 0.15:
                verb, *goal = dice.choice([["MERGE"], ["SPLIT", "BUCKETS", 9, "FORCE"]])
                numbers.append(admin.call("KEYWEIR", verb, dice.choice(commands.keys), *goal))
            client, plain = dice.choice(pairs)
            sent = [commands.drastic()] if dice.random() < 0.05 else commands.round()
            replies, merges = ask(client, sent), any(each[0] in NEED_PLAIN_KEYS for each in sent)
            if full and not merges and "EXECABORT" in str(replies[-1]):
                assert replies[-1] == ask(plain, sent)[-1], sent
            else:
                follow(plain, sent, replies, lambda command, error, _:
                       full and error == "OOM" and command[0] in NEED_PLAIN_KEYS)
        assert_same(*pairs[0], commands.keys)
        for server in (redis, twin):
            server.call("CONFIG", "SET", "maxmemory", 0)
    for number in numbers:
        wait_for_job(admin, number)
    back_out(proxy, redis)
    assert_same(redis.client(), twin.client(), twin.call("KEYS", "*"))


class History:
    """The acknowledged writes to a hash since it was last seen to be evicted."""

    def __init__(self, key, content):
        self.key, self.writes, self.count = key, [content], 0
        self.evictable = False

    def add(self, client):
        self.count += 1
        content = fields(5, f"w{self.count}-")
        reply = client.pipeline([write(self.key, content)])[0]
        if code(reply) != "OOM":
            assert reply == len(content), (self.key, reply)
            self.writes.append(content)

    def check(self, client, may_be_damaged):
        """Returns whether it could be read."""
        found = content_of("hash", client.pipeline([["HGETALL", self.key]])[0])
        if may_be_damaged and code(found) == "DAMAGED":
            return False
        assert not code(found), (self.key, found)
        while self.evictable and self.writes and not self.writes[0].keys() & found.keys():
            del self.writes[0]
        expected = {name: value for each in self.writes for name, value in each.items()}
        is_whole = found == expected
        assert is_whole, f"{self.key} has {len(found)} of {len(expected)} fields"
        return True


@pytest.mark.parametrize("policy", ["noeviction", "volatile-lru", "volatile-random", "volatile-ttl",
                                    "allkeys-lru", "allkeys-lfu", "allkeys-random"])
def test_eviction_that_arrives_at_random_moments(redis, new_proxy, policy):
    """A hash holds every write since it was last evicted whole, if the policy allows that at all.

    A write may get OOM. Only where buckets can be evicted may a read get DAMAGED.
    """
    dice, takes_buckets = random.Random(SEED + policy), policy.startswith("allkeys")
    rows = [[f"{{{epoch}}}{number}" for number in range(6)] for epoch in range(3 * SCALE)]
    list_keys(redis, [key for keys in rows for key in keys])
    proxy, direct = new_proxy(), redis.client()
    client = proxy.client()
    for keys in rows:
        list_keys(redis, [key for keys in rows for key in keys])
        histories, expiring = [], keys[::2]
        for key in keys:
            content = {name: value * 10 for name, value in fields(500).items()}
            Planted(redis, key, content, *dice.choice([[8], [40], [16, 4]]),
                    deadline=DEADLINE if key in expiring else -1, paused=False)
            histories.append(History(key, content))
        arrival = dice.randrange(15)
        for step in range(60):
            if step == arrival or step > arrival and dice.random() < 0.08:
                cap = int(redis.info("memory")["used_memory"])
                cap += dice.choice([-60_000, -5000, 30_000, 300_000])
                redis.call("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", cap)
                direct.pipeline([["HSET", REGISTRY, "sweep", 0]])
                for each in histories:
                    each.evictable = takes_buckets or each.key in expiring and "volatile" in policy
            history, action = dice.choice(histories), dice.random()
            if action < 0.1:
                verb, *goal = dice.choice([["MERGE"], ["SPLIT", "BUCKETS", 20]])
                client.pipeline([["KEYWEIR", verb, history.key, *goal]])
            elif action < 0.7:
                history.add(client)
            else:
                history.check(client, takes_buckets and history.evictable)
        redis.call("CONFIG", "SET", "maxmemory", 0)
        for history in histories:
            history.check(client, takes_buckets)
            client.call("DEL", history.key)
    back_out(proxy, redis)
