"""keyweir top, off a terminal and in tmux."""
import json
import os
import shlex
import subprocess

import pytest

from ops_helpers import EASILY_HOT, LARGE, LIMITED, ODD_KEYS, reading
from support import free_port, run_cli, wait_until
from support.keyweir import BINARY


class Terminal:
    def __init__(self, folder, arguments, columns, lines, locale):
        self.command = ["tmux", "-u", "-f", os.devnull, "-S", folder / "tmux"]
        top = shlex.join([str(BINARY), "top", "--interval", "100ms", *arguments])
        self.tmux("new-session", "-d", "-x", columns, "-y", lines,
                  f"LC_ALL={locale} {top}; echo ended with $?; sleep 60")

    def tmux(self, *arguments):
        return subprocess.run([*self.command, *map(str, arguments)], check=True,
                              capture_output=True, encoding="utf-8").stdout

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def shows(self, *texts):
        def look():
            self.screen = self.tmux("capture-pane", "-p")
            return all(text in self.screen for text in texts)
        try:
            wait_until(look, str(texts))
        finally:
            print(self.screen)
        return self.screen

    def quit(self):
        self.press("q")
        self.shows("ended with 0")


@pytest.fixture
def new_terminal(tmp_path, cleanup):
    def start(*proxies, columns=150, lines=40, locale="C.UTF-8"):
        arguments = [word for proxy in proxies for word in ("--proxy", proxy.url)]
        terminal = Terminal(tmp_path, arguments, columns, lines, locale)
        cleanup.callback(terminal.tmux, "kill-server")
        return terminal
    return start


def test_a_snapshot_names_the_key_the_sender_and_what_to_do(new_proxy, redis):
    proxy = new_proxy(EASILY_HOT)
    proxy.client().error("SET", "blob:1", LARGE)
    redis.call("SADD", "tags:1", *range(6000))
    proxy.client().call("SCARD", "tags:1")
    with reading(proxy, ["item:1"], name="checkout"):
        text = wait_until(lambda: "checkout" in (now := proxy.cli("top").stdout) and now)
    assert "keyweir override item:1 rate=" in text and "keyweir split tags:1" in text
    assert redis.address in text and "\x1b" not in text
    advice = text.split("To let it pass for now: keyweir ")[1].split("\n")[0]
    assert proxy.cli(*advice.split()).returncode == 0
    assert proxy.client().call("SET", "blob:1", LARGE) == "OK"
    assert "Override: max-value=off for blob:1" in proxy.cli("top").stdout


def test_a_fleet_adds_up_and_a_missing_proxy_is_named(new_proxy):
    first, second = new_proxy(LIMITED), new_proxy("[defaults]\nmax-value = 1kb")
    for proxy in first, second, second:
        for key in ODD_KEYS:
            proxy.client().error("SET", key, LARGE)
    missing = f"127.0.0.1:{free_port()}"
    done = run_cli("top", "--json", *(f"--proxy={url}" for url in (first.url, second.url, missing)))
    fleet = json.loads(done.stdout)
    assert done.returncode == 1 and len(fleet["node"]) == 1
    assert {row["key"]: row["refused"] for row in fleet["rejected_key"]} == dict.fromkeys(
        ODD_KEYS.values(), 3)
    pasteable = [row["key"] for row in fleet["rejected_key"] if " KEY " not in row["advice"]]
    assert pasteable == ["12345"]
    assert fleet["notices"] == [f"{second.address}: Its policy is not that of the first proxy.",
                                f"{missing}: No answer; it is left out."]


def test_odd_keys_stay_text_at_any_size(new_proxy, new_terminal):
    proxy = new_proxy(EASILY_HOT)
    with reading(proxy, ODD_KEYS):
        terminal = new_terminal(proxy)
        terminal.shows(*ODD_KEYS.values(), "█")
        for columns, lines in (1, 1), (20, 5), (80, 24):
            terminal.tmux("resize-window", "-x", columns, "-y", lines)
            terminal.press("Down", "Up", "Up", "Tab", "s")
        terminal.shows("Hot keys", "Nodes", "shop 127.0.0.1", "q quit")
    terminal.quit()


def test_it_sorts_and_explains_the_selected_key(new_proxy, new_terminal):
    proxy = new_proxy(LIMITED + "[rule odd]\nmatch = z*\ndb = 3\n")
    client = proxy.client()
    client.pipeline([("SET", "apple", LARGE)] * 2 + [("SELECT", 3), ("SET", b"z\xc3\xa9\n", LARGE)])
    terminal = new_terminal(proxy, locale="C")
    odd = r'"z\xc3\xa9\x0a"'
    screen = terminal.shows("REFUSED*", odd)
    assert screen.index("apple") < screen.index(odd)
    terminal.press("r")
    screen = terminal.shows("REFUSED^")
    assert screen.index(odd) < screen.index("apple")
    terminal.press("Enter")
    terminal.shows(f"EXPLAIN {odd}", "rule               odd", "max-value          10kb")
    terminal.press("Enter", "s")
    terminal.shows("OBSERVED^")
    terminal.quit()


def test_a_proxy_that_hangs_or_restarts_does_not_stop_it(new_proxy, new_terminal):
    first, second = new_proxy(LIMITED), new_proxy()
    terminal = new_terminal(first, second)
    terminal.shows("2 proxies", "clients 2")
    second.stop()
    terminal.shows(f"{second.address}: No answer")
    second.start()
    terminal.shows("clients 2")
    with second.paused():
        first.client().error("SET", "meanwhile", LARGE)
        terminal.shows(f"{second.address}: No answer", "meanwhile")
        terminal.quit()


def test_the_advice_for_an_odd_big_key_can_be_pasted(redis, proxy, client):
    key = b"-it's $(a) \\x41\0\xff"
    redis.call("SET", key, LARGE)

    def listed():
        client.pipeline([("GET", key)] * 20)
        return json.loads(proxy.cli("top", "--json").stdout).get("bigkey")
    row, = wait_until(listed, "the big key")
    assert proxy.cli(*shlex.split(row["advice"].partition(": keyweir ")[2])).returncode == 0
    assert redis.call("DBSIZE") == 0


@pytest.mark.parametrize("policy", [
    "", "[defaults]\nmax-value = 1kb observe\nrate = 9/s observe",
    LIMITED + "mode = observe", LIMITED + "[proxy]\nobserve = yes"])
def test_the_log_and_top_say_when_nothing_is_enforced(new_proxy, policy):
    notice = "nothing is enforced"
    proxy = new_proxy(policy)
    assert proxy.log.count(notice) == 1 and notice in proxy.cli("top").stdout
    proxy.reload("[rule one]\nmatch = a\nmax-read = 9")
    assert notice not in proxy.cli("top").stdout
    proxy.reload(policy)
    wait_until(lambda: proxy.log.count(notice) == 2, "the notice")


def test_an_override_or_one_proxy_of_a_fleet_counts_as_enforcing(new_proxy):
    lenient, strict = new_proxy(), new_proxy(LIMITED)
    both = lenient.cli("top", "--proxy", strict.url).stdout
    assert "nothing is enforced" not in strict.log + both
    lenient.cli("override", "a:*", "rate=9/s", "--for", "1h")
    assert json.loads(lenient.cli("top", "--json").stdout)["policy_enforces"] == "yes"
