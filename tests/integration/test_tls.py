"""TLS from clients and to Redis."""
import shutil
import socket
import ssl

import pytest

from support import Authority, Client, free_port, run_cli, wait_until
from workload import Reconnecting


@pytest.fixture
def stranger(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
def secure_redis(new_redis, certificate):
    return new_redis(tls=certificate)


@pytest.fixture
def port():
    return free_port()


def serving(port, certificate):
    return (f"[defaults]\nmax-value = off\n[proxy]\ntls-listen = 127.0.0.1:{port}\n"
            f"tls-cert = {certificate.cert}\ntls-key = {certificate.key}\n")


def trusting(authority):
    return f"[backend]\ntls-ca = {authority.ca}\n"


def connect(port, context):
    return Client(("127.0.0.1", port), context)


@pytest.fixture
def both_sides(new_proxy, secure_redis, port, certificate, authority):
    return new_proxy(serving(port, certificate) + trusting(authority), secure_redis.tls_url)


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_connection_left_idle_after_its_handshake(version, both_sides, port, authority):
    context = authority.context()
    context.minimum_version = context.maximum_version = version
    with connect(port, context) as client:
        assert both_sides.client().is_silent(1)
        assert client.pipeline([["PING"], ["GET", "k"]]) == ["PONG", None]


@pytest.mark.threaded
def test_large_values_and_long_pipelines(both_sides, port, authority):
    value = bytes(range(256)) * 40_000
    with connect(port, authority.context()) as client:
        assert client.pipeline([["SET", "k", value], ["GET", "k"]] * 2) == ["OK", value] * 2
        assert client.pipeline([["INCR", "n"]] * 50_000) == list(range(1, 50_001))


def test_dedicated_links_and_quit(both_sides, secure_redis, port, authority):
    with connect(port, authority.context()) as waiter:
        waiter.send("BLPOP", "q", 0)
        secure_redis.wait_for_blocked()
    secure_redis.wait_for_blocked(0)
    with connect(port, authority.context()) as subscriber:
        subscriber.call("SUBSCRIBE", "c")
        assert both_sides.client().call("PUBLISH", "c", "hello") == 1
        assert subscriber.read()[2] == b"hello"
        subscriber.send("QUIT")
        assert subscriber.read_to_end() == b"+OK\r\n"


def test_broken_handshakes_hurt_nobody_else(both_sides, port, authority):
    with connect(port, None) as plain, connect(port, None) as stalled:
        stalled.write(b"\x16\x03\x01")
        plain.send("SET", "k", "v")
        assert b"+OK" not in plain.read_to_end()
        with connect(port, authority.context()) as client:
            assert client.call("GET", "k") is None
            socket.socket.sendall(client.socket, b"\x17\x03\x03\x00\x20" + bytes(32))
            with pytest.raises((ssl.SSLError, EOFError)):
                client.read()
    assert both_sides.client().call("PING") == "PONG"


def test_client_certificates(new_proxy, port, certificate, authority, stranger):
    new_proxy(serving(port, certificate) + f"tls-client-ca = {authority.ca}\n")
    for identity in (None, stranger.issue("intruder")):
        with pytest.raises((OSError, EOFError)), connect(port, authority.context(identity)) as c:
            c.call("INCR", "n")
    with connect(port, authority.context(certificate)) as client:
        assert client.call("INCR", "n") == 1


def assert_refused(proxy, redis):
    assert Reconnecting(proxy).call("SET", "k", "v") == "closed"
    assert redis.call("GET", "k") is None
    proxy.wait_for_log("certificate")


def test_an_unknown_authority_is_refused_by_default(new_proxy, secure_redis):
    assert_refused(new_proxy(backend=secure_redis.tls_url), secure_redis)
    unverified = new_proxy("[backend]\ntls-verify = no", secure_redis.tls_url)
    assert unverified.client().call("INCR", "n") == 1


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_the_host_name_is_verified(host, new_redis, new_proxy, authority):
    redis = new_redis(tls=authority.issue("elsewhere", "DNS:redis.test"))
    url = f"rediss://{host}:{redis.tls_port}"
    assert_refused(new_proxy(trusting(authority), url), redis)
    named = new_proxy(trusting(authority) + "tls-server-name = redis.test", url)
    assert named.client().call("INCR", "n") == 1


def test_the_proxy_shows_its_certificate_to_redis(new_redis, new_proxy, certificate, authority):
    redis = new_redis(tls=certificate, tls_auth_clients="yes")
    policy = trusting(authority) + f"tls-cert = {certificate.cert}\ntls-key = {certificate.key}"
    client = new_proxy(policy, f"rediss://127.0.0.1:{redis.tls_port}").client()
    assert client.call("INCR", "n") == 1


def test_a_cluster_over_tls(new_cluster, new_proxy, certificate, authority):
    cluster = new_cluster(replicas=0, tls=certificate, tls_cluster="yes")
    client = new_proxy(trusting(authority), cluster.nodes[0].tls_url).client()
    assert client.pipeline(("INCR", f"k{i}") for i in range(30)) == [1] * 30
    assert all(node.call("DBSIZE") for node in cluster.nodes)


@pytest.mark.threaded
def test_certificates_reload_with_the_policy(new_proxy, port, certificate, authority, stranger):
    files = stranger.issue("served")
    proxy = new_proxy(serving(port, files))
    with connect(port, stranger.context()) as earlier:
        shutil.copy(certificate.cert, files.cert)
        assert "key" in proxy.client().error("KEYWEIR", "RELOAD")
        connect(port, stranger.context()).close()

        shutil.copy(certificate.key, files.key)
        proxy.client().call("KEYWEIR", "RELOAD")

        def renewed():
            try:
                connect(port, authority.context()).close()
            except ssl.SSLCertVerificationError:
                return False
            return True
        wait_until(renewed)
        assert earlier.call("PING") == "PONG"


def test_a_missing_certificate_stops_the_start(tmp_path, port, certificate, redis):
    policy = tmp_path / "policy.ini"
    policy.write_text(serving(port, certificate).replace("server.crt", "missing.crt"))
    done = run_cli("--config", policy, "--listen", f"127.0.0.1:{free_port()}",
                   "--backend", redis.url)
    assert done.returncode == 1 and "missing.crt" in done.stderr
