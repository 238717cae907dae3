"""What a trim must leave: scores that are no times, entries that groups need, and split keys."""
import re
import time

import pytest
from bigkeys_helpers import build, cli, content, hidden, refusal
from split_helpers import MARK, as_dict, run_job, wait_for_job
from support import wait_until

pytestmark = pytest.mark.versions
LAST_ID = f"{2 ** 64 - 1}-{2 ** 64 - 1}"


def rounds(proxy, count=1):
    """Waits for that many runs of the schedule, and returns them."""
    client = proxy.client()

    def ended():
        jobs = [job for job in map(as_dict, client.call("KEYWEIR", "JOBS"))
                if job[b"kind"] == b"trim-rule" and job[b"state"] != b"running"]
        return len(jobs) >= count and jobs
    return wait_until(ended, "the scheduled trims")


def read_by_group(redis, key, count, acknowledged, group="g"):
    redis.call("XGROUP", "CREATE", key, group, 0)
    (_, entries), = redis.call("XREADGROUP", "GROUP", group, "c", "COUNT", count,
                               "STREAMS", key, ">")
    redis.batch([("XACK", key, group, entry[0]) for entry in entries[:acknowledged]])


@pytest.mark.parametrize("heading", ["[rule r]\nmatch = *", "[defaults]"])
def test_a_policy_without_a_unit_warns_and_trims_no_sorted_set_by_age(redis, new_proxy, heading):
    redis.call("GEOADD", "geo", -70, -30, "a")
    redis.call("ZADD", "snowflakes", 1.1e18, "a")
    redis.call("ZADD", "counters", 10 ** 9, "a")
    redis.batch([("XADD", "numbered", "7-0", "f", "v"), ("XADD", "timed", 10 ** 12, "f", "v")])
    proxy = new_proxy(f"{heading}\ntrim-age = 30d")
    rounds(proxy)
    assert [redis.call("ZCARD", key) for key in ["geo", "snowflakes", "counters"]] == [1, 1, 1]
    assert (redis.call("XLEN", "numbered"), redis.call("XLEN", "timed")) == (1, 0)
    assert proxy.log.count("without trim-unit, trim-age leaves sorted sets alone") == 1
    assert re.search("key=geo .* without --unit or trim-unit", proxy.log)
    assert re.search("key=numbered .* no Unix time", proxy.log)


def test_a_rule_gives_the_unit_and_each_trim_is_logged(redis, new_proxy):
    redis.call("ZADD", b"t:\n\xff x=y", 10 ** 12, "old", time.time() * 1000, "new")
    proxy = new_proxy("[rule times]\nmatch = t:*\ntrim-age = 1d\ntrim-unit = ms\ntrim-every = 300d")
    rounds(proxy)
    assert redis.call("ZRANGE", b"t:\n\xff x=y", 0, -1) == [b"new"]
    assert r"key=t:\x0a\xff\x20x\x3dy db=0 rule=times removed=1 length=2" in proxy.log
    assert "trim-unit" not in proxy.log

    redis.call("ZADD", "t:later", time.time(), "now")
    dry = ["trim", "t:later", "--older-than", "1d", "--dry-run"]
    assert cli(proxy, *dry)["would_remove"] == 1
    assert cli(proxy, *dry, "--unit", "s")["would_remove"] == 0
    assert "s, ms, us or ns" in refusal(proxy, *dry, "--unit", "h", status=2)
    assert "UNIT takes" in proxy.client().error("KEYWEIR", "TRIM", "k", "AGE", "1d", "UNIT", "")


def test_keys_left_alone_do_not_flood_the_log(redis, new_proxy):
    redis.batch([("SET", f"k{i}", 1) for i in range(50)])
    build(redis, "stream", "stream", 5)
    redis.call("XGROUP", "CREATE", "stream", "g\n", 0)
    proxy = new_proxy("[defaults]\ntrim-length = 1\ntrim-every = 1s")
    assert [job[b"left_alone"] for job in rounds(proxy, 2)[:2]] == [51, 51]
    assert proxy.log.count("only lists") == 10 and proxy.log.count("40 more keys") == 1
    assert proxy.log.count(r"group 'g\x0a'") == 1


@pytest.mark.parametrize("flags", [["--keep", 10], ["--below", 10 ** 12 + 2991],
                                   ["--older-than", "1d", "--keep", 10]])
@pytest.mark.parametrize("read", [100, 3000])
def test_entries_that_a_group_needs_go_only_by_force(redis, proxy, tmp_path, flags, read):
    redis.batch([("XADD", "s", 10 ** 12 + i if i <= 2990 else "*", "f", i) for i in range(1, 3001)])
    read_by_group(redis, "s", read, 100)
    dry = cli(proxy, "trim", "s", *flags, "--dry-run")
    assert (dry["would_remove"], dry["needed_by_groups"]) == (2990, 2890)
    assert "group 'g'" in dry["message"] and "--force" in dry["message"]
    for more in [[], ["--save", tmp_path / "f"], ["--snapshot", tmp_path / "f"]]:
        assert "--force" in refusal(proxy, "trim", "s", *flags, *more)
    assert redis.call("XLEN", "s") == 3000 and not (tmp_path / "f").exists()
    assert cli(proxy, "trim", "s", *flags, "--force", "--save", tmp_path / "f")["removed"] == 2990


def test_entries_that_no_group_needs_go_unforced(redis, proxy):
    build(redis, "s", "stream", 300)
    redis.call("XADD", "s", LAST_ID, "f", "v")
    read_by_group(redis, "s", 301, 0)
    redis.call("XDEL", "s", "1-0", "50-0")  # these two stay pending
    redis.call("XACK", "s", "g", *[f"{i}-0" for i in range(2, 201) if i != 50])
    assert "--force" in refusal(proxy, "trim", "s", "--keep", 100)
    assert "--force" in refusal(proxy, "trim", "s", "--keep", 0)
    assert cli(proxy, "trim", "s", "--keep", 101)["removed"] == 198


@pytest.mark.parametrize("step, flags", [(b"cut stream", []), (b"drop stream", ["--save"])])
def test_a_group_that_appears_meanwhile_stops_the_trim(redis, new_relay, new_proxy, tmp_path, step,
                                                       flags):
    def create_group(_, data):
        if step in data and not direct.call("XINFO", "GROUPS", "s"):
            direct.call("XGROUP", "CREATE", "s", "late", "3-0")
        return data
    build(redis, "s", "stream", 1000)
    direct, relay = redis.client(), new_relay(redis)
    relay.on_request = create_group
    flags = flags and [*flags, tmp_path / "f"]
    said = refusal(new_proxy(backend=relay), "trim", "s", "--keep", 1, *flags)
    assert "removed 3 of 1000" in said and "group 'late'" in said
    assert redis.call("XLEN", "s") == 997


def test_a_schedule_stops_at_what_a_group_needs(redis, new_proxy):
    for key in ["unread", "pending", "done"]:
        build(redis, key, "stream", 500)
    read_by_group(redis, "unread", 500, 500, "quick")
    read_by_group(redis, "unread", 70, 70)
    read_by_group(redis, "pending", 500, 30)
    read_by_group(redis, "done", 500, 500)
    proxy = new_proxy("[defaults]\ntrim-length = 10")
    assert rounds(proxy)[0][b"state"] == b"done"
    assert [redis.call("XLEN", key) for key in ["unread", "pending", "done"]] == [430, 470, 10]
    assert re.search("key=unread .* group 'g'", proxy.log)


def test_cancelling_a_scheduled_run_stops_the_trims_that_it_began(redis, new_relay, new_proxy):
    def hold(link, data):
        if b"plan " in data and not cancelled:
            link.hold_replies()
        return data
    for key in range(20):
        build(redis, key, "zset", 5)
    cancelled, relay = False, new_relay(redis)
    relay.on_request = hold
    proxy = new_proxy("[defaults]\ntrim-length = 1\ntrim-every = 300d", backend=relay)
    relay.link_with(b"plan ")
    client = proxy.client()
    client.call("AUTH", "default", "so that it has links of its own")
    client.call("KEYWEIR", "JOB", as_dict(client.call("KEYWEIR", "JOBS")[0])[b"id"], "CANCEL")
    cancelled = True
    relay.release()
    assert rounds(proxy)[0][b"state"] == b"cancelled"
    assert redis.batch([("ZCARD", key) for key in range(20)]) == [5] * 20


def test_no_trim_touches_a_marker_or_a_hidden_name(redis, proxy, client):
    for key in ["split", "appended"]:
        build(redis, key, "hash", 1000)
        run_job(client, "SPLIT", key)
    redis.call("XADD", "appended", "*", "f", "v")
    redis.call("XADD", "later", "1-0", MARK, 99)
    build(redis, b"k" + MARK + b"restore:1:a", "zset", 5)
    keys = ["split", "appended", "later", b"k" + MARK + b"restore:1:a"]
    before = [content(redis, key) for key in keys]
    for key in keys[:3]:
        for flag in ["--force", "--dry-run"]:
            assert "split key" in refusal(proxy, "trim", key, "--keep", 0, flag)
    assert "keyweir's own" in client.error("KEYWEIR", "TRIM", keys[3], "KEEP", 0)
    proxy.reload("[defaults]\ntrim-length = 1\ntrim-age = 1ms\ntrim-unit = s")
    assert rounds(proxy)[0][b"removed"] == 0
    assert [content(redis, key) for key in keys] == before and keys[3] in hidden(redis)


def test_saved_entries_do_not_stand_for_those_of_another_stream(redis, client):
    build(redis, "s", "stream", 5, first=100)
    number = client.call("KEYWEIR", "TRIM", "s", "KEEP", 1, "SAVE")
    for _ in ["the head", "the batch"]:
        wait_until(lambda: client.call("KEYWEIR", "PULL", number), "a page")
    redis.call("DEL", "s")
    build(redis, "s", "stream", 5)
    wait_until(lambda: client.call("KEYWEIR", "PULL", number) is None, "the end")
    assert wait_for_job(client, number)["removed"] == 0 and redis.call("XLEN", "s") == 5
