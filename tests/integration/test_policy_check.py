"""The command line and `keyweir check`."""
import json
import random
import re

import pytest

from support import run_cli
from support.keyweir import ROOT

POLICY = """\
[defaults]
max-elements = 5000

[rule ops]
match = item:*
user = ops
max-value = 1mb

[rule sale]
match = item:*
match = 商品:*
owner = shop team
max-value = 64kb
"""


@pytest.fixture
def check(tmp_path):
    def run(policy, *flags, encoding="utf-8"):
        (tmp_path / "policy.ini").write_bytes(policy.encode(encoding))
        return run_cli("check", tmp_path / "policy.ini", *flags)
    return run


def test_what_check_prints_is_the_same_policy(check):
    first = check(POLICY)
    assert (first.returncode, first.stderr) == (0, "")
    assert "[rule sale]\nmatch = item:*\nmatch = 商品:*\nowner = shop team\n" in first.stdout
    assert check(first.stdout).stdout == first.stdout


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows_loads_alike(check, encoding):
    assert check(POLICY.replace("\n", "\r\n"), encoding=encoding).stdout == check(POLICY).stdout


@pytest.mark.parametrize("pattern", ["café:*", '"café:*"'])
def test_a_pattern_in_another_encoding_gets_a_warning(check, pattern):
    done = check(f"[rule a]\nmatch = {pattern}\nowner = x ; é\n", encoding="latin-1")
    assert re.fullmatch("warning: .*policy.ini:2: match has bytes .* not UTF-8.*\n", done.stderr)


def test_a_pattern_with_a_loose_accent_gets_a_warning(check):
    assert "accent" in check("[rule a]\nmatch = cafe\u0301:*\n").stderr
    assert not check('[rule a]\nmatch = café:*\nmatch = "cafe\\xcc\\x81:*"\n').stderr


def test_every_mistake_is_listed(check):
    done = check("[defaults]\nmax-valeu = 1kb\nrate = fast\n")
    assert (done.returncode, done.stdout) == (1, "")
    assert "policy.ini:2: unknown option max-valeu; did you mean max-value?" in done.stderr
    assert "policy.ini:3: invalid rate" in done.stderr


def test_one_key_is_explained(check):
    assert "[rule sale]" in check(POLICY, "--key", "商品:1").stdout
    assert "only for another --db or --user" in check(POLICY, "--key", "item:1").stdout
    assert "[defaults]" in check(POLICY, "--key", "other").stdout
    rule = json.loads(check(POLICY, "--key", "item:1", "--user", "ops", "--json").stdout)["rule"]
    assert (rule["name"], rule["max-item"], rule["max-elements"]) == ("ops", "1mb", "5000")
    assert "\x1b" not in check(POLICY, "--key", "\x1b[2J").stdout


def test_a_shadowed_rule_gets_a_warning(check):
    policy = POLICY + "[rule late]\nmatch = item:[0-9]*\ndb = 1\n"
    done = check(policy)
    assert done.returncode == 0
    assert re.search("warning: .*policy.ini:14: rule late .* shadowed by rule sale", done.stderr)
    assert check(policy, "--strict").returncode == 1


def test_secrets_are_neither_needed_nor_shown(check):
    done = check("[backend]\nurl = redis://app:${KW_UNSET}@cache\nsentinel-password = hunter2\n")
    assert done.returncode == 0 and "KW_UNSET" in done.stderr
    assert "redis://app:***@cache:6379" in done.stdout and "hunter2" not in done.stdout
    assert check("[backend]\nurl = ${KW_UNSET}\n").returncode == 0
    assert check("[backend]\nurl = redis://:${KW_UNSET}@cache:port\n").returncode == 1


def test_includes_are_read_in_place_and_in_name_order(tmp_path):
    folder = tmp_path / "odd [name]"
    (folder / "rules.d").mkdir(parents=True)
    for name in ("b", "a", ".hidden"):
        (folder / f"rules.d/{name}.ini").write_text(f"[rule {name}]\nmatch = {name}*\n")
    main = folder / "main.ini"
    main.write_text("[proxy]\ninclude = rules.d/*.ini\nmax-clients = 5\n[rule rest]\nmatch = *\n")
    policy = json.loads(run_cli("check", main, "--json").stdout)
    assert [rule["name"] for rule in policy["rules"]] == ["a", "b", "rest"]
    assert policy["proxy"]["max-clients"] == "5"

    (folder / "rules.d/c.ini").write_text("[proxy]\ninclude = ../main.ini\ninclude = none.ini\n")
    errors = run_cli("check", main).stderr
    assert "c.ini:2: ../main.ini is included twice" in errors and "c.ini:3: cannot read" in errors


def test_patterns_match_as_redis_does(redis, new_proxy):
    chance = random.Random(1)

    def word(letters, most):
        return "".join(chance.choices(letters, k=chance.randint(1, most)))

    keys = {word("abc]-^\\", 3) for _ in range(80)}
    patterns = [word("aabbc*?[[]]-^\\", 7) for _ in range(80)]
    redis.call("MSET", *(part for key in keys for part in (key, "")))
    client = new_proxy().client()
    for pattern in patterns:
        client.call("KEYWEIR", "OVERRIDE", pattern, "owner=chosen", "FOR", "1h")
        replies = client.pipeline([("KEYWEIR", "EXPLAIN", key) for key in keys])
        chosen = {key.encode() for key, reply in zip(keys, replies) if b"chosen" in reply}
        assert chosen == set(redis.call("KEYS", pattern)), pattern
        client.call("KEYWEIR", "OVERRIDE", "CLEAR")


@pytest.mark.parametrize("arguments, status, message", [
    (["--threds", "2"], 2, "did you mean --threads?"),
    (["--threads", "many"], 2, "invalid threads"),
    (["--listen"], 2, "--listen needs a value"),
    (["chek", "x"], 2, "did you mean check?"),
    (["check"], 2, "Usage: keyweir check FILE"),
    (["override", "k", "rate=1/s"], 2, "--for 30m"),
    (["override", "k", "rate=1/s", "--for", "30"], 2, "no unit"),
    (["reload", "--proxy", "http://x"], 2, "invalid --proxy"),
    (["check", "/nonexistent.ini"], 1, "/nonexistent.ini: cannot read"),
    (["--config", "/nonexistent.ini"], 1, "/nonexistent.ini: cannot read"),
])
def test_exit_status(arguments, status, message):
    done = run_cli(*arguments)
    assert (done.returncode, done.stdout) == (status, "")
    assert message in done.stderr


def test_the_manual_lists_every_command(client):
    manual = (ROOT / "docs/commands.md").read_text()
    subcommands = re.findall(r"^ +keyweir (\w+)", run_cli("--help").stdout.split("\n\n")[0], re.M)
    assert "check" in subcommands
    for name in subcommands:
        assert f"\n| `{name}" in manual
        assert f"Usage: keyweir {name}" in run_cli(name, "--help").stdout
    commands = re.findall(r"['\"]([A-Z]{3,})\b", str(client.call("KEYWEIR", "HELP")))
    assert "RELOAD" in commands
    for name in set(commands) - {"KEYWEIR"}:
        assert f"`KEYWEIR {name}" in manual
    assert re.fullmatch(r"keyweir \d+\.\d+\.\d+\n", run_cli("--version").stdout)


def test_the_example_in_the_manual_is_valid(check):
    example = (ROOT / "docs/policy.md").read_text().split("```ini\n")[1].split("```")[0]
    assert check(example).returncode == 0
