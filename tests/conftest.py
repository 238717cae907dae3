"""Fixtures. Whatever they start is stopped after the test, last first."""
from contextlib import ExitStack, closing

import pytest

from support import Authority, Cluster, Keyweir, Redis, Relay, Sentinels

pytest.register_assert_rewrite("chaos_loads", "twin", "workload")


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def factory(kind):
    @pytest.fixture
    def fixture(cleanup):
        return lambda *args, **options: cleanup.enter_context(closing(kind(*args, **options)))
    return fixture


new_redis = factory(Redis)
new_cluster = factory(Cluster)
new_sentinels = factory(Sentinels)
new_relay = factory(Relay)


@pytest.fixture
def redis(new_redis):
    return new_redis()


@pytest.fixture
def replica(redis, new_redis):
    server = new_redis()
    server.follow(redis)
    return server


@pytest.fixture(scope="session")
def shared_cluster():
    with closing(Cluster()) as cluster:
        yield cluster


@pytest.fixture
def cluster(shared_cluster):
    """Emptied for each test. Slots may move; for any other change, use new_cluster."""
    shared_cluster.reset()
    return shared_cluster


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="session")
def certificate(authority):
    return authority.issue("server")


@pytest.fixture
def new_proxy(request, cleanup):
    """Starts keyweir in front of `backend`: a URL, anything with one, or by default `redis`."""
    def start(policy="", backend=..., **options):
        if backend is ...:
            backend = request.getfixturevalue("redis")
        options.setdefault("threads", 3 if request.node.get_closest_marker("threaded") else 1)
        proxy = Keyweir(getattr(backend, "url", backend), policy, **options)
        cleanup.enter_context(closing(proxy))
        cleanup.callback(lambda: print(f"keyweir at {proxy.address} logged:\n{proxy.log[-5000:]}"))
        return proxy
    return start


@pytest.fixture
def proxy(new_proxy):
    return new_proxy()


@pytest.fixture
def client(proxy):
    return proxy.client()
