"""The manual's links lead somewhere, and what it shows works."""
import re
import shlex
import subprocess

import pytest
from support import run_cli
from support.keyweir import ROOT

README = (ROOT / "README.md").read_text()
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_architecture_names_real_files_and_functions():
    page = (ROOT / "docs/architecture.md").read_text()
    paths = re.findall(r"`((?:protocol|policy|conf|proxy|cli|tests|scripts)/[\w./]*)`", page)
    assert [path for path in paths if not (ROOT / path).exists()] == []
    headers = "".join(path.read_text() for top in ("protocol", "policy", "proxy")
                      for path in (ROOT / top).rglob("*.h"))
    assert set(re.findall(r"\bkw_\w+", page)) <= set(re.findall(r"\w+", headers))


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"docs/{page.name}" not in README] == []


def test_the_readme_s_policy_gives_the_readme_s_replies(new_proxy, tmp_path):
    (policy,), (session,) = blocks(README, "ini"), blocks(README, "console")
    (tmp_path / "policy.ini").write_text(policy)
    assert run_cli("check", "--strict", tmp_path / "policy.ini").returncode == 0
    proxy = new_proxy(policy)
    for step in session.split("$ ")[1:]:
        command, expected = step.split("\n", 1)
        tool, *arguments = shlex.split(command.replace("6380", str(proxy.port)))
        assert subprocess.check_output([tool, "--no-raw", *arguments], text=True) == expected


def test_the_readme_s_command_line_serves(redis, new_proxy):
    line = re.search(r"^build/keyweir --listen \S+ --backend \S+ (.*)", README, re.M)
    client = new_proxy(args=line[1].split()).client()
    assert client.call("SET", "k", "x" * 20_000) == "OK"
    assert redis.call("STRLEN", "k") == 20_000
