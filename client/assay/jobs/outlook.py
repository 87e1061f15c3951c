"""All that can be seen of a network with no key: its chain's record, and what IPFS adds to that."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cached_property

from assay.jobs.archive import Archive
from assay.jobs.chronicle import Chronicle
from assay.jobs.connection import Connection
from assay.jobs.depot import Depot
from assay.jobs.progress import JobStatus, status_of
from assay.jobs.quote import Conditions
from assay_protocol.fees import Fees
from assay_protocol.records import Job

_FEE_AGE_S = 10.0


class Outlook:
    def __init__(self, connection: Connection, stack: ExitStack) -> None:
        self.connection, self._stack, self._fees = connection, stack, Fees(connection.chain.rpc)
        self.chronicle, self.conditions = Chronicle(connection.chain, connection.journal), Conditions()

    @cached_property
    def depot(self) -> Depot:
        return Depot(self.connection.folder, self.connection.access, self._stack)

    @cached_property
    def archive(self) -> Archive:
        self._stack.callback((archive := Archive(self.depot.glances)).close)
        return archive

    def sync(self) -> None:
        token_price = self.connection.token_price
        self.chronicle.sync()
        fees = self._fees.quote(_FEE_AGE_S)
        self.conditions = Conditions(*self.chronicle.books.going_rate(), fees.base_wei + fees.tip_wei, token_price)

    def connect(self, jobs: Iterable[Job]) -> None:
        self.depot.connect(self.chronicle, jobs)

    def status(self, job: Job) -> JobStatus:
        """It asks IPFS for what is missing, and does not wait."""
        return status_of(self.chronicle, self.archive, job, self.conditions.gas_price)
