"""SWARM (arXiv 2301.11913): each lane is a pipeline, and a task holds one stage. Lanes are merged stage by stage."""

from collections.abc import Sequence
from dataclasses import dataclass

from assay.training.methods.parts.position import LANES_IN_BLOCK
from assay.training.methods.parts.schedule import MethodResult, TrainingSchedule
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.pipeline.full_trace import Signal, trace_whole
from assay.training.methods.pipeline.optimiser_step import OptimiserStep, step_kind
from assay.training.methods.pipeline.passes import AFFINITY, PADDING, PassPrograms
from assay.training.methods.pipeline.stage_layout import StageLayout, StagePass, lay_out
from assay.training.plans.model_shards import ModelShards, split
from assay.training.plans.plan_builder import Output, Recipe
from assay_protocol.task import Input


@dataclass
class _StageState:
    """What one stage of one lane hands from task to task."""

    weights: Input
    state: Input
    affinity: Input
    origin: Input | None = None
    unsent: Input | None = None
    """The error or the momentum of a sparse merge."""


class Pipelines(TrainingSchedule):
    def __init__(self, context: MethodContext, layout: StageLayout) -> None:
        plan_builder, training = context.plan_builder, context.training
        super().__init__(context, Timeline(context, training.steps))
        self._layout, stages = layout, range(training.stages)
        self.updates = [OptimiserStep(context, layout.homes, stage) for stage in stages]
        weights, constants = context.workload.learner.weight_arrays(), layout.whole.constants
        self.first_weights = list(map(plan_builder.constant, split(layout.homes, weights)))
        self._constants = [
            plan_builder.constant([*(constants[index] for index in layout.constants(stage)), PADDING.zeros()])
            for stage in stages
        ]
        self._data, self._affinity = plan_builder.constant(context.workload.data), plan_builder.zeros(AFFINITY)
        fresh = [plan_builder.zeros(each.state_specs) for each in self.updates]
        self.stage_states = [
            [_StageState(*each, self._affinity) for each in zip(self.first_weights, fresh, strict=True)]
            for _ in range(training.lanes)
        ]
        self._passes = {each: _PassRecipes(context, PassPrograms(layout, each, training)) for each in layout.passes}
        self._update_recipes: dict[tuple[int, bool, bool], Recipe] = {}
        self.sent: list[Output] = []
        """What stages send each other."""

    @property
    def recipe(self) -> Recipe:
        return self._passes[self._layout.passes[-1]].last[0]

    def step(self, interval: SyncInterval, lane: int) -> list[Output]:
        """Returns each stage's new weights, or at a step that is merged, its update."""
        waves, learnt = range(self._training.waves), dict[int, dict[str, Output]]()
        signals: list[dict[Signal, Output]] = [{} for _ in waves]
        count = self._training.accumulation // len(waves)
        batches = [range(wave * count, (wave + 1) * count) for wave in waves]
        # These give the rows and the random numbers that a lane which held the whole model would have.
        schedules = [self.timeline.schedule(interval, lane % LANES_IN_BLOCK, first_batch=x.start) for x in batches]
        placing = self.counter_and_block(lane)
        for each in self._layout.passes:
            recipes, outputs = self._passes[each], dict[str, Output]()
            for wave in waves:
                sums = [outputs["sums"].required()] if "sums" in outputs else recipes.first_sums
                inputs = [schedules[wave], self._data, self._constants[each.stage], *placing]
                inputs += [*(signals[wave][signal].required() for signal in each.receives), *sums]
                recipe, names = recipes.last if wave == waves[-1] else recipes.earlier
                name = f"{each.name} {wave + 1}" if len(waves) > 1 else each.name
                made = self._task(interval, lane, each.stage, name, recipe, inputs)
                outputs = dict(zip(names, made, strict=True))
                self._record(each, outputs, self.stage_states[lane][each.stage], signals[wave], batches[wave])
            if each.learns:
                learnt[each.stage] = outputs
        squares = [learnt[stage]["squares"].required() for stage in sorted(learnt)]
        return [self._update(interval, lane, stage, learnt[stage]["gradients"], squares) for stage in sorted(learnt)]

    def _record(
        self,
        each: StagePass,
        outputs: dict[str, Output],
        held: _StageState,
        signals: dict[Signal, Output],
        batches: range,
    ) -> None:
        held.affinity = outputs["affinity"].carried(default=self._affinity.root)
        if each.sends:
            signals[each.sends] = outputs["sent"]
            self.sent.append(outputs["sent"])
        if each.has_loss:
            self.record_loss(outputs["loss"], batches)

    def _update(
        self, interval: SyncInterval, lane: int, stage: int, gradients: Output, squares: Sequence[Input]
    ) -> Output:
        held, step, kept = self.stage_states[lane][stage], interval.steps.start, self.updates[stage].scheme.kept
        opens, closes = step_kind(self._training, step)
        if (kind := (stage, opens, closes)) not in self._update_recipes:
            self._update_recipes[kind] = self._plan_builder.recipe([(self.updates[stage].program(opens, closes), 1)])
        inputs = [
            held.state,
            gradients.required(),
            self.timeline.schedule(interval),
            self._plan_builder.counter(),
            *squares,
        ]
        inputs += [held.origin] if closes and held.origin else []
        inputs += [held.unsent or self._plan_builder.zeros(kept)] if closes and kept else []
        made, affinity, state, *more = self._task(interval, lane, stage, "update", self._update_recipes[kind], inputs)
        held.weights, held.state = made.required(), state.required()
        held.affinity = affinity.carried(default=self._affinity.root)
        if more and closes:
            held.unsent = more[0].required()
        elif more:
            held.origin = more[0].required()
        return made

    def _task(
        self, interval: SyncInterval, lane: int, stage: int, name: str, recipe: Recipe, rest: list[Input]
    ) -> list[Output]:
        held, training = self.stage_states[lane][stage], self._training
        label = (f"lane {lane + 1}, " if training.lanes > 1 else "") + f"stage {stage + 1} {name}"
        inputs = [held.weights, held.affinity, *rest]
        outputs = self.timeline.task(interval, label, lane, recipe, inputs, patience_s=training.grace_seconds)
        self.leaves.append(outputs[0].task)
        self.leaf_stages[outputs[0].task] = stage
        return outputs


class _PassRecipes:
    def __init__(self, context: MethodContext, programs: PassPrograms) -> None:
        def recipe(is_last_wave: bool) -> tuple[Recipe, list[str]]:
            stages, names = programs.stages(is_last_wave)
            return context.plan_builder.recipe(stages), names

        self.last = recipe(is_last_wave=True)
        self.earlier = recipe(is_last_wave=False) if programs.continues_sums else self.last
        self.first_sums = [context.plan_builder.zeros(programs.sum_specs)] if programs.continues_sums else []


class _StageMerge:
    """The merges of one stage."""

    def __init__(self, context: MethodContext, lanes: Pipelines, stage: int) -> None:
        self._lanes, self._stage, updates = lanes, stage, lanes.updates[stage]
        self._merge = updates.merge(context, lanes.timeline, updates.program(True, True).result_signature[0])
        self._shared = [lanes.first_weights[stage]]
        if updates.scheme.state:
            self._shared.append(context.plan_builder.zeros(updates.scheme.state))

    def write(self, interval: SyncInterval, deltas: Sequence[Output]) -> Output:
        merged = self._merge.write(interval, self._shared, deltas, name=f"stage {self._stage + 1} merge")
        self._shared = [each.required() for each in merged]
        for lane in self._lanes.stage_states:
            lane[self._stage].weights = merged[0].required(tolerant=True)
        return merged[0]


def write(context: MethodContext) -> MethodResult:
    training = context.training
    layout = lay_out(trace_whole(context), training.stages, training.cuts)
    lanes, deltas = Pipelines(context, layout), list[Output]()
    merges = [_StageMerge(context, lanes, stage) for stage in range(training.stages) if training.lanes > 1]
    for interval in lanes.timeline.sync_intervals:
        made = [lanes.step(interval, lane) for lane in range(training.lanes)]
        model = made[0]
        if step_kind(training, interval.steps.start).closes:
            model = [merge.write(interval, each) for merge, each in zip(merges, zip(*made, strict=True), strict=True)]
            deltas += [each for lane in made for each in lane]
    lanes.timeline.close(stages=lanes.leaf_stages)
    return MethodResult(ModelShards(tuple(model), layout.homes), [*lanes.sent, *deltas], lanes)
