"""A job's graph of tasks, as in contracts/Types.sol."""

import struct
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

import eth_abi
from eth_abi.exceptions import DecodingError

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root, Tree, leaf_hash
from assay_engine.tensor import DType, Spec
from assay_protocol.errors import InvalidPlanError

MAX_TASKS = 1 << 17
MAX_INPUTS = 64
MAX_OUTPUTS = 15
MAX_SEGMENTS = 256
MAX_STAGES = 31
MAX_WORK = (1 << 48) - 1
MAX_PERIOD_S = 365 * 24 * 3600
MAX_PLAN_BYTES = 1 << 28

NO_DEFAULT = Root(bytes(32))
"""Fills the `root` of an input that is never absent. Nothing reads it."""
NO_SCREEN = Root(bytes(32))
SCREEN_KEY = Spec(DType.I32, (2,))

_RECIPE_ABI = "(bytes32,uint64)[]"
_TASK_ABI = "(uint32,uint48,uint48,uint32,uint32,uint32,uint16,uint8,uint8,bytes32,bytes,uint256[],bytes32[])"


class Origin(IntEnum):
    CONSTANT = 0
    BOUND = 1
    OUTPUT = 2


class Need(IntEnum):
    REQUIRED = 0
    OPTIONAL = 1
    CARRY = 2


@dataclass(frozen=True)
class Input:
    origin: Origin
    need: Need = Need.REQUIRED
    tolerant: bool = False
    source: int = 0
    output: int = 0
    root: Root = NO_DEFAULT

    @property
    def packed(self) -> int:
        return self.source << 16 | self.output << 8 | self.tolerant << 4 | self.need << 2 | self.origin

    @staticmethod
    def unpack(word: int, root: Root) -> "Input":
        return Input(Origin(word & 3), Need(word >> 2 & 3), bool(word & 16), word >> 16, word >> 8 & 255, root)


@dataclass(frozen=True)
class Stage:
    program: Root
    steps: int


def encode_recipe(stages: Sequence[Stage]) -> bytes:
    return eth_abi.encode([_RECIPE_ABI], [[astuple(stage) for stage in stages]])


def decode_recipe(recipe: bytes) -> tuple[Stage, ...]:
    try:
        stages = tuple(Stage(*each) for each in eth_abi.decode([_RECIPE_ABI], recipe)[0])
    except (DecodingError, OverflowError) as error:
        raise MalformedError("a recipe is not a list of stages") from error
    # Two decoders must never read one recipe in two ways.
    if encode_recipe(stages) != recipe:
        raise MalformedError("a recipe is not in its canonical form")
    return stages


@dataclass(frozen=True)
class Task:
    index: int
    work: int
    exposure: int
    duration_s: int
    patience_s: int
    anchor: int
    segments: int
    outputs: int
    quorum: int
    screen: Root
    """A program that says whether the outputs look harmful, or NO_SCREEN. It reads the task's inputs, their presence
    flags, its outputs and one more bundle, which holds a verifier's secret SCREEN_KEY. Its result is one i8."""
    recipe: bytes
    inputs: tuple[Input, ...]

    @property
    def stages(self) -> tuple[Stage, ...]:
        return decode_recipe(self.recipe)

    @property
    def parents(self) -> list[int]:
        return [each.source for each in self.inputs if each.origin is Origin.OUTPUT]

    @property
    def carrier(self) -> int | None:
        """The task whose carry it takes."""
        return next((x.source for x in self.inputs if (x.origin, x.need) == (Origin.OUTPUT, Need.CARRY)), None)

    @property
    def packed(self) -> tuple[object, ...]:
        """The task as a tuple of the contracts' types."""
        *head, _ = (getattr(self, each.name) for each in fields(self))
        return (*head, tuple(each.packed for each in self.inputs), tuple(each.root for each in self.inputs))

    def encode(self) -> bytes:
        return eth_abi.encode([_TASK_ABI], [self.packed])


class Peak(NamedTuple):
    """The greatest work, exposure and duration among a plan's tasks."""

    work: int
    exposure: int
    duration_s: int


@dataclass(frozen=True)
class Plan:
    tasks: tuple[Task, ...]

    @cached_property
    def _leaves(self) -> list[bytes]:
        return [task.encode() for task in self.tasks]

    @cached_property
    def _tree(self) -> Tree:
        return Tree([leaf_hash(leaf) for leaf in self._leaves])

    @property
    def root(self) -> Root:
        return self._tree.top

    @cached_property
    def work(self) -> int:
        return sum(task.work for task in self.tasks)

    @cached_property
    def peak(self) -> Peak:
        return Peak(*(max(getattr(task, name) for task in self.tasks) for name in Peak._fields))

    @cached_property
    def exposures(self) -> list[int]:
        """The tasks' exposures, greatest first."""
        return sorted((task.exposure for task in self.tasks), reverse=True)

    @cached_property
    def results(self) -> frozenset[int]:
        """The tasks that no other reads. Their outputs are what the job is for."""
        return frozenset(range(len(self.tasks))) - {each for task in self.tasks for each in task.parents}

    @cached_property
    def successors(self) -> dict[int, Task]:
        """For each task of a lane, the one that takes its carry."""
        pairs = ((each, task) for task in self.tasks for each in task.inputs)
        return {each.source: task for each, task in pairs if (each.origin, each.need) == (Origin.OUTPUT, Need.CARRY)}

    @cached_property
    def pipeline_stages(self) -> list[int]:
        """Each task's pipeline stage, from 1. A chain of carries that starts from another's output is a stage later."""
        stages: list[int] = []
        for task in self.tasks:
            parents = [task.carrier] if task.carrier is not None else task.parents
            opens = (
                task.carrier is None
                and task.index in self.successors
                and any(each in self.successors for each in parents)
            )
            stages.append(max((stages[each] for each in parents), default=1) + opens)
        return stages

    @cached_property
    def kept_outputs(self) -> set[tuple[int, int]]:
        """The tasks and outputs that only later holders of the same carry read, so no other solver waits for them."""
        firsts: list[int] = []
        is_kept: dict[tuple[int, int], bool] = {}
        for task in self.tasks:
            firsts.append(task.index if task.carrier is None else firsts[task.carrier])
            for read in ((each.source, each.output) for each in task.inputs if each.origin is Origin.OUTPUT):
                is_kept[read] = is_kept.get(read, True) and firsts[read[0]] == firsts[-1]
        return {output for output, holds in is_kept.items() if holds}

    def is_for(self, stage: int | None, task: int) -> bool:
        """Whether a solver that keeps to one stage of pipelines would run it. It runs all of any other plan."""
        return stage is None or not self.is_pipeline or self.pipeline_stages[task] == stage

    @cached_property
    def is_pipeline(self) -> bool:
        return max(self.pipeline_stages) > 1

    def proof(self, index: int) -> list[Root]:
        return self._tree.proof(index)

    def encode(self) -> bytes:
        return b"".join(struct.pack(">H", len(leaf)) + leaf for leaf in self._leaves)

    @staticmethod
    def decode(data: bytes) -> "Plan":
        """Decodes and validates, and reads no further than the first task that is wrong."""
        tasks: list[Task] = []
        start = 0
        while start < len(data):
            _check_count(len(tasks) + 1)
            end = start + 2 + int.from_bytes(data[start : start + 2], "big")
            tasks.append(_decode_task(data[start + 2 : end]))
            _check_task(tasks, len(tasks) - 1)
            start = end
        _check_count(len(tasks))
        plan = Plan(tuple(tasks))
        # Its root is that of the tasks as they are encoded here, so it covers no other bytes.
        if plan.encode() != data:
            raise MalformedError("a plan is not in its canonical form")
        return plan


def _decode_task(leaf: bytes) -> Task:
    try:
        *head, words, roots = eth_abi.decode([_TASK_ABI], leaf)[0]
        inputs = tuple(Input.unpack(word, root) for word, root in zip(words, roots, strict=True))
    except (DecodingError, OverflowError, ValueError) as error:
        raise MalformedError("a plan holds something that is not a task") from error
    return Task(*head, inputs=inputs)  # type: ignore[misc]


def validate_plan(plan: Plan) -> None:
    """Raises InvalidPlanError unless every task could be leased once those before it stand."""
    _check_count(len(plan.tasks))
    for index in range(len(plan.tasks)):
        _check_task(plan.tasks, index)


def _check_count(tasks: int) -> None:
    if not 0 < tasks <= MAX_TASKS:
        raise InvalidPlanError(f"a plan has 1 to {MAX_TASKS:,} tasks")


def _check_task(tasks: Sequence[Task], index: int) -> None:
    """Looks at no later task, so a plan can be checked as it is decoded."""
    task = tasks[index]
    parents = [each for each in task.inputs if each.origin is Origin.OUTPUT]
    stages = task.stages

    def require(condition: bool, otherwise: str) -> None:
        if not condition:
            raise InvalidPlanError(f"task {index} {otherwise}")

    require(task.index == index, "is not at its own index")
    require(0 < len(task.inputs) <= MAX_INPUTS, f"needs 1 to {MAX_INPUTS} inputs")
    require(0 < task.outputs <= MAX_OUTPUTS, f"needs 1 to {MAX_OUTPUTS} outputs")
    require(0 < task.segments <= MAX_SEGMENTS, f"needs 1 to {MAX_SEGMENTS} segments")
    require(0 < len(stages) <= MAX_STAGES, f"needs 1 to {MAX_STAGES} stages")
    require(all(stage.steps for stage in stages), "has a stage with no steps")
    require(task.segments <= sum(stage.steps for stage in stages), "has more segments than steps")
    require(task.exposure >= task.work, "puts less stake at risk than it pays")
    require(task.exposure <= MAX_WORK, f"puts more than {MAX_WORK:,} units of work at risk")
    require(task.duration_s <= MAX_PERIOD_S, "lasts more than a year")
    require(task.anchor <= index, "is anchored to a task that does not come before it")
    require(all(each.source < 1 << 32 for each in task.inputs), "reads a slot that cannot be bound")
    require(task.quorum <= sum(i.need is Need.OPTIONAL for i in task.inputs), "has a quorum above its optional inputs")
    has_parents = all(each.source < index and each.output < tasks[each.source].outputs for each in parents)
    require(has_parents, "reads an output that no earlier task has")
