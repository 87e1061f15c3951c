"""The `assay bonus` commands, which fund bonus pools and collect from them."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, JobNumber, Yes, group
from assay.cli.terminal import row
from assay.util.amounts import round_tokens, show_part

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.bonus.api import BonusPayment
    from assay.market.bonus.pools import Pool, PoolSummary

PoolNumber = Annotated[int, typer.Argument(metavar="POOL", help="The pool's number.")]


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
    pool = client.bonus.create(amount, part=part, over=over, confirm=terminal.confirmer(yes))
    reports.show(pool, reports.with_symbol(client, _pool_lines), as_json)


def name(client: "Client", pool: PoolNumber, job: JobNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Promise a job's solvers the bonus of your pool, at today's part."""
    reports.show(
        client.bonus.name(pool, job, confirm=terminal.confirmer(yes)), reports.with_symbol(client, _pool_lines), as_json
    )


def claim(
    client: "Client",
    solver: Annotated[str | None, typer.Argument(metavar="[SOLVER]", help="[default: this home's stake]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Have a solver's bonuses for finished jobs sent to its payee."""
    done = client.bonus.claim(solver, confirm=terminal.confirmer(yes or solver is None))
    reports.show(done, reports.with_symbol(client, _payment_lines), as_json)


def reclaim(
    client: "Client",
    pool: PoolNumber,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Return to your pool what jobs did not earn and, after its end, take out what is left."""
    done = client.bonus.reclaim(pool, to, confirm=terminal.confirmer(yes or to is None))
    reports.show(done, reports.with_symbol(client, _payment_lines), as_json)


def list_pools(client: "Client", as_json: AsJson = False) -> None:
    """List the bonus pools."""
    reports.show_list(
        "pools", client.bonus.pools(), reports.with_symbol(client, _pools_table), "No bonus pools", as_json
    )


def show(client: "Client", pool: PoolNumber, as_json: AsJson = False) -> None:
    """Show a pool's schedule, and the jobs that it has named."""
    reports.show(client.bonus.show(pool), reports.with_symbol(client, _pool_lines), as_json)


def _pool_lines(pool: "Pool", symbol: str) -> Iterator[str]:
    yield row("Pool", f"{pool.pool}, funded by {pool.funder}")
    yield row("Tokens", f"{round_tokens(pool.free, symbol)} free, of {round_tokens(pool.funded, symbol)}")
    taper = f"from {show_part(pool.first_part)}. None at {pool.ends_at}"
    yield row("Bonus", f"{show_part(pool.part)} of the price now, {taper}")
    for each in pool.grants:
        left = (
            f"{round_tokens(each.unpaid, symbol)} still to pay"
            if each.is_final
            else "paid once the job has ended and settled"
        )
        yield row(f"Job {each.job}", f"up to {round_tokens(each.promised, symbol)}, {left}")


def _payment_lines(done: "BonusPayment", symbol: str) -> Iterator[str]:
    yield row("Paid", f"{round_tokens(done.paid, symbol)} to {done.to}")
    if done.waiting:
        yield row("Waiting", f"{round_tokens(done.waiting, symbol)}, in jobs that have yet to end and settle")


def _pools_table(pools: list["PoolSummary"], symbol: str) -> list[str]:
    rows = [
        (each.pool, each.funder, show_part(each.part), round_tokens(each.free, symbol), each.ends_at) for each in pools
    ]
    return terminal.table(("Pool", "Funder", "Bonus", "Free", "Ends"), rows, right=("Bonus", "Free"))
