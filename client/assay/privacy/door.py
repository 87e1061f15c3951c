"""The SDK's calls on who may read a private job. `assay job enrol`, `admit` and `bar` are these."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from assay.errors import InputError
from assay.jobs.outlook import Outlook
from assay.keys import parse_address
from assay.privacy.guests import Access, access_in
from assay.privacy.host import Host, guests_of, privacy_of
from assay.purse import Confirm, Purse
from assay_protocol.records import Job


@dataclass(frozen=True)
class Enrolment:
    owner: str


class Door:
    def __init__(self, outlook: Outlook, purse: Callable[[Confirm], Purse]) -> None:
        self._chronicle, self._purse = outlook.chronicle, purse

    def enrol(self, *, confirm: Confirm = lambda _: None) -> Enrolment:
        """Publishes the key to which builders can seal a job's key for this account."""
        purse = self._purse(confirm)
        purse.carry_out(Host(purse.chain, purse.account).enrolling())
        return Enrolment(purse.owner)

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
        purse = self._purse(confirm)
        found = self._own(purse, job)
        purse.carry_out(Host(purse.chain, purse.account).adding(self._chronicle.state, found, guests))
        return access_in(privacy_of(self._chronicle.job(job)))

    def bar(self, job: int, owner: str, *, confirm: Confirm = lambda _: None) -> Access:
        """Keeps an owner from new leases and seats. It keeps the job's key."""
        whom, purse = parse_address(owner), self._purse(confirm)
        found = self._own(purse, job)
        purse.carry_out(Host(purse.chain, purse.account).barring(self._chronicle.state, found, whom))
        return access_in(privacy_of(self._chronicle.job(job)))

    def _own(self, purse: Purse, number: int) -> Job:
        purse.catch_up()
        if (job := self._chronicle.job(number)).builder != purse.owner:
            raise InputError(f"only job {number}'s builder, {job.builder}, chooses who reads it. Give its --keystore")
        if job.terms.gate == purse.chain.deployment.address("Federations") and not job.lanes:
            raise InputError(f"job {number} has no lanes yet. Run `assay job submit` again, which finishes posting it")
        return job
