#!/usr/bin/env python3
"""Usage: embed.py OUTPUT NAME FILE...

Writes C that defines the string NAME. In the first file, each line `@include X` stands for the file
of that name among the others.
"""
import re
import sys
from pathlib import Path


def main(output: str, name: str, first: str, *others: str) -> None:
    parts = {Path(path).name.encode(): Path(path).read_bytes() for path in others}
    whole = re.sub(rb"(?m)^@include (\S+)\n", lambda line: parts[line[1]], Path(first).read_bytes())
    text = "".join(f"\\{byte:03o}" for byte in whole)
    Path(output).write_text(f'#include "protocol/str.h"\n'
                            f'const struct kw_str {name} = {{"{text}", {len(whole)}}};\n')


if __name__ == "__main__":
    main(*sys.argv[1:])
