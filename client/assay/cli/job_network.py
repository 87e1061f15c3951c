"""The `assay job` commands that deal with a network. Each is a call to the SDK's client."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import job_privacy, reports, terminal
from assay.cli.client_options import CHAIN, KEY, OWNING, READING, SERVING, connected, posting, signing
from assay.cli.options import (
    AsJson,
    Backend,
    BackendName,
    Bandwidth,
    JobNumber,
    JobPath,
    Threads,
    Yes,
    cores,
    read_job,
)
from assay.util.errors import InputError

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.job_status import JobStatus

_PROGRESS_EVERY_S = 600

Latest = Annotated[int | None, typer.Argument(metavar="[JOB]", help="The job's number. [default: your latest]")]


def register(app: typer.Typer, jobs: typer.Typer) -> None:
    jobs.command()(connected(quote, *CHAIN, "token_price"))
    jobs.command()(posting(submit))
    jobs.command()(connected(watch, *OWNING, *SERVING))
    jobs.command("list")(connected(list_jobs, *OWNING))
    jobs.command("raise")(signing(raise_price))
    jobs.command()(signing(cancel))
    jobs.command()(signing(halt))
    jobs.command()(connected(download, *OWNING))
    jobs.command()(connected(verify, *READING, *KEY))
    job_privacy.register(jobs)
    app.command()(connected(explorer, *READING, "token_price"))


def quote(client: "Client", job: JobPath, bandwidth: Bandwidth = None, as_json: AsJson = False) -> None:
    """Price a job, with its audit odds, its traffic, the memory that it needs and advice on its method."""
    reports.show(
        client.quote(read_job(job), bandwidth=bandwidth), reports.with_symbol(client, reports.quote_lines), as_json
    )


def submit(
    client: "Client",
    job: JobPath,
    again: Annotated[bool, typer.Option("--again", help="Post and pay even if you have posted this very job.")] = False,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Publish a job and its data, and fund it. If this is cut short, run it again: it pays once."""
    loaded = read_job(job)
    publishing = "put the job's data on IPFS, encrypted" if loaded.privacy else "make the job's data PUBLIC"
    terminal.check_can_confirm(yes, f"{publishing}, and pay the escrow that `assay job quote` shows")
    posted = client.submit(loaded, again=again, confirm=terminal.confirmer(yes))
    reports.show(posted, reports.with_symbol(client, reports.submission_lines), as_json)
    serving = ", and keep it running, as it serves the data" if posted.needs_serving else ""
    terminal.note(f"Follow it with `assay job watch {posted.job}`{serving}")


def watch(
    client: "Client",
    job: Latest = None,
    once: Annotated[bool, typer.Option("--once", help="Show how it stands, and return.")] = False,
    stay: Annotated[bool, typer.Option("--stay", help="Go on serving its data until stopped.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job's progress, loss, spending and disputes, until its model is trained."""
    if once and stay:
        raise InputError("--once and --stay do not go together. Choose one")
    status = client.status(job) if once else _follow(client, job, stay)
    reports.show(status, reports.with_symbol(client, reports.status_lines), as_json)
    raise typer.Exit(0 if once or status.is_trained else 1)


def list_jobs(
    client: "Client",
    builder: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Every builder's.")] = False,
    guardian: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Those that this account guards.")] = None,
    as_json: AsJson = False,
) -> None:
    """List your jobs, the latest first."""
    found = client.jobs(builder, everyone=everyone, guardian=guardian)
    reports.show_list(
        "jobs",
        found,
        reports.with_symbol(client, reports.jobs_table),
        "No jobs. `--all` lists those of every key",
        as_json,
    )


def raise_price(
    client: "Client",
    job: JobNumber,
    price: Annotated[
        str | None, typer.Option(metavar="TOKENS", help="For each unit of work. [default: only top up the escrow]")
    ] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Lift the price of the work that nobody has taken."""
    status = client.raise_price(job, price, confirm=terminal.confirmer(yes))
    reports.show(status, reports.with_symbol(client, reports.status_lines), as_json)


def cancel(client: "Client", job: JobNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Close a job, unless it has finished, and withdraw what is left of its escrow."""
    done = client.cancel(job, confirm=terminal.confirmer(yes))
    reports.show(done, reports.with_symbol(client, reports.cancellation_lines), as_json)


def halt(client: "Client", job: JobNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """As a job's guardian, stop its new work for good. What is leased is still paid, and the rest is refunded."""
    reports.show(
        client.halt(job, confirm=terminal.confirmer(yes)), reports.with_symbol(client, reports.status_lines), as_json
    )


def download(
    client: "Client",
    job: Latest = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Write the model here.")] = Path("model"),
    wait: Annotated[bool, typer.Option("--wait", help="Watch the job until its model is trained.")] = False,
    base: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Your copy of a base that is not on the hub.")
    ] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Fetch a job's model, and check every byte against the chain. If this is cut short, run it again."""
    from assay.models.export import check_destination

    if wait:
        check_destination(out, base, has_card=True)
        job = _follow(client, job, stay=False).job
    reports.show(client.download(job, out, base=base), reports.download_lines, as_json)


def verify(
    client: "Client",
    subject: Annotated[str, typer.Argument(metavar="JOB|DIR", help="A job's number, or a downloaded model.")],
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model to compare with the job's.")] = None,
    sample: Annotated[int, typer.Option(min=0, metavar="N", help="How many segments to replay.")] = 3,
    everything: Annotated[bool, typer.Option("--all", help="Replay every segment.")] = False,
    job_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Check that this gives the job's plan.")] = None,
    backend: Backend = BackendName.AUTO,
    threads: Threads = None,
    as_json: AsJson = False,
) -> None:
    """Confirm from the chain and IPFS that a model came from its job. Only a private job needs a key."""
    is_number = subject.isascii() and subject.isdecimal() and len(subject) < 20
    if model and not is_number:
        raise InputError("--model goes with a job's number. Give that, or the folder alone")
    found = client.verify(
        int(subject) if is_number else None,
        model if is_number else Path(subject),
        sample=None if everything else sample,
        job_file=job_file,
        backend=backend.value,
        threads=threads or cores(),
    )
    reports.show(found, reports.verification_lines, as_json)
    raise typer.Exit(0 if found.verified else 1)


def explorer(
    client: "Client",
    host: Annotated[str, typer.Option(metavar="IP", help="Anyone who can reach it can read it.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 picks one.")] = 8350,
) -> None:
    """Serve read-only web pages and a JSON API for the network's jobs, disputes and accounts."""
    from assay.explorer.server import serve

    serve(client.network_view, host, port, lambda url: print(url, flush=True))


def _follow(client: "Client", job: int | None, stay: bool) -> "JobStatus":
    say, told, last_step, said_at = terminal.progress(), set[str](), None, 0.0
    for status in client.watch(job, stay=stay):
        lines = [*map(reports.dispute_line, status.disputes)]
        step = reports.progress_step(status)
        if step is None or step != last_step or time.monotonic() > said_at + _PROGRESS_EVERY_S:
            lines.append(reports.progress_line(status, client.symbol))
            last_step, said_at = step, time.monotonic()
        lines += [f"warning: {each}" for each in status.warnings]
        for line in (each for each in lines if each not in told):
            say(line)
        told = set(lines)
    return status
