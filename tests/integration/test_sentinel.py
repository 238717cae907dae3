"""The proxy follows the primary that Sentinel names."""
import time

import pytest

from support import free_port, wait_until
from workload import Reconnecting, Writer, running


def wait_for_write(proxy, primary):
    client = Reconnecting(proxy)
    wait_until(lambda: client.call("SET", "probe", 1) == "OK" and primary.call("GET", "probe"))


@pytest.mark.threaded
@pytest.mark.parametrize("fault", ["demoted", "killed"])
def test_service_resumes_after_a_failover(fault, new_sentinels, new_proxy):
    group = new_sentinels(count=1)
    old, new = group.servers
    proxy = new_proxy(backend=group)
    writer = Writer(proxy, "log")
    with running(writer):
        writer.wait_for_more()
        if fault == "killed":
            old.kill()
        else:
            group.failover()
        group.sentinels[0].wait_for_log("+switch-master")
        switched, length = time.monotonic(), new.call("LLEN", "log")
        wait_until(lambda: new.call("LLEN", "log") > length, "writes on the new primary")
        assert time.monotonic() - switched < (3 if proxy.sanitized else 1)
        writer.wait_for_more()
    assert writer.stored(new)[-10:] == writer.acknowledged[-10:]
    assert set(writer.errors) <= {"closed"}


def test_waiters_and_subscribers_leave_the_old_primary(new_sentinels, new_proxy):
    group = new_sentinels()
    proxy = new_proxy(backend=group)
    waiter, subscriber = proxy.client(), proxy.client()
    subscriber.call("SUBSCRIBE", "c")
    waiter.send("BLPOP", "q", 0)
    group.primary.wait_for_blocked()
    group.failover()
    for client in (waiter, subscriber):
        client.socket.settimeout(5)  # sooner than Sentinel demotes the old primary
        assert client.read_to_end() == b""


def test_sentinels_that_are_down_are_passed_over(new_sentinels, new_proxy):
    group = new_sentinels(count=3)
    proxy = new_proxy(
        backend=f"redis+sentinel://127.0.0.1:{free_port()},{group.addresses}/{group.name}")
    wait_for_write(proxy, group.primary)
    group.sentinels[0].kill()
    wait_for_write(proxy, group.primary)
    new = group.failover()
    new.call("DEL", "probe")
    wait_for_write(proxy, new)


def test_service_goes_on_without_any_sentinel(new_sentinels, new_proxy):
    group = new_sentinels()
    proxy, primary = new_proxy(backend=group), group.primary
    client = proxy.client()
    client.call("INCR", "n")
    group.sentinels[0].kill()
    assert client.is_silent(0.3)
    assert [client.call("INCR", "n"), proxy.client().call("BLPOP", "q", 0.01)] == [2, None]
    assert primary.call("GET", "n") == b"2"


def test_a_sentinel_with_a_password(new_sentinels, new_proxy):
    group = new_sentinels(requirepass="watchword")
    proxy = new_proxy("[backend]\nsentinel-password = watchword", group)
    wait_for_write(proxy, group.primary)
    assert "watchword" not in proxy.log


def test_an_unknown_name_is_reported(new_sentinels, new_proxy):
    proxy = new_proxy(backend=f"redis+sentinel://{new_sentinels().addresses}/misspelt")
    assert Reconnecting(proxy).call("GET", "k") == "closed"
    assert "misspelt" in proxy.log.partition("ready to accept connections")[2]
