"""The `assay lane` commands, with which a data holder takes part in a federated job."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, Columns, JobNumber, JobPath, Yes, group, read_columns, read_job
from assay.cli.terminal import row

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.federation.api import Membership
    from assay.market.federation.commit_lane import LaneCommitment


def register(app: typer.Typer) -> None:
    commands = group(app, "lane", "Train a lane of a federated job on data that you never publish.")
    commands.command()(commit)
    for command in (join, leave):
        commands.command()(client_options.reading(command))


def commit(
    job: JobPath,
    data: Annotated[list[Path], typer.Argument(metavar="DATA...", help="Your files.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new, private folder.")] = Path("lane"),
    reader: Annotated[list[str], typer.Option(metavar="OWNER", help="A verifier that may read it all.")] = [],  # noqa: B006
    holder: Annotated[str | None, typer.Option(metavar="OWNER", help="[default: this home's]")] = None,
    columns: Columns = [],  # noqa: B006
    encoding: Annotated[str | None, typer.Option(metavar="NAME", help="[default: the job file's, or Unicode]")] = None,
    as_json: AsJson = False,
) -> None:
    """Turn your data into a lane, and write the card that its builder needs. Nothing leaves this machine."""
    from assay.market.federation.commit_lane import commit_lane

    named = read_columns(columns)
    done = commit_lane(read_job(job), data, out, readers=reader, holder=holder, columns=named, encoding=encoding)
    reports.show(done, _commitment_lines, as_json)


def join(
    client: "Client",
    job: JobNumber,
    job_file: Annotated[Path, typer.Argument(metavar="FILE", help="The builder's job file, with its cards.")],
    lane: Annotated[Path, typer.Option(metavar="DIR", help="What `assay lane commit` wrote.")] = Path("lane"),
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Check a posted job against its job file, and let this home's solver train on your data for it."""
    loaded = read_job(job_file)
    terminal.check_can_confirm(yes, "show your lane's updates to the builder, and let its readers READ ALL of its data")
    done = client.lanes.join(job, loaded, lane, confirm=terminal.confirmer(yes))
    reports.show(done, _membership_lines, as_json)


def leave(client: "Client", job: JobNumber, as_json: AsJson = False) -> None:
    """Stop this home's solver from training on your data for a job. Readers keep what they were given."""
    reports.show_list("lanes", client.lanes.leave(job), _left_lines, "Not joined", as_json)


def _commitment_lines(done: "LaneCommitment") -> Iterator[str]:
    yield row("Data", f"{done.rows:,} rows and {done.tokens:,} tokens, in {done.folder}. Keep that private")
    yield row("Data root", done.data_root)
    yield row("Holder", done.holder)
    yield row("Readers", ", ".join(done.readers) or "none")
    yield row("Card", f"{done.card}. Send that to the builder")


def _membership_lines(done: "Membership") -> Iterator[str]:
    yield f"This home has joined lane {done.lane} of job {done.job}. `assay solve --private` trains it"


def _left_lines(lanes: list["Membership"]) -> list[str]:
    return [f"Left lane {each.lane} of job {each.job}" for each in lanes]
