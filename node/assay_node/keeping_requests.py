"""Worker requests that fetch a job's results to keep them, and prove a drawn chunk."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle
from assay_node.task_runner import NoRoomError, TaskRunner
from assay_node.worker_requests import WorkerKind, WorkerRequest
from assay_protocol.contract_records import Job
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.layout import (
    LAYOUT,
    MAX_LAYOUT_BYTES,
    MAX_MANIFEST_BYTES,
    KeptOutput,
    Layout,
    Proof,
    prove_encrypted,
)
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, FILE

A = TypeVar("A")

# The bytes as read, the tensors made of them, and their encrypted copy.
_COPIES_IN_MEMORY = 3


class LayoutSource(NamedTuple):
    root: Root
    catalogue: Cid
    scope: Scope | None
    manifest: Root | None

    @staticmethod
    def of(job: Job) -> "LayoutSource":
        return LayoutSource(job.terms.layout_root, job.catalogue, job.scope, job.manifest)


class SettledClaim(NamedTuple):
    task: int
    shown: tuple[Root, ...]
    """As the contracts check it: the roots of its outputs, and then two more words."""
    catalogue: Cid


@dataclass(frozen=True)
class _LayoutRequest(WorkerRequest[A]):
    worker_kind: ClassVar[WorkerKind] = WorkerKind.MIRRORS
    limit_s: ClassVar[float] = 3600

    source: LayoutSource

    def store_scope(self) -> Scope | None:
        return self.source.scope

    def _layout(self, runner: TaskRunner) -> Layout:
        return runner.store.get(LAYOUT, self.source.root, self.source.catalogue, MAX_LAYOUT_BYTES)

    def _fetch_files(self, runner: TaskRunner) -> None:
        if self.source.manifest:
            runner.store.get(FILE, self.source.manifest, self.source.catalogue, MAX_MANIFEST_BYTES)
        for root, size_bytes in self._layout(runner).files:
            _require_room(runner, root, size_bytes)
            runner.store.get(FILE, root, self.source.catalogue, size_bytes)


class ReadLayout(_LayoutRequest[Layout]):
    def execute(self, runner: TaskRunner) -> Layout:
        return self._layout(runner)


class HoldFiles(_LayoutRequest[bool]):
    """Fetches the builder's files that a download needs, while the builder is still there."""

    def execute(self, runner: TaskRunner) -> bool:
        self._fetch_files(runner)
        return True


@dataclass(frozen=True)
class _ResultsRequest(_LayoutRequest[A]):
    claims: tuple[SettledClaim, ...]
    keepers: tuple[Cid, ...]
    """The catalogues of the job's keepers."""

    def _claim(self, task: int) -> SettledClaim:
        return next(each for each in self.claims if each.task == task)

    def _bundle(self, runner: TaskRunner, kept: KeptOutput) -> Bundle:
        claim = self._claim(kept.task)
        root = claim.shown[kept.output]
        _require_room(runner, root, kept.max_encoded_bytes)
        bundle = runner.store.get_from_any(BUNDLE, root, [*self.keepers, claim.catalogue], kept.max_encoded_bytes)
        if tuple(each.nbytes for each in bundle) != kept.sizes:
            raise MalformedError("the job's layout gives other sizes than its results have")
        return bundle


@dataclass(frozen=True)
class HoldResults(_ResultsRequest[Cid]):
    """Checks the results on disk, fetches what is missing or damaged, serves them, and returns their catalogue."""

    check: int
    """It is done again for each check."""

    def execute(self, runner: TaskRunner) -> Cid:
        layout = self._layout(runner)
        if _COPIES_IN_MEMORY * layout.output_bytes > runner.memory_bytes:
            raise NoRoomError(f"results of {layout.output_bytes:,} bytes could not be proved in this much memory")
        for kept in layout.outputs:
            self._bundle(runner, kept)
        # The weights are worth keeping even if their builder left with the rest.
        with suppress(UnavailableError):
            self._fetch_files(runner)
        return runner.store.publish(self._claim(each.task).shown[each.output] for each in layout.outputs)


@dataclass(frozen=True)
class ProveChunk(_ResultsRequest[Proof]):
    is_urgent: ClassVar[bool] = True

    seed: bytes
    is_gated: bool

    def execute(self, runner: TaskRunner) -> Proof:
        layout, scope = self._layout(runner), self.source.scope
        if self.is_gated or scope:
            bundles = (self._bundle(runner, each) for each in layout.outputs)
            return prove_encrypted(self.seed, bundles, scope.key if scope else None)
        extent = layout.drawn(self.seed)
        kept = next(each for each in layout.outputs if (each.task, each.output) == (extent.task, extent.output))
        return layout.prove(self.seed, self._bundle(runner, kept), self._claim(kept.task).shown)


def _require_room(runner: TaskRunner, root: Root, size_bytes: int) -> None:
    """What is kept stays for weeks, so it is fetched only into the first half of the node's disk."""
    store = runner.store
    if store.file_store.touch(root.hex()):
        return
    runner.require_room(size_bytes)
    if store.used_bytes() + store.copies * size_bytes > runner.capacity.disk_bytes / 2:
        raise NoRoomError(f"keeping {size_bytes:,} more bytes would leave under half of the disk for work")


KEEPING_REQUESTS = ReadLayout, HoldFiles, HoldResults, ProveChunk
