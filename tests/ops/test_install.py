"""What was last committed, cloned, built once, and then used without its checkout."""
import os
import re
import shutil
import subprocess
import textwrap

import pytest

from ops_helpers import LARGE, LIMITED, Web
from support import run_cli
from support.keyweir import BINARY, ROOT


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.mark.timeout(900)
def test_the_package_and_meson_install_give_a_working_proxy(tmp_path, new_proxy):
    clone, unpacked, installed = (tmp_path / name for name in ("clone", "unpacked", "installed"))
    run("git", "clone", ROOT.as_uri(), clone)
    quickly = {**os.environ, "MESON_OPTIONS": "-Doptimization=0 -Ddebug=false -Db_lto=false",
               "DEB_CPPFLAGS_SET": ""}
    run(clone / "packaging/build-deb", tmp_path, env=quickly)
    package, = tmp_path.glob("keyweir_*.deb")
    assert "libmicrohttpd" in run("dpkg-deb", "--field", package, "Depends").stdout
    run("dpkg-deb", "--extract", package, unpacked)

    policy = installed / "etc/keyweir/policy.ini"
    policy.parent.mkdir(parents=True)
    policy.write_text("; in use\n")
    run("meson", "install", "-C", clone / "build-deb", "--destdir", installed)
    assert policy.read_text() == "; in use\n"
    shutil.rmtree(clone)

    for root in unpacked, installed:
        web = Web(new_proxy, LIMITED, binary=root / "usr/bin/keyweir")
        assert web.proxy.client().call("SET", "k", "v") == "OK"
        assert web.proxy.client().error("SET", "k", LARGE).startswith("TOOBIG")
        assert "<title>keyweir" in web.get("/")[1]
    examples = {path.name for path in unpacked.glob("usr/share/doc/keyweir/conf/*")}
    assert examples == {path.name for path in ROOT.glob("conf/*.ini")}
    assert (unpacked / "usr/share/man/man1/keyweir.1.gz").exists()
    assert run_cli("check", "--strict", unpacked / "etc/keyweir/policy.ini").returncode == 0


def test_the_unit_is_valid_and_confined(tmp_path):
    unit = tmp_path / "keyweir.service"
    built = (BINARY.parent / "packaging/keyweir.service").read_text()
    unit.write_text(re.sub(r"=/\S*bin/keyweir ", f"={BINARY} ", built))
    assert "keyweir" not in run("systemd-analyze", "verify", "--man=no", unit).stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=20", unit)


def man(page):
    done = run("man", "--warnings", "--local-file", BINARY.parent / "packaging" / page,
               env={**os.environ, "MANWIDTH": "100", "LC_ALL": "C.UTF-8"})
    assert done.stderr == ""
    return " ".join(done.stdout.split())


def test_the_man_pages_have_every_flag_and_option():
    commands, policy = man("keyweir.1"), man("keyweir.ini.5")
    for subcommand in ["", *complete("")]:
        text = run_cli(*subcommand.split(), "--help").stdout
        for line in re.findall(r"(?m)^  --.*", text):
            assert " ".join(line.split()) in commands
    for option in re.findall(r'{[A-Z]+\("([a-z-]+)"', (ROOT / "conf/options.c").read_text()):
        assert f" {option} " in policy


def complete(*words):
    script = ('source "$0"; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); '
              '_keyweir "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"')
    return run("bash", "-c", script, ROOT / "packaging/keyweir.bash", BINARY, *words,
               cwd=ROOT).stdout.split()


def test_completion():
    assert {"check", "top", "report"} <= set(complete(""))
    assert complete("--obs") == ["--observe"]
    assert complete("top", "--in") == complete("--json", "top", "--in") == ["--interval"]
    assert complete("--config", "LIC") == complete("check", "LIC") == ["LICENSE"]
    assert complete("top", "--proxy", "") == complete("top", "LIC") == []


def test_the_kubernetes_policy_is_valid(tmp_path):
    manifest = (ROOT / "packaging/kubernetes.yaml").read_text()
    (tmp_path / "p.ini").write_text(textwrap.dedent(manifest.split("|\n")[1].split("---")[0]))
    assert "threads = 2" in run_cli("check", tmp_path / "p.ini").stdout
