"""Answers questions about the edges of a plan, at a cost that does not grow with its repeats.

An input reaches back a few periods at most. So all the repeats that are far from both ends are alike, and a plan with
a few repeats, the sample, has a task like each task of the real one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property

from assay_protocol.plan_rule import Rule
from assay_protocol.task import Task


class PlanGraph:
    def __init__(self, leaves: Sequence[Task], rule: Rule) -> None:
        self._leaves, self._rule = leaves, rule
        self._reach = max((self._periods_back(each) for each in leaves[rule.head :]), default=0) if rule.added else 0
        # The repeat that stands for all the middle ones. Stages have had time to settle by then.
        self._middle = 2 * self._reach + 1
        self._short = rule._replace(repeats=min(rule.repeats, self._middle + self._reach))
        self._left_out = rule.added - self._short.added
        self.sample_tasks = len(leaves) + self._short.added

    def _periods_back(self, leaf: Task) -> int:
        place = min(leaf.index, self._rule.head + self._rule.period)
        return max((-((source - place) // self._rule.period) for source in leaf.parents if source < place), default=0)

    @cached_property
    def sample(self) -> list[Task]:
        short = self._short
        return [
            self._leaves[short.leaf_index(x)].at(short.repeat_of(x), short.period) for x in range(self.sample_tasks)
        ]

    def like(self, index: int) -> int:
        """The task of the sample that has the same edges as this one of the plan."""
        skipped = max(self._rule.repeat_of(index) - self._middle, 0) * self._rule.period
        return index - min(skipped, self._left_out)

    def tasks_like(self, sampled: int) -> range:
        """The inverse of `like`."""
        repeat = self._short.repeat_of(sampled)
        if repeat < self._middle or not self._left_out:
            return range(sampled, sampled + 1)
        is_middle = repeat == self._middle and sampled < self._rule.head + (repeat + 1) * self._rule.period
        return range(
            sampled if is_middle else sampled + self._left_out, sampled + self._left_out + 1, self._rule.period
        )

    @cached_property
    def children(self) -> Mapping[int, list[int]]:
        found = defaultdict(list)
        for task in self.sample:
            for parent in set(task.parents):
                found[parent].append(task.index)
        return dict(found)

    @cached_property
    def successors(self) -> Mapping[int, int]:
        return {source: task.index for task in self.sample for source in task.carriers}

    @cached_property
    def stages(self) -> list[int]:
        stages: list[int] = []
        for task in self.sample:
            parents = [task.carrier] if task.carrier is not None else task.parents
            opens = (
                task.carrier is None
                and task.index in self.successors
                and any(each in self.successors for each in parents)
            )
            stages.append(max((stages[each] for each in parents), default=1) + opens)
        return stages

    @property
    def has_steady_stages(self) -> bool:
        """A task's stage follows from those within its reach, so once these repeat they do so for good."""
        if not self._left_out:
            return True
        head, period, _ = self._rule
        repeats = range(self._middle - self._reach, self._middle + 1)
        return len({tuple(self.stages[head + each * period :][:period]) for each in repeats}) == 1

    @cached_property
    def is_kept(self) -> Mapping[tuple[int, int], bool]:
        """For each output that is read, whether only later holders of the same carry read it."""
        firsts: list[int] = []
        is_kept: dict[tuple[int, int], bool] = {}
        for task in self.sample:
            carrier = task.carrier
            follows = carrier is not None and self.successors[carrier] == task.index
            firsts.append(firsts[carrier] if carrier is not None and follows else task.index)
            for read in task.reads:
                is_kept[read] = is_kept.get(read, True) and firsts[read[0]] == firsts[-1]
        return is_kept


class TaskSet(Set[int]):
    """The tasks of a plan that are like some of its sample."""

    def __init__(self, graph: PlanGraph, sampled: Set[int]) -> None:
        self._graph, self._sampled = graph, sampled

    def __contains__(self, index: object) -> bool:
        return isinstance(index, int) and self._graph.like(index) in self._sampled

    def __iter__(self) -> Iterator[int]:
        return (index for each in sorted(self._sampled) for index in self._graph.tasks_like(each))

    def __len__(self) -> int:
        return sum(len(self._graph.tasks_like(each)) for each in self._sampled)


class OutputSet(Set[tuple[int, int]]):
    """The tasks and outputs of a plan that are like some of its sample."""

    def __init__(self, graph: PlanGraph, sampled: Set[tuple[int, int]]) -> None:
        self._graph, self._sampled = graph, sampled

    def __contains__(self, output: object) -> bool:
        return isinstance(output, tuple) and (self._graph.like(output[0]), output[1]) in self._sampled

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((index, output) for each, output in sorted(self._sampled) for index in self._graph.tasks_like(each))

    def __len__(self) -> int:
        return sum(len(self._graph.tasks_like(each)) for each, _ in self._sampled)


class Successors(Mapping[int, Task]):
    def __init__(self, graph: PlanGraph, tasks: Sequence[Task]) -> None:
        self._graph, self._tasks, self._keys = graph, tasks, TaskSet(graph, graph.successors.keys())

    def __getitem__(self, index: int) -> Task:
        like = self._graph.like(index)
        return self._tasks[self._graph.successors[like] + index - like]

    def __iter__(self) -> Iterator[int]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)
