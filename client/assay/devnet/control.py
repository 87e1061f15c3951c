"""A running devnet, from any process. What each method does is on disk when it returns."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from eth_account.signers.local import LocalAccount

from assay.chain.balances import tokens_of
from assay.chain.connect import reach
from assay.devnet.data_dir import DevnetDir, DevnetRecord
from assay.devnet.local_network import bypass_proxies
from assay.devnet.node_homes import GAS_MONEY_WEI, give_coins, keyed_home
from assay.devnet.persistence import ChainSaver
from assay.util.amounts import TOKEN, show_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay_protocol.chain import Block, Call
from assay_protocol.claims import Address

_MAX_COINS_WEI = _BUILDER_TOKENS = 10**9 * TOKEN


class Devnet:
    def __init__(self, folder: DevnetDir, record: DevnetRecord) -> None:
        bypass_proxies()
        self.folder, self.record = folder, record
        self.chain, self._keeper = reach([record.rpc_url], folder.deployment), ChainSaver(folder, record.rpc_url)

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
                raise InputError(f"the devnet has {show_tokens(held)} tokens left, not {show_tokens(tokens)}. Use less")
            yield account
        self._keeper.save()

    def fund(self, address: Address, tokens: int, coins_wei: int) -> None:
        if coins_wei > _MAX_COINS_WEI:
            raise InputError(f"--gas is in whole coins. Give at most {show_tokens(_MAX_COINS_WEI)}")
        with self.treasury(tokens) as treasury:
            give_coins(self.chain, address, coins_wei)
            self.chain.send(treasury, Call("Token", "transfer", (address, tokens)))

    def builder(self) -> LocalAccount:
        """The account for a builder who has no key. It is topped up whenever it is half empty."""
        with self.folder.lock("builder"):
            account = keyed_home(self.folder.path / "builder").owner
            if 2 * tokens_of(self.chain, account.address) < _BUILDER_TOKENS:
                self.fund(Address(account.address), _BUILDER_TOKENS, GAS_MONEY_WEI)
        return account

    def skip(self, seconds: int) -> Block:
        head = self._keeper.mine(seconds)
        self._keeper.save()
        return head
