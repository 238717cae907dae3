"""The policies in conf/, and rules as clients meet them."""
import pytest

from support import Error, run_cli
from support.keyweir import ROOT

EXAMPLES = ROOT / "conf"
JOB = "x" * 300_000
WRITE_BACKS = {
    "sidekiq": [("ZADD", "retry", 1, JOB), ("ZADD", "dead", 1, JOB), ("ZADD", "schedule", 1, JOB),
                ("RPUSH", "queue:default", JOB), ("HSET", "host:1:ab:work", "tid", JOB),
                ("HSET", "it-1f", "c", JOB), ("RPUSH", "namespace:queue:low", JOB)],
    "celery": [("HSET", "unacked", "tag", JOB), ("RPUSH", "celery", JOB), ("LPUSH", "mail", JOB),
               ("SETEX", "celery-task-meta-1", 60, JOB), ("PUBLISH", "celery-task-meta-1", JOB),
               ("SET", "app_celery-taskset-meta-1", JOB), ("ZADD", "celery-taskset-1.j", 0, JOB)],
    "bullmq": [("EVAL", "return redis.call('HSET', KEYS[1], 'returnvalue', ARGV[1])", 1, key, JOB)
               for key in ("bull:mail:1", "{bull}:mail:1", "other:mail:1")]
    + [("XADD", "bull:mail:events", "*", "data", JOB), ("RPUSH", "bull:mail:1:logs", JOB)],
}


def refusals(client, commands):
    return [reply for reply in client.pipeline(commands) if isinstance(reply, Error)]


@pytest.fixture
def example(new_proxy):
    return lambda name: new_proxy((EXAMPLES / f"{name}.ini").read_text()).client()


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ini")), ids=lambda path: path.stem)
def test_an_example_has_no_warning(path):
    assert run_cli("check", path, "--strict").returncode == 0


@pytest.mark.parametrize("queue", WRITE_BACKS)
def test_a_worker_can_always_write_back(example, queue):
    client = example(queue)
    assert refusals(client, WRITE_BACKS[queue]) == []
    assert client.error("SET", "cache:page", JOB).startswith("TOOBIG")


def test_strict_enforces_and_observe_only_reports(example, redis):
    redis.call("SADD", "full", *range(5001))
    commands = [("SET", "k", JOB), ("RPUSH", "list", JOB), ("PUBLISH", "news", JOB),
                ("SADD", "full", "more"), ("SMEMBERS", "full")]
    assert [error[:6] for error in refusals(example("strict"), commands)] == ["TOOBIG"] * 5
    observed = example("observe-only")
    assert refusals(observed, commands) == []
    assert observed.call("KEYWEIR", "REJECTS")


def test_rules_select_by_db_and_user(new_proxy, redis):
    redis.call("ACL", "SETUSER", "batch", "on", ">secret", "~*", "+@all")
    client = new_proxy("""
        [rule loading]
        match = big:*
        db = 2
        max-value = 1mb
        [rule batch]
        user = batch
        max-value = 1mb
        [rule LOADING-small]
        match = *
        max-value = 1kb
        """).client()
    assert "loading-small" in client.error("SET", "big:1", JOB)
    client.call("SELECT", 2)
    assert client.call("SET", "big:1", JOB) == "OK"
    assert client.error("SET", "other", JOB).startswith("TOOBIG")
    client.call("AUTH", "batch", "secret")
    assert client.call("SET", "other", JOB) == "OK"


def test_an_override_lets_a_write_through(new_proxy):
    proxy = new_proxy("[defaults]\nmax-value = 10kb")
    client = proxy.client()
    assert client.error("SET", "report:1", JOB).startswith("TOOBIG")
    assert proxy.cli("override", "report:*", "max-value=1mb", "--for", "1h").returncode == 0
    assert client.call("SET", "report:1", JOB) == "OK"
    assert client.error("SET", "other", JOB).startswith("TOOBIG")
