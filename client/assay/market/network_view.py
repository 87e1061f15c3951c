"""All that can be seen of a network with no key: its chain's record, and what IPFS adds to that."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property

from assay.chain.indexer import Indexer
from assay.chain.ipfs_session import IpfsSession
from assay.market.connection import Connection
from assay.market.ipfs_cache import IpfsCache
from assay.market.job_status import JobStatus, status_of
from assay.market.quote import MarketConditions
from assay_protocol.contract_records import Job
from assay_protocol.fees import Fees

_FEE_AGE_S = 10.0


class NetworkView:
    def __init__(self, connection: Connection, stack: ExitStack) -> None:
        self.connection, self._stack, self._fees = connection, stack, Fees(connection.chain.rpc)
        self.indexer, self.conditions = Indexer(connection.chain, connection.journal), MarketConditions()

    @cached_property
    def ipfs_session(self) -> IpfsSession:
        return IpfsSession(self.connection.folder, self.connection.access, self._stack)

    @cached_property
    def archive(self) -> IpfsCache:
        self._stack.callback((archive := IpfsCache(self.ipfs_session.glances)).close)
        return archive

    def sync(self) -> None:
        token_price = self.connection.token_price
        self.indexer.sync()
        fees = self._fees.quote(_FEE_AGE_S)
        self.conditions = MarketConditions(*self.indexer.books.going_rate(), fees.base_wei + fees.tip_wei, token_price)

    def connect(self, jobs: Iterable[Job]) -> None:
        self.ipfs_session.connect(self.indexer, jobs)

    def status(self, job: Job) -> JobStatus:
        """It asks IPFS for what is missing, and does not wait."""
        return status_of(self.indexer, self.archive, job, self.conditions.gas_price)
