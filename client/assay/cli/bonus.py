"""`assay bonus`."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, Number, Yes, group
from assay.util.amounts import round_tokens, show_part

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.bonus.api import BonusPayment
    from assay.market.bonus.pools import Pool, PoolSummary

PoolNumber = Annotated[int, typer.Argument(metavar="POOL", help="The pool's number.")]


@dataclass(frozen=True)
class _Listing:
    pools: list["PoolSummary"]


def register(app: typer.Typer) -> None:
    commands = group(app, "bonus", "Fund an early bonus for solvers, or collect one.")
    for command in (create, name, claim, reclaim):
        commands.command()(client_options.signing(command))
    commands.command("list")(client_options.reading(list_pools))
    commands.command()(client_options.reading(show))


def create(
    client: "Client",
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="In tokens.")],
    part: Annotated[str, typer.Option("--part", metavar="PART", help="Of a job's price, at the start.")] = "0.25",
    over: Annotated[str, typer.Option(metavar="DURATION", help="Until the bonus is nothing.")] = "180d",
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Fund a pool, on a schedule that never changes."""
    pool = client.bonus.create(amount, part=part, over=over, confirm=partial(terminal.confirm, is_confirmed=yes))
    reports.show(pool, _pool_lines, as_json)


def name(client: "Client", pool: PoolNumber, job: Number, as_json: AsJson = False, yes: Yes = False) -> None:
    """Promise a job's solvers the bonus of your pool, at today's part."""
    reports.show(
        client.bonus.name(pool, job, confirm=partial(terminal.confirm, is_confirmed=yes)), _pool_lines, as_json
    )


def claim(
    client: "Client",
    solver: Annotated[str | None, typer.Argument(metavar="[SOLVER]", help="[default: this home's stake]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Have a solver's bonuses for finished jobs sent to its payee."""
    done = client.bonus.claim(solver, confirm=partial(terminal.confirm, is_confirmed=yes or solver is None))
    reports.show(done, _payment_lines, as_json)


def reclaim(
    client: "Client",
    pool: PoolNumber,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Return to your pool what jobs did not earn and, after its end, take out what is left."""
    done = client.bonus.reclaim(pool, to, confirm=partial(terminal.confirm, is_confirmed=yes or to is None))
    reports.show(done, _payment_lines, as_json)


def list_pools(client: "Client", as_json: AsJson = False) -> None:
    """List the bonus pools."""
    reports.show(_Listing(client.bonus.pools()), _listing_lines, as_json)


def show(client: "Client", pool: PoolNumber, as_json: AsJson = False) -> None:
    """Show a pool's schedule, and the jobs that it has named."""
    reports.show(client.bonus.show(pool), _pool_lines, as_json)


def _pool_lines(pool: "Pool") -> Iterator[str]:
    yield f"{'Pool':16}{pool.pool}, funded by {pool.funder}"
    yield f"{'Tokens':16}{round_tokens(pool.free)} free, of {round_tokens(pool.funded)}"
    taper = f"from {show_part(pool.first_part)}. None at {pool.ends_at}"
    yield reports.row("Bonus", f"{show_part(pool.part)} of the price now, {taper}")
    for each in pool.grants:
        left = (
            f"{round_tokens(each.unpaid)} still to pay" if each.is_final else "paid once the job is closed and settled"
        )
        yield f"{f'Job {each.job}':16}up to {round_tokens(each.promised)}, {left}"


def _payment_lines(done: "BonusPayment") -> Iterator[str]:
    yield f"{'Paid':16}{round_tokens(done.paid)} to {done.to}"
    if done.waiting:
        yield f"{'Waiting':16}{round_tokens(done.waiting)}, in jobs that have yet to be closed and settled"


def _listing_lines(listing: _Listing) -> Iterator[str]:
    if not listing.pools:
        yield "No bonus pools"
        return
    yield f"{'Pool':6}{'Funder':44}{'Bonus':>8}{'Free':>12}  Ends"
    for each in listing.pools:
        yield f"{each.pool:<6}{each.funder:44}{show_part(each.part):>8}{round_tokens(each.free):>12}  {each.ends_at}"
