"""`assay demo` and `assay job`."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from assay import terminal
from assay.cli.options import AsJson, Backend, BackendName, Out, Threads, Yes, cores, group
from assay.jobfile import load_job


class Cheat(StrEnum):
    NONE = "none"
    SKIP = "skip"
    FLIP = "flip"
    POISON = "poison"
    COPY = "copy"
    WITHHOLD = "withhold"
    BAD_MERGE = "bad-merge"
    LAZY_VERIFIER = "lazy-verifier"


def register(app: typer.Typer) -> None:
    app.command()(demo)
    group(app, "job", "Work with a job file.").command()(run)


def demo(
    job: Annotated[Path | None, typer.Argument(metavar="[JOB]", help="A job file, in place of the sample.")] = None,
    out: Out = None,
    cheat: Annotated[Cheat, typer.Option(help="What one of the nodes does wrong.")] = Cheat.FLIP,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Train a job on a private chain and IPFS, with a cheat among the nodes."""
    say, loaded = terminal.progress(), load_job(job) if job else None
    say("Loading PyTorch")
    from assay.demo.run import run_demo

    report = run_demo(loaded, out, cheat.value, say)
    say(f"The model is in {out}" if out else "The model was not kept. To keep it, add --out DIR")
    (terminal.print_json if as_json else terminal.print_demo)(report)


def run(
    job: Annotated[Path, typer.Argument(metavar="JOB", help="A job file.")],
    out: Out = None,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Run a job's whole plan on this machine, with no chain. A network with no fault gives the same bits."""
    say, loaded = terminal.progress(), load_job(job)
    from assay.training import run_job

    report = run_job(loaded, out, backend.value, threads or cores(), say)
    if out:
        say(f"The model is in {out}")
    (terminal.print_json if as_json else terminal.print_training)(report)
