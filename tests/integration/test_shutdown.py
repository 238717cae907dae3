"""SIGTERM, and handing the port to a new process."""
import re
import signal
import socket
from contextlib import suppress
from functools import partial

import pytest

from support import Client, Error, encode, wait_until
from workload import Reconnecting, Writer, running

PATIENT = "[proxy]\nshutdown-timeout = 100s\n[backend]\ntimeout = 100s\n"


def begin_shutdown(proxy):
    proxy.process.terminate()
    wait_until(lambda: not proxy.accepts(), "the port to close")


@pytest.mark.threaded
@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_idle_clients_and_subscribers_are_closed(how, new_proxy):
    proxy = new_proxy(PATIENT)
    clients = [proxy.client() for _ in range(6)]
    for client, command in zip(clients, [["PING"], ["SUBSCRIBE", "c"], ["WATCH", "k"]] * 2):
        client.call(*command)
    proxy.process.send_signal(how)
    assert [client.read_to_end() for client in clients] == [b""] * 6
    for client in clients:
        client.close()
    proxy.wait_for_exit()


def test_replies_on_their_way_are_delivered(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    proxy = new_proxy(PATIENT, relay)
    redis.call("SET", "big", "x" * 5_000_000)
    client = proxy.client()
    relay.hold_replies_from(b"INCR")
    client.write(encode("INCR", "n") + encode("GET", "big"))
    relay.link_with(b"big")
    begin_shutdown(proxy)
    relay.release()
    assert (client.read(), len(client.read()), client.read_to_end()) == (1, 5_000_000, b"")


def test_every_command_that_ran_is_answered(redis, new_proxy):
    """Closing a socket with unread input resets it, which can destroy replies not yet read."""
    proxy = new_proxy(PATIENT)
    client = proxy.client()

    def flood():
        with suppress(OSError):
            client.write(encode("INCR", "n") * 1000)
    with running(flood):
        wait_until(lambda: redis.call("GET", "n"))
        proxy.process.terminate()
        replies = client.read_to_end()
        client.socket.shutdown(socket.SHUT_RDWR)
    assert replies.endswith(b":%s\r\n" % redis.call("GET", "n"))
    proxy.wait_for_exit()


def test_waiters_are_unblocked(redis, new_proxy):
    proxy = new_proxy(PATIENT)
    with proxy.client() as waiter:
        waiter.send("BLPOP", "q", 0)
        redis.wait_for_blocked()
        proxy.process.terminate()
        assert waiter.read_to_end() in (b"", b"*-1\r\n")
    proxy.wait_for_exit()


def test_a_job_popped_just_before_the_signal_is_delivered(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    proxy = new_proxy(PATIENT, relay)
    waiter = proxy.client()
    relay.hold_replies_from(b"BLPOP")
    waiter.send("BLPOP", "q", 0)
    redis.wait_for_blocked()
    redis.call("RPUSH", "q", "job")
    begin_shutdown(proxy)
    assert waiter.is_silent()
    relay.release()
    assert waiter.read() == [b"q", b"job"]


def test_the_deadline_holds(redis, new_proxy):
    proxy = new_proxy(PATIENT.replace("100s", "200ms", 1))
    redis.call("SET", "big", "x" * 1_000_000)
    proxy.client().write(encode("GET", "big") * 50)
    proxy.client().write(encode("SET", "k", "unfinished")[:-5])
    stuck = proxy.client()
    stuck.call("PING")
    with redis.paused():
        stuck.send("GET", "k")
        proxy.stop()


@pytest.mark.threaded
def test_replacing_the_proxy_under_load_loses_nothing(redis, proxy, new_proxy):
    writers = [Writer(proxy, "jobs"), Writer(proxy, "log")]
    taken = []

    def consume(client):
        reply = client.call("BLPOP", "jobs", 0.2)
        if reply and not isinstance(reply, Error):
            taken.append(int(reply[1]))

    def visit():
        """Raises if a connection is refused."""
        Client((proxy.host, proxy.port)).close()
    consumers = [partial(consume, Reconnecting(proxy)) for _ in range(3)]
    with running(*writers, *consumers, visit):
        old = proxy
        for _ in range(5):
            writers[0].wait_for_more(100)
            new = new_proxy(port=proxy.port)
            old.stop()
            old = new
        writers[0].wait_for_more()
    assert sorted(taken + writers[0].stored(redis)) == writers[0].acknowledged
    assert writers[1].stored(redis) == writers[1].acknowledged
    assert set(writers[0].errors + writers[1].errors) <= {"closed"}


@pytest.mark.parametrize("leaving", [0, 1], ids=["older", "newer"])
def test_either_process_can_leave_a_port_to_the_other(leaving, proxy, new_proxy):
    def answerer():
        with Client((proxy.host, proxy.port)) as client:
            return int(re.search(rb"process_id:(\d+)", client.call("KEYWEIR", "INFO"))[1])
    both = [proxy, new_proxy(port=proxy.port)]
    with running(answerer):
        both.pop(leaving).stop()
    both.append(new_proxy(port=proxy.port))
    assert {answerer() for _ in range(60)} == {each.process.pid for each in both}
