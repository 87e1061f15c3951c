"""What the command line prints. Results go to stdout, and progress to stderr."""

import json
import math
import sys
import time
from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from assay.demo.run import DemoReport
    from assay.training import TrainingReport


def printable(text: str) -> str:
    """Escapes control characters, so that text from a file cannot steer the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else ascii(each)[1:-1] for each in text)


def progress() -> Callable[[str], None]:
    started = time.monotonic()
    return lambda line: print(f"{time.monotonic() - started:6.1f} s  {printable(line)}", file=sys.stderr, flush=True)


def print_json(report: "DataclassInstance") -> None:
    """JSON has no NaN, so the loss of a run that diverged is null."""
    fields: dict[str, Any] = asdict(report)
    finite = {key: None if isinstance(v, float) and not math.isfinite(v) else v for key, v in fields.items()}
    print(json.dumps(finite, indent=2))


def print_training(report: "TrainingReport") -> None:
    print(f"Held-out loss   {report.eval_loss_start:.3f} -> {report.eval_loss_end:.3f} nats a token")
    print(f"Trained         {report.tokens_trained:,} tokens in {report.train_seconds:.1f} s")
    print(f"Updates         {report.update_bytes / 1e6:,.1f} MB")
    print(f"Model root      {report.model_root}")
    if not math.isfinite(report.eval_loss_end):
        print("The training diverged. Lower learning_rate.")


def print_demo(report: "DemoReport") -> None:
    print()
    print_training(report)
    for dispute in report.disputes:
        print(f"Dispute         the {dispute.winner} won, in {dispute.moves} moves and {dispute.gas:,} gas")
    if report.dropped_claims:
        print(f"Dropped claims  {report.dropped_claims}")
    table = Table("Account", box=None, pad_edge=False)
    table.add_column("Net ASY", justify="right")
    for account in report.accounts:
        table.add_row(account.name, f"{account.net:+,.2f}")
    table.add_row("Burned", f"{report.burned:,.2f}")
    print()
    Console(markup=False).print(table)
