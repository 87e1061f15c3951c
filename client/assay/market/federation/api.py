"""The SDK's calls for a data holder. Until it joins a job, no node of its home reads the lane's data."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from assay.chain import keys
from assay.chain.transactor import Confirm
from assay.config.job_file import JobFile, JobLike, as_job
from assay.market.federation.lane_status import have_same_parties, lanes_of, lanes_on
from assay.market.manifest import Manifest, fetch_manifest
from assay.market.network_view import NetworkView
from assay.market.posted_settings import as_posted, follows_the_hub
from assay.market.privacy.unlock import unlock
from assay.training.federation.lane_folder import DATA, open_lane
from assay.util.amounts import round_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.secret_files import write_private
from assay_engine.errors import AssayError
from assay_node.service.data_dir import DataDir
from assay_protocol.contract_records import Job
from assay_protocol.lane_access import consent_digest
from assay_protocol.lanes import Lane
from assay_protocol.market_rules import bond_for

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob


@dataclass(frozen=True)
class Membership:
    job: int
    lane: int
    holder: str
    readers: list[str]
    has_joined: bool
    warnings: list[str] = field(default_factory=list)


class Lanes:
    """`client.lanes`: a data holder's consent to train a lane of a federated job on its own data."""

    def __init__(self, view: NetworkView, prepare: Callable[[JobLike], "PreparedJob"], data_dir: DataDir) -> None:
        self._view, self._prepare, self._data_dir = view, prepare, data_dir

    def join(self, job: int, job_file: JobLike, folder: str | Path, *, confirm: Confirm = lambda _: None) -> Membership:
        """Checks a posted job against its job file, and lets this home's solver train on the lane's data for it.

        It compiles the job file anew, so that the builder cannot run another program on the data. It sends no
        transaction.

        Args:
            job: The job's number.
            job_file: The builder's job file, with the lanes' cards beside it.
            folder: The folder that `commit_lane` wrote.
            confirm: Is given a list of what is about to be done, and raises an error to stop it.

        Returns:
            The lane that was joined, with its holder and its readers.

        Raises:
            InputError: The job is not federated or does not match the job file, or the lane is another home's.
            AssayError: The chain cannot be reached.
        """
        written, found = as_job(job_file), self._job(job)
        held = open_lane(written, Path(folder))
        if (staker := keys.identity().staker) != held.card.holder:
            raise InputError(f"the lane is {held.card.holder}'s, and {home()} works for {staker}. Use its ASSAY_HOME")
        written, warnings = as_posted(written, self._manifest(found) if follows_the_hub(written) else None)
        prepared = self._prepare(written)
        if fault := self._fault(found, prepared):
            raise InputError(f"job {job} is not safe to join, as {fault}. Ask its builder for its job file")
        lane = found.lanes[held.lane]
        if not (consent := self._consent(found, lane)).exists():
            confirm(
                [
                    *_exposures(found, lane, prepared, written, self._view.symbol),
                    *(f"TRUST its builder. {x}" for x in warnings),
                ]
            )
        write_private(consent, (Path(folder) / DATA).read_bytes())
        return Membership(job, lane.number + 1, lane.holder, [*lane.readers], has_joined=True, warnings=warnings)

    def leave(self, job: int) -> list[Membership]:
        """Stops this home's solver from training on its data for a job, and deletes the node's copy of that data.

        Args:
            job: The job's number.

        Returns:
            The lanes that were left, which are none if this home had not joined.

        Raises:
            InputError: The job is not federated, or the lane has open work that may yet need a defence.
            AssayError: The chain cannot be reached.
        """
        found, state = self._job(job), self._view.indexer.state
        joined = [each for each in found.lanes if self._consent(found, each).exists()]
        is_busy = any(x.id.job == job and found.lane_of(x.id.task) in joined for x in state.unsettled())
        if is_busy:
            raise InputError(f"job {job} has open work in that lane, which nobody could defend. Wait until it settles")
        for lane in joined:
            self._consent(found, lane).unlink()
        return [Membership(job, each.number + 1, each.holder, [*each.readers], has_joined=False) for each in joined]

    def _job(self, number: int) -> Job:
        self._view.indexer.sync()
        job = self._view.indexer.job(number)
        if not (job.lanes and job.privacy and job.privacy.commitment):
            raise InputError(f"job {number} is not federated, or its builder has not finished posting it. Name another")
        return job

    def _manifest(self, job: Job) -> Manifest | None:
        """Returns None if it cannot be fetched. The job file is then compiled as it stands."""
        try:
            unlock(self._view.connection, job)
            self._view.connect([job])
            return fetch_manifest(self._view.ipfs_session.previews, job)
        except AssayError:
            return None

    def _consent(self, job: Job, lane: Lane) -> Path:
        return self._data_dir.lanes / consent_digest(job, lane).hex()

    def _fault(self, job: Job, prepared: "PreparedJob") -> str | None:
        asked = prepared.terms(self._view.connection.chain)
        if job.terms.plan != asked.plan:
            return "its plan is not the one that this job file gives"
        if not have_same_parties(lanes_of(job), lanes_on(prepared.access.cards)):
            return "its lanes are not those of this job file's cards"
        if (job.terms.referee, job.terms.gate) != (asked.referee, asked.gate):
            return "its referee or its gate is not this network's"
        if job.terms.bond < asked.bond:
            return "its bond is under this job file's, so a dispute would open your data for less"
        return None


def _exposures(job: Job, lane: Lane, prepared: "PreparedJob", written: JobFile, symbol: str) -> Iterator[str]:
    """Says what joining would reveal, and to whom."""
    from assay.training.federation.federated_compiler import FederatedJob

    assert isinstance(prepared.compiled, FederatedJob)
    updates = (
        f"{written.training.rounds:,} updates, each clipped to a norm of {prepared.compiled.clip:.3g}, and their losses"
    )
    yield f"show {job.builder} and all whom it admits {updates}. Updates can betray what they were trained on"
    yield from (f"let the verifier {each} READ ALL of the data, for good" for each in lane.readers)
    terms, tasks = job.terms, (each for each in prepared.plan.leaves if job.lane_of(each.index) == lane)
    bond = round_tokens(min(bond_for(terms, x.work * terms.rate, x.exposure * terms.rate) for x in tasks), symbol)
    yield f"let anyone who gives up {bond} or more have a few KiB of it opened in a dispute"
