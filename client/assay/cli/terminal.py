"""What the command line prints. Results go to stdout, and progress to stderr."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.util.errors import InputError
from assay.util.warning_log import is_new, logged
from assay_engine.errors import AssayError

if TYPE_CHECKING:
    from assay.devnet.demo.run import DemoReport
    from assay.training.run_job import TrainingReport


def printable(text: str, keeps_lines: bool = True) -> str:
    """Escapes control characters, so that text from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() or (keeps_lines and each == "\n") else ascii(each)[1:-1] for each in text)


def progress() -> Callable[[str], None]:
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


def check_can_confirm(is_confirmed: bool, consequence: str | None = None) -> None:
    """A command that asks only after slow work calls this first, with the `consequence` that it would ask about."""
    if not is_confirmed and not (sys.stdin and sys.stdin.isatty()):
        would = f"This would {consequence}. " if consequence else ""
        raise InputError(f"there is no terminal to confirm on, so nothing was sent. {would}Add --yes")


def print_warnings(warnings: Iterable[str]) -> None:
    for each in warnings:
        note(f"warning: {each}")


def note(line: str, prefix: str = "") -> None:
    """A warning is printed once, though it may be said as it arises and then be in the report too."""
    if line.startswith("warning: ") and not is_new(line.removeprefix("warning: ")):
        return
    print(prefix + printable(line), file=sys.stderr, flush=True)


def print_fields(fields: Mapping[str, Any], as_json: bool) -> None:
    """A row for each field that has a value, or one JSON document."""
    if as_json:
        print_json(dict(fields))
        return
    for name, value in fields.items():
        if value is not None and value != []:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            print(f"{name.replace('_', ' ').capitalize():16}{printable(shown)}")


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


def print_training(report: "TrainingReport") -> None:
    print(f"Held-out loss   {_held_out_loss(report)}")
    print(f"Trained         {report.tokens_trained:,} tokens in {report.train_seconds:.1f} s")
    print(f"Updates         {report.update_bytes / 1e6:,.1f} MB")
    print(f"Model root      {report.model_root}")


def _held_out_loss(report: "TrainingReport") -> str:
    start, end = report.eval_loss_start, report.eval_loss_end
    if math.isnan(start) and math.isnan(end):
        return "not measured"
    change = f"{start:.3f} -> {end:.3f} nats a token"
    if not math.isfinite(end):
        return f"{change}: the training diverged"
    return f"{change}: WORSE than it began" if end > start else change


def print_demo(report: "DemoReport") -> None:
    from rich.console import Console
    from rich.table import Table

    print()
    print_training(report)
    for dispute in report.disputes:
        print(f"Dispute         the {dispute.winner} won, in {dispute.moves} moves and {dispute.gas:,} gas")
    if report.dropped_claims:
        print(f"Dropped claims  {report.dropped_claims}")
    table = Table("Account", box=None, pad_edge=False)
    table.add_column("Net tokens", justify="right")
    if has_shares := any(account.shares for account in report.accounts):
        table.add_column("Shares", justify="right")
    for account in report.accounts:
        table.add_row(account.name, f"{account.net:+,.2f}", *[f"{account.shares:,.2f}"] * has_shares)
    table.add_row("Burned", f"{report.burned:,.2f}")
    print()
    Console(markup=False).print(table)
