"""Prepares what a node on a private network starts from: a staked home, a command and an environment."""

import os
import sys
from pathlib import Path

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.balances import coins_of, token_call, tokens_of
from assay.chain.running_devnet import GAS_MONEY_WEI, Home, give_coins, keyed_home
from assay_protocol.chain import Chain
from assay_protocol.claims import Address

ASSAY_COMMAND = sys.executable, "-P", "-m", "assay"


def staked_home(folder: Path, chain: Chain, treasury: LocalAccount, stake: int, wallet: int = 0) -> Home:
    """Makes a home ready for a daemon, with `wallet` tokens beside its stake. Calling it again only tops it up."""
    home = keyed_home(folder)
    owner, worker = Address(home.owner.address), Address(home.worker.address)
    for address in (owner, worker):
        give_coins(chain, address, max(GAS_MONEY_WEI - coins_of(chain.rpc, address), 0))
    held = staking.stake_of(chain, owner)
    unstaked = max(stake - held.free - held.locked, 0)
    if (lack := unstaked + wallet - tokens_of(chain, owner)) > 0:
        chain.send(treasury, token_call(chain, "transfer", owner, lack))
    steps = staking.authorizing(chain, owner, worker, gas_wei=0)
    staking.send(chain, home.owner, steps + (staking.staking(chain, owner, unstaked) if unstaked else []))
    return home


def inherited_environment() -> dict[str, str]:
    """Returns this process's environment without the user's own settings, which name other keys, ports and chains."""
    return {k: v for k, v in os.environ.items() if k == "ASSAY_TOOLS" or not k.startswith(("ASSAY_", "ETH_"))}
