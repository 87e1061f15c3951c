"""A holder's consent to one job. Until it is given, no node of this home reads the lane's data."""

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
from assay.market.privacy.unlock import unlock
from assay.market.recompile import as_posted, follows_the_hub
from assay.training.federation.lane_folder import DATA, open_lane
from assay.util.amounts import round_tokens
from assay.util.errors import InputError
from assay.util.home import home
from assay.util.secret_files import write_private
from assay_engine.errors import AssayError
from assay_node.service.data_dir import DataDir
from assay_protocol.contract_records import Job
from assay_protocol.lane_access import purpose_of
from assay_protocol.lanes import Lane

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
    def __init__(
        self, network_view: NetworkView, order_of: Callable[[JobLike], "PreparedJob"], data_dir: DataDir
    ) -> None:
        self._network_view, self._order_of, self._data_dir = network_view, order_of, data_dir

    def join(self, job: int, job_file: JobLike, folder: str | Path, *, confirm: Confirm = lambda _: None) -> Membership:
        """Compiles the job file anew, so that the builder cannot run another program on the data. It sends nothing."""
        written, found = as_job(job_file), self._job(job)
        holding = open_lane(written, Path(folder))
        if (staker := keys.identity().staker) != holding.card.holder:
            raise InputError(
                f"the lane is {holding.card.holder}'s, and {home()} works for {staker}. Use its ASSAY_HOME"
            )
        written, warnings = as_posted(written, self._manifest(found) if follows_the_hub(written) else None)
        order = self._order_of(written)
        for fault in self._faults(found, order):
            raise InputError(f"job {job} is not safe to join, as {fault}. Ask its builder for its job file")
        lane = found.lanes[holding.lane]
        if not (consent := self._consent(found, lane)).exists():
            confirm([*_exposures(found, lane, order, written), *(f"TRUST its builder. {x}" for x in warnings)])
        write_private(consent, (Path(folder) / DATA).read_bytes())
        return Membership(job, lane.number + 1, lane.holder, [*lane.readers], has_joined=True, warnings=warnings)

    def leave(self, job: int) -> list[Membership]:
        """Deletes this home's copy of the data, once no claim could need it for a defence."""
        found, state = self._job(job), self._network_view.indexer.state
        joined = [each for each in found.lanes if self._consent(found, each).exists()]
        is_busy = any(x.id.job == job and found.lane_of(x.id.task) in joined for x in state.unsettled())
        if is_busy:
            raise InputError(f"job {job} has open work in that lane, which nobody could defend. Wait until it settles")
        for lane in joined:
            self._consent(found, lane).unlink()
        return [Membership(job, each.number + 1, each.holder, [*each.readers], has_joined=False) for each in joined]

    def _job(self, number: int) -> Job:
        self._network_view.indexer.sync()
        job = self._network_view.indexer.job(number)
        if not (job.lanes and job.privacy and job.privacy.commitment):
            raise InputError(f"job {number} is not federated, or its builder has not finished posting it. Name another")
        return job

    def _manifest(self, job: Job) -> Manifest | None:
        """Without it, the job file is compiled as it stands."""
        try:
            unlock(self._network_view.connection, job)
            self._network_view.connect([job])
            return fetch_manifest(self._network_view.ipfs_session.glances, job)
        except AssayError:
            return None

    def _consent(self, job: Job, lane: Lane) -> Path:
        return self._data_dir.lanes / purpose_of(job, lane).hex()

    def _faults(self, job: Job, order: "PreparedJob") -> Iterator[str]:
        asked = order.terms(self._network_view.connection.chain)
        faults = {
            "its plan is not the one that this job file gives": job.terms.plan != asked.plan,
            "its lanes are not those of this job file's cards": not have_same_parties(
                lanes_of(job), lanes_on(order.cards)
            ),
            "its referee or its gate is not this network's": (
                (job.terms.referee, job.terms.gate) != (asked.referee, asked.gate)
            ),
            "its bond is under this job file's, so a dispute would open your data for less": job.terms.bond
            < asked.bond,
        }
        return (text for text, holds in faults.items() if holds)


def _exposures(job: Job, lane: Lane, order: "PreparedJob", written: JobFile) -> Iterator[str]:
    from assay.training.federation.compile_job import FederatedJob

    assert isinstance(order.compiled, FederatedJob)
    updates = (
        f"{written.training.rounds:,} updates, each clipped to a norm of {order.compiled.clip:.3g}, and their losses"
    )
    yield f"show {job.builder} and all whom it admits {updates}. Updates can betray what they were trained on"
    yield from (f"let the verifier {each} READ ALL of the data, for good" for each in lane.readers)
    bond = round_tokens(job.terms.bond)
    yield f"let anyone who gives up {bond} tokens or more have a few KiB of it opened in a dispute"
