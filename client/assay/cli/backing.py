"""The `assay backing` commands, with which a sponsor stakes for an operator."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import client_options, reports, terminal
from assay.cli.options import WORKER_GAS, AsJson, WorkerGas, Yes, group
from assay.cli.terminal import row
from assay.util.amounts import round_tokens, show_part

if TYPE_CHECKING:
    from assay.client import Client
    from assay.market.backing.api import Withdrawal
    from assay.market.backing.deals import Deal

DealAddress = Annotated[str, typer.Argument(metavar="DEAL", help="The deal's address.")]
OptionalDeal = Annotated[str | None, typer.Argument(metavar="[DEAL]", help="[default: this home's, or your latest]")]


def register(app: typer.Typer) -> None:
    commands = group(app, "backing", "Stake for another's machine, or work on a sponsor's stake.")
    for command in (offer, accept, withdraw, end):
        commands.command()(client_options.signing(command))
    commands.command("raise")(client_options.signing(raise_limit))
    commands.command("list")(client_options.connected(list_deals, *client_options.CHAIN, *client_options.KEY))
    commands.command()(client_options.connected(show, *client_options.CHAIN, *client_options.KEY))


def offer(
    client: "Client",
    operator: Annotated[str, typer.Argument(metavar="OPERATOR", help="The owner's address in its `assay key show`.")],
    limit: Annotated[str, typer.Option(metavar="TOKENS", help="What you stake, and the most that you can lose.")],
    cut: Annotated[str, typer.Option(metavar="PART", help="Your part of the income.")] = "0.2",
    hold_back: Annotated[
        str, typer.Option(metavar="PART", help="Of the operator's part, what stays until it covers the stake.")
    ] = "0.5",
    notice: Annotated[str, typer.Option(metavar="DURATION", help="The longest that the worker has to finish.")] = "14d",
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Stake for an operator, for a cut of what it earns."""
    confirm = terminal.confirmer(yes)
    deal = client.backing.offer(operator, limit, cut=cut, hold_back=hold_back, notice=notice, confirm=confirm)
    reports.show(deal, reports.with_symbol(client, _deal_lines), as_json)
    terminal.note(f"Next, the operator runs: assay backing accept {deal.deal}")


def accept(
    client: "Client",
    deal: DealAddress,
    worker: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: this home's worker]")] = None,
    gas: WorkerGas = WORKER_GAS,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Put a worker to work on a sponsor's stake, in place of any that was, and give it gas money."""
    found = client.backing.accept(deal, worker, gas=gas, confirm=terminal.confirmer(yes))
    reports.show(found, reports.with_symbol(client, _deal_lines), as_json)
    command = f"assay solve --owner {found.deal}" if worker else "assay solve"
    terminal.note(f"Next, start or restart the worker's node: {command}")


def raise_limit(
    client: "Client",
    deal: DealAddress,
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="In tokens.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Stake more in a deal that you sponsor."""
    found = client.backing.raise_limit(deal, amount, confirm=terminal.confirmer(yes))
    reports.show(found, reports.with_symbol(client, _deal_lines), as_json)


def withdraw(
    client: "Client",
    deal: OptionalDeal = None,
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: you]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Take your part of a deal's tokens and shares. After notice, it also frees the stake."""
    done = client.backing.withdraw(deal, to, confirm=terminal.confirmer(yes or to is None))
    reports.show(done, reports.with_symbol(client, _withdrawal_lines), as_json)


def end(client: "Client", deal: DealAddress, as_json: AsJson = False, yes: Yes = False) -> None:
    """Give notice. The node finishes its work, and `assay backing withdraw` then brings the tokens out."""
    reports.show(
        client.backing.end(deal, confirm=terminal.confirmer(yes)), reports.with_symbol(client, _deal_lines), as_json
    )


def list_deals(
    client: "Client",
    party: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", help="[default: you]")] = None,
    everyone: Annotated[bool, typer.Option("--all", help="Everyone's.")] = False,
    as_json: AsJson = False,
) -> None:
    """List the deals that an account sponsors or has been offered."""
    reports.show_list(
        "deals",
        client.backing.deals(party, everyone=everyone),
        reports.with_symbol(client, _deals_table),
        "No deals",
        as_json,
    )


def show(client: "Client", deal: OptionalDeal = None, as_json: AsJson = False) -> None:
    """Show a deal's terms, what each party is due, and what remains at risk."""
    reports.show(client.backing.show(deal), reports.with_symbol(client, _deal_lines), as_json)


def _deal_lines(deal: "Deal", symbol: str) -> Iterator[str]:
    tokens = partial(round_tokens, symbol=symbol)
    leaving = f", {tokens(deal.exiting)} exiting until {deal.exit_at}" if deal.exiting else ""
    ending = f" by {deal.ends_at}" if deal.ends_at else ""
    rows = {
        "Deal": f"{deal.deal}, {deal.phase}{ending}",
        "Sponsor": deal.sponsor,
        "Operator": deal.operator,
        "Worker": deal.worker or "none yet",
        "Terms": f"a limit of {tokens(deal.limit)}, a cut of {show_part(deal.cut)}, {show_part(deal.hold_back)} of "
        f"the rest held back, {deal.notice} of notice",
        "Stake": f"{tokens(deal.free)} free, {tokens(deal.locked)} locked{leaving}",
        "Shortfall": deal.shortfall and f"{tokens(deal.shortfall)} lost, or out as bonds",
        "Income": tokens(deal.income),
        "Sponsor's": f"{tokens(deal.sponsor_withdrawable)} to withdraw, {tokens(deal.sponsor_withdrawn)} withdrawn",
        "Operator's": f"{tokens(deal.operator_withdrawable)} to withdraw, {tokens(deal.held)} held back, "
        f"{tokens(deal.operator_withdrawn)} withdrawn",
        "At risk": f"the sponsor can lose {tokens(deal.at_risk)} more. A cheat with an accomplice would gain "
        f"{tokens(deal.cheat_gain) if deal.cheat_gain else 'nothing'}",
    }
    return (row(label, text) for label, text in rows.items() if text)


def _withdrawal_lines(done: "Withdrawal", symbol: str) -> Iterator[str]:
    yield row("Withdrawn", f"{round_tokens(done.withdrawn, symbol)} to {done.to}")
    yield from (row("Shares", f"{round_tokens(amount)} of job {job}'s model") for job, amount in done.shares.items())
    yield from _deal_lines(done.deal, symbol)


def _deals_table(deals: list["Deal"], symbol: str) -> list[str]:
    figures = "Limit", "Cut", "Income", "At risk"
    tokens = partial(round_tokens, symbol=symbol)
    rows = [(x.deal, x.phase, tokens(x.limit), show_part(x.cut), tokens(x.income), tokens(x.at_risk)) for x in deals]
    return terminal.table(("Deal", "Phase", *figures), rows, right=figures)
