#!/usr/bin/env python3
"""Checks the server's imports against the layers in docs/architecture.md.

    tests/bin/lint_layers.py [SOURCE_FOLDER]

Tests may import what they like.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

MANUAL = (Path(__file__).resolve().parents[2] / "docs/architecture.md").read_text()
TABLE = MANUAL.split("| Folders | Job |")[1].split("\n\n")[0].strip().splitlines()

# In the table's order. A folder may import those that come before it.
LAYERS = [
    folder for row in TABLE for folder in re.findall(r"`(\w+)`", row.split("|")[1])
]

# These react to a transaction, and know nothing of each other.
APART = {"cluster", "ssh", "consul"}

IO = [
    "std::fs",
    "std::io",
    "std::env",
    "std::process",
    "std::time::Instant",
    "std::time::SystemTime",
]
IO += ["tokio", "rand", "jiff::Timestamp::now", "saltward_salt::KeyStore"]
BARRED = {"model": ["clap", *IO], "api": ["clap", *IO], "policy": ["clap", *IO]}

Name = tuple[str, ...]

NOT_CODE = re.compile(
    r"""//[^\n]*|\br(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'""", re.DOTALL
)
TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{$.*?^\}$", re.DOTALL | re.MULTILINE)
USE = re.compile(r"^\s*(pub(?:\(\w+\))? )?use ([^;]+);", re.MULTILINE)
INNERMOST_GROUP = re.compile(r"([\w:]*)\{([^{}]*)\}")
PATH = re.compile(r"\b\w+(?:::\w+)+")


def flatten(tree: str) -> list[str]:
    """Turns `a::{b, c::{d, self}}` into `a::b`, `a::c::d` and `a::c`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := INNERMOST_GROUP.search(tree):
        items = (group[1] + item for item in group[2].split(",") if item)
        tree = tree.replace(group[0], ",".join(items), 1)
    return [path.removesuffix("::self") for path in tree.split(",") if path]


class Crate:
    def __init__(self, root: Path) -> None:
        self.files: dict[Name, Path] = {}
        self.uses: dict[Name, set[Name]] = {}
        self.exports: dict[Name, Name] = {}
        for file in sorted(root.rglob("*.rs")):
            parts = file.relative_to(root).with_suffix("").parts
            if "tests" not in parts and parts not in [("lib",), ("main",)]:
                self.files[parts[:-1] if parts[-1] == "mod" else parts] = file
        for module, file in self.files.items():
            self.read(module, TESTS.sub("", NOT_CODE.sub("", file.read_text())))

    def read(self, module: Name, code: str) -> None:
        paths = PATH.findall(USE.sub("", code))
        for public, tree in USE.findall(code):
            for path in flatten(tree):
                name = self.absolute(module, path)
                if public:
                    self.exports[(*module, name[-1])] = name
                # Passing on an item of one's own submodule is no use of it.
                if not public or name[: len(module)] != module:
                    paths.append(path)
        self.uses[module] = {self.absolute(module, path) for path in paths}

    def absolute(self, module: Name, path: str) -> Name:
        """Another crate's items start with an empty name."""
        first, *rest = path.split("::")
        if first == "crate":
            return tuple(rest)
        if first == "super":
            return self.absolute(
                module[:-1],
                "::".join(rest if rest[:1] == ["super"] else ["self", *rest]),
            )
        if first == "self":
            return (*module, *rest)
        return (
            (*module, first, *rest)
            if (*module, first) in self.files
            else ("", first, *rest)
        )

    def home(self, name: Name) -> Name:
        """The module that defines `name`."""
        for length in range(len(name), 0, -1):
            if name[:length] in self.files:
                return name[:length]
            if name[:length] in self.exports:
                return self.home(self.exports[name[:length]])
        return ()


def faults(crate: Crate) -> Iterator[str]:
    for module, names in crate.uses.items():
        own, file = module[0], crate.files[module]
        if own not in LAYERS:
            yield f"{file}: {own} is in no layer"
            continue
        allowed = set(LAYERS[: LAYERS.index(own)]) - (
            APART if own in APART else set()
        ) | {own, ""}
        for name in sorted(names):
            path = "::".join(name).removeprefix("::")
            is_barred = any(
                f"{path}::".startswith(f"{barred}::") for barred in BARRED.get(own, [])
            )
            if not name or name[0] not in allowed or is_barred:
                yield f"{file}: {own} may not import {path or 'the whole crate'}"
    homes = {
        module: {crate.home(name) for name in names} - {module}
        for module, names in crate.uses.items()
    }
    try:
        TopologicalSorter(homes).prepare()
    except CycleError as circle:
        files = (str(crate.files[module]) for module in reversed(circle.args[1]))
        yield "these import each other in a circle: " + " -> ".join(files)


def main() -> None:
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else Path("server/src")
    crate = Crate(root)
    found = list(faults(crate)) if crate.files else [f"{root}: there is no source here"]
    if found:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
