"""A job's graph of tasks, as in contracts/Types.sol."""

import struct
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import eth_abi
from eth_abi.exceptions import DecodingError

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root, Tree, leaf_hash
from assay_protocol.errors import InvalidPlanError
from assay_protocol.plan_graph import OutputSet, PlanGraph, Successors, TaskSet
from assay_protocol.plan_rule import NO_RULE, Computed
from assay_protocol.plan_rule import Rule as Rule
from assay_protocol.task import (
    COUNTER,
    TASK_ABI,
    Input,
    Need,
    Origin,
    Task,
)

MAX_TASKS = (1 << 24) - 1
MAX_LEAVES = 1 << 17
MAX_INPUTS = 64
MAX_OUTPUTS = 15
MAX_SEGMENTS = 256
MAX_STAGES = 31
MAX_WORK = (1 << 48) - 1
MAX_PERIOD_S = 365 * 24 * 3600
MAX_PLAN_BYTES = 1 << 28

_FORMAT_1_TASK_ABI = "(uint32,uint48,uint48,uint32,uint32,uint32,uint16,uint8,uint8,bytes32,bytes,uint256[],bytes32[])"
# The first leaf's sixth field. It is zero in format 1, where it named an earlier task, and never in format 2.
_FORMAT_MARK = slice(2 + 6 * 32, 2 + 7 * 32)
_RECENT_TASKS = 4096


class Peak(NamedTuple):
    """The greatest work, exposure and duration among a plan's tasks."""

    work: int
    exposure: int
    duration_s: int


@dataclass(frozen=True)
class Plan:
    """Its root and its stored bytes hold only the leaves. A job's terms give the rule: see `with_rule`."""

    leaves: tuple[Task, ...]
    rule: Rule = NO_RULE
    format_1_leaves: tuple[bytes, ...] = field(default=(), repr=False)
    """The leaves as they were stored, if the plan is of format 1. Its root is over those."""

    @cached_property
    def _encoded_leaves(self) -> Sequence[bytes]:
        return self.format_1_leaves or [leaf.encode() for leaf in self.leaves]

    @cached_property
    def _tree(self) -> Tree:
        return Tree([leaf_hash(leaf) for leaf in self._encoded_leaves])

    @cached_property
    def _graph(self) -> PlanGraph:
        return PlanGraph(self.leaves, self.rule)

    @property
    def root(self) -> Root:
        return self._tree.top

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """Each task as it really is. There may be millions, so go through `leaves` or `counted` instead of these."""
        # A node asks for the same few in every pass.
        return Computed(len(self.leaves) + self.rule.added, lru_cache(_RECENT_TASKS)(self._task))

    def _task(self, index: int) -> Task:
        repeat = self.rule.repeat_of(index)
        return self.leaf_of(index).at(repeat, self.rule.period) if repeat else self._first_tasks[index]

    @cached_property
    def _first_tasks(self) -> list[Task]:
        return [leaf.at(0, 0) for leaf in self.leaves]

    def leaf_of(self, index: int) -> Task:
        return self.leaves[self.rule.leaf_index(index)]

    def proof(self, index: int) -> list[Root]:
        """Proves a task's leaf."""
        return self._tree.proof(self.rule.leaf_index(index))

    @cached_property
    def counted(self) -> list[tuple[Task, int]]:
        """Each leaf, and the number of tasks that it stands for."""
        return [(leaf, len(self.rule.tasks_of(leaf.index))) for leaf in self.leaves]

    @property
    def sample(self) -> Sequence[Task]:
        """The tasks of the same plan with only a few repeats. Every kind of edge in the plan is among theirs."""
        return self._graph.sample

    @cached_property
    def work(self) -> int:
        return sum(leaf.work * count for leaf, count in self.counted)

    @cached_property
    def peak(self) -> Peak:
        return Peak(*(max(getattr(leaf, name) for leaf in self.leaves) for name in Peak._fields))

    def most_work_in_run(self, count: int) -> int:
        """The most work of any `count` consecutive tasks."""
        head, period, repeats = self.rule
        works = [each.work for each in self.leaves]
        # Further repeats would add no run that these lack.
        repeated = works[head : head + period] * min(repeats, count // max(period, 1) + 1)
        sums = list(accumulate([*works[:head], *repeated, *works[head:]], initial=0))
        return max(sums[min(first + count, len(sums) - 1)] - sums[first] for first in range(len(sums)))

    @cached_property
    def least_exposure(self) -> int:
        return min(leaf.exposure for leaf in self.leaves)

    def children(self, index: int) -> list[int]:
        """The tasks that read any output of this one, in order."""
        like = self._graph.like(index)
        return [each + index - like for each in self._graph.children.get(like, ())]

    @cached_property
    def results(self) -> Set[int]:
        """The tasks that no other reads, the lowest first. Their outputs are what the job is for."""
        return TaskSet(self._graph, set(range(self._graph.sample_tasks)) - self._graph.children.keys())

    @cached_property
    def successors(self) -> Mapping[int, Task]:
        """For each task of a lane, the one that takes its carry."""
        return Successors(self._graph, self.tasks)

    @property
    def pipeline_stages(self) -> Sequence[int]:
        """Each task's pipeline stage, from 1. A chain of carries that starts from another's output is a stage later."""
        return Computed(len(self.tasks), lambda index: self._graph.stages[self._graph.like(index)])

    @cached_property
    def read_outputs(self) -> Set[tuple[int, int]]:
        """The tasks and outputs that any task reads."""
        return OutputSet(self._graph, self._graph.is_kept.keys())

    @cached_property
    def kept_outputs(self) -> Set[tuple[int, int]]:
        """The tasks and outputs that only later holders of the same carry read, so no other solver waits for them."""
        return OutputSet(self._graph, {output for output, holds in self._graph.is_kept.items() if holds})

    def is_for(self, stage: int | None, task: int) -> bool:
        """Whether a solver that keeps to one stage of pipelines would run it. It runs all of any other plan."""
        return stage is None or not self.is_pipeline or self.pipeline_stages[task] == stage

    def sample_for(self, stage: int | None) -> list[Task]:
        """The part of `sample` that such a solver would run."""
        pairs = zip(self.sample, self._graph.stages, strict=True)
        return [task for task, own in pairs if stage in (None, own) or not self.is_pipeline]

    @cached_property
    def is_pipeline(self) -> bool:
        return max(self._graph.stages) > 1

    def encode(self) -> bytes:
        return b"".join(struct.pack(">H", len(leaf)) + leaf for leaf in self._encoded_leaves)

    @staticmethod
    def decode(data: bytes) -> "Plan":
        """Decodes and validates the leaves, and reads no further than the first that is wrong."""
        is_format_1 = not any(data[_FORMAT_MARK])
        leaves: list[Task] = []
        stored: list[bytes] = []
        start = 0
        while start < len(data):
            _check_count(len(leaves) + 1)
            end = start + 2 + int.from_bytes(data[start : start + 2], "big")
            leaves.append(_decode_task(data[start + 2 : end], is_format_1))
            _check_task(leaves, len(leaves) - 1)
            if is_format_1:
                stored.append(data[start + 2 : end])
            start = end
        _check_count(len(leaves))
        plan = Plan(tuple(leaves), format_1_leaves=tuple(stored))
        # Its root is that of the tasks as they are encoded here, so it covers no other bytes.
        if plan.encode() != data:
            raise MalformedError("a plan is not in its canonical form")
        return plan

    def with_rule(self, rule: Rule, tasks: int) -> "Plan":
        """The plan of a job whose terms have this rule and this many tasks. Raises InvalidPlanError if it is none."""
        if self.format_1_leaves:
            raise InvalidPlanError("the plan has format 1, which these contracts do not run")
        if len(self.leaves) + rule.added != tasks:
            raise InvalidPlanError("the plan and its job's terms differ in their number of tasks")
        plan = self if rule == self.rule else Plan(self.leaves, rule)
        _check_rule(plan)
        return plan


def _decode_task(leaf: bytes, is_format_1: bool) -> Task:
    try:
        *head, words, roots = eth_abi.decode([_FORMAT_1_TASK_ABI if is_format_1 else TASK_ABI], leaf)[0]
        inputs = tuple(Input.unpack(word, root) for word, root in zip(words, roots, strict=True))
    except (DecodingError, OverflowError, ValueError) as error:
        raise MalformedError("a plan holds something that is not a task") from error
    if is_format_1:
        # Its sixth field said only when the task could start.
        head = [*head[:5], *head[6:9], False, *head[9:]]
    return Task(*head, inputs=inputs)  # type: ignore[misc]


def validate_plan(plan: Plan) -> None:
    """Raises InvalidPlanError unless every task could be leased once those before it stand."""
    _check_count(len(plan.leaves))
    for index in range(len(plan.leaves)):
        _check_task(plan.leaves, index)
    _check_rule(plan)


def _check_count(leaves: int) -> None:
    if not 0 < leaves <= MAX_LEAVES:
        raise InvalidPlanError(f"a plan lists 1 to {MAX_LEAVES:,} tasks")


def _check_rule(plan: Plan) -> None:
    """The leaves are valid by themselves."""
    rule, leaves = plan.rule, plan.leaves
    if rule == NO_RULE:
        return
    if min(rule) < 0 or not rule.added or rule.head + rule.period > len(leaves):
        raise InvalidPlanError("a plan's rule must repeat some of its leaves, or be all zeros")
    if len(plan.tasks) > MAX_TASKS:
        raise InvalidPlanError(f"a plan has at most {MAX_TASKS:,} tasks")
    for leaf in leaves[rule.head :]:
        # So a task has few children, however many repeats there are.
        if not all(each.moves for each in leaf.inputs if each.origin is Origin.OUTPUT):
            raise InvalidPlanError(f"task {leaf.index} is past the plan's head, and reads an output that does not move")
    if plan._graph.sample_tasks > MAX_LEAVES:
        raise InvalidPlanError(f"a plan's first and last repeats have at most {MAX_LEAVES:,} tasks")
    for task in plan.sample:
        if any(output >= plan.sample[source].outputs for source, output in task.reads):
            raise InvalidPlanError(f"task {task.index} reads an output that no earlier task has")
    if not plan._graph.has_steady_stages:
        raise InvalidPlanError("a plan's pipeline stages differ from one repeat to the next")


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
    require(all(x == COUNTER for x in task.inputs if x.origin is Origin.COUNTER), "has a counter that is not plain")
    require(all(x.origin is Origin.OUTPUT for x in task.inputs if x.moves), "moves an input that is not an output")
    require(all(each.source < 1 << 32 for each in task.inputs), "reads a slot that cannot be bound")
    require(task.quorum <= sum(i.need is Need.OPTIONAL for i in task.inputs), "has a quorum above its optional inputs")
    has_parents = all(each.source < index and each.output < tasks[each.source].outputs for each in parents)
    require(has_parents, "reads an output that no earlier task has")
