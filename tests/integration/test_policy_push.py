"""Reloads and overrides, seen through EXPLAIN and INFO."""
import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import free_port, parse_info, run_cli, wait_until


def limit(size):
    return f"[defaults]\nmax-value = {size}\n"


def explain(client, key="k"):
    words = [word.decode() for word in client.call("KEYWEIR", "EXPLAIN", key)]
    return dict(zip(words[::2], words[1::2]))


def status(client):
    return parse_info(client.call("KEYWEIR", "INFO", "policy"))


def wait_for_limit(client, size, key="k"):
    wait_until(lambda: explain(client, key)["max-value"] == size, f"max-value {size}")


def test_sighup_reloads_and_flags_still_win(new_proxy):
    proxy = new_proxy(args=["--observe"])
    proxy.write_policy(limit("1kb") + "[proxy]\nobserve = no\n")
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for_log("policy reloaded (SIGHUP)")
    wait_for_limit(proxy.client(), "1kb observe")


def test_a_broken_file_leaves_the_old_policy(new_proxy):
    proxy = new_proxy(limit("1kb"))
    client = proxy.client()
    good = status(client)["policy_hash"]
    assert str(good) in run_cli("check", proxy.policy_file).stdout

    proxy.write_policy(limit("2kb") + "rate 5\n")
    assert "keyweir.ini:3: expected an option" in client.error("KEYWEIR", "RELOAD")
    info = status(client)
    assert (info["policy_hash"], info["last_reload_status"]) == (good, "failed")
    assert "keyweir.ini:3" in info["last_reload_error"]
    proxy.policy_file.unlink()
    assert "cannot read" in client.error("KEYWEIR", "RELOAD")
    assert explain(client)["max-value"] == "1kb"

    proxy.write_policy(limit("2kb"))
    wait_for_limit(client, "2kb")
    info = status(client)
    assert info["policy_hash"] != good and info["last_reload_status"] == "ok"


def test_options_that_need_a_restart_are_named(new_proxy):
    proxy = new_proxy("[proxy]\nthreads = 1\n", threads=None)
    proxy.write_policy("[proxy]\nthreads = 2\n" + limit("3kb"))
    assert "a restart is needed to change: threads" in proxy.cli("reload").stdout
    assert "a restart is needed to change: threads" in proxy.log
    assert explain(proxy.client())["max-value"] == "3kb"
    proxy.reload("[proxy]\nthreads = 1\n")
    assert status(proxy.client())["restart_needed"] == ""


def test_includes_are_watched_as_they_come_and_go(new_proxy):
    proxy = new_proxy("[proxy]\ninclude = rules.d/*.ini\n")
    client = proxy.client()
    team = proxy.folder / "rules.d/team.ini"
    team.parent.mkdir()
    team.write_text("[rule team]\nmatch = k\nmax-value = huge\n")
    proxy.wait_for_log("team.ini:3: invalid max-value")
    team.write_text("[rule team]\nmatch = k\nmax-value = 11kb\n")
    wait_for_limit(client, "11kb")
    team.unlink()
    wait_for_limit(client, "10kb observe")


def test_a_swapped_link_is_followed_as_in_kubernetes(proxy, client):
    def publish(version, size):
        (proxy.folder / version).mkdir()
        (proxy.folder / version / "policy").write_text(limit(size))
        (proxy.folder / "..data_tmp").symlink_to(version)
        (proxy.folder / "..data_tmp").replace(proxy.folder / "..data")

    publish("..1", "1kb")
    proxy.policy_file.unlink()
    proxy.policy_file.symlink_to("..data/policy")
    client.call("KEYWEIR", "RELOAD")
    publish("..2", "2kb")
    shutil.rmtree(proxy.folder / "..1")
    wait_for_limit(client, "2kb")


def test_a_file_is_not_loaded_while_it_is_being_written(new_proxy):
    proxy, witness = new_proxy(limit("1kb")), new_proxy()
    with open(proxy.policy_file, "w") as file:
        file.write("[defaults]\nmax-value = 6")
        file.flush()
        for size in ("2kb", "3kb"):  # twice the time that a finished file takes
            witness.write_policy(limit(size))
            wait_for_limit(witness.client(), size)
        file.write("4kb\n")
    wait_for_limit(proxy.client(), "64kb")
    assert int(status(proxy.client())["reloads"]) == 1


@pytest.mark.threaded
def test_a_thousand_reloads_under_load_lose_nothing(proxy, client, redis):
    blocked, subscriber = proxy.client(), proxy.client()
    subscriber.call("SUBSCRIBE", "news")
    blocked.send("BLPOP", "q", 0)
    redis.wait_for_blocked(1)
    done = threading.Event()

    def count(counter, key):
        sent = 0
        while not done.is_set():
            assert counter.pipeline([("INCR", key)] * 20) == list(range(sent + 1, sent + 21))
            sent += 20
        return sent

    others = [proxy.client() for _ in range(3)]
    with ThreadPoolExecutor() as pool:
        counts = {key: pool.submit(count, proxy.client(), key) for key in ("n1", "n2")}
        try:
            for i in range(1001, 2001):
                if i % 100 == 0:
                    proxy.write_policy("[broken")
                    assert "keyweir.ini:1" in client.error("KEYWEIR", "RELOAD")
                proxy.write_policy(f"[rule r{i}]\nmatch = n*\nmax-value = {i}\n")
                assert client.call("KEYWEIR", "RELOAD") == "OK"
                assert explain(others[i % 3], "n1")["rule"] == f"r{i}"
        finally:
            done.set()
    for key, sent in counts.items():
        assert int(redis.call("GET", key)) == sent.result() > 0
    client.pipeline([("LPUSH", "q", "job"), ("PUBLISH", "news", "hello")])
    assert blocked.read() == [b"q", b"job"]
    assert subscriber.read() == [b"message", b"news", b"hello"]


@pytest.mark.threaded
def test_stopping_amid_reloads_is_clean(proxy):
    for _ in range(4):
        sender = proxy.client()
        for _ in range(50):
            sender.send("KEYWEIR", "RELOAD")
            sender.send("KEYWEIR", "OVERRIDE", "k", "rate=5/s", "FOR", "1ms")
    proxy.wait_for_log("policy reloaded")
    proxy.process.terminate()
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for_exit()


@pytest.mark.threaded
def test_an_override_outlives_reloads_and_then_ends(new_proxy):
    proxy = new_proxy("[rule items]\nmatch = item:*\nhot-copies = 3\n")
    client = proxy.client()
    before = status(client)["policy_hash"]
    done = proxy.cli("override", "item:1*", "max-value=1mb", "owner=on call", "--for", "30m")
    assert done.returncode == 0 and "item:1* max-value=1mb" in done.stdout
    assert "override item:1* max-value=1mb set for 30m by 127.0.0.1:" in proxy.log
    client.call("KEYWEIR", "RELOAD")
    rule = explain(proxy.client(), "item:12")
    assert (rule["rule"], rule["max-value"], int(rule["hot-copies"])) == ("items", "1mb", 3)
    assert "max-value" in str(rule["override0"])
    assert "override0" not in explain(client, "item:2")
    assert status(client)["policy_hash"] == before

    proxy.write_policy("[broken")
    client.call("KEYWEIR", "OVERRIDE", "item:1*", "max-value=2mb", "FOR", "100ms")
    proxy.wait_for_log("override item:1* max-value=2mb expired")
    wait_for_limit(client, "10kb observe", "item:12")
    [listed] = json.loads(proxy.cli("override", "--json").stdout)
    assert [(one["option"], one["value"]) for one in listed["overrides"]] == [("owner", "on call")]
    assert "cleared 1" in proxy.cli("override", "--clear").stdout


def test_a_bad_override_changes_nothing(client):
    def error(*settings, span="1m"):
        return client.error("KEYWEIR", "OVERRIDE", "k", *settings, "FOR", span)

    assert "did you mean max-value?" in error("rate=5/s", "max-valeu=1mb")
    assert "invalid rate" in error("rate=fast")
    assert "cannot be overridden" in error("db=1")
    assert "at most 30d" in error("rate=5/s", span="1000h")
    assert "FOR time" in client.error("KEYWEIR", "OVERRIDE", "k", "rate=5/s")
    assert client.call("KEYWEIR", "OVERRIDE") == []
    for i in range(64):
        client.call("KEYWEIR", "OVERRIDE", f"{i}\r\n", "rate=5/s", "FOR", "1h")
    assert "at most 64" in error("rate=5/s")
    assert "63\\x0d\\x0a" in str(status(client)["override63"])


def test_a_dead_proxy_does_not_keep_a_change_from_the_fleet(proxy):
    done = run_cli("override", "k", "rate=5/s", "--for", "1m", "--json",
                   "--proxy", f"127.0.0.1:{free_port()}", "--proxy", proxy.url)
    assert done.returncode == 1 and "cannot connect" in done.stderr
    assert [result["ok"] for result in json.loads(done.stdout)] == [False, True]
    assert explain(proxy.client())["rate"] == "5/s"


@pytest.mark.parametrize("login", ["password = p(#,)x", 'password = "p(#,)x"', "url"])
def test_a_password_with_a_hash_is_used_whole(new_redis, new_proxy, login):
    redis = new_redis(requirepass="p(#,)x")
    lines = f"url = {redis.url}\n{login}"
    if login == "url":
        lines = f"url = redis://:p(#,)x@{redis.address}"
    proxy = new_proxy(f"[backend]\n{lines}\n", backend=None)
    proxy.wait_for_log(f"reached {redis.address}, version")
    assert "NOAUTH" in proxy.cli("reload").stderr
    assert run_cli("reload", "--proxy", f"redis://:p(#,)x@{proxy.address}").returncode == 0
    assert redis.call("ACL", "LOG") == [] and "p(#" not in proxy.log


def test_a_reload_rotates_the_password(new_redis, new_proxy):
    redis = new_redis(requirepass="new")
    proxy = new_proxy("[backend]\npassword = old\n", backend=redis)
    wait_until(lambda: redis.call("ACL", "LOG"), "a refused login")
    proxy.write_policy("[backend]\npassword = new\n")
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for_log(f"reached {redis.address}, version")
    assert "restart" not in proxy.log


def test_subcommands_use_tls_and_certificates_are_renewed(new_proxy, authority, certificate):
    port = free_port()
    own = authority.issue("renewable", "DNS:elsewhere")
    proxy = new_proxy(f"[proxy]\ntls-listen = {port}\ntls-cert = {own.cert}\n"
                      f"tls-key = {own.key}\ntls-client-ca = {own.ca}\n")
    command = ["override", "--proxy", f"rediss://127.0.0.1:{port}", "--cacert", own.ca,
               "--cert", certificate.cert, "--cert-key", certificate.key]
    assert "mismatch" in run_cli(*command).stderr

    own.key.write_text("half a key")
    client = proxy.client()
    assert client.error("KEYWEIR", "RELOAD")
    assert client.call("KEYWEIR", "OVERRIDE", "k", "rate=5/s", "FOR", "1h") == "OK"
    authority.issue("renewable")
    wait_until(lambda: "rate=5/s" in run_cli(*command).stdout, "the new certificate")
    assert run_cli(*command[:3]).returncode == 1


def test_subcommands_use_a_unix_socket(new_proxy):
    proxy = new_proxy(args=["--listen", "k.sock"])
    assert run_cli("--proxy", f"unix://{proxy.folder}/k.sock", "reload").returncode == 0
