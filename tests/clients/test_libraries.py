"""Real client libraries and job queues, through a proxy that limits strings."""
from pathlib import Path

import pytest
from redis import Redis, ResponseError, WatchError

from limits_helpers import STRING_LIMIT

HERE = Path(__file__).parent


@pytest.fixture
def proxy(new_proxy):
    return new_proxy(STRING_LIMIT)


def test_redis_py(proxy):
    client, other = (Redis.from_url(f"{proxy.url}/3", client_name="app") for _ in range(2))
    with client.pipeline() as transaction:
        assert transaction.incr("n").incr("n").execute() == [1, 2]
        transaction.watch("n")
        other.incr("n")
        transaction.multi()
        with pytest.raises(WatchError):
            transaction.incr("n").execute()
    with client.lock("lock"):
        assert not other.lock("lock").acquire(blocking=False)
    with pytest.raises(ResponseError, match="TOOBIG"):
        client.set("big", "x" * 100_000)
    assert list(client.scan_iter()) == [b"n"]
    assert client.client_info()["name"] == "app"
    assert client.info()["db3"]["keys"] == 1
    with client.pubsub() as subscriber:
        subscriber.subscribe("news")
        assert subscriber.get_message(timeout=30)["type"] == "subscribe"
        other.publish("news", "hello")
        assert subscriber.get_message(timeout=30)["data"] == b"hello"


@pytest.mark.parametrize("library", ["ioredis", "node-redis", "bullmq"])
def test_node(library, run_node):
    run_node(f"{library}.js")


@pytest.mark.slow
def test_phpredis(run):
    run("php", "phpredis.php")


@pytest.mark.slow
def test_sidekiq(run, start_worker, client):
    start_worker("sidekiq", "-c", "2", "-r", str(HERE / "sidekiq_app.rb"))
    run("ruby", "sidekiq_app.rb")
    assert {client.call("BLPOP", "results", 0)[1] for _ in range(2)} == {b"5", b"50000"}
