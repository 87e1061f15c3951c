"""The `assay shares` commands, which hold a model's shares and take their revenue."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import AsJson, JobNumber, Yes, group
from assay.cli.terminal import row
from assay.util.amounts import round_tokens

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.shares.api import Payout
    from assay.market.shares.holdings import Holding, ModelShares


def register(app: typer.Typer) -> None:
    commands = group(app, "shares", "Hold shares of models, and take their revenue.")
    commands.command("list")(client_options.connected(list_holdings, *client_options.CHAIN, *client_options.KEY))
    commands.command()(client_options.reading(show))
    for command in (claim, transfer, pay, withdraw):
        commands.command()(client_options.signing(command))


def list_holdings(
    client: "Client",
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", help="[default: you]")] = None,
    as_json: AsJson = False,
) -> None:
    """List an account's shares and revenue in every model."""
    reports.show_list(
        "holdings", client.shares.holdings(address), reports.with_symbol(client, _holdings_table), "No shares", as_json
    )


def show(client: "Client", job: JobNumber, as_json: AsJson = False) -> None:
    """Show a model's shares: their terms, their revenue, and who earned them."""
    reports.show(client.shares.show(job), reports.with_symbol(client, _model_lines), as_json)


def claim(client: "Client", job: JobNumber, as_json: AsJson = False, yes: Yes = False) -> None:
    """Put the shares that you have earned in your wallet. Waiting loses no revenue."""
    reports.show(
        client.shares.claim(job, confirm=terminal.confirmer(True)), reports.with_symbol(client, _holding_lines), as_json
    )


def transfer(
    client: "Client",
    job: JobNumber,
    to: Annotated[str, typer.Argument(metavar="ADDRESS", help="Who gets them.")],
    amount: Annotated[str, typer.Argument(metavar="SHARES", help="Such as 1500 or 0.25.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Send shares to another account. Their revenue so far stays yours."""
    left = client.shares.transfer(job, to, amount, confirm=terminal.confirmer(yes))
    reports.show(left, reports.with_symbol(client, _holding_lines), as_json)


def pay(
    client: "Client",
    job: JobNumber,
    amount: Annotated[str, typer.Argument(metavar="TOKENS", help="Such as 1500 or 0.25.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Pay tokens to a model's holders, in proportion to their shares."""
    paid = client.shares.pay(job, amount, confirm=terminal.confirmer(yes))
    reports.show(paid, reports.with_symbol(client, _model_lines), as_json)


def withdraw(
    client: "Client",
    job: JobNumber,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Take your part of a model's revenue, once its job is finished."""
    done = client.shares.withdraw(job, to, confirm=terminal.confirmer(yes or to is None))
    reports.show(done, reports.with_symbol(client, _payout_lines), as_json)


def _holdings_table(holdings: list["Holding"], symbol: str) -> list[str]:
    rows = [(each.job, *_cells(each, symbol), "final" if each.is_final else "can grow") for each in holdings]
    return terminal.table(("Job", *_COLUMNS, "Supply"), rows)


def _model_lines(model: "ModelShares", symbol: str) -> Iterator[str]:
    state = "final" if model.is_final else "so far. Revenue waits until the job has ended and settled"
    yield row("Job", model.job)
    yield row("ERC-20", model.terms.address)
    yield row("Terms", model.terms)
    yield row("Supply", f"{round_tokens(model.supply)} shares, {state}")
    yield row(
        "Revenue", f"{round_tokens(model.revenue, symbol)}, with {round_tokens(model.withdrawn, symbol)} withdrawn"
    )
    yield ""
    yield from terminal.table(("Earner", *_COLUMNS), [(each.holder, *_cells(each, symbol)) for each in model.earners])


def _holding_lines(holding: "Holding", symbol: str) -> Iterator[str]:
    yield row("Job", holding.job)
    yield from map(row, _COLUMNS, _cells(holding, symbol))


def _payout_lines(done: "Payout", symbol: str) -> Iterator[str]:
    yield row("Withdrawn", f"{round_tokens(done.withdrawn, symbol)}, to {done.to}")


_COLUMNS = "Held", "To claim", "Part", "Revenue"


def _cells(holding: "Holding", symbol: str) -> tuple[str, ...]:
    held, claimable = map(round_tokens, (holding.held, holding.claimable))
    return held, claimable, f"{holding.part:.2%}", round_tokens(holding.revenue, symbol)
