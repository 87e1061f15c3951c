"""What a daemon asks of its workers. Each question says all that its answer depends on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from time import monotonic
from typing import ClassVar, Generic, TypeVar

from assay_engine.backends import Accelerator
from assay_engine.merkle import Root
from assay_engine.sharded.strategy import handover_seconds
from assay_engine.tensor import Bundles
from assay_node.risk_policy import MARGIN_S
from assay_node.task_runner import Capacity, ReplayInputs, TaskInputs, TaskRunner
from assay_protocol.checkpoint_saver import saving
from assay_protocol.claims import Result
from assay_protocol.computation import Computation, Stages, check_stages, segment_ends
from assay_protocol.contract_records import Job
from assay_protocol.dispute_position import DisputePosition
from assay_protocol.errors import InvalidPlanError, UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.plan import MAX_PLAN_BYTES, Plan, Task, decode_recipe
from assay_protocol.pricing import LEAST_UNITS_PER_SECOND, Demand, demand_of, keeping_work
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, PLAN, STATE

A = TypeVar("A")

# Narrowing a segment to one step takes about this many.
_DISPUTE_RUNS = 32
# What a back end spends on a step, and on each tensor that it binds for it, whatever the step computes.
_STEP_S, _TENSOR_S = 2e-5, 3e-6
# To schedule one instruction for a GPU: three times what a Llama's were measured to take.
_SCHEDULING_S = 3e-4


class WorkerKind(Enum):
    """Each has a worker to itself, so that no stranger's job delays a task, and no task delays a move."""

    MIRRORS = auto()
    SURVEYS = auto()
    TASKS = auto()
    MOVES = auto()


class WorkerRequest(ABC, Generic[A]):
    worker_kind: ClassVar[WorkerKind] = WorkerKind.TASKS
    limit_s: ClassVar[float] = math.inf
    is_urgent: ClassVar[bool] = False
    """Whether tokens are at risk until it is answered."""

    @property
    def topic(self) -> str:
        """What it is about, for logs."""
        return ""

    def put_to(self, bench: TaskRunner) -> A:
        """Its answer, from those of the bench's values that its own job may reach."""
        return self.answer(bench.within(self.within()))

    @abstractmethod
    def within(self) -> Scope | None: ...

    @abstractmethod
    def answer(self, bench: TaskRunner) -> A: ...


@dataclass(frozen=True)
class TaskRequest(WorkerRequest[A]):
    task_inputs: TaskInputs

    def within(self) -> Scope | None:
        return self.task_inputs.scope


@dataclass(frozen=True)
class ClaimRequest(WorkerRequest[A]):
    replay_inputs: ReplayInputs

    def within(self) -> Scope | None:
        return self.replay_inputs.task_inputs.scope


@dataclass(frozen=True)
class OpenBackend(WorkerRequest[bool]):
    """Whether the back end is an accelerator. To answer, a worker opens it, and so tells its daemon which it is."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.SURVEYS
    limit_s: ClassVar[float] = 3600

    def within(self) -> Scope | None:
        return None

    def answer(self, bench: TaskRunner) -> bool:
        return bench.capacity.accelerator() is not None


@dataclass(frozen=True)
class Survey(WorkerRequest[Plan]):
    """A job's plan, if this machine could run and defend every task in it."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.SURVEYS
    limit_s: ClassVar[float] = 600

    plan: Root
    tasks: int
    catalogue: Cid
    clock_s: int
    keep_s: int = 0
    stage: int | None = None
    """Of a pipeline, only this stage need fit in its memory and on its disk."""
    scope: Scope | None = None

    @staticmethod
    def of(job: Job, stage: int | None = None) -> "Survey":
        terms = job.terms
        return Survey(terms.plan, terms.tasks, job.catalogue, terms.clock_s, terms.keep_s, stage, job.scope)

    def within(self) -> Scope | None:
        return self.scope

    def answer(self, bench: TaskRunner) -> Plan:
        if not bench.store.file_store.touch(self.plan.hex()):
            bench.require_room(0)
        plan = bench.store.get(PLAN, self.plan, self.catalogue, MAX_PLAN_BYTES)
        if len(plan.tasks) != self.tasks:
            raise InvalidPlanError("the plan and the job's terms differ in their number of tasks")
        demands: dict[tuple[bytes, int, int, int], Demand] = {}
        instructions: dict[Root, int] = {}
        for task in plan.tasks:
            kind = task.recipe, task.segments, len(task.inputs), task.outputs
            if kind not in demands:
                stages = bench.stages(task.recipe, self.catalogue)
                _check_programs(task, stages)
                demands[kind] = bench.capacity.demand_of(stages, task.segments)
                _check_handovers(task, stages, demands[kind], bench.capacity)
                _check_bindings(task, stages, demands[kind])
                for stage, (program, _) in zip(decode_recipe(task.recipe), stages, strict=True):
                    instructions[stage.program] = len(program.instructions)
            if plan.is_for(self.stage, task.index):
                bench.require_fit(f"task {task.index}", demands[kind])
            self._check_demand(task, demands[kind], self.keep_s * (task.index in plan.results), bench)
        if gpu := bench.capacity.accelerator():
            self._check_gpu(plan, instructions, bench, gpu)
        return plan

    def _check_gpu(self, plan: Plan, instructions: Mapping[Root, int], bench: TaskRunner, gpu: Accelerator) -> None:
        """Schedules each program once, and none at all if together they could use up the survey's time."""
        recipes = {task.recipe: task.index for task in plan.tasks if plan.is_for(self.stage, task.index)}
        users = {stage.program: index for recipe, index in recipes.items() for stage in decode_recipe(recipe)}
        count = sum(instructions[root] for root in users)
        if _SCHEDULING_S * count > self.limit_s / 2:
            raise InvalidPlanError(f"its programs have {count:,} instructions, too many to schedule for a GPU in time")
        compile_s: dict[Root, float] = {}
        for root, index in users.items():
            bench.require_gpu_fit(f"task {index}", [program := bench.program(root, self.catalogue)])
            compile_s[root] = gpu.compile_seconds(program, is_prepared=True)
        # An audit, or a dispute whose worker finds no cache, compiles them on the clock.
        for recipe, index in recipes.items():
            if (seconds := sum(compile_s[stage.program] for stage in decode_recipe(recipe))) > MARGIN_S:
                raise InvalidPlanError(f"task {index} may take {seconds:,.0f} s to compile for a GPU, over {MARGIN_S}")

    def _check_demand(self, task: Task, demand: Demand, keep_s: int, bench: TaskRunner) -> None:
        name, capacity = f"task {task.index}", bench.capacity
        if (work := demand.work + keeping_work(demand.output_bytes, keep_s)) > task.work:
            raise InvalidPlanError(f"{name} pays for {task.work:,} units of work, and has {work:,}")
        if (estimate_s := capacity.seconds_for(demand.work) + MARGIN_S) > task.duration_s:
            raise InvalidPlanError(f"{name} might not be done in {task.duration_s:,} s: it may take {estimate_s:,} s")
        if (estimate_s := capacity.seconds_for(demand.dispute_work) + MARGIN_S) > self.clock_s:
            raise InvalidPlanError(f"{name} might not be defended in {self.clock_s:,} s: it may take {estimate_s:,} s")


def _check_handovers(task: Task, stages: Stages, demand: Demand, capacity: Capacity) -> None:
    """Each run sends ranks their arguments afresh, and no deadline allows for that."""
    if capacity.devices > 1:
        runs = task.segments + len(stages) + _DISPUTE_RUNS
        handovers_s = runs * handover_seconds([program for program, _ in stages], capacity.devices)
        if handovers_s > (demand.work / LEAST_UNITS_PER_SECOND + MARGIN_S) / 2:
            raise InvalidPlanError(f"task {task.index} might spend {handovers_s:,.0f} s passing data to the devices")


def _check_bindings(task: Task, stages: Stages, demand: Demand) -> None:
    """Counted work leaves these out, so a task of many tensors and few instructions is all but free to post."""
    step_s = [_STEP_S + _TENSOR_S * sum(map(len, (*each.state, *each.inputs, *each.results))) for each, _ in stages]
    bindings_s = sum(seconds * steps for seconds, (_, steps) in zip(step_s, stages, strict=True))
    bindings_s += (task.segments + _DISPUTE_RUNS) * max(step_s)
    if bindings_s > (demand.work / LEAST_UNITS_PER_SECOND + MARGIN_S) / 2:
        raise InvalidPlanError(f"task {task.index} might spend {bindings_s:,.0f} s starting its steps, unpaid")


def _check_programs(task: Task, stages: Stages) -> None:
    inputs = stages[0][0].inputs[:-1]
    if len(inputs) != len(task.inputs) or len(stages[-1][0].results) != task.outputs:
        raise InvalidPlanError(f"task {task.index} and its programs differ in their inputs or outputs")
    check_stages(stages, inputs)


@dataclass(frozen=True)
class Prepare(TaskRequest[bool]):
    """Fetches and compiles all that a task needs, before any stake is locked on it."""

    limit_s: ClassVar[float] = 3600

    segments: int

    def answer(self, bench: TaskRunner) -> bool:
        stages = bench.stages(self.task_inputs.assignment.recipe, self.task_inputs.programs)
        bench.require_room(demand_of(stages, self.segments).disk_bytes)
        bench.machine.prepare(bench.load(self.task_inputs))
        return True


@dataclass(frozen=True)
class Solve(TaskRequest[tuple[Result, Cid]]):
    """It notes each root once its checkpoint is on the disk, so a worker that dies loses only the segment in hand.

    On a GPU that begins while the last checkpoint is being saved, which is lost too if the worker dies meanwhile.
    """

    is_urgent: ClassVar[bool] = True

    segments: int

    @property
    def topic(self) -> str:
        return self.task_inputs.assignment.hash.hex()

    @property
    def note(self) -> str:
        return f"progress-{self.topic}-{self.segments}"

    def answer(self, bench: TaskRunner) -> tuple[Result, Cid]:
        store, computation, last = bench.store, bench.load(self.task_inputs), self.segments - 1
        noted = store.file_store.noted(self.note)
        checkpoints = list(takewhile(lambda root: store.find(STATE, root) is not None, noted[:last]))
        outputs = noted[last:]
        if len(checkpoints) < last or not outputs or any(store.find(BUNDLE, root) is None for root in outputs):
            outputs = self._run(bench, computation, checkpoints)
        # The inputs and programs too, so that nobody else's absence can shield this claim from a replay.
        given, served = bench.shelve(self.task_inputs), [] if self.task_inputs.data else checkpoints
        return Result(tuple(checkpoints), tuple(outputs)), store.publish([*served, *outputs, *given])

    def _run(self, bench: TaskRunner, computation: Computation, checkpoints: list[Root]) -> list[Root]:
        """Goes on from the last of `checkpoints`, and adds the rest to them."""
        store = bench.store
        start = store.find(STATE, checkpoints[-1]) if checkpoints else []
        if start is None:
            raise UnavailableError("the last checkpoint has gone from the disk")
        ends = segment_ends(bench.machine, computation, self.segments, len(checkpoints), start, keep=True)

        def next_end() -> Bundles:
            started, state = monotonic(), next(ends)
            # One that was too slow is not noted, so the next try times it again.
            bench.require_pace(self.task_inputs, monotonic() - started)
            return state

        def save(state: Bundles) -> None:
            checkpoints.append(store.put(STATE, state))
            store.file_store.note(self.note, checkpoints)
            if self.task_inputs.data is None:
                store.offer(checkpoints[-1])

        with saving(save) as start_saving:
            for _ in range(len(checkpoints), self.segments - 1):
                start_saving(next_end())
            results = next_end()
        outputs = []
        for bundle in results:
            outputs.append(store.put(BUNDLE, bundle))
            store.offer(outputs[-1])
        store.file_store.note(self.note, [*checkpoints, *outputs])
        return outputs


@dataclass(frozen=True)
class Move(ClaimRequest[A]):
    worker_kind: ClassVar[WorkerKind] = WorkerKind.MOVES

    segment: int
    positions: tuple[bytes, ...]

    @property
    def history(self) -> list[DisputePosition]:
        return [DisputePosition.decode(each) for each in self.positions]


class Open(Move[bytes]):
    def answer(self, bench: TaskRunner) -> bytes:
        return bench.player(self.replay_inputs, self.segment).open(self.history)
