"""Finds the devnet that is running on this machine, and draws play money from its treasury.

The SDK takes its defaults from here, so that it need not import the code that runs a devnet.
"""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from eth_account.signers.local import LocalAccount

from assay.chain.balances import coins_of, token_call, tokens_of
from assay.chain.connect import open_chain
from assay.chain.devnet_dir import DevnetDir, DevnetRecord
from assay.chain.keys import Keyring, unlock_owner
from assay.chain.keystore import LIGHT
from assay.util.amounts import TOKEN, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.secret_files import write_private
from assay_protocol.chain import Chain
from assay_protocol.claims import Address

GAS_MONEY_WEI = 1000 * TOKEN
_MAX_COINS_WEI = _BUILDER_TOKENS = 10**9 * TOKEN


class RunningDevnet:
    def __init__(self, folder: DevnetDir, record: DevnetRecord) -> None:
        bypass_proxies()
        self.folder, self.record = folder, record
        self.chain = open_chain([record.rpc_url], folder.deployment)

    @classmethod
    def find(cls) -> Self:
        """The one that ASSAY_DEVNET names, or else this home's. A port that it no longer holds is never dialled."""
        named = os.environ.get("ASSAY_DEVNET")
        folder = DevnetDir(Path(named) if named else home() / "devnet")
        if not folder.is_running:
            remedy = "Start one with `assay devnet`, or source the env file of one that is running"
            raise InputError(f"{folder.path}: no devnet is running there. {remedy}")
        if not folder.env.exists() or (record := folder.read()) is None:
            raise InputError(f"{folder.path}: its devnet is still starting. Wait until it says that it is up")
        return cls(folder, record)

    @contextmanager
    def treasury(self, tokens: int = 0) -> Iterator[LocalAccount]:
        """One process at a time, as they share its nonces. It is checked to hold that many tokens."""
        with self.folder.lock("treasury"):
            account = keyed_home(self.folder.treasury).owner
            if (held := tokens_of(self.chain, account.address)) < tokens:
                left = show_tokens(held, self.chain.deployment.symbol)
                raise InputError(f"the devnet has {left} left, not {show_tokens(tokens)}. Use less")
            yield account

    def fund(self, address: Address, tokens: int, coins_wei: int) -> None:
        if coins_wei > _MAX_COINS_WEI:
            raise InputError(f"--gas is in whole coins. Give at most {show_tokens(_MAX_COINS_WEI)}")
        with self.treasury(tokens) as treasury:
            give_coins(self.chain, address, coins_wei)
            self.chain.send(treasury, token_call(self.chain, "transfer", address, tokens))

    def builder(self) -> LocalAccount:
        """The account for a builder who has no key. It is topped up whenever it is half empty."""
        with self.folder.lock("builder"):
            account = keyed_home(self.folder.path / "builder").owner
            if 2 * tokens_of(self.chain, account.address) < _BUILDER_TOKENS:
                self.fund(Address(account.address), _BUILDER_TOKENS, GAS_MONEY_WEI)
        return account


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


def give_coins(chain: Chain, address: Address, amount: int) -> None:
    chain.request("anvil_setBalance", address, hex(coins_of(chain.rpc, address) + amount))


def bypass_proxies() -> None:
    """Otherwise this process and its children would send loopback requests to any proxy that the user has set."""
    exempt = (os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or "").split(",")
    if "127.0.0.1" not in exempt and "*" not in exempt:
        os.environ["no_proxy"] = ",".join(filter(None, [*exempt, "127.0.0.1"]))
