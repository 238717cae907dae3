"""Scheduled scans and trims, their history, and the webhook."""
import json
import socket
import time

import pytest
from bigkeys_helpers import Hook, build, cli
from split_helpers import MARK, as_dict, bucket_count
from support import wait_until

DAY_MS = 86400000


@pytest.fixture
def hook():
    with Hook() as server:
        yield server
        server.shutdown()


@pytest.fixture
def hooked(new_proxy, hook):
    def start(policy, **options):
        return new_proxy(f"[proxy]\nwebhook = {hook.url}\n{policy}", env={"no_proxy": "*"},
                         **options)
    return start


def wait_until_done(redis, task):
    wait_until(lambda: (redis.call("HGET", MARK + b"routine", task) or b"").endswith(b" 0"), task)


def a_day_from_now():
    """A daily schedule whose period does not end during the test."""
    return f"scan-every = 1d\nschedule-offset = {int(time.time() - 3600) % 86400}s\n"


@pytest.mark.threaded
def test_a_fleet_scans_once_and_splits_what_its_rules_ask(redis, hook, hooked):
    build(redis, "s:big", "hash", 6000)
    fleet = [hooked(a_day_from_now() + "[rule s]\nmatch = s:*\nbuckets = auto") for _ in range(3)]
    wait_until_done(redis, "scan")
    wait_until(lambda: bucket_count(redis, "s:big") and hook.named("scan"), "the split and report")
    event, = hook.named("scan")
    offender, = event["report"]["offenders"]
    assert offender["key"] == "s:big" and offender["new"]

    scans = [(proxy, as_dict(job)) for proxy in fleet
             for job in proxy.client().call("KEYWEIR", "JOBS") if b"scan" in job]
    (proxy, job), = scans
    assert cli(proxy, "scan", "--job", job[b"id"]) == event["report"]


def test_a_scan_is_taken_over_from_a_dead_proxy_and_comes_again(redis, hook, hooked):
    now = int(time.time() * 1000)
    redis.call("HSET", MARK + b"routine", "version", 1, "scan", f"{now} dead {now + 300}")
    hooked("scan-every = 1s")
    wait_until(lambda: len(hook.named("scan")) >= 2, "two scans")


def test_history_gives_growth_and_the_day_of_passing(redis, new_proxy):
    build(redis, "log", "list", 6000, pad=100)
    build(redis, "near", "list", 3000)
    proxy = new_proxy("[proxy]\n" + a_day_from_now())
    wait_until_done(redis, "scan")

    history = json.loads(redis.call("GET", MARK + b"history"))
    for numbers in history["keys"].values():
        numbers[:2] = [max(each - 10 * DAY_MS, 0) for each in numbers[:2]]
    redis.call("SET", MARK + b"history", json.dumps(history))
    build(redis, "log", "list", 10000, pad=100)
    build(redis, "near", "list", 1000)

    def day(days):
        return {time.strftime("%F", time.gmtime(time.time() + days * 86400 + slack))
                for slack in [-600, 600]}
    report = cli(proxy, "scan")
    (log,), (near,) = report["offenders"], report["approaching"]
    assert log["first_seen"][:10] in day(-10) and not log["new"]
    assert log["growth_per_day"]["elements"] == pytest.approx(1000, abs=1)
    assert log["in_30_days"]["elements"] == pytest.approx(46000, abs=10)
    assert log["passes"]["limit"] == "max-bytes"
    assert near["passes"]["limit"] == "max-elements" and near["passes"]["on"][:10] in day(10)
    assert "Keys approaching a limit" in proxy.cli("scan").stdout
    assert json.loads(redis.call("GET", MARK + b"history")) == history


def test_rules_trim_on_a_cluster_but_not_while_observing(cluster, new_proxy):
    for key in ["log:a", "log:b", "log:c", "log:watched", "other"]:
        build(cluster.owner(key), key, "list", 500)
    build(cluster.owner("log:z"), "log:z", "zset", 30)
    build(cluster.owner("log:h"), "log:h", "hash", 500)
    proxy = new_proxy("""
        [rule watched]
        match = log:watched
        mode = observe
        trim-length = 1
        trim-oldest = head
        [rule logs]
        match = log:*
        trim-length = 100
        trim-score = 5
        trim-oldest = head
        """, backend=cluster)
    wait_until_done(cluster.owner(MARK + b"routine"), "trim:logs")
    client = proxy.client()
    assert [client.call("LLEN", key) for key in ["log:a", "log:b", "log:c", "log:watched",
                                                 "other"]] == [100, 100, 100, 500, 500]
    assert client.call("LINDEX", "log:a", 0) == b"401"
    assert (client.call("ZCARD", "log:z"), client.call("HLEN", "log:h")) == (16, 500)
    assert "cannot be overridden" in client.error("KEYWEIR", "OVERRIDE", "*", "trim-length=1",
                                                  "FOR", "1m")


@pytest.mark.threaded
def test_the_webhook_hears_of_new_keys_through_a_failure(redis, hook, hooked):
    hook.statuses = [503]
    build(redis, "big", "list", 6000)
    client = hooked("[defaults]\nowner = ops\nhot-qps = 100\nhot-window = 200ms").client()
    for _ in range(3):
        client.call("LLEN", "big")

    def heated():
        client.pipeline([("GET", "hot")] * 100)
        return hook.named("hot-key")
    hot = wait_until(heated, "the hot key")[0]
    big, = hook.named("big-key")
    assert hot["key"] == "hot" and hot["qps"] > 0
    assert big.items() >= {"key": "big", "type": "list", "size": 6000, "owner": "ops"}.items()


def test_a_refusing_webhook_is_logged_without_its_url(hook, hooked):
    hook.statuses = [404]
    proxy = hooked(a_day_from_now())
    proxy.wait_for_log("HTTP status 404")
    assert "s3cret" not in proxy.log


@pytest.mark.threaded
def test_a_proxy_stops_cleanly_amid_jobs_and_a_silent_webhook(redis, new_proxy):
    build(redis, "k", "list", 20000)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        proxy = new_proxy(f"[proxy]\nwebhook = {url}\n{a_day_from_now()}", env={"no_proxy": "*"})
        silent.settimeout(30)
        with silent.accept()[0]:
            client = proxy.client()
            for command in [("SNAPSHOT", "k"), ("RESTORE", "copy"), ("SCAN", "PACE", "gentle"),
                            ("TRIM", "k", "KEEP", 1, "OLDEST", "head", "SAVE")]:
                client.call("KEYWEIR", *command)
            proxy.stop()
    assert redis.call("LLEN", "k") == 20000 and "missed an event" not in proxy.log
