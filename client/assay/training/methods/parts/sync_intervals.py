"""Divides a job into sync intervals, lists only as many as its plan's rule needs, and sets its tasks' stakes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from assay.config.job_file import TrainingTable
from assay.training.learning_rate_schedule import peak_rate, warmup_of
from assay.training.methods.parts.position import Position, schedule_bundle
from assay.training.plans import stakes
from assay.training.plans.deadlines import work_in_window
from assay.training.plans.plan_builder import Output, PlanBuilder, Recipe
from assay.training.row_order import RowOrder
from assay.training.workload import Workload, weight_specs
from assay.util.errors import InputError
from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle, Spec
from assay_protocol.task import NO_SCREEN, Input

# With more lanes a stake redoes little of a round, and one false update does less harm. See docs/measurements.md.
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


class Timeline:
    """A method writes the tasks of `sync_intervals`, which are those of a shorter job, and then calls `close`.

    They are a head, a period that the plan repeats, that period once more, and a tail. The second period shows that
    the tasks do repeat. No task may take a constant that depends on its interval, apart from one that `schedule` made.
    """

    def __init__(
        self,
        context: MethodContext,
        parts: int = 1,
        part_name: str = "step",
        *,
        head: int | None = None,
        tail: int = 0,
        lists_all: bool = False,
    ) -> None:
        """Each round is cut into `parts` intervals, as even as its steps allow.

        A period is a round, or a step if all steps are alike. The `head`, by default a period, and the `tail` count
        intervals.
        """
        self._plan_builder, self._context, self._parts = context.plan_builder, context, parts
        self._period = 1 if context.training.repeats_each_step else parts
        self._head, total = head or self._period, context.training.rounds * parts
        self._repeats = 0 if lists_all else max((total - self._head - tail) // self._period - 2, 0)
        self.sync_intervals = [self._interval(each) for each in range(total - self._repeats * self._period)]
        self._timeless: dict[Root, Root] = {}
        """For each schedule, the root that it would have in the first interval."""

        def name(number: int) -> str:
            round_, part = divmod(number, parts)
            return f"round {round_ + 1}" + (f", {part_name} {part + 1}" if parts > 1 else "")

        context.plan_builder.round_name = name

    def _interval(self, number: int) -> SyncInterval:
        steps, (round_, part) = self._context.training.steps, divmod(number, self._parts)
        return SyncInterval(number, round_, range(part * steps // self._parts, (part + 1) * steps // self._parts))

    def interval_of(self, task: int) -> SyncInterval:
        """The real interval of a task of the finished plan."""
        return self._interval(self._plan_builder.places[task][0])

    def schedule(
        self,
        interval: SyncInterval,
        lane: int = 0,
        taken: int | None = None,
        first_batch: int = 0,
        more: Bundle = (),
        own_order: RowOrder[int] | None = None,
    ) -> Input:
        """The constant that a `Schedule` reads, with `more` tensors after its own. See `Position` for the numbers.

        With an `own_order` the lane reads data of its own, and shares no epoch with the others.
        """
        training = self._context.training
        lanes, seed = (1, training.seed ^ lane) if own_order else (training.lanes, training.seed)
        position = Position(
            interval.number,
            0 if own_order else lane,
            taken or len(interval.steps),
            first_batch,
            self._period,
            self._parts,
            training.steps,
            training.accumulation,
            lanes,
            warmup_of(training),
            training.rounds * training.steps,
            seed,
            *(own_order or self._context.workload.order),
        )
        constant = self._plan_builder.constant([*schedule_bundle(position, peak_rate(training)), *more])
        if self._repeats and constant.root not in self._timeless:
            timeless = schedule_bundle(position._replace(interval=0), peak_rate(training))
            self._timeless[constant.root] = bundle_root([*timeless, *more])
        return constant

    def task(
        self,
        interval: SyncInterval,
        name: str,
        lane: int | None,
        recipe: Recipe,
        inputs: Sequence[Input],
        *,
        quorum: int = 0,
        patience_s: int | None = None,
        screen: Root = NO_SCREEN,
    ) -> list[Output]:
        """Writes a task of one lane, or with no lane a merge."""
        place = interval.number, lane
        return self._plan_builder.task(
            name, recipe, inputs, place=place, quorum=quorum, patience_s=patience_s, screen=screen
        )

    def close(self, can_redo: bool = False, is_strict: bool = False, stages: Mapping[int, int] | None = None) -> None:
        """Sets the rule and the stakes, once every task is written.

        A stake covers other solvers' work only where they must build on a claim that they can neither check nor
        tolerate. If the plan `is_strict` that is all work. In a pipeline, whose tasks have these `stages`, it is that
        of the lane's other stages. It covers what one solver does in a challenge window at most, so that it grows with
        neither the lanes nor the stages.

        If the method `can_redo`, a public job of few lanes may run its newest tasks again.
        """
        plan_builder, training = self._plan_builder, self._context.training
        leaves, lanes = plan_builder.leaves, [lane for _, lane in plan_builder.leaf_places]
        if self._repeats:
            plan_builder.repeat(range(self._head, self._head + self._period), self._repeats, self._timeless)
        holders: dict[int, tuple[int | None, int | None]] = {}
        if is_strict:
            holders = {index: (None, lane) for index, lane in enumerate(lanes)}
        elif stages:
            holders = {index: (lanes[index], stage) for index, stage in stages.items()}
        most, paid = work_in_window(plan_builder.demands, plan_builder.hardware), stakes.paid_for(leaves)
        reserve = stakes.audit_reserve(leaves)
        for index, work in stakes.others_work_after(leaves, plan_builder.rule, holders).items():
            plan_builder.cover(index, max(min(work + reserve, most) - paid, 0))
        keeps_work = any(each.tolerant for leaf in leaves for each in leaf.inputs)
        if can_redo and keeps_work and 1 < training.lanes <= MAX_REDONE_LANES and not plan_builder.is_gated:
            plan_builder.redo_tasks = stakes.redo_tasks(leaves, plan_builder.rule, lanes.__getitem__, training.lanes)
