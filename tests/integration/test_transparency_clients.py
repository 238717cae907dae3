"""CLIENT and INFO speak of the proxy's clients; logins give what Redis gives."""
import subprocess

import pytest

from support import wait_until


def fields(line):
    return dict(pair.split("=", 1) for pair in line.decode().split())


def client_list(client, *filters):
    entries = map(fields, client.call("CLIENT", "LIST", *filters).splitlines())
    return {int(entry["id"]): entry for entry in entries}


def address(client):
    return "%s:%d" % client.socket.getsockname()


@pytest.mark.versions
@pytest.mark.parametrize("sections", [[], ["server"], ["everything"], ["server", "keyweir"]])
def test_info_holds_all_that_redis_says(sections, redis, client):
    text = client.call("INFO", *sections)
    assert text.endswith(b"\r\n") and b"\n" not in text.replace(b"\r\n", b"")
    direct, proxied = redis.info("server"), client.info(*sections)
    assert proxied.keys() >= direct.keys()
    assert proxied["redis_version"] == direct["redis_version"]


def test_info_is_verbatim_text_in_resp3(proxy):
    client = proxy.client(protocol=3)
    assert client.raw("INFO").startswith(b"=")
    assert client.raw("CLIENT", "INFO").startswith(b"=")
    assert client.raw("CLIENT", "LIST").startswith(b"=")


def test_maintenance_notifications_are_refused_locally(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()
    client.error("CLIENT", "MAINT_NOTIFICATIONS", "ON")
    assert client.call("PING") == "PONG"
    assert not any(b"MAINT" in link.requests for link in relay.links)


@pytest.mark.versions
def test_client_info(redis, proxy, client):
    hello = client.call("HELLO", 3, "SETNAME", "me")
    client.call("SELECT", 2)
    info = fields(client.call("CLIENT", "INFO"))
    assert int(info["id"]) == hello[b"id"] == client.call("CLIENT", "ID")
    expected = {"addr": address(client), "laddr": proxy.address, "name": "me", "db": "2",
                "resp": "3", "user": "default", "cmd": "client|info", "flags": "N", "multi": "-1"}
    assert {name: info[name] for name in expected} == expected
    # Libraries convert these to numbers without asking whether they are there.
    for name in ("fd age idle sub psub ssub qbuf qbuf-free argv-mem multi-mem obl oll omem "
                 "tot-mem redir").split():
        int(info[name])


@pytest.mark.versions
def test_setinfo_stays_with_its_client(redis, proxy, client):
    if redis.version < (7, 2):
        pytest.skip("CLIENT SETINFO came with Redis 7.2")
    client.call("CLIENT", "SETINFO", "LIB-NAME", "mine")
    assert fields(client.call("CLIENT", "INFO"))["lib-name"] == "mine"
    assert fields(proxy.client().call("CLIENT", "INFO"))["lib-name"] == ""


def test_client_id_is_the_same_everywhere(client):
    own = client.call("CLIENT", "ID")
    replies = client.pipeline([["WATCH", "k"], ["CLIENT", "ID"], ["MULTI"], ["CLIENT", "ID"],
                               ["EXEC"], ["RESET"], ["CLIENT", "ID"]])
    assert replies == ["OK", own, "OK", "QUEUED", [own], "RESET", own]


@pytest.mark.threaded
def test_list_and_kill_reach_every_worker(proxy):
    clients = {client.call("CLIENT", "ID"): client for client in
               [proxy.client() for _ in range(20)]}
    assert len(clients) == 20
    for number, client in clients.items():
        client.call("CLIENT", "SETNAME", f"c{number}")
    admin, subscriber, by_address, *_ = clients.values()
    assert {number: (entry["name"], entry["addr"]) for number, entry in
            client_list(admin).items()} == {
        number: (f"c{number}", address(client)) for number, client in clients.items()}
    some = list(clients)[5:9]
    assert client_list(admin, "ID", *some).keys() == set(some)

    subscriber.call("SUBSCRIBE", "c")
    [entry] = client_list(admin, "TYPE", "pubsub").values()
    assert (entry["addr"], entry["sub"], entry["flags"]) == (address(subscriber), "1", "P")

    assert admin.call("CLIENT", "KILL", address(by_address)) == "OK"
    assert by_address.read_to_end() == b""
    assert admin.call("CLIENT", "KILL", "TYPE", "normal") == 17
    assert admin.call("CLIENT", "KILL", "LADDR", proxy.address) == 1
    assert all(client.read_to_end() == b"" for client in clients.values() if client is not admin)
    assert len(client_list(admin)) == 1


def test_a_blocked_client_is_flagged(redis, proxy, client):
    number = client.call("CLIENT", "ID")
    client.send("BLPOP", "q", 0)
    redis.wait_for_blocked()
    entry = client_list(proxy.client())[number]
    assert (entry["flags"], entry["cmd"]) == ("b", "blpop")


@pytest.mark.threaded
def test_redirect_names_the_proxys_client(proxy):
    target, client = proxy.client(), proxy.client(protocol=3)
    number = target.call("CLIENT", "ID")
    target.call("SUBSCRIBE", "__redis__:invalidate")
    client.call("CLIENT", "TRACKING", "ON", "REDIRECT", number)
    assert client.call("CLIENT", "GETREDIR") == number
    assert client.call("CLIENT", "TRACKINGINFO")[b"redirect"] == number


@pytest.fixture
def locked(new_redis):
    return new_redis(requirepass="secret")


def test_the_proxys_login_is_not_lent_to_clients(locked, new_proxy):
    client = new_proxy(backend=f"redis://:secret@{locked.address}").client()
    for command in (["GET", "k"], ["BLPOP", "q", 0], ["KEYWEIR", "INFO"], ["INFO", "keyweir"]):
        assert client.error(*command).startswith("NOAUTH")
    assert client.pipeline([("AUTH", "secret"), ("GET", "k")]) == ["OK", None]


def test_the_proxy_needs_no_login_of_its_own(locked, new_proxy):
    client = new_proxy(backend=locked).client()
    assert client.pipeline([("AUTH", "secret"), ("SET", "k", "v")]) == ["OK", "OK"]


def test_a_password_set_behind_the_proxys_back(redis, proxy, client):
    client.call("GET", "k")
    redis.call("CONFIG", "SET", "requirepass", "secret")
    assert proxy.client().error("GET", "k").startswith("NOAUTH")
    assert client.call("GET", "k") is None


def test_a_user_deleted_behind_the_proxys_back(redis, client):
    redis.call("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all")
    client.pipeline([("AUTH", "ann", "pw"), ("GET", "k")])
    redis.call("ACL", "DELUSER", "ann")
    client.send("SET", "k", "v")
    assert client.read_to_end() == b""
    assert redis.call("GET", "k") is None


def test_admin_commands_need_admin_rights(redis, client):
    redis.call("ACL", "SETUSER", "ann", "on", ">pw", "~*", "+@all", "-@admin")
    client.call("AUTH", "ann", "pw")
    for subcommand in ("HOTKEYS", "RELOAD", "INFO"):
        assert client.error("KEYWEIR", subcommand).startswith("NOPERM")
    redis.call("ACL", "SETUSER", "ann", "+@admin")
    assert client.call("KEYWEIR", "HOTKEYS") == []


@pytest.mark.parametrize("request_start", [b"*11\r\n", b"*2\r\n$4\r\nAUTH\r\n$20000\r\n"])
def test_input_is_limited_before_login(request_start, locked, new_proxy):
    replies = []
    for server in (locked, new_proxy(backend=locked)):
        client = server.client()
        client.error("PING")
        client.write(request_start)
        replies.append(client.read_to_end())
    assert replies[0] == replies[1]


def test_passwords_are_never_logged(locked, new_proxy):
    proxy = new_proxy(backend=f"redis://:mistaken@{locked.address}")
    proxy.client().pipeline([("AUTH", "guessed"), ("AUTH", "secret"), ("GET", "k")])
    proxy.stop()
    assert not any(word in proxy.log for word in ("mistaken", "guessed", "secret"))


@pytest.fixture
def from_outside(new_redis, new_proxy, tmp_path):
    """Sends SET from an address that is not loopback, in a network namespace of its own."""
    address = "192.0.2.1"
    isolate = ["unshare", "-rn", "sh", "-c",
               f'ip link set lo up && ip address add {address} dev lo && exec "$@"', "sh"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("needs a network namespace")

    def send(policy="", login=(), **options):
        redis = new_redis(unixsocket=tmp_path / "redis", **options)
        proxy = new_proxy(policy, f"unix://{tmp_path}/redis", host=address, prefix=isolate)
        done = subprocess.run(
            ["nsenter", "--preserve-credentials", "-U", "-n", "-t", str(proxy.process.pid),
             "redis-cli", "-h", address, "-p", str(proxy.port), *login, "SET", "k", "v"],
            capture_output=True, text=True, timeout=30)
        assert done.stdout, done.stderr
        return done.stdout.split()[0], redis.call("GET", "k")
    return send


def test_protected_mode(from_outside):
    assert from_outside() == ("DENIED", None)


def test_protected_mode_can_be_turned_off(from_outside):
    assert from_outside("[proxy]\nprotected-mode = no") == ("OK", b"v")


def test_a_password_lifts_protected_mode(from_outside):
    assert from_outside(login=["-a", "secret"], requirepass="secret") == ("OK", b"v")


def test_closed_clients_leave_the_list(proxy, client):
    for _ in range(10):
        with proxy.client() as visitor:
            visitor.call("PING")
    wait_until(lambda: len(client_list(client)) == 1)
