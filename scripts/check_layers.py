"""Checks the structure that docs/architecture.md describes, and prints what breaks it.

Folders include in one direction, features do not include each other, and no struct tag is defined
twice.
"""
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include those before it.
LAYERS = ["protocol", "policy", "conf", "proxy/runtime", "proxy/conn", "proxy/pipeline",
          "proxy/shared", "proxy/jobs", "proxy/features", "proxy/app", "cli"]
INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
STRUCT = re.compile(r"\bstruct (\w+) \{")


def layer_of(path: str) -> int | None:
    return next((at for at, layer in enumerate(LAYERS) if path.startswith(layer + "/")), None)


def feature_of(path: str) -> str | None:
    return path.split("/")[2] if path.startswith("proxy/features/") else None


def problems(root: Path) -> Iterator[str]:
    defined: dict[str, str] = {}
    tops = sorted({layer.split("/")[0] for layer in LAYERS})
    for file in sorted(path for top in tops for path in (root / top).rglob("*.[ch]")):
        path, text = file.relative_to(root).as_posix(), file.read_text()
        own = layer_of(path)
        if own is None:
            yield f"{path}: is in no layer"
            continue
        for included in INCLUDE.findall(text):
            layer = layer_of(included)
            if layer is None or layer > own:
                yield f"{path}: includes {included}, which is not in its layer or below"
            elif layer == own and feature_of(included) != feature_of(path):
                yield f"{path}: includes {included}, which is another feature's"
        for tag in STRUCT.findall(text):
            if tag in defined:
                yield f"{path}: struct {tag} is also defined in {defined[tag]}"
            defined.setdefault(tag, path)


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1] if sys.argv[1:] else Path(__file__).parents[1])))
    print(*found, sep="\n", end="\n" if found else "")
    sys.exit(bool(found))
