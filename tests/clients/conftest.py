"""Runs programs in this folder against the test's `proxy`."""
import os
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from support.process import Server

HERE = Path(__file__).parent


@pytest.fixture
def environment(proxy):
    return {"REDIS_URL": proxy.url, "PYTHONPATH": str(HERE)}


@pytest.fixture
def run(environment):
    return lambda *command: subprocess.run(command, cwd=HERE, env=os.environ | environment,
                                           check=True, timeout=90)


@pytest.fixture
def start_worker(environment, cleanup):
    def start(*command):
        worker = cleanup.enter_context(closing(Server()))
        worker.spawn(command, environment)
        cleanup.callback(lambda: print(worker.log))
    return start


@pytest.fixture
def run_node(run):
    version = subprocess.check_output(["node", "--version"], text=True).strip()
    if int(version[1:].split(".")[0]) < 20:
        pytest.skip(f"the libraries need Node.js 20, not {version}")
    return lambda *arguments: run("node", *arguments)
