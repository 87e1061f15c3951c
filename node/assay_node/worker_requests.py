"""The requests that a daemon sends to its workers. Each holds everything that its reply depends on."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto
from itertools import takewhile
from time import monotonic
from typing import ClassVar, Generic, TypeVar

from assay_engine.backend_interface import Accelerator
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.sharded.strategy import handover_seconds
from assay_engine.tensor import Bundles
from assay_node.risk_policy import MARGIN_S, OUTAGE_S
from assay_node.task_runner import Capacity, ReplayInputs, TaskInputs, TaskRunner
from assay_protocol.checkpoint_saver import saving
from assay_protocol.claims import Result
from assay_protocol.computation import Computation, Stages, check_stages, segment_ends
from assay_protocol.contract_records import Job
from assay_protocol.dispute_position import DisputePosition
from assay_protocol.errors import InvalidPlanError, UnavailableError
from assay_protocol.hardware import TRACE_SLACK, Hardware
from assay_protocol.ipfs import Cid
from assay_protocol.plan import MAX_PERIOD_S, MAX_PLAN_BYTES, Plan
from assay_protocol.plan_rule import NO_RULE, Rule
from assay_protocol.pricing import Demand, demand_of, tracing_seconds
from assay_protocol.privacy import Scope
from assay_protocol.store import BUNDLE, PLAN, STATE
from assay_protocol.task import Task, decode_recipe

A = TypeVar("A")

# Bisecting a segment down to one step takes about this many runs.
_DISPUTE_RUNS = 32
# What a back end spends on a step, and on each tensor that it binds for it, whatever the step computes.
_STEP_S, _TENSOR_S = 2e-5, 3e-6
# To schedule one instruction for a GPU: three times what a Llama's were measured to take.
_SCHEDULING_S = 3e-4


class WorkerKind(Enum):
    """Each kind has its own worker, so that no stranger's job delays a task, and no task delays a dispute move."""

    FETCHES = auto()
    """Its worker takes many requests at once."""
    MIRRORS = auto()
    AVAILABILITY = auto()
    """A carry may take long to fetch, and must not keep a mirror from the updates that lanes wait for."""
    CHECKS = auto()
    TASKS = auto()
    MOVES = auto()


class WorkerRequest(ABC, Generic[A]):
    worker_kind: ClassVar[WorkerKind] = WorkerKind.TASKS
    limit_s: ClassVar[float] = math.inf
    is_urgent: ClassVar[bool] = False
    """Whether tokens are at risk until it has a reply."""

    @property
    def label(self) -> str:
        """Its name in logs, metrics and /status. Operators' tools read these, so they must not change."""
        return type(self).__name__

    @property
    def topic(self) -> str:
        """What it is about, for logs."""
        return ""

    def execute_in_scope(self, runner: TaskRunner) -> A:
        """Executes the request with only those stored values that its own job may reach."""
        return self.execute(runner.within(self.store_scope()))

    @abstractmethod
    def store_scope(self) -> Scope | None: ...

    @abstractmethod
    def execute(self, runner: TaskRunner) -> A: ...


@dataclass(frozen=True)
class TaskRequest(WorkerRequest[A]):
    task_inputs: TaskInputs

    def store_scope(self) -> Scope | None:
        return self.task_inputs.scope


@dataclass(frozen=True)
class ClaimRequest(WorkerRequest[A]):
    replay_inputs: ReplayInputs

    def store_scope(self) -> Scope | None:
        return self.replay_inputs.task_inputs.scope


@dataclass(frozen=True)
class OpenBackend(WorkerRequest[bool]):
    """Opens the back end and times it, so that the daemon learns which it is and how quick. It replies True."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.CHECKS
    limit_s: ClassVar[float] = 3600

    occasion: int = 0

    def store_scope(self) -> Scope | None:
        return None

    def execute(self, runner: TaskRunner) -> bool:
        runner.capacity.run_benchmark()
        return True


@dataclass(frozen=True)
class CheckJob(WorkerRequest[Plan]):
    """Fetches a job's plan, and returns it if this machine could run and defend every task in it."""

    worker_kind: ClassVar[WorkerKind] = WorkerKind.CHECKS
    limit_s: ClassVar[float] = 600
    label = "Survey"

    plan: Root
    tasks: int
    catalogue: Cid
    clock_s: int
    stage: int | None = None
    """Of a pipeline, only this stage need fit in its memory and on its disk."""
    scope: Scope | None = None
    audit_time_s: int = MAX_PERIOD_S
    rule: Rule = NO_RULE
    redo_tasks: int = 0

    @staticmethod
    def of(job: Job, stage: int | None = None) -> "CheckJob":
        terms = job.terms
        limits = terms.clock_s, stage, job.scope, terms.audit_time_s
        return CheckJob(terms.plan, terms.tasks, job.catalogue, *limits, terms.rule, terms.redo_tasks)

    def store_scope(self) -> Scope | None:
        return self.scope

    def execute(self, runner: TaskRunner) -> Plan:
        if not runner.store.file_store.touch(self.plan.hex()):
            runner.require_room(0)
        plan = runner.store.get(PLAN, self.plan, self.catalogue, MAX_PLAN_BYTES).with_rule(self.rule, self.tasks)
        # A quarter of a stake pays for what is sent back, and of two lanes' tasks half may be the cheat's own.
        if 2 * plan.most_work_in_run(self.redo_tasks) > plan.least_exposure:
            raise InvalidPlanError("its redo would send back more work than a cheat's stake pays for")
        demands: dict[tuple[bytes, int, int, int], Demand] = {}
        instructions: dict[Root, int] = {}
        hardware = runner.capacity.hardware()
        for task in plan.leaves:
            kind = task.recipe, task.segments, len(task.inputs), task.outputs
            if kind not in demands:
                stages = runner.stages(task.recipe, self.catalogue)
                _check_programs(task, stages)
                demands[kind] = runner.capacity.demand_of(stages, task.segments)
                _check_handovers(task, stages, demands[kind], runner.capacity)
                _check_bindings(task, stages, demands[kind], runner.capacity)
                for stage, (program, _) in zip(decode_recipe(task.recipe), stages, strict=True):
                    instructions[stage.program] = len(program.instructions)
            if plan.is_for(self.stage, task.index):
                runner.require_fit(f"task {task.index}", demands[kind])
            self._check_demand(task, demands[kind], hardware.for_task(demands[kind]), runner.capacity.away_s)
        if gpu := runner.capacity.accelerator():
            self._check_gpu(plan, instructions, runner, gpu)
        return plan

    def _check_gpu(self, plan: Plan, instructions: Mapping[Root, int], runner: TaskRunner, gpu: Accelerator) -> None:
        """Schedules each program once, or none at all if together they could use up this request's time limit."""
        recipes = {task.recipe: task.index for task in plan.leaves if plan.is_for(self.stage, task.index)}
        users = {stage.program: index for recipe, index in recipes.items() for stage in decode_recipe(recipe)}
        count = sum(instructions[root] for root in users)
        if _SCHEDULING_S * count > self.limit_s / 2:
            raise InvalidPlanError(f"its programs have {count:,} instructions, too many to schedule for a GPU in time")
        compile_s: dict[Root, float] = {}
        for root, index in users.items():
            runner.require_gpu_fit(f"task {index}", [program := runner.program(root, self.catalogue)])
            compile_s[root] = gpu.compile_seconds(program, is_prepared=True)
            self._check_gpu_trace(index, program, gpu)
        # An audit, or a dispute whose worker finds no cache, compiles them on the clock.
        for recipe, index in recipes.items():
            if (seconds := sum(compile_s[stage.program] for stage in decode_recipe(recipe))) > MARGIN_S:
                raise InvalidPlanError(f"task {index} may take {seconds:,.0f} s to compile for a GPU, over {MARGIN_S}")

    def _check_gpu_trace(self, index: int, program: Program, gpu: Accelerator) -> None:
        """A trace has a kernel for each kind of instruction, and compiles them on the dispute's clock."""
        allowed_s = (self.clock_s - MARGIN_S - OUTAGE_S) / TRACE_SLACK
        if tracing_seconds(program) > allowed_s and (seconds := gpu.trace_setup_seconds(program)) > allowed_s:
            raise InvalidPlanError(f"task {index} may take {seconds:,.0f} s to trace on a GPU, over {allowed_s:,.0f}")

    def _check_demand(self, task: Task, demand: Demand, hardware: Hardware, away_s: int) -> None:
        name = f"task {task.index}"
        if demand.work > task.work:
            raise InvalidPlanError(f"{name} pays for {task.work:,} units of work, and has {demand.work:,}")
        for duty, needed_s, allowed_s in (
            ("done", hardware.task_s(demand), task.duration_s),
            ("defended", hardware.dispute_s(demand), self.clock_s),
            ("audited", hardware.audit_s(demand), self.audit_time_s),
        ):
            if (total_s := needed_s + away_s + MARGIN_S + OUTAGE_S) > allowed_s:
                raise InvalidPlanError(f"{name} might not be {duty} in {allowed_s:,} s: it may take {total_s:,} s")


def _spare_seconds(demand: Demand, capacity: Capacity) -> float:
    """Returns the part of a deadline's slack that uncounted costs may take."""
    return (capacity.hardware().compute_s(demand.work) + MARGIN_S) / 2


def _check_handovers(task: Task, stages: Stages, demand: Demand, capacity: Capacity) -> None:
    """Each run sends ranks their arguments afresh, and no deadline allows for that."""
    if capacity.devices > 1:
        runs = task.segments + len(stages) + _DISPUTE_RUNS
        handovers_s = runs * handover_seconds([program for program, _ in stages], capacity.devices)
        if handovers_s > _spare_seconds(demand, capacity):
            raise InvalidPlanError(f"task {task.index} might spend {handovers_s:,.0f} s passing data to the devices")


def _check_bindings(task: Task, stages: Stages, demand: Demand, capacity: Capacity) -> None:
    """Counted work leaves these out, so a task of many tensors and few instructions is all but free to post."""
    step_s = [_STEP_S + _TENSOR_S * sum(map(len, (*each.state, *each.inputs, *each.results))) for each, _ in stages]
    bindings_s = sum(seconds * steps for seconds, (_, steps) in zip(step_s, stages, strict=True))
    bindings_s += (task.segments + _DISPUTE_RUNS) * max(step_s)
    if bindings_s > _spare_seconds(demand, capacity):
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

    def execute(self, runner: TaskRunner) -> bool:
        stages = runner.stages(self.task_inputs.assignment.recipe, self.task_inputs.programs)
        runner.require_room(demand_of(stages, self.segments).disk_bytes)
        runner.machine.prepare(runner.load(self.task_inputs))
        return True


@dataclass(frozen=True)
class Solve(TaskRequest[tuple[Result, Cid]]):
    """Runs a task and publishes its result.

    It notes each root once its checkpoint is on the disk, so a worker that dies loses only the segment in hand.

    On a GPU a segment begins while the last checkpoint is being saved, which is lost too if the worker dies meanwhile.
    """

    is_urgent: ClassVar[bool] = True

    segments: int

    @property
    def topic(self) -> str:
        return self.task_inputs.assignment.hash.hex()

    @property
    def note(self) -> str:
        return f"progress-{self.topic}-{self.segments}"

    @property
    def _serves_checkpoints(self) -> bool:
        """Only an audit that samples can use them. One of the whole task makes each for itself."""
        return self.task_inputs.data is None and self.segments > self.task_inputs.audit_segments

    def execute(self, runner: TaskRunner) -> tuple[Result, Cid]:
        store, computation, last = runner.store, runner.load(self.task_inputs), self.segments - 1
        noted = store.file_store.noted(self.note)
        checkpoints = list(takewhile(lambda root: store.find(STATE, root) is not None, noted[:last]))
        outputs = noted[last:]
        if len(checkpoints) < last or not outputs or any(store.find(BUNDLE, root) is None for root in outputs):
            outputs = self._run(runner, computation, checkpoints)
        # It serves the inputs and programs too, so that nobody else's absence can shield this claim from a replay.
        given, served = runner.save_inputs(self.task_inputs), checkpoints if self._serves_checkpoints else []
        return Result(tuple(checkpoints), tuple(outputs)), store.publish([*served, *outputs, *given])

    def _run(self, runner: TaskRunner, computation: Computation, checkpoints: list[Root]) -> list[Root]:
        """Resumes from the last of `checkpoints`, and appends the rest to them."""
        store = runner.store
        start = store.find(STATE, checkpoints[-1]) if checkpoints else []
        if start is None:
            raise UnavailableError("the last checkpoint has gone from the disk")
        ends = segment_ends(runner.machine, computation, self.segments, len(checkpoints), start, keep=True)

        def next_end() -> Bundles:
            started, state = monotonic(), next(ends)
            # A segment that was too slow is not noted, so the next try times it again.
            runner.require_speed(self.task_inputs, monotonic() - started)
            return state

        def save(state: Bundles) -> None:
            checkpoints.append(store.put(STATE, state))
            store.file_store.note(self.note, checkpoints)
            if self._serves_checkpoints:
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
    """Computes the defender's next move in a bisection."""

    def execute(self, runner: TaskRunner) -> bytes:
        return runner.player(self.replay_inputs, self.segment).open(self.history)
