"""Ready-made homes for nodes on an anvil."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.balances import coins_of, tokens_of
from assay.chain.keys import Keyring, unlock_owner
from assay.chain.keystore import LIGHT
from assay.util.amounts import TOKEN
from assay.util.secret_files import write_private
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address

GAS_MONEY_WEI = 1000 * TOKEN


@dataclass(frozen=True)
class Home:
    folder: Path
    """For ASSAY_HOME."""
    owner: LocalAccount
    worker: LocalAccount
    password_file: Path
    """The owner's."""


def keyed_home(folder: Path) -> Home:
    """Makes the keys that are missing. The owner's password lies beside them, so they are for play money only."""
    keyring = Keyring(folder)
    password_file = keyring.folder / "owner.password"
    if not keyring.owner_file.exists():
        write_private(password_file, password := secrets.token_hex(32))
        keyring.new_owner(password, LIGHT)
    if not keyring.worker_file.exists():
        keyring.new_worker()
    return Home(folder, unlock_owner(keyring.owner_file, password_file), keyring.unlock_worker(), password_file)


def staked_home(folder: Path, chain: Chain, treasury: LocalAccount, stake: int, wallet: int = 0) -> Home:
    """A home that is ready for a daemon, with `wallet` tokens beside its stake. Calling it again only tops it up."""
    home = keyed_home(folder)
    owner, worker = Address(home.owner.address), Address(home.worker.address)
    for address in (owner, worker):
        give_coins(chain, address, max(GAS_MONEY_WEI - coins_of(chain.rpc, address), 0))
    held = staking.standing(chain, owner)
    unstaked = max(stake - held.free - held.locked, 0)
    if (lack := unstaked + wallet - tokens_of(chain, owner)) > 0:
        chain.send(treasury, Call("Token", "transfer", (owner, lack)))
    steps = staking.authorizing(chain, owner, worker, gas_wei=0)
    staking.send(chain, home.owner, steps + (staking.staking(chain, owner, unstaked) if unstaked else []))
    return home


def give_coins(chain: Chain, address: Address, amount: int) -> None:
    chain.request("anvil_setBalance", address, hex(coins_of(chain.rpc, address) + amount))
