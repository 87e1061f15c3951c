"""A read-only view of a network, which needs no key: the chain's events, and the jobs' files on IPFS."""

from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

from assay.chain.indexer import Indexer
from assay.chain.ipfs_session import IpfsSession
from assay.market.announced_nodes import AnnouncedNode, announced_nodes
from assay.market.connection import Connection
from assay.market.ipfs_cache import IpfsCache
from assay_protocol.contract_records import Job
from assay_protocol.deployment import NO_SYMBOL
from assay_protocol.fees import Fees

_FEE_AGE_S = 10.0


@dataclass(frozen=True)
class MarketConditions:
    """The going price of work, the price of gas, and the nodes. With no chain, none of them is known."""

    going_rate: int | None = None
    leases: int = 0
    fee_wei: int | None = None
    token_price: Fraction | None = None
    """In the gas coin."""
    symbol: str = NO_SYMBOL
    nodes: tuple[AnnouncedNode, ...] | None = None

    @property
    def gas_price(self) -> Fraction:
        """An amount of the token, or zero if that is not known."""
        return self.fee_wei / self.token_price if self.fee_wei and self.token_price else Fraction(0)


class NetworkView:
    def __init__(self, connection: Connection, stack: ExitStack) -> None:
        self.connection, self._stack, self._fees = connection, stack, Fees(connection.chain.rpc)
        self.indexer, self.conditions = Indexer(connection.chain, connection.journal), MarketConditions()

    @property
    def symbol(self) -> str:
        return self.connection.chain.deployment.symbol

    @cached_property
    def ipfs_session(self) -> IpfsSession:
        return IpfsSession(self.connection.folder, self.connection.access, self._stack)

    @cached_property
    def cache(self) -> IpfsCache:
        self._stack.callback((cache := IpfsCache(self.ipfs_session.previews)).close)
        return cache

    def sync(self) -> None:
        token_price = self.connection.token_price
        self.indexer.sync()
        fee_wei = self._fees.price_wei(_FEE_AGE_S)
        going, nodes = self.indexer.accounting.going_rate(), announced_nodes(self.indexer.state.accounts)
        self.conditions = MarketConditions(*going, fee_wei, token_price, self.symbol, nodes)

    def connect(self, jobs: Iterable[Job]) -> None:
        self.ipfs_session.connect(self.indexer, jobs)
