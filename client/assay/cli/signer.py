"""Signs with the owner's key, for `assay stake`, `assay key` and `assay withdraw`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from eth_account.signers.local import LocalAccount

from assay.chain import staking
from assay.chain.balances import coins_of, tokens_of
from assay.chain.connect import open_chain
from assay.chain.keys import Keyring, unlock_owner
from assay.cli import terminal
from assay.util.amounts import show_tokens
from assay.util.home import home
from assay.util.units import show_time
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address


class Signer:
    def __init__(self, chain: Chain, account: LocalAccount) -> None:
        self.chain, self.account = chain, account
        self.owner, self.keyring = Address(account.address), Keyring(home())

    @classmethod
    def of_owner(
        cls,
        rpc_urls: list[str],
        deployment: Path,
        keystore: Path | None,
        password_file: Path | None,
        max_fee: float | None,
        confirmations: int | None,
    ) -> Self:
        return cls(open_chain(rpc_urls, deployment, max_fee, confirmations), unlock_owner(keystore, password_file))

    @classmethod
    def of_builder(cls, **options: Any) -> Self:
        """Finds the network and the key as a job's commands do, so those of a running devnet need not be named."""
        from assay.market.connection import Connection, ConnectionSettings

        connection = Connection(ConnectionSettings(**options))
        return cls(connection.chain, connection.account)

    @property
    def worker(self) -> Address | None:
        """This home's worker, unless it was made for another owner."""
        return self.keyring.worker if self.keyring.owner == self.owner else None

    def carry_out(self, steps: Sequence[staking.TransactionStep], is_confirmed: bool) -> None:
        if not steps:
            return
        terminal.confirm(staking.describe(self.chain, self.owner, steps), is_confirmed)
        staking.send(self.chain, self.account, steps, terminal.note)


def print_balances(chain: Chain, owner: Address, as_json: bool, **more: object) -> None:
    amounts = "withdrawn", "wallet", "free", "locked", "exiting", "withdrawable"
    terminal.print_fields({**_balances(chain, owner), **more}, as_json, dict.fromkeys(amounts, chain.deployment.symbol))


def _balances(chain: Chain, owner: Address) -> dict[str, str | None]:
    """Amounts are decimal strings, as JSON's numbers would round them."""
    held, payee = staking.stake_of(chain, owner), chain.read(Call("Vault", "payeeOf", (owner,)))
    return {
        "owner": owner,
        "wallet": show_tokens(tokens_of(chain, owner)),
        "gas": show_tokens(coins_of(chain.rpc, owner)),
        "free": show_tokens(held.free),
        "locked": show_tokens(held.locked),
        "exiting": show_tokens(held.exiting),
        "exit_at": show_time(held.exit_at) if held.exiting else None,
        "withdrawable": show_tokens(held.withdrawable),
        "payee": None if payee == owner else payee,
    }
