"""A whole private network: a chain with the contracts on it, IPFS, and a tap for funds."""

import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from eth_account import Account
from eth_account.signers.local import LocalAccount
from web3 import Web3

from assay.chain.deploy import Parameters, deploy
from assay.chain.running_devnet import bypass_proxies
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay.devnet import servers
from assay_protocol.chain import Call, Chain, connect, request
from assay_protocol.claims import Address

_GAS_MONEY_WEI = 1000 * 10**18


@dataclass(frozen=True)
class Localnet:
    rpc_url: str
    ipfs_address: str
    chain: Chain
    treasury: LocalAccount
    servers: Mapping[str, subprocess.Popen[bytes]]

    def account(self, tokens: int) -> LocalAccount:
        """A new key with gas money and tokens, which the vault may draw on."""
        account = _new_account(self.chain.web3)
        self.chain.send(self.treasury, Call("Token", "transfer", (account.address, tokens)))
        self.chain.send(account, Call("Token", "approve", (self.chain.deployment.address("Vault"), 2**256 - 1)))
        return account

    def worth(self, owner: Address) -> int:
        """Its tokens, wherever they are held, but for open bonds."""
        free, locked, exiting, _ = self.chain.read(Call("Vault", "stakes", (owner,)))
        held = (
            self.chain.read(Call("Token", "balanceOf", (owner,))),
            self.chain.read(Call("Vault", "credits", (owner,))),
        )
        return int(sum(held) + free + locked + exiting)

    def mine(self, blocks: int = 1) -> None:
        self.chain.request("anvil_mine", hex(blocks))

    def skip(self, seconds: int) -> None:
        """Moves the chain's clock on."""
        self.chain.request("evm_increaseTime", hex(seconds))
        self.mine()


@contextmanager
def localnet(
    folder: Path, block_time_s: float | None = None, report: Callable[[str], None] = lambda _: None
) -> Iterator[Localnet]:
    bypass_proxies()
    tools = provision(report)
    artifacts = compile_contracts(tools, report)
    with servers.anvil(tools, folder / "anvil", block_time_s) as anvil, servers.kubo(tools, folder / "kubo") as kubo:
        web3 = connect(anvil.address)
        treasury = _new_account(web3)
        chain = Chain(web3, deploy(web3, treasury, artifacts, Parameters()))
        yield Localnet(anvil.address, kubo.address, chain, treasury, {"anvil": anvil.process, "kubo": kubo.process})


def _new_account(web3: Web3) -> LocalAccount:
    account: LocalAccount = Account.create()
    request(web3, "anvil_setBalance", account.address, hex(_GAS_MONEY_WEI))
    return account
