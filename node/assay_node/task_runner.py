"""Loads a task's programs and inputs for a worker process, caches them, and checks that the task fits the machine."""

import math
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from lru import LRU

from assay_engine.backend_interface import Accelerator
from assay_engine.commitments import bundle_root, state_root
from assay_engine.encoding import encode_signature
from assay_engine.errors import AssayError
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.sharded.strategy import ranks_bytes
from assay_engine.tensor import Bundle, Bundles, Signature, Spec, signature_of, specs_of
from assay_engine.validation import signature_bytes
from assay_node.dispute_values import BoundedProbeMachine
from assay_node.risk_policy import OUTAGE_S
from assay_protocol import codec
from assay_protocol.claims import Assignment, Result
from assay_protocol.computation import Computation, Machine, Stages
from assay_protocol.contract_records import Attempt, Job
from assay_protocol.dispute_player import Player
from assay_protocol.errors import InvalidPlanError, UnavailableError
from assay_protocol.hardware import CPU_SPEED, Hardware
from assay_protocol.ipfs import Cid
from assay_protocol.lane_access import data_for
from assay_protocol.lanes import DATA_INPUT, LaneData
from assay_protocol.market_rules import sources_of
from assay_protocol.plan_rule import counter_bundle, counter_root
from assay_protocol.pricing import Demand, demand_of
from assay_protocol.privacy import NoKeyError, Scope
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import BUNDLE, MAX_PROGRAM_BYTES, PROGRAM, STATE, Store, ValueKind
from assay_protocol.task import decode_recipe

T = TypeVar("T")

SPARE_DISK_BYTES = 1 << 26
"""No work is taken that would leave less than this free."""
_KEPT_PROGRAMS, _KEPT_SHAPES = 64, 256
# A dispute runs its segment twice over, to narrow it to a step. The third is for that step, and for the moves.
_DISPUTE_REPLAYS = 3


class NoRoomError(AssayError):
    """Work that this machine's disk could not hold. It is nobody else's fault."""


class TooSlowError(AssayError):
    """Work that has run so slowly here that a dispute over it would be lost on time."""


@dataclass(frozen=True)
class TaskInputs:
    """An assignment, and the catalogues that list its programs and each of its inputs."""

    assignment: Assignment
    programs: Cid
    sources: tuple[Cid, ...]
    fallback: Cid | None = None
    """A claim's own catalogue, which lists them all again."""
    scope: Scope | None = None
    data: LaneData | None = None
    """For a task of a federated lane. No catalogue lists that input, and no checkpoint is served."""
    clock_s: int | None = None
    """Each side's time in a dispute over it."""
    repeat: int = 0
    """Its counter, which no catalogue need list."""
    audit_segments: int = 0
    """How many segments an audit replays."""

    @staticmethod
    def of(state: Snapshot, attempt: Attempt) -> "TaskInputs":
        parents = [state.attempts[edge.parent] for edge in attempt.edges]
        return TaskInputs.in_job(state.jobs[attempt.id.job], attempt.id.task, attempt.assignment, parents)

    @staticmethod
    def in_job(job: Job, task: int, assignment: Assignment, parents: list[Attempt]) -> "TaskInputs":
        sources, data = sources_of(job, assignment, parents), data_for(job, task, assignment)
        terms = job.terms.clock_s, job.terms.rule.repeat_of(task), job.terms.audit_segments
        return TaskInputs(assignment, job.catalogue, sources, None, job.scope, data, *terms)

    def served(self, each_input: Sequence[T]) -> list[T]:
        """Given one item for each input, returns the items of the inputs that the solver must serve."""
        return [each for at, each in enumerate(each_input) if self.data is None or at != DATA_INPUT]


@dataclass(frozen=True)
class ReplayInputs:
    """A claim, with all that it takes to replay it."""

    task_inputs: TaskInputs
    result: Result
    catalogue: Cid

    @staticmethod
    def of(state: Snapshot, attempt: Attempt) -> "ReplayInputs":
        catalogue = attempt.claim.catalogue
        return ReplayInputs(replace(TaskInputs.of(state, attempt), fallback=catalogue), attempt.claim.result, catalogue)

    @property
    def segments(self) -> int:
        return len(self.result.checkpoints) + 1


@dataclass(frozen=True)
class Capacity:
    """What a machine can offer besides its host's memory."""

    disk_bytes: float = math.inf
    away_s: int = 0
    """The longest that it may be off."""
    hardware: Callable[[], Hardware] = lambda: Hardware(CPU_SPEED)
    """Its speed and its link, as far as they have been measured."""
    devices: int = 1
    accelerator: Callable[[], Accelerator | None] = lambda: None
    """Calling this opens the back end."""
    run_benchmark: Callable[[], None] = lambda: None

    def demand_of(self, stages: Stages, segments: int) -> Demand:
        """Ranks come on top of their worker, which still holds the whole state, and traces a disputed step alone."""
        demand = demand_of(stages, segments)
        added_bytes = ranks_bytes([program for program, _ in stages], self.devices) if self.devices > 1 else 0
        return replace(demand, memory_bytes=demand.memory_bytes + added_bytes)


class TaskRunner:
    def __init__(
        self,
        store: Store,
        machine: Machine,
        memory_bytes: int,
        capacity: Capacity | None = None,
        lanes: Path | None = None,
    ) -> None:
        """`lanes` is the folder with the data of the federated lanes that this machine holds."""
        self.store, self.machine, self.memory_bytes, self._lanes = store, machine, memory_bytes, lanes
        self.capacity = capacity or Capacity()
        # A back end keeps a program's compiled form for as long as the program is kept here.
        self._programs: LRU[tuple[Scope | None, Root], Program] = LRU(_KEPT_PROGRAMS)
        self._bundles: dict[tuple[Scope | None, Root], Bundle] = {}
        self._served: LRU[Root, tuple[Spec, ...]] = LRU(_KEPT_SHAPES)
        self.player = lru_cache(maxsize=2)(
            lambda replay_inputs, at: self.within(replay_inputs.task_inputs.scope)._player(replay_inputs, at)
        )

    def within(self, scope: Scope | None) -> "TaskRunner":
        """Returns a runner that finds only that scope's values. All scopes share one cache, which bounds its memory."""
        runner = copy(self)
        runner.store = self.store.within(scope)
        return runner

    def require_room(self, size_bytes: int) -> None:
        store = self.store
        allowed_bytes = self.capacity.disk_bytes - store.used_bytes()
        room = min(allowed_bytes, store.file_store.free_bytes() - SPARE_DISK_BYTES) / store.copies
        if size_bytes > room:
            raise NoRoomError(f"it needs {size_bytes:,} bytes of disk, and there is room for {max(int(room), 0):,}")

    def require_fit(self, name: str, demand: Demand) -> None:
        """Raises unless this machine could hold the task, whatever it holds now."""
        memory_bytes, disk_bytes = self.memory_bytes, self.capacity.disk_bytes / self.store.copies
        if demand.memory_bytes > memory_bytes:
            raise InvalidPlanError(f"{name} needs {demand.memory_bytes:,} bytes of memory, over {memory_bytes:,}")
        if demand.disk_bytes > disk_bytes:
            raise InvalidPlanError(f"{name} needs {demand.disk_bytes:,} bytes of disk, over {disk_bytes:,.0f}")

    def require_gpu_fit(self, name: str, programs: Iterable[Program]) -> None:
        """It schedules each program, which takes long, so every cheaper check comes first."""
        gpu = self.capacity.accelerator()
        if gpu and (needed_bytes := max(map(gpu.bytes_needed, programs))) > gpu.memory_bytes:
            offered = f"{gpu.device_name} has {gpu.memory_bytes / 1e9:,.1f} GB for programs"
            raise InvalidPlanError(f"{name} needs {needed_bytes / 1e9:,.1f} GB of GPU memory, and {offered}")

    def require_speed(self, task_inputs: TaskInputs, segment_s: float) -> None:
        """Raises if a segment ran too slowly to defend. A program can run far slower than its counted work."""
        clock_s = task_inputs.clock_s
        needed_s = math.ceil(_DISPUTE_REPLAYS * segment_s) + self.capacity.away_s + OUTAGE_S
        if clock_s is not None and needed_s > clock_s:
            raise TooSlowError(f"a segment ran too slowly to be defended in {clock_s:,} s: it may take {needed_s:,} s")

    def program(self, root: Root, catalogue: Cid, fallback: Cid | None = None) -> Program:
        if (name := self._name(root)) not in self._programs:
            self._programs[name] = self._get(PROGRAM, root, catalogue, fallback, MAX_PROGRAM_BYTES)
        return self._programs[name]

    def bundle(self, root: Root, specs: tuple[Spec, ...], catalogue: Cid, fallback: Cid | None = None) -> Bundle:
        kept = self._bundles.get(self._name(root))
        return kept or self._get(BUNDLE, root, catalogue, fallback, encoded_bytes((specs,)))

    def served_program(self, root: Root, catalogue: Cid) -> Program:
        """As `program`, but raises unless this very catalogue yields it."""
        if not self.store.has_fetched(root, catalogue):
            return self.store.fetch(PROGRAM, root, catalogue, MAX_PROGRAM_BYTES)
        return self.program(root, catalogue)

    def is_served(self, root: Root, specs: tuple[Spec, ...], catalogue: Cid) -> bool:
        """Whether the catalogue yields such a bundle. Every claim lists its job's data again, which is read once."""
        if root not in self._served or not self.store.has_fetched(root, catalogue):
            self._served[root] = specs_of(self.store.fetch(BUNDLE, root, catalogue, encoded_bytes((specs,))))
        return self._served[root] == specs

    def lane_data(self, data: LaneData, specs: tuple[Spec, ...]) -> Bundle:
        """A lane's data is never cached under its root, where another task of the job could find it."""
        if data.consent:
            return self.own_data(data)
        if data.scope is None:
            raise NoKeyError("only a lane's holder and its readers have its data")
        return self.store.within(data.scope).get(BUNDLE, data.root, data.catalogue, encoded_bytes((specs,)))

    def own_data(self, data: LaneData) -> Bundle:
        if self._lanes is None or not (path := self._lanes / data.consent).is_file():
            raise UnavailableError("this machine has not joined the lane")
        if bundle_root(bundle := BUNDLE.decode(codec.view(path.read_bytes()))) != data.root:
            raise UnavailableError(f"{path} is damaged. Join the lane again")
        return bundle

    def save_inputs(self, task_inputs: TaskInputs) -> list[Root]:
        """Makes sure that the programs and served inputs just loaded are on disk, and returns their roots."""
        programs = [stage.program for stage in decode_recipe(task_inputs.assignment.recipe)]
        inputs = task_inputs.served(task_inputs.assignment.inputs)
        for root in (each for each in programs if not self.store.file_store.touch(each.hex())):
            self.store.put(PROGRAM, self._programs[self._name(root)])
        for root in (each for each in inputs if not self.store.file_store.touch(each.hex())):
            self.store.put(BUNDLE, self._bundles[self._name(root)])
        return [*inputs, *programs]

    def stages(self, recipe: bytes, catalogue: Cid, fallback: Cid | None = None) -> Stages:
        return [(self.program(stage.program, catalogue, fallback), stage.steps) for stage in decode_recipe(recipe)]

    def load(self, task_inputs: TaskInputs) -> Computation:
        assignment = task_inputs.assignment
        stages = self.stages(assignment.recipe, task_inputs.programs, task_inputs.fallback)
        signature = stages[0][0].inputs[:-1]
        if len(signature) != len(assignment.inputs):
            raise InvalidPlanError("the task and its programs differ in their number of inputs")
        served = task_inputs.served(list(zip(assignment.inputs, task_inputs.sources, signature, strict=True)))
        names = [self._name(root) for root, _, _ in served]
        for name in self._bundles.keys() - names:
            del self._bundles[name]
        if (counter := self._name(counter_root(task_inputs.repeat))) in names:
            self._bundles[counter] = counter_bundle(task_inputs.repeat)
        for root, source, specs in served:
            self._bundles[self._name(root)] = self.bundle(root, specs, source, task_inputs.fallback)
        inputs = [self._bundles[name] for name in names]
        if task_inputs.data:
            inputs.insert(DATA_INPUT, self.lane_data(task_inputs.data, signature[DATA_INPUT]))
        return Computation.of(stages, inputs, assignment.presence)

    def checkpoint(self, replay_inputs: ReplayInputs, computation: Computation, segment: int) -> Bundles | None:
        """Returns the claimed state at the start of a segment, or None if that is missing or has the wrong shapes."""
        if segment == 0:
            return []
        signature = computation.program_at(computation.segment(segment, replay_inputs.segments).start).state
        try:
            root = replay_inputs.result.boundaries[segment]
            state = self.store.get(STATE, root, replay_inputs.catalogue, encoded_bytes(signature))
        except UnavailableError:
            return None
        return state if signature_of(state) == signature else None

    def _name(self, root: Root) -> tuple[Scope | None, Root]:
        return self.store.scope, root

    def _get(self, kind: ValueKind[T], root: Root, catalogue: Cid, fallback: Cid | None, max_bytes: int) -> T:
        try:
            return self.store.get(kind, root, catalogue, max_bytes)
        except UnavailableError:
            if fallback is None:
                raise
            return self.store.get(kind, root, fallback, max_bytes)

    def _player(self, replay_inputs: ReplayInputs, segment: int) -> Player:
        computation = self.load(replay_inputs.task_inputs)
        first_step = computation.segment(segment, replay_inputs.segments).start
        state = self.checkpoint(replay_inputs, computation, segment)
        if state is None:
            state = self.machine.advance(computation, [], range(first_step))
            if state_root(state) != replay_inputs.result.boundaries[segment]:
                raise UnavailableError(f"the checkpoint before segment {segment} is lost, and a replay gives another")
        return Player(BoundedProbeMachine(self.machine, self.capacity.accelerator()), computation, first_step, state)


def encoded_bytes(signature: Signature) -> int:
    return len(encode_signature(signature)) + signature_bytes(signature)
