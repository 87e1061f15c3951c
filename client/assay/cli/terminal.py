"""Prints to the terminal, and asks for confirmation. Results go to stdout, and progress to stderr."""

import io
import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import Any

from assay.util.errors import InputError
from assay.util.text_files import printable
from assay.util.warning_log import is_new, logged
from assay_engine.errors import AssayError

LABEL_WIDTH = 16


def progress() -> Callable[[str], None]:
    """Returns a function that prints a line of progress, after the time that has passed."""
    started = time.monotonic()
    return lambda line: note(line, f"{time.monotonic() - started:6.1f} s  ")


def confirm(steps: list[str], is_confirmed: bool) -> None:
    """Lists what is about to be done, and goes on only if the user agrees."""
    print("This will:", *(f"  {printable(each)}" for each in steps), sep="\n", file=sys.stderr, flush=True)
    if is_confirmed:
        return
    check_can_confirm(is_confirmed)
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AssayError("cancelled, and nothing was sent")


def confirmer(is_confirmed: bool) -> Callable[[list[str]], None]:
    """Returns the `confirm` argument for an SDK call."""
    return lambda steps: confirm(steps, is_confirmed)


def check_can_confirm(is_confirmed: bool, consequence: str | None = None) -> None:
    """Fails at once if there is no way to confirm. Commands that ask only after slow work call this first."""
    if not is_confirmed and not (sys.stdin and sys.stdin.isatty()):
        would = f"This would {consequence}. " if consequence else ""
        raise InputError(f"there is no terminal to confirm on, so nothing was sent. {would}Add --yes")


def print_warnings(warnings: Iterable[str]) -> None:
    for each in warnings:
        note(f"warning: {each}")


def note(line: str, prefix: str = "") -> None:
    """Prints to stderr. A warning appears once, even if it is raised early and is in the report too."""
    if line.startswith("warning: ") and not is_new(line.removeprefix("warning: ")):
        return
    print(prefix + printable(line), file=sys.stderr, flush=True)


def row(label: str, text: object) -> str:
    return f"{label:{LABEL_WIDTH}}{text}"


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> list[str]:
    """Returns a table's lines, less its empty columns. The columns with headings in `right` are aligned right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Rich looks for markup in strings, but not in Text.
    cells = [[Text(printable(str(cell), keeps_lines=False)) for cell in each] for each in rows]
    shown = [index for index in range(len(headings)) if any(each[index] for each in cells)]
    grid, out = Table(box=None, pad_edge=False, show_header=any(headings)), io.StringIO()
    for index in shown:
        grid.add_column(Text(headings[index]), justify="right" if headings[index] in right else "left")
    for each in cells:
        grid.add_row(*(each[index] for index in shown))
    # Wide enough that no address is wrapped or cut short.
    Console(file=out, width=1 << 20, color_system=None, force_terminal=False).print(grid)
    return [line.rstrip() for line in out.getvalue().splitlines()]


def print_fields(fields: Mapping[str, Any], as_json: bool, symbols: Mapping[str, str] | None = None) -> None:
    """Prints a row for each field that has a value, or one JSON document. In a row, an amount has its symbol."""
    if as_json:
        print_json(dict(fields))
        return
    for name, value in fields.items():
        if value is not None and value != []:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            if symbols and name in symbols:
                shown += f" {symbols[name]}"
            print(row(name.replace("_", " ").capitalize(), printable(shown)))


def print_json(report: object) -> None:
    """JSON has no NaN, so the loss of a run that diverged is null. Amounts are strings, as numbers would be rounded."""
    fields = _plain(report)
    if isinstance(fields, dict):
        fields["warnings"] = list(dict.fromkeys([*logged(), *fields.get("warnings", ())]))
    print(json.dumps(fields, indent=2))


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return _plain(vars(value))
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, Decimal | Path):
        return f"{value:f}" if isinstance(value, Decimal) else str(value)
    return None if isinstance(value, float) and not math.isfinite(value) else value
