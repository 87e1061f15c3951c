"""`assay demo`, and the `assay job` commands that need no network."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from assay.cli import job_network, job_plan, reports, terminal
from assay.cli.options import (
    AsJson,
    Backend,
    BackendName,
    Bandwidth,
    Columns,
    Devices,
    JobPath,
    Out,
    Threads,
    TokenPrice,
    Yes,
    cores,
    group,
    read_columns,
    read_job,
)
from assay.util.defaults import DEFAULT_MODEL, MAX_LANES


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
    commands = group(app, "job", "Go from a data file to a verified model.")
    for command in (init, check, job_plan.plan, run):
        commands.command()(command)
    job_network.register(app, commands)


def init(
    data: Annotated[
        list[Path] | None, typer.Argument(metavar="[DATA]...", help="The files, folders or globs to train on.")
    ] = None,
    model: Annotated[str, typer.Option(metavar="NAME|DIR", help="The model to start from.")] = DEFAULT_MODEL,
    columns: Columns = [],  # noqa: B006
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The data's, unless it is UTF-8, -16 or -32.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="KEY", help="A key of the rows to pass over. It may be repeated.")
    ] = None,
    chat_template: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Jinja template, in place of the model's own.")
    ] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="[default: job.toml]")] = None,
    lanes: Annotated[int, typer.Option(min=1, max=MAX_LANES, metavar="N", help="Solvers that train at once.")] = 1,
    bandwidth: Bandwidth = None,
    fee: Annotated[
        float, typer.Option(metavar="GWEI", help="What a unit of gas costs, for that advice. It needs --token-price.")
    ] = 0,
    token_price: TokenPrice = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Write a job file, with settings for one pass over the data."""
    from assay.training.init_job import init_job

    if data and not out and len(data) == 1 and data[0].suffix.lower() == ".toml":
        out, data = data[0], None
    job = init_job(
        data,
        out or "job.toml",
        model,
        read_columns(columns),
        encoding,
        terminal.note,
        ignore=ignore or (),
        chat_template=chat_template,
        lanes=lanes,
        bandwidth=bandwidth,
        fee=fee,
        token_price=token_price,
    )
    fields = {"job_file": str(job.path)}
    terminal.print_fields(fields | {"warnings": job.warnings} if as_json else fields, as_json)
    terminal.print_warnings(job.warnings)
    terminal.note(
        f"{'Look it over' if data else 'Name your data in it'}, and see what it trains on with `assay job check`"
    )


def check(
    job: JobPath,
    rows: Annotated[int, typer.Option(min=0, max=1000, metavar="N", help="How many rows to show.")] = 3,
    as_json: AsJson = False,
) -> None:
    """Check a job file, its model and all its data, and show what would be trained."""
    from assay.training.check_job import check_job
    from assay.training.data_report import DataReport

    reports.show(check_job(job, rows), DataReport.lines, as_json)


def demo(
    job: Annotated[
        Path | None, typer.Argument(metavar="[JOB_FILE]", help="A job file, in place of the sample.")
    ] = None,
    out: Out = None,
    cheat: Annotated[
        Cheat | None, typer.Option(help="What one node does wrong.", show_default="flip, or poison in a split model")
    ] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Train a job on a private chain and IPFS, with a cheat among the nodes."""
    say, loaded = terminal.progress(), read_job(job) if job else None
    say("Loading PyTorch")
    from assay.devnet.demo.run import run_demo

    report = run_demo(loaded, out, cheat.value if cheat else None, say)
    say(f"The model is in {out}" if out else "The model was not kept. To keep it, add --out DIR")
    reports.show(report, reports.demo_lines, as_json)


def run(
    job: JobPath,
    out: Out = None,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    devices: Devices = 1,
    order: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A network model's assay.json, to repeat what came late there.")
    ] = None,
    lanes: Annotated[
        list[Path] | None, typer.Option("--lane", metavar="DIR", help="Each holder's folder, for a federated job.")
    ] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Run a job's whole plan on this machine, with no chain. A network with no fault gives the same bits."""
    say, loaded = terminal.progress(), read_job(job)
    from assay.training.run_job import run_job

    report = run_job(loaded, out, backend.value, threads or cores(), say, order, devices, lanes or ())
    if out:
        say(f"The model is in {out}")
    reports.show(report, reports.training_lines, as_json)
