"""The `assay key` commands, which make, import and authorise keys."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from assay.cli import terminal
from assay.cli.client_options import with_signer
from assay.cli.options import (
    WORKER_GAS,
    AsJson,
    PasswordFile,
    WorkerGas,
    Yes,
    group,
)
from assay.util.amounts import parse_tokens, show_tokens
from assay.util.errors import InputError
from assay.util.home import home

if TYPE_CHECKING:
    from assay.cli.signer import Signer


def register(app: typer.Typer) -> None:
    commands = group(app, "key", "Make, import and authorise keys.")
    commands.command()(new)
    commands.command("import")(import_key)
    commands.command()(show)
    for command in (authorize, revoke):
        commands.command()(with_signer(command))


def new(
    is_worker: Annotated[bool, typer.Option("--worker", help="Make only a worker's key.")] = False,
    owner: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Whom the worker works for.")] = None,
    password_file: PasswordFile = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Make an owner's key, which holds the stake, and a worker's, which signs for the daemon."""
    from assay.chain.keys import Keyring
    from assay.chain.passwords import new_password
    from assay.util.addresses import parse_address

    keyring = Keyring(home())
    if owner is not None and not is_worker:
        raise InputError("--owner names the owner of a lone worker. Add --worker, or leave it out")
    if not is_worker:
        keyring.check_no_owner()
        keyring.new_owner(new_password(password_file))
        terminal.note(f"Back up {keyring.owner_file} and its password. Nothing else can recover the stake")
    worker = keyring.new_worker(None if owner is None else parse_address(owner))
    if is_worker:
        terminal.note(f"Next, where the owner's key is: assay key authorize {worker.address}")
    else:
        terminal.note("Next, send the owner tokens and gas money, and run: assay stake add AMOUNT")
    show(as_json)


def import_key(
    keystore: Annotated[Path, typer.Argument(metavar="KEYSTORE", help="A version 3 file, such as Foundry's.")],
    password_file: PasswordFile = None,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Copy a keystore into this home as the owner's key, and make a worker's key if there is none."""
    from assay.chain.keys import Keyring

    keyring = Keyring(home())
    keyring.adopt_owner(keystore, password_file)
    if keyring.worker is None:
        keyring.new_worker()
        terminal.note("Made a worker's key. `assay stake add` or `assay key authorize` puts it to work")
    show(as_json)


def show(as_json: AsJson = False) -> None:
    """Print this home's addresses. It needs no password and no chain."""
    from assay.chain.keys import Keyring

    keyring = Keyring(home())
    found = keyring.identity()
    if keyring.is_worker_revoked:
        terminal.note("This worker was revoked. Replace it with: assay key new --worker")
    fields = {
        "owner": found.owner,
        "worker": found.worker,
        **({"backing": found.backing} if found.backing else {}),
        "owner_keystore": str(keyring.owner_file) if keyring.owner_file.exists() else None,
        "worker_keystore": str(keyring.worker_file) if found.worker else None,
    }
    terminal.print_fields(fields, as_json)


def authorize(
    open_signer: Callable[[], "Signer"],
    address: Annotated[str | None, typer.Argument(metavar="[ADDRESS]", help="[default: this home's worker]")] = None,
    gas: WorkerGas = WORKER_GAS,
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Let a worker use the owner's stake, and give it gas money. Doing so twice is harmless."""
    from assay.chain import staking
    from assay.chain.balances import coins_of
    from assay.util.addresses import parse_address

    named, gas_wei = None if address is None else parse_address(address), parse_tokens(gas)
    signer = open_signer()
    if (worker := named or signer.worker) is None:
        raise InputError(f"this home has no worker for {signer.owner}. Name one, or run `assay key new --worker`")
    if not (steps := staking.authorizing(signer.chain, signer.owner, worker, gas_wei)):
        terminal.note("The worker is authorised and has its gas money already, so nothing was sent")
    signer.carry_out(steps, yes)
    signer.keyring.note_authority(worker, is_allowed=True)
    held = show_tokens(coins_of(signer.chain.rpc, worker))
    terminal.print_fields({"owner": signer.owner, "worker": worker, "authorized": True, "worker_gas": held}, as_json)


def revoke(
    open_signer: Callable[[], "Signer"],
    address: Annotated[str, typer.Argument(metavar="ADDRESS", help="`assay stake show` lists the workers.")],
    as_json: AsJson = False,
    yes: Yes = False,
) -> None:
    """Take a worker's authority away, at once. Another of the owner's workers can defend its open claims."""
    from assay.chain import staking
    from assay.util.addresses import parse_address

    worker = parse_address(address)
    signer = open_signer()
    if not (steps := staking.revoking(signer.chain, signer.owner, worker)):
        terminal.note(f"{worker} is not a worker of {signer.owner}, so nothing was sent. `assay stake show` lists them")
    signer.carry_out(steps, is_confirmed=True)
    signer.keyring.note_authority(worker, is_allowed=False)
    terminal.print_fields({"owner": signer.owner, "worker": worker, "authorized": False}, as_json)
