"""The `assay stake` and `assay withdraw` commands, which move tokens into and out of the vault."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import terminal
from assay.cli.client_options import with_signer
from assay.cli.options import (
    WORKER_GAS,
    AsJson,
    DeploymentFile,
    RpcUrls,
    WorkerGas,
    Yes,
    group,
)
from assay.util.amounts import parse_tokens, show_tokens

if TYPE_CHECKING:
    from assay.cli.signer import Signer
    from assay.market.format_1 import Format1
    from assay_protocol.chain import Chain
    from assay_protocol.claims import Address


def register(app: typer.Typer) -> None:
    commands = group(app, "stake", "Add, show and take out stake.")
    commands.command()(with_signer(add))
    commands.command()(show)
    commands.command("exit")(with_signer(exit_stake))
    app.command()(with_signer(withdraw, finds_devnet=True))


def add(
    open_signer: Callable[[], "Signer"],
    amount: Annotated[str, typer.Argument(metavar="AMOUNT", help="In tokens, such as 1500 or 0.25.")],
    gas: WorkerGas = WORKER_GAS,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Stake tokens, and authorise and fund this home's worker if that is not done."""
    from assay.chain import staking
    from assay.chain.connect import require_current
    from assay.cli.signer import print_balances

    tokens, gas_wei = parse_tokens(amount), parse_tokens(gas)
    signer = open_signer()
    require_current(signer.chain.deployment)
    steps = staking.staking(signer.chain, signer.owner, tokens)
    if signer.worker and not signer.keyring.is_worker_revoked:
        steps = staking.authorizing(signer.chain, signer.owner, signer.worker, gas_wei) + steps
    else:
        terminal.note("This home has no worker in use for that owner, so none is authorised. See `assay key --help`")
    signer.carry_out(steps, yes)
    print_balances(signer.chain, signer.owner, as_json)


def show(
    rpc_urls: RpcUrls,
    deployment: DeploymentFile,
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", help="[default: this home's owner]")] = None,
    as_json: AsJson = False,
) -> None:
    """Print an owner's balances, stake and workers. It needs no password."""
    from assay.chain.connect import open_chain
    from assay.chain.keys import identity
    from assay.cli.signer import print_balances
    from assay.util.addresses import parse_address
    from assay_protocol.ledger import Ledger

    owner = identity().owner if address is None else parse_address(address)
    if old := _format_1(chain := open_chain(rpc_urls, deployment)):
        workers = old.workers_of(owner)
    else:
        (ledger := Ledger(chain)).sync()
        workers = sorted(worker for whose, worker in ledger.snapshot.accounts.workers if whose == owner)
    _note_remaining(old, owner)
    print_balances(chain, owner, as_json, workers=workers)


def exit_stake(
    open_signer: Callable[[], "Signer"],
    amount: Annotated[str | None, typer.Argument(metavar="[AMOUNT]", help="[default: all free stake]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Start the wait after which stake can be withdrawn."""
    from assay.chain import staking
    from assay.cli.signer import print_balances

    tokens = None if amount is None else parse_tokens(amount)
    signer = open_signer()
    if old := _format_1(signer.chain) if tokens is None else None:
        old.leave(signer.account, terminal.confirmer(yes))
    if (held := staking.stake_of(signer.chain, signer.owner)).free or not old:
        signer.carry_out(staking.exiting(signer.chain, held, tokens), yes)
    _note_remaining(old, signer.owner)
    if wait := staking.stake_of(signer.chain, signer.owner).wait:
        terminal.note(wait)
    print_balances(signer.chain, signer.owner, as_json)


def withdraw(
    open_signer: Callable[[], "Signer"],
    to: Annotated[str | None, typer.Option(metavar="ADDRESS", help="[default: the owner]")] = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Take earnings and refunds out of the vault, with any stake that has waited out its exit."""
    from assay.chain import staking
    from assay.chain.balances import tokens_of
    from assay.cli.signer import print_balances
    from assay.util.addresses import parse_address

    named = None if to is None else parse_address(to)
    signer = open_signer()
    chain, payee = signer.chain, named or signer.owner
    held, before = staking.stake_of(chain, signer.owner), tokens_of(chain, payee)
    steps = staking.withdrawing(chain, held, payee)
    if old := _format_1(chain):
        old.collect(signer.account, payee, terminal.confirmer(yes or payee == signer.owner))
    elif not steps:
        terminal.note("There is nothing to withdraw" + (". `assay stake exit` frees stake" if held.free else ""))
    signer.carry_out(steps, yes or payee == signer.owner)
    if held.wait:
        terminal.note(held.wait)
    _note_remaining(old, signer.owner)
    withdrawn = show_tokens(tokens_of(chain, payee) - before if steps or old else 0)
    print_balances(chain, signer.owner, as_json, withdrawn=withdrawn, to=payee)


def _format_1(chain: "Chain") -> "Format1 | None":
    if chain.deployment.format != 1:
        return None
    from assay.market.format_1 import Format1

    return Format1(chain, terminal.note)


def _note_remaining(old: "Format1 | None", owner: "Address") -> None:
    for line in old.remaining(owner) if old else ():
        terminal.note(line)
