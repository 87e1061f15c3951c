"""A record of the tasks that train, and of the rows and learning rates that their programs work out."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from assay.models.mixtures.mixture import MixtureWeights
from assay.training.learning_rate_schedule import learning_rates
from assay.training.methods.parts.position import LANES_IN_BLOCK
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, Recipe, RepeatedOutputs
from assay.training.row_order import first_places
from assay_engine.tensor import Array
from assay_protocol.plan_rule import Computed, Rule
from assay_protocol.task import Input


class TrainingSchedule(ABC):
    def __init__(self, context: MethodContext, timeline: Timeline) -> None:
        self._training, self._workload, self._plan_builder = context.training, context.workload, context.plan_builder
        self.timeline, self.weight_specs = timeline, context.specs
        self.leaves: list[int] = []
        """The leaves that do the work of training steps."""
        self.leaf_losses: dict[int, int] = {}
        """For each leaf that has a loss, which output that is."""
        self.leaf_batches: dict[int, range] = {}
        """The batches of its interval that are behind that loss."""
        self.leaf_stages: dict[int, int] = {}
        """In a pipeline, the stage of each leaf but the merges."""

    @property
    @abstractmethod
    def recipe(self) -> Recipe:
        """A typical task's recipe. Its second stage is the step that it repeats."""

    def counter_and_block(self, lane: int) -> list[Input]:
        """The inputs that a lane's `Schedule` reads beside its own."""
        first = np.array(lane - lane % LANES_IN_BLOCK, np.int64)
        return [self._plan_builder.counter(), self._plan_builder.constant([first])]

    def record_loss(self, loss: Output, batches: range) -> None:
        self.leaf_losses[loss.task], self.leaf_batches[loss.task] = loss.number, batches

    @property
    def counted(self) -> list[tuple[int, int]]:
        """For each of `leaves`, its first task in the finished plan and the number of its tasks."""
        return [(tasks[0], len(tasks)) for tasks in map(self._plan_builder.rule.tasks_of, self.leaves)]

    @property
    def tasks(self) -> Sequence[int]:
        every = RepeatedOutputs([Output(each, 0) for each in self.leaves], self._plan_builder.rule)
        return Computed(len(every), lambda index: every[index].task)

    @property
    def losses(self) -> Sequence[Output]:
        return RepeatedOutputs([Output(*each) for each in self.leaf_losses.items()], self._plan_builder.rule)

    def loss_output(self, task: int) -> int | None:
        return self.leaf_losses.get(self._plan_builder.rule.leaf_index(task))

    @cached_property
    def places(self) -> Array:
        """Every row's place, by round, batch and lane. Only a job that is trained here should ask for so much."""
        return first_places(self._workload.order, math.prod(self._shape), self._training.seed).reshape(self._shape)

    @property
    def _shape(self) -> tuple[int, int, int, int]:
        training = self._training
        return training.rounds, training.steps * training.accumulation, training.lanes, training.batch_size

    @cached_property
    def rates(self) -> Array:
        """Every learning rate, by round and step."""
        return learning_rates(self._training).reshape(self._training.rounds, self._training.steps)

    @property
    def trained(self) -> list[Array]:
        """The places of the rows behind each of the losses."""
        found = []
        for task, _ in self.losses:
            interval, (_, lane) = self.timeline.interval_of(task), self._plan_builder.places[task]
            batches = self.leaf_batches[self._plan_builder.rule.leaf_index(task)]
            first = interval.steps.start * self._training.accumulation
            found.append(self.places[interval.round, first + batches.start : first + batches.stop, lane])
        return found


@dataclass(frozen=True)
class MethodResult:
    """Where a plan leaves its results. A method gives outputs of leaves, and `in_plan` makes them those of tasks."""

    model: Output | ModelShards
    updates: Sequence[Output]
    """What lanes publish for others."""
    lanes: TrainingSchedule
    mixture: MixtureWeights | None = None
    """The untrained mixture, if the method trains a mixture of copies of the workload's model."""

    def in_plan(self, rule: Rule) -> "MethodResult":
        shards = ModelShards.of(self.model)
        last = tuple(Output(rule.tasks_of(each.task)[-1], each.number) for each in shards.outputs)
        model = last[0] if isinstance(self.model, Output) else replace(shards, outputs=last)
        return replace(self, model=model, updates=RepeatedOutputs(self.updates, rule))

    @property
    def counted_updates(self) -> list[tuple[Output, int]]:
        """The first update of each leaf, and how many it has."""
        updates = self.updates
        return updates.counted if isinstance(updates, RepeatedOutputs) else [(each, 1) for each in updates]
