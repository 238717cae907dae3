"""Redis logs a connection in as the user that its certificate names. That is never a client's."""
import pytest

from support import Error, ReplyError, encode, wait_until

pytestmark = pytest.mark.versions


@pytest.fixture(params=["certificate", "relay"])
def setting(request, new_redis, new_relay, new_proxy, authority, certificate):
    """A server whose `default` has few rights, and a way to start a proxy that is its admin."""
    redis = new_redis(tls=certificate, user="admin on >secret ~* &* +@all")
    admin = redis.client()
    admin.call("AUTH", "admin", "secret")
    admin.call("ACL", "SETUSER", "default", "resetkeys", "~open:*", "resetchannels", "&open:*",
               "-@admin")
    if request.param == "relay":
        relay = new_relay(redis)

        def log_in(link, data):
            if not link.requests:
                link.server.sendall(encode("AUTH", "admin", "secret"))
                wait_until(lambda: link.replies)
            return data

        def hide_reply(link, data):
            return data if link.replies else b""
        relay.on_request, relay.on_reply = log_in, hide_reply
        return admin, lambda: new_proxy(backend=relay)
    try:
        admin.call("CONFIG", "SET", "tls-auth-clients", "yes", "tls-auth-clients-user", "CN")
    except ReplyError:
        pytest.skip("this server has no tls-auth-clients-user")
    identity = authority.issue("admin")
    policy = (f"[backend]\ntls-ca = {authority.ca}\ntls-cert = {identity.cert}\n"
              f"tls-key = {identity.key}\n")
    return admin, lambda: new_proxy(policy, redis.tls_url)


def assert_is_default(client):
    assert client.call("ACL", "WHOAMI") == b"default"
    assert client.error("GET", "closed").startswith("NOPERM")
    assert client.error("EVAL", "return 1", 1, "closed").startswith("NOPERM")
    assert client.error("BLPOP", "closed", 0.01).startswith("NOPERM")
    assert client.error("SUBSCRIBE", "closed").startswith("NOPERM")
    assert client.error("KEYWEIR", "INFO").startswith("NOPERM")
    assert client.error("SCRIPT", "KILL").startswith("NOTBUSY")
    assert client.error("CLIENT", "UNPAUSE").startswith("NOPERM")
    assert set(client.pipeline([["ACL", "WHOAMI"]] * 500)) == {b"default"}
    assert client.pipeline([["WATCH", "open:k"], ["ACL", "WHOAMI"], ["UNWATCH"]])[1] == b"default"


def test_a_client_without_auth_is_default(setting):
    admin, start = setting
    client = start().client()
    assert_is_default(client)
    assert b"user=admin" in b"".join(
        line for line in admin.call("CLIENT", "LIST").splitlines() if b"client|list" not in line)
    for change in (["HELLO", 3], ["SELECT", 1], ["RESET"]):
        client.call(*change)
        assert_is_default(client)
    client.call("AUTH", "admin", "secret")
    assert client.call("GET", "closed") is None
    client.call("RESET")
    assert_is_default(client)


@pytest.mark.parametrize("rule", ["off", ">password"])
@pytest.mark.parametrize("when", ["before", "later"])
def test_default_cannot_be_had_without_auth(rule, when, setting):
    admin, start = setting
    if when == "later":
        proxy = start()
        earlier = proxy.client()
        earlier.call("PING")
    admin.call("ACL", "SETUSER", "default", rule)
    if when == "before":
        proxy = start()
    else:  # it now needs a link that it has not had
        earlier.write(encode("SELECT", 1) + encode("SET", "closed", "v") + encode("QUIT"))
        earlier.read_to_end()
    client = proxy.client()
    replies = client.pipeline([["GET", "open:k"], ["HELLO", 3], ["KEYWEIR", "INFO"]])
    assert all(isinstance(reply, Error) and reply.startswith("NOAUTH") for reply in replies)
    assert admin.call("INFO", "keyspace").strip() == b"# Keyspace"
