"""Direct clients touch what keyweir stores, and a limited login forges it.

Every blow meets keys of both types, at rest and in each kind of move. A whole read gives the key
exactly or what the blow allows, never a part, and other keys stay exact.
"""
import random

import pytest

from split_helpers import MARK, REGISTRY, fields, wait_for_job
from split_model import (AGENDA, DEADLINE, NEVER, SCALE, SEED, Planted, assert_exact, back_out,
                         code, list_keys, look, members, sweep_once, write)
from support import wait_until

pytestmark = pytest.mark.versions

OWN = {"hash": {b"own": b"v"}, "set": {b"own"}}
LAYOUTS = [[5], [5, 0], [8, 3], [0, 4]]


class Stage:
    def __init__(self, redis, new_proxy):
        self.redis, self.dice = redis, random.Random(SEED)
        self.victims, self.bystanders = self.plant("victim"), self.plant("bystander")
        list_keys(redis, [each.key for each in self.victims + self.bystanders])
        self.proxy = new_proxy()
        self.client = self.proxy.client()
        self.check(self.victims)

    def plant(self, name):
        return [Planted(self.redis, f"{{{name}}}{make.__name__}{at}",
                        make(self.dice.randrange(20, 60)), *layout, deadline=DEADLINE)
                for make in (fields, members) for at, layout in enumerate(LAYOUTS * SCALE)]

    def check(self, keys=(), client=None):
        """Writes to these and to the bystanders, and requires them to be exact."""
        for each in [*keys, *self.bystanders]:
            user = client if client and each in keys else self.client
            name = b"new%d" % len(each.content)
            added = {name: b"v"} if each.kind == "hash" else {name}
            assert user.call(*write(each.key, added)) == 1
            each.content = each.content | added
            assert_exact(user, each.key, each.content, each.deadline)

    def sweep(self):
        sweep_once(self.redis)

    def read(self, victim, client=None):
        """What a whole read gives: "exact", "absent" or an error's code."""
        found = look(client or self.client, victim.key, victim.kind)[0]
        assert code(found) or not found or found == victim.content, f"a part of {victim.key}"
        return code(found) or ("exact" if found else "absent")

    def job(self, *command):
        return wait_for_job(self.client, self.client.call("KEYWEIR", *command))

    def end(self):
        """All keys are exact, stay so through a sweep, and can be merged."""
        self.check(self.victims)
        self.sweep()
        self.check(self.victims)
        back_out(self.proxy, self.redis)
        for each in self.victims + self.bystanders:
            assert_exact(self.redis.client(), each.key, each.content, each.deadline)


@pytest.fixture
def stage(redis, new_proxy):
    return Stage(redis, new_proxy)


def aim(blow, name):
    """The blow's commands, with the name for `@`."""
    return [[word.encode().replace(b"@", name) for word in command.split()]
            for command in blow.split(";")]


@pytest.mark.parametrize("blow, meanwhile", [
    ("DEL @", "absent"), ("PEXPIREAT @ 1", "absent"), ("SET @ v", "WRONGTYPE"),
    ("DEL @; RPUSH @ v", "WRONGTYPE")])
def test_a_marker_that_is_gone_comes_back_by_repair(stage, blow, meanwhile):
    for victim in stage.victims:
        stage.redis.batch(aim(blow, victim.key))
    for _ in range(2):
        assert {stage.read(victim) for victim in stage.victims} == {meanwhile}
        stage.sweep()
        stage.check()
    for victim in stage.victims:
        stage.client.call("DEL", victim.key)
        assert stage.job("REPAIR", victim.key)["state"] == "done"
    stage.end()


@pytest.mark.parametrize("blow", [
    "XTRIM @ MAXLEN 0", "XADD @ * f v", "XADD @ MAXLEN 1 * f v", "XADD @ * :~keyweir~: 1 count x",
    "XTRIM @ MAXLEN 0; XADD @ * f v; XTRIM @ MAXLEN 0"])
def test_a_marker_that_is_overwritten_comes_back_by_itself(stage, blow):
    for victim in stage.victims:
        stage.redis.batch(aim(blow, victim.key))
        assert stage.read(victim) in ("WRONGTYPE", "exact")
    stage.sweep()
    wait_until(lambda: all(stage.read(victim) == "exact" for victim in stage.victims), "markers")
    stage.end()


@pytest.mark.parametrize("blow", ["RENAME @ @2", "RENAME @ @1; RENAME @1 @2", "COPY @ @2; DEL @"])
def test_a_marker_under_a_new_name_takes_the_key_along(stage, blow):
    for victim in stage.victims:
        stage.redis.batch(aim(blow, victim.key))
        assert stage.read(victim) == "absent"
        victim.key += b"2"
    stage.end()


@pytest.mark.parametrize("ending", [["DEL"], ["PEXPIREAT", 1], ["SET", "v"], ["EXISTS"]])
def test_a_copy_of_a_marker_reaches_nothing(stage, ending):
    for victim in stage.victims:
        stage.redis.call("COPY", victim.key, victim.key + b"2")
        assert code(look(stage.client, victim.key + b"2", victim.kind)[0]) == "UNSUPPORTED"
    stage.sweep()
    for victim in stage.victims:
        stage.client.call(ending[0], victim.key + b"2", *ending[1:])
    stage.check(stage.victims)
    stage.redis.call("DEL", *(victim.key + b"2" for victim in stage.victims))
    stage.end()


def test_buckets_follow_a_marker_to_another_db(stage, new_proxy):
    there = stage.proxy.client()
    there.call("SELECT", 1)
    for victim in stage.victims:
        stage.redis.call("MOVE", victim.key, 1)
        assert stage.read(victim) == "absent" and stage.read(victim, there) in ("DAMAGED", "exact")
    stage.sweep()
    wait_until(lambda: not stage.redis.call("KEYS", "{victim}*"), "the buckets to go")
    stage.redis.call("SELECT", 1)
    list_keys(stage.redis, [])
    new_proxy()  # looks for registries at once
    stage.sweep()
    wait_until(lambda: all(stage.read(each, there) == "exact" for each in stage.victims),
               "a sweep there to find them whole")
    stage.check(stage.victims, there)


@pytest.mark.parametrize("blow", [
    "DEL @", "RENAME @ elsewhere", "MOVE @ 1", "SET @ v", "DEL @; RPUSH @ v", "PEXPIREAT @ 1",
    "one element"])
def test_a_lost_bucket_is_an_error_until_it_is_back(stage, blow):
    taken = []
    for victim in stage.victims:
        bucket, names = stage.dice.choice(sorted(victim.buckets.items()))
        taken.append([["DEL", bucket], ["RESTORE", bucket, 0, stage.redis.call("DUMP", bucket)]])
        one = [["HDEL" if victim.kind == "hash" else "SREM", bucket, names[0]]]
        stage.redis.batch(one if blow == "one element" else aim(blow, bucket))
    for _ in range(2):
        assert {stage.read(victim) for victim in stage.victims} == {"DAMAGED"}
        stage.sweep()
        stage.check()
    for victim, commands in zip(stage.victims, taken):
        assert code(stage.client.error("RENAME", victim.key, "other")) == "DAMAGED"
        stage.redis.batch([*commands, ["SELECT", 1], ["FLUSHDB"], ["SELECT", 0]])
        assert stage.job("REPAIR", victim.key)["state"] == "done"
    stage.end()


ANY_HASH = ["DEL @", "SET @ v", "RENAME @ elsewhere", "MOVE @ 1", "COPY @ @0 REPLACE"]


@pytest.mark.parametrize("blow", [
    *ANY_HASH, "HSET @ ended 1", "HSET @ deadline 1", "HSET @ orphaned 1", "HSET @ key other",
    "HSET @ token x layout x old x deadline x", "HDEL @ key token"])
def test_a_live_key_needs_no_owner_record(stage, blow):
    for victim in stage.victims:
        stage.redis.batch(aim(blow, victim.prefix + b"owner"))
        stage.redis.call("ZADD", AGENDA, 1, chore(victim.key, victim.prefix, 8))
    wait_until(lambda: not stage.redis.call("ZCOUNT", AGENDA, 1, 1), "the agenda to be read")
    stage.end()


@pytest.mark.parametrize("blow", [
    *ANY_HASH[:4], "HSET @ tag x", "HSET @ position 1", "HSET @ position 3", "HSET @ position 99",
    "HSET @ position -1", "HSET @ position 0 cursor x", "HSET @ owner other",
    "HSET @ moved x total x old-sizing x"])
def test_a_move_needs_no_job_hash(stage, blow):
    for victim in stage.victims:
        name = victim.stem + b"job"
        if stage.redis.call("EXISTS", name):
            stage.redis.batch([["HSET", name, "paused", 0], *aim(blow, name)])
    stage.end()


@pytest.mark.parametrize("name", [REGISTRY, AGENDA], ids=["registry", "agenda"])
@pytest.mark.parametrize("blow", ANY_HASH[:4])
def test_keys_need_no_registry_or_agenda(stage, new_proxy, name, blow):
    stage.redis.call("ZADD", AGENDA, NEVER, "x")
    stage.redis.batch(aim(blow, name))
    stage.check(stage.victims)
    stage.client = new_proxy().client()
    stage.check(stage.victims)
    stage.redis.call("DEL", name)
    list_keys(stage.redis, [])
    new_proxy()  # looks for registries at once
    stage.end()


def chore(key, prefix, buckets):
    return b"1 %d %d %s%s" % (buckets, len(key), key, prefix)


def forge(dice, key, victim, way):
    """What a login with rights to `key` alone can write to get at the victim's buckets."""
    own, kind = key + MARK + b"c" * 16 + b":", victim.kind.encode()
    theirs = dice.choice([victim.prefix] * 4 + [victim.old_prefix, victim.prefix + b"1"])
    count, token = dice.choice([0, 1, 5, 8]), b"0" * 16
    layout, old = dice.choice([(theirs, None), (own, theirs), (theirs, own)])
    layout, old = b"%s 7 1 %d %s" % (kind, count or 5, layout), old and b"%d %s" % (count, old)
    marker = [MARK, 1, "count", dice.choice([1, len(victim.content)]), "layout", layout,
              *(["old", old] if old else [])]
    groups = [["XGROUP", "CREATE", key, token + b" " + each, 0] for each in (own, theirs)]
    record = ["HSET", own + b"owner", "version", 1, "key", key, "token", token, "layout", layout,
              "old", old or "", "deadline", -1]
    bucket = write(own + b"0", OWN[victim.kind])
    return {
        "marker": [["XADD", key, "*", *marker], *groups, record, bucket],
        "record of an emptied marker": [["XADD", key, "MAXLEN", 0, "*", "f", "v"], *groups, record,
                                        bucket],
        "record of an orphan": [record, bucket],
        "record of the victim": [[*record, "key", victim.key, "ended", 1], bucket],
        "agenda": [["ZADD", AGENDA, 1, chore(name, prefix, count)]
                   for name in (key, victim.key) for prefix in (theirs, b"")] +
                  [["ZADD", AGENDA, 1, junk] for junk in (b"", b"1 8 999 x", b"1 -1 0 ", b"2 x")],
    }[way]


@pytest.mark.parametrize("victims", ["live", "orphaned"])
@pytest.mark.parametrize("way", ["marker", "record of an emptied marker", "record of an orphan",
                                 "record of the victim", "agenda"])
def test_forgeries_reach_nothing(stage, way, victims):
    stage.redis.call("ACL", "SETUSER", "app", "on", ">p", "+@all", "~{app}*", b"~" + AGENDA)
    direct, app, forged = stage.redis.client(), stage.proxy.client(), []
    for each in (direct, app):
        each.call("AUTH", "app", "p")
    for victim in stage.victims:
        if victims == "orphaned":
            stage.redis.call("DEL", victim.key)
        for _ in range(3):
            forged.append((b"{app}%d" % len(forged), victim))
            replies = direct.pipeline(forge(stage.dice, *forged[-1], way))
            assert not any(map(code, replies)), replies
    stage.redis.call("ACL", "SETUSER", "app", "-@scripting")
    stage.sweep()
    wait_until(lambda: not [each for each in stage.redis.call("ZRANGE", AGENDA, 1, 1, "BYSCORE")
                            if each.endswith(b"a:")], "the agenda to be read")
    for key, victim in forged:
        if way == "record of an orphan":
            stage.job("REPAIR", key)
        for client in (app, stage.client):
            found = look(client, key, victim.kind)[0]
            assert code(found) in ("WRONGTYPE", "UNSUPPORTED") or not found or (
                found == OWN[victim.kind]), (key, found)
        app.pipeline([write(key, victim.part(list(victim.content)[:1])), ["DEL", key]])
    stage.sweep()
    for victim in stage.victims if victims == "orphaned" else []:
        assert stage.job("REPAIR", victim.key)["state"] == "done"
    stage.end()
