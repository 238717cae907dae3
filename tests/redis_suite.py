"""Runs Redis's own Tcl tests directly and through keyweir, and compares those that pass.

Fails unless 99% of the tests that pass directly also pass through the proxy.
"""
import argparse
import os
import re
import signal
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent / "integration"))
from support import Keyweir, Redis, free_port  # noqa: E402
from support.keyweir import ROOT  # noqa: E402

UNITS = """type/string type/incr type/list type/set type/zset type/hash type/stream
type/stream-cgroups protocol keyspace scan sort expire other multi quit dump pubsub
scripting functions introspection introspection-2 bitops bitfield geo hyperloglog tracking
info-command""".split()
DENIED_TAGS = "-slow -needs:repl -needs:config-maxmemory"
GOAL = 0.99


def debian_suite():
    """Unpacks the source package of the system's Redis under build/."""
    home = ROOT / "build/redis-suite"
    if not list(home.glob("redis-*/tests")):
        (home / "lists/partial").mkdir(parents=True, exist_ok=True)
        for sources in Path("/etc/apt").glob("**/*"):
            if sources.suffix in (".list", ".sources"):
                (home / sources.name).write_text(
                    re.sub(r"^(Types: )?deb\b(?!-)", r"\1deb-src", sources.read_text(), flags=re.M))
        apt = ["apt-get", "-qq", "-o", "Dir::Etc::sourcelist=/dev/null",
               "-o", f"Dir::Etc::sourceparts={home}", "-o", f"Dir::State::lists={home}/lists"]
        for step in (["update"], ["source", "redis"]):
            subprocess.run(apt + step, cwd=home, check=True, stdout=subprocess.DEVNULL)
    return next(home.glob("redis-*/tests")).parent


def run_tcl(suite, unit, port, timeout):
    command = ["tclsh", "tests/test_helper.tcl", "--host", "127.0.0.1", "--port", str(port),
               "--single", f"unit/{unit}", "--durable", "--tags", DENIED_TAGS,
               "--baseport", str(free_port() + 32)]  # the helper listens 32 below it
    child = subprocess.Popen(command, cwd=suite, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                             env={**os.environ, "TERM": "dumb"}, start_new_session=True)
    try:
        output = child.communicate(timeout=timeout)[0]
    except subprocess.TimeoutExpired:
        os.killpg(child.pid, signal.SIGKILL)
        output = child.communicate()[0]
    return output.decode(errors="replace")


def passing(options, unit, proxied):
    """The names of the tests that pass. Each unit gets a fresh server and proxy."""
    with ExitStack() as stack:
        server = stack.enter_context(closing(Redis()))
        if proxied:
            server = stack.enter_context(closing(Keyweir(server.url, args=["--observe"])))
        output = run_tcl(options.suite, unit, server.port, options.timeout)
    if proxied and options.verbose:
        print(re.sub(r"^\[(ok|ignore|skip)\].*\n", "", output, flags=re.M))
    return re.findall(r"^\[ok\]: (.*?)(?: \(\d+ ms\))?\s*$", output, re.M)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("units", nargs="*", default=UNITS, metavar="UNIT")
    parser.add_argument("--suite", type=Path, help="a Redis source tree (default: Debian's)")
    parser.add_argument("--timeout", type=int, default=300, help="seconds for one unit")
    parser.add_argument("--verbose", action="store_true", help="show why tests fail")
    options = parser.parse_args()
    options.suite = options.suite or debian_suite()
    total = lost = 0
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = {unit: [pool.submit(passing, options, unit, proxied) for proxied in (False, True)]
                for unit in options.units}
        for unit, both in runs.items():
            direct, proxied = (Counter(run.result()) for run in both)
            for name in (direct - proxied).elements():
                print(f"{unit}: {name}", flush=True)
            total += direct.total()
            lost += (direct - proxied).total()
    print(f"{total - lost} of the {total} tests that pass directly pass through keyweir")
    sys.exit(total == 0 or total - lost < GOAL * total)


if __name__ == "__main__":
    main()
