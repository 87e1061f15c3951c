"""The SDK's calls on who may read a private job. They are `assay job enrol`, `admit` and `bar`."""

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
    """`client.privacy`: who may work in a private job, and who may decrypt it."""

    def __init__(self, view: NetworkView, transactor: Callable[[Confirm], Transactor]) -> None:
        self._indexer, self._transactor = view.indexer, transactor

    def enrol(self, *, confirm: Confirm = lambda _: None) -> Enrolment:
        """Publishes this account's encryption key, so that builders can admit it. Enrolling again changes nothing.

        Args:
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The address that builders should admit.

        Raises:
            InputError: This key cannot pay for the gas.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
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
        """Gives others the key of a private job. Each can then read all of the job, for good.

        Those who were admitted before get the job's key for any new keys of theirs.

        Args:
            job: The number of a private job that this key posted.
            solvers: The addresses of owners that may lease its tasks.
            verifiers: The addresses of owners that may take a verifier's seat.
            readers: The addresses of owners that may only read and check it.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            Who is now admitted, and in which roles.

        Raises:
            InputError: The job is public or another builder's, or one of the addresses has not enrolled or is a
                worker's.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
        guests = guests_of(*([*map(parse_address, each)] for each in (solvers, verifiers, readers)))
        transactor = self._transactor(confirm)
        found = self._own(transactor, job)
        transactor.carry_out(
            PrivateJobOwner(transactor.chain, transactor.account).adding(self._indexer.state, found, guests)
        )
        return access_in(privacy_of(self._indexer.job(job)))

    def bar(self, job: int, owner: str, *, confirm: Confirm = lambda _: None) -> Access:
        """Keeps an owner from new leases and seats in a private job. It can still decrypt the job.

        Args:
            job: The number of a private job that this key posted.
            owner: The address of an owner that the job admits.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            Who is now admitted, and in which roles.

        Raises:
            InputError: The job is public or another builder's, or it has never admitted `owner`.
            AssayError: The chain cannot be reached, or a transaction fails.
        """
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
