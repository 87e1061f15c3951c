"""Divides a job into sync intervals, and gives each task its label, its anchor and the work that its stake covers."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from assay.config.job_file import TrainingTable
from assay.config.method_defaults import MAX_UNSETTLED_ROUNDS
from assay.training.plans.plan_builder import Output, PlanBuilder, Recipe
from assay.training.workload import Workload, weight_specs
from assay.util.errors import InputError
from assay_engine.merkle import Root
from assay_engine.tensor import Spec
from assay_protocol.plan import NO_SCREEN, Input

# Stakes grow with it, and an interval of one step pays little.
MAX_UNSETTLED_SYNC_INTERVALS = 32
# A stake that pays for a redo grows with the lanes, and the harm of one false update falls. See docs/measurements.md.
MAX_REDONE_LANES = 15


class MethodError(InputError):
    """A model that a method cannot train."""


@dataclass(frozen=True)
class MethodContext:
    """All that a method is given."""

    plan_builder: PlanBuilder
    workload: Workload
    training: TrainingTable
    screened: bool
    """Whether lane tasks get a screen for verifiers."""
    fan_in: int
    """The most updates in one merge."""

    @cached_property
    def specs(self) -> tuple[Spec, ...]:
        """The specs of the trained weights."""
        return weight_specs(self.workload)


class SyncInterval(NamedTuple):
    """The steps between two exchanges: a round, or a part of one."""

    number: int
    round: int
    steps: range
    name: str


class Timeline:
    def __init__(
        self, context: MethodContext, parts: int = 1, part_name: str = "step", anchors_on_lanes: bool = False
    ) -> None:
        """Each round is cut into `parts` intervals, as even as its steps allow.

        Where merges do not wait for a lane, only an anchor on that lane itself can cap its unsettled work.
        """
        self._anchors_on_lanes = anchors_on_lanes
        self._plan_builder, training = context.plan_builder, context.training
        self._window = min(MAX_UNSETTLED_ROUNDS * parts, MAX_UNSETTLED_SYNC_INTERVALS)
        self.sync_intervals: list[SyncInterval] = []
        for number in range(training.rounds * parts):
            round_, part = divmod(number, parts)
            steps = range(part * training.steps // parts, (part + 1) * training.steps // parts)
            name = f"round {round_ + 1}" + (f", {part_name} {part + 1}" if parts > 1 else "")
            self.sync_intervals.append(SyncInterval(number, round_, steps, name))
        self._tasks: list[int] = []
        # For each lane, its own tasks and the merges that its updates pass through.
        self._paths: list[list[int]] = [[] for _ in range(training.lanes)]
        self._last: dict[tuple[int, int | None], Output] = {}

    def task(
        self,
        interval: SyncInterval,
        name: str,
        lanes: int | Sequence[int],
        recipe: Recipe,
        inputs: Sequence[Input],
        *,
        quorum: int = 0,
        patience_s: int | None = None,
        screen: Root = NO_SCREEN,
    ) -> list[Output]:
        """Writes a task of one lane, or a merge over several.

        It waits for its anchor to settle: the last merge of eight rounds or 32 intervals ago, or else its own lane's
        task of that time. That caps what one conviction can void.
        """
        lane = lanes if isinstance(lanes, int) else None
        outputs = self._plan_builder.task(
            f"{interval.name}, {name}",
            recipe,
            inputs,
            place=(interval.number, lane),
            quorum=quorum,
            patience_s=patience_s,
            screen=screen,
        )
        task = outputs[0].task
        self._last[interval.number, lane] = outputs[0]
        self._tasks.append(task)
        for each in [lanes] if isinstance(lanes, int) else lanes:
            self._paths[each].append(task)
        return outputs

    def cover(self, is_strict: bool = False, lag: int = 0, can_redo: bool = False) -> None:
        """Sets the stakes, once every task is written.

        A false merge voids all that follows. A false update voids its own lane, and sends that lane's merges back to
        be run again, unless the plan `is_strict`: then it too undoes everything. `lag` is how many intervals late an
        update may still be merged.

        If the method `can_redo`, a public job of few lanes covers both: the lane may be run again before the harm
        shows, and then everything once more.
        """
        plan_builder, places = self._plan_builder, self._plan_builder.places
        keeps_work = len(self._paths) > 1 and any(x.tolerant for task in plan_builder.tasks for x in task.inputs)
        redoes = can_redo and keeps_work and len(self._paths) <= MAX_REDONE_LANES and not plan_builder.is_gated
        plan_builder.redoes = redoes
        self._cover(self._tasks, lambda task: is_strict or redoes or places[task][1] is None, lag)
        for path in [] if is_strict else self._paths:
            self._cover(path, lambda task: places[task][1] is not None, lag)

    def _cover(self, tasks: list[int], is_covered: Callable[[int], bool], lag: int) -> None:
        sync_intervals = [self._plan_builder.places[task][0] for task in tasks]
        before = [0, *accumulate(self._plan_builder.tasks[task].work for task in tasks)]
        for place, task in enumerate(tasks):
            if is_covered(task):
                end = bisect_left(sync_intervals, sync_intervals[place] + self._window + lag)
                self._plan_builder.cover(task, before[end] - before[place + 1])
