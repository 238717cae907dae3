#!/usr/bin/env python3
"""Usage: embed.py OUTPUT PART.lua...

Writes the C table of scripts. Most calls send their script whole, so that they cannot get NOSCRIPT
half way through a pipeline or a transaction; comments and indentation are therefore left out.
"""
import hashlib
import sys
from pathlib import Path

UPKEEP = ["marker", "walk", "upkeep"]
SCRIPTS = {
    "elements": ["marker", "elements", "batch"],
    "any_form": ["marker", "elements", "walk", "whole", "pick", "batch"],
    **{name: [*UPKEEP, name]
       for name in ["prepare", "inspect", "page", "begin", "step", "steer", "reclaim"]},
    "register": ["marker", "register"],
    "turn": ["marker", "turn"],
    "unregister": ["unregister"],
    "rights": ["rights"],
    "cover": ["marker", "reopen", "register"],
    **{name: [name] for name in ["close", "guard", "expand", "shift", "sieve"]},
    "guard_read": ["guard"],
    **{name: ["marker", "length", name] for name in ["describe", "trim"]},
    **{name: ["marker", "length", "discard", name] for name in ["delete", "swap"]},
}
READS = {"inspect", "page", "rights", "guard_read", "describe", "sieve"}


def compact(source: str) -> str:
    lines = (line.partition("--")[0].strip() for line in source.splitlines())
    return " ".join(filter(None, lines))


def main(output: str, *paths: str) -> None:
    parts = {Path(path).stem: compact(Path(path).read_text()) for path in paths}
    lines = ['#include "policy/layout/scripts.h"']
    for name, members in SCRIPTS.items():
        body = f"--:~keyweir~:{name}\nlocal kw = {{}} "
        body += " ".join(f"do {parts[member]} end" for member in members)
        text = "".join(f"\\{byte:03o}" for byte in body.encode())
        sha1 = hashlib.sha1(body.encode()).hexdigest()
        lines.append(f'const struct kw_script kw_script_{name} = '
                     f'{{{{"{text}", {len(body)}}}, "{sha1}", {str(name not in READS).lower()}}};')
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
