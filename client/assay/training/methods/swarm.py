"""SWARM (arXiv 2301.11913): each lane is a pipeline, and a task holds one stage. Lanes are merged as in DiLoCo."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from assay.training.methods.diloco import nesterov
from assay.training.methods.parts.merge import Merge
from assay.training.methods.parts.outlier_guard import walk_limits
from assay.training.methods.parts.schedule import MethodResult, TrainingSchedule
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.pipeline.full_trace import Signal, trace_whole
from assay.training.methods.pipeline.optimiser_step import Updates
from assay.training.methods.pipeline.passes import BATON, SPARE, PassPrograms
from assay.training.methods.pipeline.stage_layout import StageLayout, StagePass, lay_out
from assay.training.plans.model_shards import ModelShards, split
from assay.training.plans.plan_builder import Output, Recipe
from assay_protocol.plan import Input


@dataclass
class _Holding:
    """What one stage of one lane hands from task to task."""

    weights: Input
    state: Input
    baton: Input
    origin: Input | None = None


class Pipelines(TrainingSchedule):
    def __init__(self, context: MethodContext, layout: StageLayout) -> None:
        plan_builder, training = context.plan_builder, context.training
        super().__init__(context, Timeline(context, training.steps))
        self._plan_builder, self._layout, stages = plan_builder, layout, range(training.stages)
        self.updates = [Updates(context, layout.homes, stage) for stage in stages]
        weights, constants = context.workload.learner.weight_arrays(), layout.whole.constants
        self.first_weights = list(map(plan_builder.constant, split(layout.homes, weights)))
        self._constants = [
            plan_builder.constant([*(constants[index] for index in layout.constants(stage)), SPARE.zeros()])
            for stage in stages
        ]
        self._data, self._baton = plan_builder.constant(context.workload.data), plan_builder.zeros(BATON)
        fresh = [plan_builder.zeros(each.state_specs) for each in self.updates]
        self.holdings = [
            [_Holding(*each, self._baton) for each in zip(self.first_weights, fresh, strict=True)]
            for _ in range(training.lanes)
        ]
        self._passes = {each: _PassRecipes(context, PassPrograms(layout, each, training)) for each in layout.passes}
        self._update_recipes: dict[tuple[int, bool, bool], Recipe] = {}
        self.sent: list[Output] = []
        """What stages send each other."""

    @property
    def recipe(self) -> Recipe:
        return self._passes[self._layout.passes[-1]].last[0]

    def step(self, sync_interval: SyncInterval, lane: int) -> list[Output]:
        """Returns each stage's new weights, or at the end of a round that is merged, their movement."""
        waves, learnt = range(self._training.waves), dict[int, dict[str, Output]]()
        signals: list[dict[Signal, Output]] = [{} for _ in waves]
        schedules = [self._schedule(sync_interval, lane, wave) for wave in waves]
        for each in self._layout.passes:
            recipes, outputs = self._passes[each], dict[str, Output]()
            for wave in waves:
                sums = [outputs["sums"].required()] if "sums" in outputs else recipes.first_sums
                inputs = [schedules[wave], self._data, self._constants[each.stage]]
                inputs += [*(signals[wave][signal].required() for signal in each.receives), *sums]
                recipe, names = recipes.last if wave == waves[-1] else recipes.earlier
                name = each.name + f" {wave + 1}" * (len(waves) > 1)
                outputs = dict(
                    zip(names, self._task(sync_interval, lane, each.stage, name, recipe, inputs), strict=True)
                )
                self._note(each, outputs, self.holdings[lane][each.stage], signals[wave], schedules[wave])
            learnt |= {each.stage: outputs} if each.learns else {}
        squares = [learnt[stage]["squares"].required() for stage in sorted(learnt)]
        return [
            self._update(sync_interval, lane, stage, learnt[stage]["gradients"], squares) for stage in sorted(learnt)
        ]

    def _note(
        self,
        each: StagePass,
        outputs: dict[str, Output],
        holding: _Holding,
        signals: dict[Signal, Output],
        schedule: Input,
    ) -> None:
        holding.baton = outputs["baton"].carried(default=self._baton.root)
        if each.sends:
            signals[each.sends] = outputs["sent"]
            self.sent.append(outputs["sent"])
        if each.has_loss:
            self.losses.append(outputs["loss"])
            self.trained.append(self._plan_builder.constants[schedule.root][0])

    def _update(
        self, sync_interval: SyncInterval, lane: int, stage: int, gradients: Output, squares: Sequence[Input]
    ) -> Output:
        holding, training, step = self.holdings[lane][stage], self._training, sync_interval.steps.start
        opens, closes = (training.lanes > 1 and step == each for each in (0, training.steps - 1))
        if (kind := (stage, opens, closes)) not in self._update_recipes:
            self._update_recipes[kind] = self._plan_builder.recipe([(self.updates[stage].program(opens, closes), 1)])
        rate = self._plan_builder.constant([np.array(self.rates[sync_interval.round, step])])
        inputs = [holding.state, gradients.required(), rate, *squares]
        inputs += [holding.origin] if closes and holding.origin else []
        made, baton, state, *origin = self._task(
            sync_interval, lane, stage, "update", self._update_recipes[kind], inputs
        )
        holding.weights, holding.state = made.required(), state.required()
        holding.baton = baton.carried(default=self._baton.root)
        holding.origin = origin[0].required() if origin else holding.origin
        return made

    def _task(
        self, sync_interval: SyncInterval, lane: int, stage: int, name: str, recipe: Recipe, rest: list[Input]
    ) -> list[Output]:
        holding, training = self.holdings[lane][stage], self._training
        label = f"lane {lane + 1}, " * (training.lanes > 1) + f"stage {stage + 1} {name}"
        inputs = [holding.weights, holding.baton, *rest]
        outputs = self.timeline.task(sync_interval, label, lane, recipe, inputs, patience_s=training.grace_seconds)
        self.tasks.append(outputs[0].task)
        self.stages[outputs[0].task] = stage
        return outputs

    def _schedule(self, sync_interval: SyncInterval, lane: int, wave: int) -> Input:
        """The rows and the random numbers that a lane which held the whole model would have for these batches."""
        count = self._training.accumulation // self._training.waves
        first = sync_interval.steps.start * self._training.accumulation + wave * count
        rows = self.places[sync_interval.round, first : first + count, lane].copy()
        return self._plan_builder.constant([rows, self.key(lane, sync_interval.round) + np.int32(first)])


class _PassRecipes:
    def __init__(self, context: MethodContext, programs: PassPrograms) -> None:
        def recipe(is_last_wave: bool) -> tuple[Recipe, list[str]]:
            stages, names = programs.stages(is_last_wave)
            return context.plan_builder.recipe(stages), names

        self.last = recipe(is_last_wave=True)
        self.earlier = recipe(is_last_wave=False) if programs.continues_sums else self.last
        self.first_sums = [context.plan_builder.zeros(programs.sum_specs)] if programs.continues_sums else []


class _Outer:
    """The merges of one stage."""

    def __init__(self, context: MethodContext, lanes: Pipelines, stage: int) -> None:
        self._lanes, self._stage, updates = lanes, stage, lanes.updates[stage]
        wire, rule = updates.program(True, True).result_signature[0], partial(nesterov, context.training)
        self._merge = Merge(context, lanes.timeline, updates.codec, wire, (updates.specs,) * 2, rule)
        self._shared = [lanes.first_weights[stage], context.plan_builder.zeros(updates.specs)]
        self._step_norm = updates.optimiser.step_norm(updates.specs)

    def write(self, sync_interval: SyncInterval, deltas: Sequence[Output]) -> Output:
        limits = walk_limits(self._step_norm, self._lanes.rates[sync_interval.round])
        merged = self._merge.write(sync_interval, self._shared, deltas, limits, name=f"stage {self._stage + 1} merge")
        self._shared = [each.required() for each in merged]
        for lane in self._lanes.holdings:
            lane[self._stage].weights = merged[0].required(tolerant=True)
        return merged[0]


def write(context: MethodContext) -> MethodResult:
    training = context.training
    layout = lay_out(trace_whole(context, training.accumulation // training.waves), training.stages, training.cuts)
    lanes, deltas = Pipelines(context, layout), list[Output]()
    outers = [_Outer(context, lanes, stage) for stage in range(training.stages) if training.lanes > 1]
    for sync_interval in lanes.timeline.sync_intervals:
        made = [lanes.step(sync_interval, lane) for lane in range(training.lanes)]
        model = made[0]
        if outers and sync_interval.steps.stop == training.steps:
            model = [
                outer.write(sync_interval, each) for outer, each in zip(outers, zip(*made, strict=True), strict=True)
            ]
            deltas += [each for lane in made for each in lane]
    # An anchor is one stage's last task of a step. The other stages' are behind only the next step's.
    lanes.timeline.cover(lag=1)
    return MethodResult(ModelShards(tuple(model), layout.homes), [*lanes.sent, *deltas], lanes)
