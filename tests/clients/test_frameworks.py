"""Frameworks that keep large values in Redis. Most of them hide a failed write.

Each program writes a small value and then one of the given size, and checks that it reads back
either that value ("stored") or nothing ("evicted"), as it is told. The small one would be stale."""
import sys

import pytest

from limits_helpers import metric
from support.keyweir import ROOT

SIZE = 40_000
TOO_LARGE = 1_500_000
PROGRAMS = {"django-pages": (sys.executable, "django_app.py", "pages"),
            "django-sessions": (sys.executable, "django_app.py", "sessions"),
            "rails": ("ruby", "rails_cache.rb"),
            "connect-redis": ("node", "connect-redis.js")}
SHIPPED = {"django-pages": "page-cache", "django-sessions": "sessions", "rails": "page-cache",
           "connect-redis": "sessions"}


def shipped(name):
    return (ROOT / f"conf/{name}.ini").read_text()


@pytest.fixture
def check(request, run, proxy):
    def check_program(name, size, outcome):
        if name == "connect-redis":
            request.getfixturevalue("run_node")
        run(*PROGRAMS[name], str(size), outcome)
        assert bool(metric(proxy, "refused")) == (outcome == "evicted")
    return check_program


@pytest.mark.parametrize("name", PROGRAMS)
def test_with_no_policy_a_large_value_is_stored_and_reported(name, check, proxy):
    check(name, SIZE, "stored")
    assert metric(proxy, "observed_max_value")


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_shipped_policy_stores_it_and_evicts_a_far_larger_one(name, check, proxy):
    proxy.reload(shipped(SHIPPED[name]))
    check(name, SIZE, "stored")
    check(name, TOO_LARGE, "evicted")


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_tight_limit_with_evict_leaves_no_stale_value(name, check, proxy):
    proxy.reload("[defaults]\nmax-value = 10kb\non-refusal = evict")
    check(name, SIZE, "evicted")


@pytest.mark.parametrize("policy", ["", shipped("celery")], ids=["no policy", "shipped"])
def test_celery_returns_a_large_result(policy, run, start_worker, proxy):
    proxy.reload(policy)
    start_worker(sys.executable, "-m", "celery", "-A", "celery_app", "worker", "--pool", "solo",
                 "--without-mingle", "--without-gossip")
    run(sys.executable, "celery_app.py")
    assert metric(proxy, "refused") == 0
