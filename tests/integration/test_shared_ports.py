"""Only proxies of one backend may listen on the same address."""
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support import Client, free_port, wait_until
from support.keyweir import BINARY

KINDS = ["listen", "tls-listen", "metrics", "unix"]


@pytest.fixture
def policy(certificate, tmp_path):
    """Policies for one address, which is free at first."""
    port = free_port()

    def write(kind, host="127.0.0.1"):
        if kind == "unix":
            return f"[proxy]\nlisten = {tmp_path}/socket\n"
        own = "" if kind == "listen" else f"listen = 127.0.0.1:{free_port()}\n"
        tls = f"tls-cert = {certificate.cert}\ntls-key = {certificate.key}\n"
        return f"[proxy]\n{own}{kind} = {host}:{port}\n{tls if kind == 'tls-listen' else ''}"
    write.port, write.path = port, f"{tmp_path}/socket"
    return write


@pytest.fixture
def start(new_proxy):
    return lambda text, backend: new_proxy(text, backend, listen=False)


@pytest.fixture
def launch(cleanup, tmp_path):
    """Starts a proxy that may fail, and returns its process and a way to read its log."""
    def run(text, url):
        name = tmp_path / str(free_port())
        name.write_text(text)
        log = name.with_suffix(".log")
        with open(log, "wb") as out:
            process = subprocess.Popen(
                [BINARY, "--config", name, "--backend", url, "--threads", "1"], stderr=out)
        cleanup.callback(process.wait)
        cleanup.callback(process.kill)
        return process, log.read_text
    return run


def has_started(process, log):
    wait_until(lambda: process.poll() is not None or "ready to accept" in log())
    return process.poll() is None


@pytest.fixture
def refusal(launch):
    def run(text, url):
        process, log = launch(text, url)
        assert not has_started(process, log) and process.returncode == 1
        return log()
    return run


@pytest.mark.parametrize("kind", KINDS)
def test_another_backend_is_refused(kind, policy, start, refusal, redis, new_redis):
    first = start(policy(kind), redis)
    log = refusal(policy(kind), f"redis://user:hunter2@{new_redis().address}")
    assert f"a keyweir (process {first.process.pid}) listens there for another backend" in log
    assert "hunter2" not in log
    if kind in ("listen", "unix"):
        with Client(policy.path if kind == "unix" else ("127.0.0.1", policy.port)) as client:
            assert client.call("INCR", "n") == int(redis.call("GET", "n"))


@pytest.mark.parametrize("kind", KINDS)
def test_upgrades_and_restarts(kind, policy, start, refusal, redis, new_redis):
    other = new_redis()
    old = start(policy(kind), redis)
    new = start(policy(kind), f"redis://default:any@localhost:{redis.port},127.0.0.1:{free_port()}")
    old.stop()
    assert "does not say" not in new.log
    assert "another backend" in refusal(policy(kind), other.url)
    new.kill()
    assert "does not say" not in start(policy(kind), other).log


def serves(path):
    try:
        with Client(path) as client:
            return client.call("PING") == "PONG"
    except OSError:
        return False


def test_a_unix_socket_is_handed_back(policy, start, refusal, redis, new_redis, tmp_path):
    old = start(policy("unix"), redis)
    inode = Path(policy.path).stat().st_ino
    start(policy("unix"), redis).stop()
    assert serves(policy.path) and "again" not in old.log
    assert "no socket" in refusal(policy("unix") + f"listen = {tmp_path}\n", redis.url)
    assert serves(policy.path)
    start(policy("unix"), redis).kill()
    wait_until(lambda: serves(policy.path))
    assert [each.stat().st_ino for each in tmp_path.glob("socket*")] == [inode]
    Path(policy.path).unlink()
    wait_until(lambda: serves(policy.path))
    assert "another backend" in refusal(policy("unix"), new_redis().url)


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_an_upgrade_leaves_no_file_behind(policy, start, redis, tmp_path, end):
    old, new = start(policy("unix"), redis), start(policy("unix"), redis)
    getattr(old, end)()
    wait_until(lambda: not list(tmp_path.glob("socket~*")))
    assert serves(policy.path)
    new.stop()
    assert not list(tmp_path.glob("socket*"))


def test_sentinels_with_another_primary_name(policy, start, refusal):
    sentinel = f"redis+sentinel://127.0.0.1:{free_port()}"
    start(policy("listen"), f"{sentinel}/one")
    assert "another backend" in refusal(policy("listen"), f"{sentinel}/two")


@pytest.mark.parametrize("hosts", [("0.0.0.0", "127.0.0.1"), ("127.0.0.1", "0.0.0.0"),
                                   ("localhost", "127.0.0.1"), ("[::]", "[::1]")])
def test_addresses_that_overlap(hosts, policy, start, refusal, redis, new_redis):
    start(policy("listen", hosts[0]), redis)
    assert "another backend" in refusal(policy("listen", hosts[1]), new_redis().url)
    start(policy("listen", hosts[1]), redis)


@pytest.mark.parametrize("hosts", [("127.0.0.1", "127.0.0.2"), ("[::]", "127.0.0.1")])
def test_addresses_that_do_not(hosts, policy, start, redis, new_redis):
    other = new_redis()
    for _ in range(2):
        for host, backend in zip(hosts, (redis, other)):
            assert "does not say" not in start(policy("listen", host), backend).log


def test_another_protocol_is_refused(policy, start, refusal, redis):
    start(policy("listen"), redis)
    for kind in ("tls-listen", "metrics"):
        assert "listens there for plain clients" in refusal(policy(kind), redis.url)


@pytest.mark.parametrize("kind", ["listen", "unix"])
def test_of_several_that_start_at_once_one_stays(kind, policy, launch):
    started = [launch(policy(kind), f"redis://127.0.0.1:{free_port()}") for _ in range(6)]
    assert sum(has_started(*each) for each in started) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_another_program_keeps_its_address(kind, policy, refusal, redis):
    with (socket.create_server(policy.path, family=socket.AF_UNIX) if kind == "unix"
          else socket.create_server(("127.0.0.1", policy.port), reuse_port=True)):
        assert "already in use by" in refusal(policy(kind), redis.url)


def test_a_release_that_names_no_backend_can_be_upgraded(policy, start, redis, tmp_path):
    """Such a release is a process called keyweir that listens with SO_REUSEPORT."""
    stand_in = tmp_path / "keyweir"
    stand_in.symlink_to(Path(sys.executable).resolve())
    program = (f"import socket; s = socket.create_server(('127.0.0.1', {policy.port}), "
               "reuse_port=True); print(flush=True); input()")
    with ExitStack() as stack:
        old = stack.enter_context(subprocess.Popen(
            [stand_in, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        stack.callback(old.kill)
        old.stdout.readline()
        assert "taking this for an upgrade" in start(policy("listen"), redis).log
