"""A command that Redis gives more or less than one reply affects only its sender."""
import re
from contextlib import suppress

import pytest

from limits_helpers import metric
from support import Error, encode, key_slot, wait_until

pytestmark = pytest.mark.versions

COUNT = "return {ARGV[1], redis.call('INCR', KEYS[1])}"
EXTRAS = {
    "a reply": b"+b",
    "many replies": b"+b\r\n" * 5000 + b"+b",
    "an unfinished string": b"$100000\r\nb",
    "an unfinished array": b"*9\r\n+b",
    "an unfinished push": b">9\r\n+b",
    "no RESP": b"?b",
    "a compressed value": b"$6\r\n\xffKWZab",
    "a proof": b"$16\r\naaaaaaaaaaaaaaaa\r\n+b",
    "a refusal": b"-NOPERM this user has no permissions to run the 'echo' command\r\n+b",
}


def shebang(extra):
    """Every server tried repeats an unknown flag in its error, line ends and all."""
    flag = "".join(f"\\x{byte:02x}" for byte in b"a\r\n" + extra)
    return f'#!lua flags="{flag}"\nreturn 1'


def attack(extra=b"+b", key="{t}k"):
    return ["EVAL", shebang(extra), 1, key]


def replies_of(client, commands):
    """Those that come before the client is closed."""
    client.write(b"".join(encode(*command) for command in commands))
    return read_some(client, len(commands))


def read_some(client, count):
    replies = []
    with suppress(EOFError):
        while len(replies) < count:
            replies.append(client.read())
    return replies


class Crowd:
    """Bystanders whose commands are right behind the sender's, on the same link."""

    def __init__(self, proxy, protocol=2, login=(), scripts=True):
        self.proxy, self.protocol, self.login, self.scripts = proxy, protocol, login, scripts
        self.clients = [self.connect() for _ in range(3)]
        self.rounds = 0
        for _ in range(2):
            self.send()
            self.check()

    def connect(self):
        client = self.proxy.client(self.protocol)
        client.call(*self.login or ["PING"])
        return client

    def send(self):
        self.rounds += 1
        for i, client in enumerate(self.clients):
            key = f"{{t}}n{i}"
            client.send(*(["EVAL", COUNT, 1, key, f"private{i}"] if self.scripts
                          else ["INCR", key]))

    def check(self):
        for i, client in enumerate(self.clients):
            assert client.read() == ([b"private%d" % i, self.rounds] if self.scripts
                                     else self.rounds)

    def behind(self, *commands):
        """Returns the sender, once the bystanders have had their own replies twice."""
        sender = self.connect()
        with self.proxy.paused():  # so that all leave in one batch
            sender.write(b"".join(encode(*command) for command in commands))
            self.send()
        self.check()
        self.send()
        self.check()
        return sender


def assert_nothing_private(sender):
    sender.send("QUIT")
    assert b"private" not in sender.read_to_end()


@pytest.mark.parametrize("protocol", [2, 3])
@pytest.mark.parametrize("backend", ["redis", "cluster"])
def test_whatever_a_script_adds_to_its_error(backend, protocol, new_proxy, request):
    proxy = new_proxy(backend=request.getfixturevalue(backend))
    crowd = Crowd(proxy, protocol)
    for extra in EXTRAS.values():
        sender = crowd.behind(attack(extra))
        assert sender.read() == "ERR Unexpected flag in script shebang: a"
        assert sender.call("PING") == "PONG"
        assert_nothing_private(crowd.behind(attack(extra), ["GET", "{t}k"], attack(extra)))
        assert_nothing_private(crowd.behind(["MULTI"], attack(extra), ["GET", "{t}k"], ["EXEC"]))
    assert metric(proxy, "links_lost") == 0 < metric(proxy, "miscounted")


def test_an_error_raised_by_a_script_or_a_function(redis, proxy):
    """Redis 8.8.0 keeps the line ends in these."""
    redis.call("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('fail', "
               "function(keys, args) error(redis.error_reply(args[1])) end)")
    script = "error(redis.error_reply(ARGV[1]))"
    sha = redis.call("SCRIPT", "LOAD", script)
    crowd = Crowd(proxy)
    for command in (["EVAL", script], ["EVAL_RO", script], ["EVALSHA", sha], ["FCALL", "fail"]):
        sender = crowd.behind([*command, 0, "a\r\n+b"])
        assert isinstance(sender.read(), Error) and sender.call("PING") == "PONG"


@pytest.mark.parametrize("backend", ["redis", "cluster"])
def test_other_commands_whose_errors_keep_line_ends(backend, new_proxy, request):
    crowd = Crowd(new_proxy(backend=request.getfixturevalue(backend)), scripts=False)
    for command in (["SCRIPT", "LOAD", shebang(b"+b")], ["FUNCTION", "LIST", "a\r\n+b"],
                    ["FUNCTION", "LOAD", '#!lua "a\\r\\n+b"\n']):
        sender = crowd.behind(command)
        assert isinstance(sender.read(), Error) and sender.call("PING") == "PONG"


@pytest.mark.parametrize("instead", [b"", b"+fault\r\n+b\r\n", b"$9999\r\n", b"*3\r\n:1\r\n", b"?"])
def test_a_missing_or_broken_reply(instead, redis, new_relay, new_proxy):
    relay = new_relay(redis)
    relay.on_reply = lambda link, data: data.replace(b"+fault\r\n", instead)
    crowd = Crowd(new_proxy(backend=relay))
    sender = crowd.behind(["EVAL", "return {ok='fault'}", 0])
    assert read_some(sender, 1) == (["fault"] if b"fault" in instead else [])


def test_replies_that_come_a_byte_at_a_time(redis, new_relay, new_proxy):
    def trickle(link, data):
        for at in range(len(data)):
            link.answer(data[at:at + 1])
        return b""
    relay = new_relay(redis)
    relay.on_reply = trickle
    crowd = Crowd(new_proxy(backend=relay))
    for name in ("a reply", "an unfinished string", "no RESP", "a proof", "a refusal"):
        assert crowd.behind(attack(EXTRAS[name])).read().endswith("shebang: a")


def test_a_proof_that_was_seen_cannot_be_used_again(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    crowd = Crowd(new_proxy(backend=relay))
    spent = bytes(relay.link_with(b"private").replies[-23:])
    assert spent.startswith(b"$16\r\n")
    assert crowd.behind(attack(spent + b"+b")).read().endswith("shebang: a")


def test_a_login_that_may_only_run_scripts(redis, proxy):
    redis.call("ACL", "SETUSER", "app", "on", ">pw", "~*", "+eval", "+incr")
    crowd = Crowd(proxy, login=["AUTH", "app", "pw"])
    for extra in EXTRAS.values():
        assert crowd.behind(attack(extra)).read().endswith("shebang: a")


def test_a_login_that_loses_the_right_to_echo(redis, proxy):
    crowd = Crowd(proxy)
    redis.call("ACL", "SETUSER", "default", "-echo")
    assert crowd.behind(["EVAL", "return 1", 0]).read() == 1
    assert crowd.behind(attack()).read().endswith("shebang: a")
    assert metric(proxy, "links_lost") == 0


def test_an_unfinished_reply_takes_in_nothing_behind_a_refused_proof(redis, proxy):
    crowd = Crowd(proxy)
    sender = crowd.connect()
    redis.call("ACL", "SETUSER", "default", "-echo")
    with proxy.paused():
        sender.write(encode(*attack(EXTRAS["an unfinished string"])) + encode("GET", "k"))
        crowd.send()
    assert b"private" not in sender.read_to_end()


def test_scripts_while_redis_is_busy(new_redis, new_proxy):
    redis = new_redis(busy_reply_threshold=10)
    crowd = Crowd(new_proxy(backend=redis))
    redis.client().send("EVAL", "while true do end", 0)
    watcher = redis.client()
    wait_until(lambda: isinstance(watcher.pipeline([["PING"]])[0], Error), "BUSY")
    for client in crowd.clients:
        assert client.error("EVAL", "return 1", 0).startswith("BUSY")
    watcher.call("SCRIPT", "KILL")
    wait_until(lambda: watcher.pipeline([["PING"]]) == ["PONG"], "the script to end")
    assert crowd.behind(attack()).read().endswith("shebang: a")


@pytest.mark.parametrize("stepwise", [False, True])
def test_a_link_goes_back_to_the_spares_with_nothing_left_on_it(stepwise, proxy):
    for extra in EXTRAS.values():
        sender, other = proxy.client(), proxy.client()
        if stepwise:
            assert [sender.call("MULTI"), sender.call(*attack(extra))] == ["OK", "QUEUED"]
            assert replies_of(sender, [["EXEC"]]) == []
        else:
            assert replies_of(sender, [["WATCH", "k"], attack(extra), ["UNWATCH"]]) == [
                "OK", "ERR Unexpected flag in script shebang: a", "OK"]
        assert other.pipeline([["WATCH", "k"], ["ECHO", "mine"], ["UNWATCH"]]) == [
            "OK", b"mine", "OK"]


def test_a_select_that_seems_to_have_failed_is_not_left_on_a_spare(redis, proxy):
    redis.call("SET", "k", "db 0")
    sender = proxy.client()
    sender.write(b"".join(encode(*command) for command in (
        ["MULTI"], attack(b"!5\r\n"), ["SELECT", 5], ["EXEC"], ["QUIT"])))
    assert b"\r\n+OK\r\n+OK\r\n" in sender.read_to_end()
    for other in [proxy.client() for _ in range(3)]:
        assert other.pipeline([["WATCH", "k"], ["GET", "k"]]) == ["OK", b"db 0"]


def test_a_login_in_a_transaction_cannot_be_forged(redis, new_relay, new_proxy):
    """The relay makes the failure in EXEC's array read as OK, as a script's error could."""
    redis.call("ACL", "SETUSER", "boss", "on", ">pw")
    relay = new_relay(redis)
    relay.on_reply = lambda link, data: re.sub(
        rb"^\*1\r\n(-WRONGPASS.*\n)?", b"*1\r\n+OK\r\n", data)
    sender = new_proxy(backend=relay).client()
    assert replies_of(sender, [["MULTI"], ["AUTH", "boss", "wrong"], ["EXEC"],
                               ["CLIENT", "REPLY", "ON"]]) == ["OK", "QUEUED", ["OK"]]


def test_an_unknown_command_that_is_answered_twice(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    relay.on_reply = lambda link, data: data.replace(
        b"-ERR unknown command 'twice'", b"-ERR first\r\n-ERR second")
    client = new_proxy(backend=relay).client()
    assert client.pipeline([["twice"], ["ECHO", "next"]]) == ["ERR first", b"next"]


def test_an_added_redirect_is_not_taken_for_the_next_commands(cluster, new_relay, new_proxy, redis):
    elsewhere = new_relay(redis)
    client = new_proxy(backend=cluster).client()
    client.call("SET", "{t}k", "v")
    moved = b"-MOVED %d 127.0.0.1:%d" % (key_slot("t"), elsewhere.port)
    for opening in ([], [["WATCH", "{t}k"]]):
        assert client.pipeline([*opening, attack(moved), ["GET", "{t}k"]])[-1] == b"v"
    assert elsewhere.links == []


def test_proofs_leave_with_their_scripts_and_are_no_errors(redis, new_relay, new_proxy):
    relay = new_relay(redis)
    client = new_proxy(backend=relay).client()
    client.call("EVAL", "return 0", 0)
    client.call("EVAL", "return 0", 0)
    link, writes = relay.link_with(b"EVAL"), []
    relay.on_request = lambda each, data: (each is link and writes.append(data)) or data
    errors, echoes = redis.info("errorstats")["errorstat_ERR"], redis.calls("echo")
    for _ in range(5):
        assert client.call("EVAL", "return 1", 0) == 1
        assert client.pipeline([["SET", "k", "v"], ["GET", "k"]]) == ["OK", b"v"]
    assert [b"EVAL" in data and b"echO" in data for data in writes] == [True] * 5
    assert redis.calls("echo") == echoes + 5
    assert redis.info("errorstats")["errorstat_ERR"] == errors


@pytest.mark.parametrize("backend", ["redis", "cluster"])
def test_large_replies_of_scripts(backend, new_proxy, request):
    client = new_proxy(backend=request.getfixturevalue(backend)).client()
    for text in (b"x", b"$16\r\n", b"-BUSY \r\n"):
        script = ["EVAL", "return string.rep(ARGV[1], 500000)", 0, text]
        assert client.pipeline([script, ["PING"], script]) == [
            text * 500_000, "PONG", text * 500_000]
    marked = b"\xffKWZ".ljust(300_000)  # as a compressed value starts
    script = ["EVAL", "return {string.rep('x', 500000), ARGV[1], 1}", 0, marked]
    assert client.pipeline([script, script]) == [[b"x" * 500_000, marked, 1]] * 2
