"""The `assay job` commands that only private jobs need."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, JobNumber, Yes

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.privacy.api import Enrolment


def register(jobs: typer.Typer) -> None:
    for command in (enrol, admit, bar):
        jobs.command()(client_options.signing(command))


def enrol(client: "Client", as_json: AsJson = False, yes: Yes = False) -> None:
    """Let builders admit this key to their private jobs. A node with --private does that for its own."""
    reports.show(client.privacy.enrol(confirm=terminal.confirmer(yes)), _enrolment_lines, as_json)


def admit(
    client: "Client",
    job: JobNumber,
    solver: Annotated[list[str], typer.Option(metavar="OWNER", help="It may lease tasks.")] = [],  # noqa: B006
    verifier: Annotated[list[str], typer.Option(metavar="OWNER", help="It may take a seat.")] = [],  # noqa: B006
    reader: Annotated[list[str], typer.Option(metavar="OWNER", help="It may only read and check.")] = [],  # noqa: B006
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Give others a private job's key. Repeat an option for more. Those admitted before get it for any new keys."""
    access = client.privacy.admit(
        job, solvers=solver, verifiers=verifier, readers=reader, confirm=terminal.confirmer(yes)
    )
    reports.show(access, reports.access_lines, as_json)


def bar(
    client: "Client",
    job: JobNumber,
    owner: Annotated[str, typer.Argument(metavar="OWNER", help="One that the job admits.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Keep an owner from new leases and seats in a private job. It keeps the job's key."""
    access = client.privacy.bar(job, owner, confirm=terminal.confirmer(yes))
    reports.show(access, reports.access_lines, as_json)


def _enrolment_lines(done: "Enrolment") -> Iterator[str]:
    yield f"{done.owner} is enrolled. A builder admits it with `assay job admit JOB --reader {done.owner}`"
