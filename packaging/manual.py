#!/usr/bin/env python3
"""Usage: manual.py commands KEYWEIR SETTINGS_FOLDER | policy KEYWEIR POLICY.md

Prints keyweir(1), made from --help, or keyweir.ini(5), made from the manual's page on the policy.
"""
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path


def run(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def literal(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq")
    return r"\&" + re.sub(r"[^\0-~]", lambda found: rf"\[u{ord(found[0]):04X}]", text)


def example(lines: list[str]) -> str:
    return "\n".join([".PP\n.RS 4\n.EX", *map(literal, lines), ".EE\n.RE"])


def items(help_text: str, heading: str) -> list[str]:
    """The lines under one of --help's headings."""
    return [line.strip() for line in
            help_text.split(f"\n{heading}")[1].split("\n\n")[0].splitlines()[1:]]


def flags(lines: list[str]) -> Iterator[str]:
    for line in lines:
        found = re.fullmatch(r"(\S+(?: [A-Z][A-Z:=]*(?= ))?) +(.*)", line)
        assert found, line
        yield f".TP\n\\fB{literal(found[1])}\\fR\n{literal(found[2])}"


def commands(keyweir: str, settings: str) -> Iterator[str]:
    overview = run(keyweir, "--help")
    usage, summary = overview.split("\n\n")[:2]
    helps = {name: run(keyweir, name, "--help")
             for name in (line.split()[0] for line in items(overview, "Subcommands"))}
    remote = [items(text, "Flags") for text in helps.values() if "  --proxy " in text]
    shared = [line for line in remote[0] if all(line in others for others in remote)]
    yield f".SH NAME\nkeyweir \\- {literal(summary[0].lower() + summary[1:-1])}"
    yield ".SH SYNOPSIS"
    yield "\n.br\n".join(literal(line[len("Usage: "):]) for line in usage.splitlines())
    yield (".SH DESCRIPTION\nWithout a subcommand, keyweir serves Redis clients in the foreground "
           "and logs to standard error.")
    yield from flags(items(overview, "Flags"))
    yield ".SH SUBCOMMANDS\nThose that talk to a running proxy all take these flags:"
    yield from flags(shared)
    for text in helps.values():
        usage, summary = text.split("\n\n")[:2]
        yield f".SS {literal(usage.removeprefix('Usage: '))}\n{literal(summary)}"
        own = items(text, "Flags")
        yield from flags([line for line in own if own not in remote or line not in shared])
    yield f".SH EXAMPLES\n{example(items(overview, 'Examples'))}"
    yield f".SH EXIT STATUS\n{literal(overview.split('Exit status: ')[1])}"
    yield (".SH SIGNALS\n.TP\n.B SIGHUP\nRead the policy again.\n.TP\n.B SIGTERM, SIGINT\n"
           "Stop accepting, finish the commands in flight, and exit. A second one exits at once.")
    yield (".SH ENVIRONMENT\n.TP\n.B KEYWEIR_PASSWORD\nThe password that subcommands log in with.\n"
           ".TP\n.B NO_COLOR\nIf set, top uses no colour.")
    yield f".SH FILES\n.TP\n.I {literal(settings)}/policy.ini\nThe policy of the systemd service."
    yield ".SH SEE ALSO\n.BR keyweir.ini (5)"


def prose(markdown: str) -> str:
    parts = markdown.replace(r"\|", "|").strip().split("`")
    parts[::2] = [part.replace("**", "") for part in parts[::2]]
    text = re.sub(r"\[([^][]+)\]\([\w./#-]+\)", r"\1", "`".join(parts))
    return re.sub(r"`([^`]*)`", r"\\fB\1\\fR", literal(" ".join(text.split())))


def table(lines: list[str]) -> Iterator[str]:
    """A list, since a table of prose does not fit a terminal."""
    headings, _, *rows = [re.split(r"(?<!\\)\|", line)[1:-1] for line in lines]
    for first, *cells in rows:
        named = [(heading.strip(), cell) for heading, cell in zip(headings[1:], cells)
                 if cell.strip()]
        yield f".TP\n{prose(first)}\n" + "\n.br\n".join(
            prose(cell if len(cells) == 1 or heading == "Meaning" else f"{heading}: {cell}")
            for heading, cell in named)


def policy(_keyweir: str, path: str) -> Iterator[str]:
    yield ".SH NAME\nkeyweir.ini \\- the policy file of keyweir\n.SH DESCRIPTION"
    for block in re.findall(r"(?ms)^```.*?^```$|^\S.*?(?=\n\n|\n```|\Z)", Path(path).read_text()):
        lines = block.splitlines()
        if block.startswith("```"):
            yield example(lines[1:-1])
        elif block.startswith("### "):
            yield f".SS {prose(block[4:])}"
        elif block.startswith("## "):
            yield f".SH {prose(block[3:].upper())}"
        elif block.startswith("|"):
            yield from table(lines)
        elif block.startswith("- "):
            yield from (f".IP \\(bu 2\n{prose(item)}" for item in block[2:].split("\n- "))
        elif not block.startswith("# "):
            yield f".PP\n{prose(block)}"
    yield ".SH SEE ALSO\n.BR keyweir (1)"


def main(page: str, keyweir: str, argument: str) -> None:
    title, write = {"commands": ("KEYWEIR 1", commands), "policy": ("KEYWEIR.INI 5", policy)}[page]
    version = run(keyweir, "--version")
    print(".nr HY 0", f'.TH {title} "" "{version}"', ".ad l", *write(keyweir, argument), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
