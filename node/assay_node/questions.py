"""What a daemon asks of its workers. Each question says all that its answer depends on."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Generic, TypeVar

from assay_engine.merkle import Root
from assay_node.policy import MARGIN_S
from assay_node.workbench import Brief, Exhibit, Workbench
from assay_protocol.computation import Stages, check_stages, segment_ends
from assay_protocol.errors import InvalidPlanError
from assay_protocol.ipfs import Cid
from assay_protocol.plan import MAX_PLAN_BYTES, Plan, Task, decode_recipe
from assay_protocol.position import Position
from assay_protocol.pricing import LEAST_UNITS_PER_SECOND, Demand, demand_of
from assay_protocol.records import Job
from assay_protocol.statements import Result
from assay_protocol.store import BUNDLE, PLAN, STATE

A = TypeVar("A")


class Desk(Enum):
    """Each has a worker to itself, so that no stranger's job delays a task, and no task delays a move."""

    SURVEYS = auto()
    TASKS = auto()
    MOVES = auto()


class Question(ABC, Generic[A]):
    desk: ClassVar[Desk] = Desk.TASKS
    limit_s: ClassVar[float] = math.inf

    @abstractmethod
    def answer(self, bench: Workbench) -> A: ...


@dataclass(frozen=True)
class Survey(Question[Plan]):
    """A job's plan, if this machine could run and defend every task in it."""

    desk: ClassVar[Desk] = Desk.SURVEYS
    limit_s: ClassVar[float] = 600

    plan: Root
    tasks: int
    catalogue: Cid
    clock_s: int

    @staticmethod
    def of(job: Job) -> "Survey":
        return Survey(job.terms.plan, job.terms.tasks, job.catalogue, job.terms.clock_s)

    def answer(self, bench: Workbench) -> Plan:
        plan = bench.store.get(PLAN, self.plan, self.catalogue, MAX_PLAN_BYTES)
        if len(plan.tasks) != self.tasks:
            raise InvalidPlanError("the plan and the job's terms differ in their number of tasks")
        demands: dict[tuple[bytes, int, int, int], Demand] = {}
        for task in plan.tasks:
            kind = task.recipe, task.segments, len(task.inputs), task.outputs
            if kind not in demands:
                stages = bench.stages(task.recipe, self.catalogue)
                _check_programs(task, stages)
                demands[kind] = demand_of(stages, task.segments)
            self._check_demand(task, demands[kind], bench.memory_bytes)
        return plan

    def _check_demand(self, task: Task, demand: Demand, memory_bytes: int) -> None:
        if demand.memory_bytes > memory_bytes:
            raise InvalidPlanError(f"task {task.index} needs {demand.memory_bytes:,} bytes, over {memory_bytes:,}")
        if demand.work > task.work:
            raise InvalidPlanError(f"task {task.index} pays for {task.work:,} units of work, and has {demand.work:,}")
        if demand.work > (task.duration_s - MARGIN_S) * LEAST_UNITS_PER_SECOND:
            raise InvalidPlanError(f"task {task.index} might not be done in its {task.duration_s:,} s")
        if demand.dispute_work > (self.clock_s - MARGIN_S) * LEAST_UNITS_PER_SECOND:
            raise InvalidPlanError(f"task {task.index} might not be defended in the job's {self.clock_s:,} s")


def _check_programs(task: Task, stages: Stages) -> None:
    inputs = stages[0][0].inputs[:-1]
    if len(inputs) != len(task.inputs) or len(stages[-1][0].results) != task.outputs:
        raise InvalidPlanError(f"task {task.index} and its programs differ in their inputs or outputs")
    check_stages(stages, inputs)


@dataclass(frozen=True)
class Prepare(Question[bool]):
    """Fetches and compiles all that a task needs, before any stake is locked on it."""

    limit_s: ClassVar[float] = 3600

    brief: Brief

    def answer(self, bench: Workbench) -> bool:
        bench.machine.prepare(bench.load(self.brief))
        return True


@dataclass(frozen=True)
class Solve(Question[tuple[Result, Cid]]):
    brief: Brief
    segments: int

    def answer(self, bench: Workbench) -> tuple[Result, Cid]:
        ends = segment_ends(bench.machine, bench.load(self.brief), self.segments)
        checkpoints = tuple(bench.store.put(STATE, next(ends)) for _ in range(self.segments - 1))
        outputs = tuple(bench.store.put(BUNDLE, bundle) for bundle in next(ends))
        # The inputs and programs too, so that nobody else's absence can shield this claim from a replay.
        given = *self.brief.assignment.inputs, *(stage.program for stage in decode_recipe(self.brief.assignment.recipe))
        return Result(checkpoints, outputs), bench.store.publish([*checkpoints, *outputs, *given])


@dataclass(frozen=True)
class Move(Question[A]):
    desk: ClassVar[Desk] = Desk.MOVES

    exhibit: Exhibit
    segment: int
    positions: tuple[bytes, ...]

    @property
    def history(self) -> list[Position]:
        return [Position.decode(each) for each in self.positions]


class Open(Move[bytes]):
    def answer(self, bench: Workbench) -> bytes:
        return bench.player(self.exhibit, self.segment).open(self.history)
