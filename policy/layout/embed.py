#!/usr/bin/env python3
"""Usage: embed.py OUTPUT PART.lua...

Writes the C table of scripts. Most calls send their script whole, so that they cannot get NOSCRIPT
half way through a pipeline or a transaction; comments and indentation are therefore left out.
"""
import hashlib
import itertools
import re
import string
import sys
from pathlib import Path

UPKEEP = ["marker", "memory", "walk", "upkeep", "owner"]
SCRIPTS = {
    "elements": ["marker", "elements", "batch"],
    "any_form": ["marker", "elements", "walk", "whole", "pick", "batch"],
    **{name: [*UPKEEP, name]
       for name in ["prepare", "inspect", "page", "begin", "step", "steer", "reclaim", "audit",
                    "repair"]},
    "register": ["journal", "register"],
    "turn": ["memory", "turn"],
    "unregister": ["journal", "unregister"],
    "unite": ["unite"],
    "plain": ["plain"],
    "plain_read": ["plain"],
    "rights": ["rights"],
    "cover": ["journal", "reopen", "register"],
    **{name: [name] for name in ["close", "guard", "expand", "schedule", "scan_filter"]},
    "guard_read": ["guard"],
    **{name: ["marker", "length", name] for name in ["describe", "trim", "replaced"]},
    **{name: ["marker", "length", "discard", name] for name in ["delete", "swap"]},
}
READS = {"inspect", "page", "rights", "plain_read", "guard_read", "describe", "scan_filter",
         "replaced"}
# Redis hashes a script's text at each call, which for these takes longer than running it.
CARRY_COMMANDS = {"elements", "any_form"}

STRING = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
TOKEN = re.compile(STRING + r"|\d+\.\d\w*|\w+|\.+|[=~<>]=|\S")
COMMENT = re.compile(f"({STRING})|--.*")
DECLARATION = re.compile(r"\b(?:local (?:function )?|for |function[\w. ]*\()(\w+(?:, \w+)*)")


def compact(source: str) -> str:
    lines = (COMMENT.sub(r"\1", line).strip() for line in source.splitlines())
    return " ".join(filter(None, lines))


def shorten(code: str) -> str:
    """Gives the local variables short names, and drops the spaces that Lua does not need."""
    tokens = TOKEN.findall(code)
    declared = {name for names in DECLARATION.findall(code) for name in names.split(", ")}
    free = (name for tail in ["", *string.digits] for letter in string.ascii_letters
            if (name := letter + tail) not in tokens)
    by_use = sorted(declared - {"KEYS", "ARGV"}, key=lambda name: (-tokens.count(name), name))
    short = dict(zip(by_use, free))
    brackets, words = [""], []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""]):
        if token in "({[":
            brackets.append(token)
        elif token in ")}]":
            brackets.pop()
        is_field = before in (".", ":") or (brackets[-1] == "{" and after == "=")
        words.append(token if is_field else short.get(token, token))
    return "".join(word + " " * bool(re.match(r"\w\w|\d\.|--", word[-1] + after[:1]))
                   for word, after in itertools.pairwise([*words, ""]))


def main(output: str, *paths: str) -> None:
    parts = {Path(path).stem: compact(Path(path).read_text()) for path in paths}
    lines = ['#include "policy/layout/scripts.h"']
    for name, members in SCRIPTS.items():
        code = "local kw = {} " + " ".join(f"do {parts[member]} end" for member in members)
        body = f"--:~keyweir~:{name}\n{shorten(code) if name in CARRY_COMMANDS else code}"
        text = "".join(f"\\{byte:03o}" for byte in body.encode())
        sha1 = hashlib.sha1(body.encode()).hexdigest()
        lines.append(f'const struct kw_script kw_script_{name} = '
                     f'{{{{"{text}", {len(body)}}}, "{sha1}", {str(name not in READS).lower()}}};')
    Path(output).write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
