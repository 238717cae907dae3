"""Runs keyweir, Redis alone and other proxies side by side."""
import argparse
import importlib
import os
import resource
from contextlib import closing
from pathlib import Path

from .rig import Rig

AREAS = sorted(path.stem for path in Path(__file__).parents[1].glob("*.py"))


def absolute(path: str) -> Path:
    return Path(path).resolve()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="bench/run", description=__doc__)
    add = parser.add_argument
    add("areas", nargs="*", metavar="AREA", help=f"{', '.join(AREAS)} (default: all)")
    add("--only", default="", metavar="REGEX", help="run only the loads whose names match")
    add("--rounds", type=int, default=5, help="runs of each load on each target (default: 5)")
    add("--seconds", type=float, default=1, help="length of one run (default: 1)")
    add("--keyweir", type=absolute, action="append", metavar="PATH",
        help="the build to measure; may repeat, to compare builds")
    add("--predixy", type=absolute, metavar="PATH", help="measure this predixy too")
    add("--proxy", action="append", default=[], metavar="COMMAND",
        help="another proxy's command line, with {port} and Redis's port as {backend}")
    add("--no-peers", action="store_true", help="leave out the other proxies")
    add("--chart", type=absolute, metavar="FILE", help="draw the `basic` area as SVG")
    options = parser.parse_args()
    if unknown := set(options.areas) - set(AREAS):
        parser.error(f"no such area: {', '.join(unknown)}")
    return options


def main() -> None:
    options = parse_options()
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    # Redis and the load inherit the first core; the proxies get the last.
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:1])
    for area in options.areas or AREAS:
        print(f"\n## {area}", flush=True)
        with closing(Rig(options, cores)) as rig:
            importlib.import_module(area).run(rig)


main()
