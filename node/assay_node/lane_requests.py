"""Worker requests about a federated lane's data."""

from dataclasses import dataclass
from typing import ClassVar

from assay_engine.tensor import specs_of
from assay_node.task_runner import TaskRunner, encoded_bytes
from assay_node.worker_requests import WorkerKind, WorkerRequest
from assay_protocol.errors import InvalidPlanError, UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.job_keys import envelope_for
from assay_protocol.lanes import DATA_INPUT, LaneData
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE


@dataclass(frozen=True)
class _LaneRequest:
    worker_kind: ClassVar[WorkerKind] = WorkerKind.CHECKS
    # It waits for another party, and the round's time limit runs meanwhile.
    is_urgent: ClassVar[bool] = True

    data: LaneData


@dataclass(frozen=True)
class HasJoined(_LaneRequest, WorkerRequest[bool]):
    """Fails until the holder has joined the lane, so that it is tried again."""

    def store_scope(self) -> None:
        return None

    def execute(self, runner: TaskRunner) -> bool:
        return bool(runner.own_data(self.data))


@dataclass(frozen=True)
class EncryptLaneData(_LaneRequest, WorkerRequest[tuple[bytes, Cid]]):
    """Serves the holder's data encrypted with the lane's key, and encrypts that key to a reader's public key.

    The encrypted key is empty if the public key is unusable.
    """

    label = "SealFor"

    scope: Scope
    public_key: bytes

    def store_scope(self) -> Scope:
        return self.scope

    def execute(self, runner: TaskRunner) -> tuple[bytes, Cid]:
        assert self.scope.key is not None
        catalogue = runner.store.publish([runner.store.put(BUNDLE, runner.own_data(self.data))])
        return envelope_for(self.public_key, self.scope.key) or b"", catalogue


@dataclass(frozen=True)
class Receive(_LaneRequest, WorkerRequest[bool]):
    """Puts a lane's data on this reader's disk, if every task of that lane could be replayed on it."""

    recipes: tuple[bytes, ...]
    programs: Cid
    scope: Scope | None

    def store_scope(self) -> Scope | None:
        return self.scope

    def execute(self, runner: TaskRunner) -> bool:
        wanted = {runner.stages(each, self.programs)[0][0].inputs[DATA_INPUT] for each in self.recipes}
        store, specs = runner.store.within(self.data.scope), min(wanted, key=repr)
        if not store.file_store.touch(self.data.root.hex()):
            runner.require_room(encoded_bytes((specs,)))
        # No report covers it, so a claim on data of other shapes could be neither replayed nor dropped.
        if wanted != {specs_of(runner.lane_data(self.data, specs))}:
            raise InvalidPlanError("a lane's data does not have the types and shapes that its tasks read")
        if store.find(BUNDLE, self.data.root) is None:
            raise UnavailableError("a lane's data could not be kept on this machine's disk")
        return True
