"""What the command line prints. Results go to stdout, and progress to stderr."""

import json
import math
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import is_dataclass
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assay.errors import InputError
from assay_engine.errors import AssayError

if TYPE_CHECKING:
    from assay.demo.run import DemoReport
    from assay.training import TrainingReport


def printable(text: str, keeps_lines: bool = True) -> str:
    """Escapes control characters, so that text from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() or (keeps_lines and each == "\n") else ascii(each)[1:-1] for each in text)


def progress() -> Callable[[str], None]:
    started = time.monotonic()
    return lambda line: print(f"{time.monotonic() - started:6.1f} s  {printable(line)}", file=sys.stderr, flush=True)


def confirm(steps: list[str], is_confirmed: bool) -> None:
    """Lists what is about to be done, and goes on only if the user agrees."""
    print("This will:", *(f"  {printable(each)}" for each in steps), sep="\n", file=sys.stderr, flush=True)
    if is_confirmed:
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise InputError("there is no terminal to confirm on, so nothing was sent. Add --yes")
    print("Go ahead? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise AssayError("cancelled, and nothing was sent")


def note(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)


def print_fields(fields: Mapping[str, Any], as_json: bool) -> None:
    """A row for each field that has a value, or one JSON document."""
    if as_json:
        print(json.dumps(fields, indent=2))
        return
    for name, value in fields.items():
        if value is not None and value != []:
            shown = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
            print(f"{name.replace('_', ' ').capitalize():16}{printable(shown)}")


def print_json(report: object) -> None:
    """JSON has no NaN, so the loss of a run that diverged is null. Amounts are strings, as numbers would be rounded."""
    print(json.dumps(_plain(report), indent=2))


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
    print(f"Held-out loss   {report.eval_loss_start:.3f} -> {report.eval_loss_end:.3f} nats a token")
    print(f"Trained         {report.tokens_trained:,} tokens in {report.train_seconds:.1f} s")
    print(f"Updates         {report.update_bytes / 1e6:,.1f} MB")
    print(f"Model root      {report.model_root}")
    if not math.isfinite(report.eval_loss_end):
        print("The training diverged. Lower learning_rate.")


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
