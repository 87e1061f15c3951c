"""The `assay crowd` commands, which crowdfund a job."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, JobPath, Yes, group, read_job
from assay.cli.terminal import row
from assay.util.amounts import round_tokens, show_part, show_price

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.crowd.api import Collection, Start
    from assay.market.crowd.status import CampaignStatus, CampaignSummary

CampaignNumber = Annotated[int, typer.Argument(metavar="CAMPAIGN", help="The campaign's number.")]
JobFileToCheck = Annotated[Path | None, typer.Option(metavar="FILE", help="Check that it is for this very job.")]


def register(app: typer.Typer) -> None:
    commands = group(app, "crowd", "Fund one job together, for shares of its model.")
    commands.command()(client_options.posting(start))
    commands.command("list")(client_options.connected(list_campaigns, *client_options.READING))
    commands.command()(client_options.connected(show, *client_options.OWNING))
    commands.command()(client_options.connected(watch, *client_options.READING, *client_options.SERVING))
    for command in (pledge, leave, launch, collect):
        commands.command()(client_options.signing(command))


def start(
    client: "Client",
    job: JobPath,
    closes_in: Annotated[str, typer.Option(metavar="DURATION", help="How long it takes pledges.")] = "14d",
    goal: Annotated[str | None, typer.Option(metavar="TOKENS", help="[default: the job's escrow]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Publish a job and its data, and ask for pledges. If this is cut short, run it again."""
    loaded = read_job(job)
    terminal.check_can_confirm(yes, "make the job's data PUBLIC, and start a campaign on terms that never change")
    started = client.crowd.start(loaded, closes_in, goal, confirm=terminal.confirmer(yes))
    reports.show(started, reports.with_symbol(client, _start_lines), as_json)
    if started.needs_serving:
        terminal.note(f"Keep `assay crowd watch {started.campaign}` running, as it serves the data")


def list_campaigns(
    client: "Client",
    organiser: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: anyone]")] = None,
    as_json: AsJson = False,
) -> None:
    """List the latest fifty campaigns."""
    reports.show_list(
        "campaigns",
        client.crowd.campaigns(organiser),
        reports.with_symbol(client, _campaigns_table),
        "No campaigns",
        as_json,
    )


def show(
    client: "Client",
    campaign: CampaignNumber,
    backer: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    job_file: JobFileToCheck = None,
    as_json: AsJson = False,
) -> None:
    """Show a campaign's terms, a backer's part, and any reason not to pledge."""
    reports.show(
        client.crowd.status(campaign, backer=backer, job_file=job_file),
        reports.with_symbol(client, _status_lines),
        as_json,
    )


def watch(client: "Client", campaign: CampaignNumber, as_json: AsJson = False) -> None:
    """Serve a campaign's data until it has failed, or its job has been trained."""
    say = terminal.progress()
    for last in client.crowd.watch(campaign):
        say(last.reason)
    for status in client.watch(last.job) if last.job else ():
        say(reports.progress_line(status, client.symbol))
    reports.show(last, reports.with_symbol(client, _summary_lines), as_json)
    raise typer.Exit(0 if last.job and status.is_trained else 1)


def pledge(
    client: "Client",
    campaign: CampaignNumber,
    total: Annotated[str, typer.Argument(metavar="TOTAL", help="Your whole pledge, with any earlier one.")],
    job_file: JobFileToCheck = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Back a campaign. A missed goal is refunded, and so is what the job does not spend."""
    if job_file:
        terminal.check_can_confirm(yes, "pledge tokens on the terms that `assay crowd show` lists")
    status = client.crowd.pledge(campaign, total, job_file=job_file, confirm=terminal.confirmer(yes))
    reports.show(status, reports.with_symbol(client, _status_lines), as_json)


def leave(client: "Client", campaign: CampaignNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Take your pledge back, before the campaign closes or is launched."""
    reports.show(
        client.crowd.leave(campaign, confirm=terminal.confirmer(yes)),
        reports.with_symbol(client, _collection_lines),
        as_json,
    )


def launch(client: "Client", campaign: CampaignNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Post the job of a campaign whose goal is met. Anyone may."""
    reports.show(
        client.crowd.launch(campaign, confirm=terminal.confirmer(yes)),
        reports.with_symbol(client, _status_lines),
        as_json,
    )


def collect(client: "Client", campaign: CampaignNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Take your shares and your refund so far, and close the job if it is overdue."""
    taken = client.crowd.collect(campaign, confirm=terminal.confirmer(True))
    reports.show(taken, reports.with_symbol(client, _collection_lines), as_json)


def _start_lines(started: "Start", symbol: str) -> Iterator[str]:
    yield row("Campaign", f"{started.campaign}, at {started.address}")
    yield row("Goal", f"{round_tokens(started.goal, symbol)}, by {started.closes_at}")


def _campaigns_table(campaigns: list["CampaignSummary"], symbol: str) -> list[str]:
    rows = [
        (x.campaign, x.phase, round_tokens(x.pledged, symbol), round_tokens(x.goal, symbol), x.job or "", x.name or "")
        for x in campaigns
    ]
    return terminal.table(("Campaign", "Phase", "Pledged", "Goal", "Job", "Name"), rows)


def _summary_lines(found: "CampaignSummary", symbol: str) -> Iterator[str]:
    yield row("Campaign", f"{found.campaign}: {found.name}" if found.name else found.campaign)
    yield row(found.phase.capitalize(), found.reason)
    yield row("Organiser", found.organiser)
    yield row("Pledged", f"{round_tokens(found.pledged)} of {round_tokens(found.goal, symbol)}")
    yield row("Work", f"{found.tasks:,} tasks, at {show_price(found.price, symbol)}")
    parts = f"backers get {show_part(found.backers_part)}, and the organiser {show_part(found.founder)}"
    yield row("Shares", f"{parts}. The royalty is {show_part(found.royalty)}")
    if found.guardian:
        yield row("Guardian", f"{found.guardian} can halt new work")


def _status_lines(status: "CampaignStatus", symbol: str) -> Iterator[str]:
    yield from _summary_lines(status, symbol)
    if (held := status.pledge) and (held.pledged or held.shares_owed):
        due = f"{round_tokens(held.refundable, symbol)} and {round_tokens(held.shares_owed)} shares to collect"
        yield row("Pledge", f"{round_tokens(held.pledged, symbol)} from {held.backer}, with {due}")
    yield from (row("FAULT", each) for each in status.faults or ())
    if status.faults == []:
        yield row("Checked", "against the job file" if status.checked_job_file else "its terms, but no --job-file")


def _collection_lines(done: "Collection", symbol: str) -> Iterator[str]:
    yield row("Collected", f"{round_tokens(done.tokens, symbol)} and {round_tokens(done.shares)} shares")
    if not done.is_final:
        yield row(
            "Later",
            f"its job or its keeping has not ended. `assay crowd collect {done.campaign}` takes what comes",
        )
