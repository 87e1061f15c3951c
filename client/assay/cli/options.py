"""Options that several commands share. Those for the chain have Foundry's names."""

import os
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.util.errors import InputError

if TYPE_CHECKING:
    from assay.config.job_file import JobFile

_MAX_THREADS, _MAX_DEVICES = 1024, 16


class BackendName(StrEnum):
    AUTO = "auto"
    REFERENCE = "reference"
    CPU = "cpu"
    TORCH = "torch"
    CUDA = "cuda"


def _split(urls: list[str] | None) -> list[str]:
    return [url for each in urls or () for url in each.replace(",", " ").split()]


JobPath = Annotated[Path, typer.Argument(metavar="JOB_FILE", help="A job file.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="Write the trained model here.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
Backend = Annotated[BackendName, typer.Option(help="Every back end gives the same bits.")]
Threads = Annotated[int | None, typer.Option(min=1, max=_MAX_THREADS, help="[default: one a core]")]
Devices = Annotated[
    int,
    typer.Option(
        envvar="ASSAY_DEVICES", min=1, max=_MAX_DEVICES, metavar="N", help="Divide the state among this many GPUs."
    ),
]
Bandwidth = Annotated[
    float | None, typer.Option(metavar="MBIT/S", help="Each lane's link, for the advice on methods. [default: 100]")
]
Columns = Annotated[
    list[str], typer.Option("--column", metavar="FIELD=NAME", help="As in `data.columns`. Repeat it for more.")
]
Yes = Annotated[bool, typer.Option("--yes", help="Ask for no confirmation.")]

RpcUrls = Annotated[
    list[str],
    typer.Option(
        "--rpc-url", envvar="ETH_RPC_URL", metavar="URL", callback=_split, help="Repeat it to name fallback endpoints."
    ),
]
DeploymentFile = Annotated[
    Path, typer.Option("--deployment", envvar="ASSAY_DEPLOYMENT", metavar="FILE", help="From `assay deploy`.")
]
Keystore = Annotated[
    Path | None,
    typer.Option("--keystore", envvar="ETH_KEYSTORE", metavar="FILE", help="[default: this home's owner key]"),
]
PasswordFile = Annotated[
    Path | None,
    typer.Option("--password-file", envvar="ETH_PASSWORD", metavar="FILE", help="[default: ask on the terminal]"),
]
MaxFee = Annotated[
    float | None,
    typer.Option(
        "--max-fee", metavar="GWEI", help="The most to pay for a unit of gas. [default: 500, or more to save stake]"
    ),
]
TokenPrice = Annotated[
    str | None,
    typer.Option(
        "--token-price", envvar="ASSAY_TOKEN_PRICE", metavar="COINS", help="One token's worth in the gas coin."
    ),
]
Confirmations = Annotated[
    int | None, typer.Option("--confirmations", min=1, max=64, help="Blocks that make a transaction safe. [default: 1]")
]
WorkerGas = Annotated[str, typer.Option("--gas", metavar="AMOUNT", help="Top the worker's gas coin up to this.")]
WORKER_GAS = "0.1"

JobNumber = Annotated[int, typer.Argument(metavar="JOB", help="The job's number.")]


def group(app: typer.Typer, name: str, summary: str) -> typer.Typer:
    commands = typer.Typer(help=summary, no_args_is_help=True, rich_markup_mode=None)
    app.add_typer(commands, name=name)
    return commands


def cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def read_columns(pairs: list[str]) -> dict[str, str]:
    if not all("=" in each for each in pairs):
        raise InputError("--column: it takes a field and your name for it. Write one as prompt=question")
    columns = dict(each.split("=", 1) for each in pairs)
    if len(columns) < len(pairs):
        raise InputError("--column: a field is named twice. Name each once")
    return columns


def read_job(path: Path) -> "JobFile":
    # Importing it would take a third of the time that `--help` is allowed.
    from assay.config.job_file import load_job

    return load_job(path)
