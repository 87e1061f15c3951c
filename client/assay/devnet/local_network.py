"""Starts a throwaway network of anvil, the contracts, a beacon and kubo, funds its accounts and moves its clock."""

import math
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from eth_account import Account
from eth_account.signers.local import LocalAccount
from web3 import Web3

from assay.chain import staking
from assay.chain.balances import token_call, tokens_of
from assay.chain.deploy import DeployParameters, deploy
from assay.chain.running_devnet import GAS_MONEY_WEI, bypass_proxies
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay.devnet import beacon, servers
from assay_protocol.beacon import Signatures
from assay_protocol.chain import Call, Chain, connect, request
from assay_protocol.claims import Address

OVERSHOOT_S = 30
"""The clock skips this far past a deadline, so that deadlines that fall close together are passed in one go."""


@dataclass(frozen=True)
class Localnet:
    rpc_url: str
    ipfs_address: str
    chain: Chain
    treasury: LocalAccount
    servers: Mapping[str, subprocess.Popen[bytes]]

    @property
    def signatures(self) -> Signatures:
        """The beacon's rounds, for a daemon in this process. Others get them from the deployment's relay."""
        return beacon.LocalSignatures(self.chain.block)

    def account(self, tokens: int, stake: int = 0) -> LocalAccount:
        """Makes an account with gas money and tokens, and stakes `stake` of those."""
        account = _new_account(self.chain.web3)
        self.fund(account, tokens, stake)
        return account

    def fund(self, account: LocalAccount, tokens: int, stake: int = 0) -> None:
        """Gives an account tokens, lets the vault draw on them, and stakes `stake` of them."""
        self.chain.send(self.treasury, token_call(self.chain, "transfer", account.address, tokens))
        staking.send(self.chain, account, staking.approving_all(self.chain, Address(account.address)))
        if stake:
            self.stake(account, stake)

    def stake(self, owner: LocalAccount, amount: int) -> None:
        self.chain.send(owner, Call("Vault", "stake", (amount,)))

    def authorise(self, owner: LocalAccount, worker: LocalAccount) -> LocalAccount:
        """Lets the worker's key put the owner's stake at risk, and returns that key."""
        self.chain.send(owner, Call("Vault", "setWorker", (worker.address, True)))
        return worker

    def worth(self, owner: Address) -> int:
        """Counts the tokens in an owner's wallet, stake and credits. Open bonds are left out."""
        free, locked, exiting, _ = self.chain.read(Call("Vault", "stakes", (owner,)))
        held = (
            tokens_of(self.chain, owner),
            self.chain.read(Call("Vault", "credits", (owner,))),
        )
        return int(sum(held) + free + locked + exiting)

    def mine(self, blocks: int = 1) -> None:
        self.chain.request("anvil_mine", hex(blocks))

    def skip(self, seconds: int) -> None:
        """Moves the chain's clock on."""
        self.chain.request("evm_increaseTime", hex(seconds))
        self.mine()

    def skip_past(self, alarm: int, overshoot_s: int = OVERSHOOT_S) -> None:
        """Moves the chain's clock just past the time that idle nodes are waiting for."""
        self.skip(max(alarm - self.chain.block().time, 0) + overshoot_s)


def first_alarm(alarms: Iterable[int | None], deadline: float = math.inf) -> int | None:
    """Returns the earliest time that an idle node waits for, or None if none waits for a time up to `deadline`."""
    return min((alarm for alarm in alarms if alarm and alarm <= deadline), default=None)


@contextmanager
def localnet(
    folder: Path,
    block_time_s: float | None = None,
    report: Callable[[str], None] = lambda _: None,
    token: Callable[[Web3, LocalAccount], Address] | None = None,
) -> Iterator[Localnet]:
    """`token` deploys an ERC-20 whose supply the given treasury holds, in place of the deployment's own."""
    bypass_proxies()
    tools = provision(report)
    artifacts = compile_contracts(tools, report)
    with (
        servers.anvil(tools, folder / "anvil", block_time_s) as anvil,
        servers.kubo(tools, folder / "kubo") as kubo,
        beacon.relay(anvil.address) as relay,
    ):
        web3 = connect(anvil.address)
        treasury = _new_account(web3)
        address = token(web3, treasury) if token else None
        parameters = DeployParameters(token=address, beacon=beacon.local_schedule(relay), seating_time_s=0)
        chain = Chain(web3, deploy(web3, treasury, artifacts, parameters))
        yield Localnet(anvil.address, kubo.address, chain, treasury, {"anvil": anvil.process, "kubo": kubo.process})


def _new_account(web3: Web3) -> LocalAccount:
    account: LocalAccount = Account.create()
    request(web3, "anvil_setBalance", account.address, hex(GAS_MONEY_WEI))
    return account
