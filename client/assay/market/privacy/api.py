"""The SDK's calls on who may read a private job. `assay job enrol`, `admit` and `bar` are these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from assay.chain.transactor import Confirm, Transactor
from assay.market.network_view import NetworkView
from assay.market.privacy.admission import PrivateJobOwner, guests_of, privacy_of
from assay.market.privacy.allowlist import Access, access_in
from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay_protocol.contract_records import Job


@dataclass(frozen=True)
class Enrolment:
    owner: str


class AccessControl:
    def __init__(self, network_view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._indexer, self._transactor = network_view.indexer, transactor

    def enrol(self, *, confirm: Confirm = lambda _: None) -> Enrolment:
        """Publishes the key to which builders can seal a job's key for this account."""
        transactor = self._transactor(confirm)
        transactor.carry_out(PrivateJobOwner(transactor.chain, transactor.account).enrolling())
        return Enrolment(transactor.owner)

    def admit(
        self,
        job: int,
        *,
        solvers: Iterable[str] = (),
        verifiers: Iterable[str] = (),
        readers: Iterable[str] = (),
        confirm: Confirm = lambda _: None,
    ) -> Access:
        """Each can read all of the job, for good. Those admitted before get its key for any new keys of theirs."""
        guests = guests_of(*([*map(parse_address, each)] for each in (solvers, verifiers, readers)))
        transactor = self._transactor(confirm)
        found = self._own(transactor, job)
        transactor.carry_out(
            PrivateJobOwner(transactor.chain, transactor.account).adding(self._indexer.state, found, guests)
        )
        return access_in(privacy_of(self._indexer.job(job)))

    def bar(self, job: int, owner: str, *, confirm: Confirm = lambda _: None) -> Access:
        """Keeps an owner from new leases and seats. It keeps the job's key."""
        whom, transactor = parse_address(owner), self._transactor(confirm)
        found = self._own(transactor, job)
        transactor.carry_out(
            PrivateJobOwner(transactor.chain, transactor.account).barring(self._indexer.state, found, whom)
        )
        return access_in(privacy_of(self._indexer.job(job)))

    def _own(self, transactor: Transactor, number: int) -> Job:
        transactor.catch_up()
        if (job := self._indexer.job(number)).builder != transactor.owner:
            raise InputError(f"only job {number}'s builder, {job.builder}, chooses who reads it. Give its --keystore")
        if job.terms.gate == transactor.chain.deployment.address("Federations") and not job.lanes:
            raise InputError(f"job {number} has no lanes yet. Run `assay job submit` again, which finishes posting it")
        return job
