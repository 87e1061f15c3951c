"""The `assay infer` command, which generates text from a finished model."""

import sys
from collections.abc import Iterable, Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, TextIO

import typer

from assay.cli import client_options, terminal
from assay.cli.options import AsJson, Backend, BackendName, Threads, Yes, cores
from assay.util.amounts import round_tokens
from assay.util.errors import InputError
from assay.util.text_files import printable

if TYPE_CHECKING:
    from assay.client import Client
    from assay.inference.text_stream import Generation, Purchase


class Until(StrEnum):
    CLAIMED = "claimed"
    AUDITED = "audited"
    SETTLED = "settled"


def register(app: typer.Typer) -> None:
    app.command()(client_options.posting(infer))


def infer(
    client: "Client",
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A folder, with or without adapters, or a hub name.")],
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask it.")],
    system: Annotated[str | None, typer.Option(metavar="TEXT", help="A system message for its chat template.")] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Continue the prompt, with no chat template.")] = False,
    base: Annotated[str | None, typer.Option(metavar="NAME|DIR", help="[default: what the adapters name]")] = None,
    max_tokens: Annotated[int | None, typer.Option(metavar="N", help="[default: 128, or all that fit]")] = None,
    temperature: Annotated[float, typer.Option(metavar="T", help="0 takes the likeliest token.")] = 0.0,
    top_k: Annotated[int | None, typer.Option(metavar="N", help="Draw from only the likeliest N.")] = None,
    top_p: Annotated[float, typer.Option(metavar="P", help="Draw from only that share of the chance.")] = 1.0,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same text.")] = 0,
    stages: Annotated[int, typer.Option(metavar="N", help="Cut the model, so that no task holds it whole.")] = 1,
    task_tokens: Annotated[int | None, typer.Option(metavar="N", help="The most in a task. [default: 64]")] = None,
    price: Annotated[
        str | None, typer.Option(metavar="TOKENS", help="For each unit of work. [default: 0.01, in ASY only]")
    ] = None,
    share: Annotated[float, typer.Option(metavar="P", help="How much of the work verifiers replay.")] = 1.0,
    verifiers: Annotated[int | None, typer.Option(metavar="N", help="[default: 3, or fewer on a devnet]")] = None,
    until: Annotated[Until, typer.Option(help="How sure the text must be before the job closes.")] = Until.AUDITED,
    local: Annotated[bool, typer.Option("--local", help="Run the same plan here, with no chain.")] = False,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Buy a generation from a finished model. If this is cut short, run it again: it pays once."""
    from assay.inference.request import Request

    request = Request(
        model,
        prompt,
        system=system,
        raw=raw,
        base=base,
        max_tokens=max_tokens,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        seed=seed,
        stages=stages,
        task_tokens=task_tokens,
    )
    if local:
        from assay.inference.run_inference import run_inference

        changes = run_inference(request, backend.value, threads or cores(), terminal.note)
    elif backend is not BackendName.AUTO or threads:
        raise InputError("--backend and --threads do nothing without --local. Add that, or leave them out")
    else:
        terminal.check_can_confirm(yes, "make the prompt, its answer and the model PUBLIC, and pay for the text")
        changes = client.infer(
            request,
            price=price,
            share=share,
            verifiers=verifiers,
            until=until.value,
            confirm=terminal.confirmer(yes),
        )
    # A pipe cannot be told that text was withdrawn, so it gets only what is final.
    is_live = not as_json and (local or sys.stdout.isatty())
    last = show(changes, sys.stdout if is_live else sys.stderr)
    for line in _receipt(last.purchase, client.symbol) if last.purchase else ():
        terminal.note(line)
    if last.stop == "length":
        terminal.note(f"The text was cut off at {len(last.tokens):,} tokens. --max-tokens sets that")
    if as_json:
        terminal.print_json({key: each for key, each in vars(last).items() if key not in ("added", "withdrawn")})
    elif not is_live:
        _Screen(sys.stdout).write(last.text, ends_line=True)


class _Screen:
    """A stranger wrote the text, so of its control characters only newlines and tabs get through."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_mid_line = stream, False

    def write(self, text: str, ends_line: bool = False) -> None:
        self._is_mid_line = not text.endswith("\n") if text else self._is_mid_line
        if ends_line and self._is_mid_line:
            text, self._is_mid_line = f"{text}\n", False
        safe, encoding = "\t".join(map(printable, text.split("\t"))), self._stream.encoding or "utf-8"
        print(safe.encode(encoding, "backslashreplace").decode(encoding), end="", file=self._stream, flush=True)

    def note(self, line: str) -> None:
        self.write("", ends_line=True)
        terminal.note(line)


def show(changes: Iterable["Generation"], stream: TextIO) -> "Generation":
    """Prints the text as it arrives, and returns the final generation."""
    screen, told, warned = _Screen(stream), None, set[str]()
    try:
        for each in changes:
            for warning in (text for text in each.warnings if text not in warned):
                screen.note(f"warning: {warning}")
                warned.add(warning)
            if each.withdrawn:
                count = f"{len(each.withdrawn):,} characters"
                screen.note(f"The last {count} rested on a claim that has fallen. The text starts again:")
            if each.purchase and (delay := each.purchase.delay) and delay != told:
                screen.note(told := delay)
            screen.write(each.text if each.withdrawn else each.added, ends_line=each.stop is not None)
    finally:
        screen.write("", ends_line=True)
    return each


def _receipt(purchase: "Purchase", symbol: str) -> Iterator[str]:
    money = purchase.money
    cost = round_tokens(money.spent + money.reserved, symbol) + (" at most" if money.reserved else "")
    yield f"Job {purchase.job} is closed. It costs {cost}, and {round_tokens(money.refunded, symbol)} came back"
    if purchase.royalty:
        yield f"A royalty of {round_tokens(purchase.royalty, symbol)} went to the holders of the model's shares"
    if purchase.challengeable_until:
        yield f"The text can be challenged until {purchase.challengeable_until}. Run this again to see if it stands"
