"""The README's two commands, in either order. The scripts and the unit tests' build file are the
real ones; the program is a few lines, so that it builds in a moment."""
import os
import shutil
import subprocess

import pytest

from support.keyweir import ROOT

PROJECT = {
    "meson.build": """project('tiny', 'c')
root = include_directories('.')
libraries = []
core = static_library('core', 'core.c')
unit_tests = ['one']
subdir('tests/unit')
""",
    "core.c": "int one = 1;\n",
    "tests/unit/test_one.c": "extern int one;\nint main(void) { return one != 1; }\n",
    "test_two.py": "def test_two():\n    assert open('build/build.ninja').read()\n",
    "scripts/tour.py": "print('the tour')\n",
}


@pytest.fixture
def run(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    (tmp_path / "tests/unit").mkdir(parents=True)
    shutil.copy(ROOT / "tests/unit/meson.build", tmp_path / "tests/unit")
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    finder = tmp_path / "pkg-config"
    finder.write_text('#!/bin/sh\ncase "$HIDDEN $*" in cmocka*cmocka*) exit 1 ;; esac\n'
                      f'exec {shutil.which("pkg-config")} "$@"\n')
    finder.chmod(0o755)

    def run_script(*command, hidden=""):
        # Meson would also ask CMake.
        env = {"PATH": os.environ["PATH"], "PKG_CONFIG": str(finder), "CMAKE": "false",
               "HIDDEN": hidden}
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
    return run_script


def test_the_tests_run_after_a_demo_that_was_built_without_cmocka(run):
    assert "the tour" in run("scripts/demo", hidden="cmocka")
    assert run("meson", "introspect", "--tests", "build").strip() == "[]"
    assert "2 passed, 0 failed" in run("scripts/test", "plain")
    assert "the tour" in run("scripts/demo")


def test_the_demo_runs_after_the_tests(run):
    assert "2 passed, 0 failed" in run("scripts/test", "plain")
    assert "the tour" in run("scripts/demo")
