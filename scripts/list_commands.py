"""Prints the reference of commands, from their own help. After a change to one:

.venv/bin/python scripts/list_commands.py > docs/commands.md
"""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import typer
import typer.main

from assay.cli import app

# An option that this many commands have, in the same words, is described once.
_SHARED = 3
_OPENING = """# Commands

`./run ARGS` runs `assay ARGS`. Progress goes to stderr, and results to stdout. A command exits with 0 if it did its
work, 2 for bad input, and 1 for any other failure. `assay --version` gives the release, and
`assay --install-completion` sets up your shell. `scripts/list_commands.py` writes this page.

## Shared options

| Option | Variable | Meaning |
|---|---|---|"""


class Row(NamedTuple):
    name: str
    variable: str
    meaning: str


def _text(words: str) -> str:
    return " ".join(words.split()).replace("|", "\\|").replace("<", "&lt;")


def leaves(command: Any, path: str) -> Iterator[tuple[str, Any]]:
    members = getattr(command, "commands", {})
    if not members or command.invoke_without_command:
        yield path, command
    for name, each in members.items():
        yield from leaves(each, f"{path} {name}")


def rows(command: Any) -> Iterator[Row]:
    for each in command.params:
        if record := each.get_help_record(typer.Context(command)):
            name = each.metavar or each.name.upper() if each.param_type_name == "argument" else record[0]
            name = " ".join(name.split()).replace("|", "\\|")
            meaning = re.sub(r"env var: \w+(; )?", "", record[1]).replace("[]", "")
            yield Row(f"`{name}`", f"`{each.envvar}`" if each.envvar else "", _text(meaning))


def page() -> Iterator[str]:
    commands = {path: (each, list(rows(each))) for path, each in leaves(typer.main.get_command(app), "assay")}
    counts = Counter(row for _, found in commands.values() for row in found if row.name.startswith("`--"))
    shared = {row for row, count in counts.items() if count >= _SHARED}
    yield _OPENING
    yield from (f"| {' | '.join(row)} |" for row in sorted(shared))
    for path, (command, found) in commands.items():
        yield f"\n## `{path}`\n\n{_text(command.help)}"
        if own := [row for row in found if row not in shared]:
            yield ""
            yield from ("- " + " ".join(filter(None, row)).replace("\\|", "|") for row in own)
        if names := [row.name.split()[0].strip("`") for row in found if row in shared]:
            yield f"\nAlso {', '.join(f'`{each}`' for each in names)}."


if __name__ == "__main__":
    print(*page(), sep="\n")
