"""The command line: a thin layer over the library. Heavy imports wait until their command runs."""

import logging
import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from assay import terminal
from assay.errors import InputError
from assay.jobfile import load_job
from assay_engine.errors import AssayError
from assay_node.processes import exit_on_termination

_MAX_THREADS = 1024

app = typer.Typer(
    help="Bit-exact neural-network training among strangers, refereed by a contract.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
job_app = typer.Typer(help="Work with a job file.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(job_app, name="job")
bench_app = typer.Typer(help="Measure this machine.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(bench_app, name="bench")


class Cheat(StrEnum):
    NONE = "none"
    SKIP = "skip"
    FLIP = "flip"
    POISON = "poison"
    COPY = "copy"
    WITHHOLD = "withhold"
    BAD_MERGE = "bad-merge"
    LAZY_VERIFIER = "lazy-verifier"


class BackendName(StrEnum):
    AUTO = "auto"
    REFERENCE = "reference"
    CPU = "cpu"
    TORCH = "torch"
    CUDA = "cuda"


class ShapeName(StrEnum):
    SMALL = "256"
    LARGE = "768"
    SMOLLM2 = "smollm2"


Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the trained model here.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Backend = Annotated[BackendName, typer.Option(help="Every back end gives the same bits.")]
Threads = Annotated[int | None, typer.Option(min=1, max=_MAX_THREADS, help="[default: one a core]")]
Yes = Annotated[bool, typer.Option("--yes", help="Ask for no confirmation.")]


@app.command()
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


@job_app.command("run")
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

    report = run_job(loaded, out, backend.value, threads or _cores(), say)
    if out:
        say(f"The model is in {out}")
    (terminal.print_json if as_json else terminal.print_training)(report)


@app.command()
def whistleblow(
    deployment: Annotated[Path, typer.Option(envvar="ASSAY_DEPLOYMENT", help="The contracts' addresses and ABIs.")],
    keystore: Annotated[Path, typer.Option(envvar="ETH_KEYSTORE", help="A version 3 file. Its account pays bonds.")],
    password_file: Annotated[Path, typer.Option(envvar="ETH_PASSWORD")],
    rpc_url: Annotated[str, typer.Option(envvar="ETH_RPC_URL")] = "http://127.0.0.1:8545",
    ipfs: Annotated[str, typer.Option(help="The multiaddress of kubo's API.")] = "/ip4/127.0.0.1/tcp/5001",
    share: Annotated[float, typer.Option(min=0, max=1, help="Of claims and attestations, to replay.")] = 1.0,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
) -> None:
    """Check claims and attestations with no stake and no draw, and challenge false ones for the bounty."""
    from assay import whistleblow as daemon

    for name in ("assay", "assay_node"):
        logging.getLogger(name).setLevel(logging.INFO)
    access = daemon.Access(rpc_url, deployment, keystore, password_file, ipfs)
    daemon.whistleblow(access, share, backend.value, threads or _cores())


@bench_app.command()
def engine(
    shape: Annotated[list[ShapeName] | None, typer.Option(help="May be repeated. [default: all]")] = None,
    turns: Annotated[int, typer.Option(min=1, max=100, help="Steps that each contender is timed for.")] = 7,
    with_compile: Annotated[bool, typer.Option("--compile/--no-compile", help="Time torch.compile too.")] = True,
    as_json: AsJson = False,
) -> None:
    """Time exact training beside stock PyTorch, on the CPU. Run nothing else meanwhile."""
    say = terminal.progress()
    from assay.bench.engine import bench_engine
    from assay.bench.table import engine_table

    report = bench_engine([each.value for each in shape or ShapeName], turns, with_compile, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(engine_table(report)))


@bench_app.command()
def gas(
    with_dispute: Annotated[bool, typer.Option("--dispute/--no-dispute", help="Play one out on a 135M model.")] = True,
    as_json: AsJson = False,
) -> None:
    """Measure the gas of a task, a dispute and a job, on a private chain."""
    say = terminal.progress()
    from assay.bench.gas.report import bench_gas, gas_table

    report = bench_gas(with_dispute, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(gas_table(report)))


@bench_app.command()
def economics(
    samples: Annotated[int, typer.Option(min=500, max=100_000, help="Tries of each chance on the contracts.")] = 1000,
    with_runs: Annotated[bool, typer.Option("--runs/--no-runs", help="Check the model on a private chain.")] = True,
    as_json: AsJson = False,
) -> None:
    """Work out what each cheat earns and what audits cost, and check that against the contracts."""
    say = terminal.progress()
    from assay.bench.economics.report import bench_economics
    from assay.bench.economics.table import economics_table

    report = bench_economics(samples if with_runs else 0, say)
    if as_json:
        terminal.print_json(report)
    else:
        print(terminal.printable(economics_table(report)))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def main() -> None:
    logging.basicConfig(format="%(message)s")
    exit_on_termination()
    # A shell starts background jobs with this signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        app(prog_name="assay")
    except (AssayError, OSError) as error:
        print(f"error: {terminal.printable(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
