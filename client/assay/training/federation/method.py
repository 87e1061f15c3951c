"""Writes the tasks of a federated job. A lane's task reads its secret data, and outputs a clipped pseudo-gradient.

It carries no state between rounds, as optimiser moments would have to be served, and it reports no loss. It has no
screen, as few verifiers could run one.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from assay.config.federation_table import FederationTable
from assay.training.methods.diloco import nesterov
from assay.training.methods.fedavg import average
from assay.training.methods.parts.dense_codec import codec_for, difference, scaled
from assay.training.methods.parts.lane_task import folded_bundle
from assay.training.methods.parts.merge import Arrivals, Bundles, Merge, MergeRule
from assay.training.methods.parts.optimisers import SCALAR, optimiser_for
from assay.training.methods.parts.outlier_guard import CLIP_FACTOR, walk_limits
from assay.training.methods.parts.position import BLOCK_SPECS, SCHEDULE_SPECS
from assay.training.methods.parts.schedule import MethodResult, TrainingSchedule
from assay.training.methods.parts.step_graph import state_signature
from assay.training.methods.parts.step_program import compile_step
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.plans.plan_builder import Output, Recipe
from assay.training.row_order import first_places
from assay.training.workload import Workload, frozen_bundle
from assay_engine.compiler.graph import Graph, Value
from assay_engine.compiler.reductions import norm_of_all
from assay_engine.merkle import Root
from assay_engine.program import Program
from assay_engine.tensor import Array, Signature, Spec, specs_of
from assay_protocol.computation import with_presence
from assay_protocol.plan_rule import COUNTER_SPECS
from assay_protocol.task import Input, Origin

# An audit covers this many segments whole. A sample of more would pay a reader for less than it must replay, as no
# checkpoint is served.
_MAX_SEGMENTS = 16


class LaneStandIn(NamedTuple):
    """What the compiler knows of a lane's data, which it does not have."""

    root: Root
    workload: Workload
    """Its data is zeros, in the shapes of the lane's."""


class FederatedLanes(TrainingSchedule):
    """A task reads the weights, the clip, its schedule, its lane's data, the constants, the counter and a block."""

    def __init__(self, context: MethodContext, held: Sequence[LaneStandIn], clip: float | None) -> None:
        # A holder consents to a plan's root, which covers no rule.
        super().__init__(context, Timeline(context, lists_all=True))
        plan_builder, training = context.plan_builder, context.training
        self._held = held
        self._optimiser = optimiser_for(training, context.workload.learner)
        self._state = state_signature(self.weight_specs, training, self._optimiser)
        self.codec, self.step_norm = codec_for(context.specs, training.bits), self._optimiser.step_norm(context.specs)
        walk = self.step_norm * training.learning_rate * math.sqrt(training.steps)
        self.clip = clip or min(CLIP_FACTOR * walk, float(np.finfo(np.float32).max))
        self.first_weights = plan_builder.constant(context.workload.learner.weight_arrays())
        self._bound = plan_builder.constant([np.array(self.clip, np.float32)])
        kinds = {repr(each.workload.description): each.workload for each in held}
        compiled = {kind: self._compile(workload) for kind, workload in kinds.items()}
        self._recipes = [compiled[repr(each.workload.description)] for each in held]

    @cached_property
    def places(self) -> Array:
        rounds, batches, _, rows = self._shape
        orders = enumerate(each.workload.order for each in self._held)
        own = [first_places(order, rounds * batches * rows, self._training.seed ^ lane) for lane, order in orders]
        return np.stack([each.reshape(rounds, batches, rows) for each in own], 2)

    @property
    def recipe(self) -> Recipe:
        return self._recipes[0][0]

    @property
    def wire_specs(self) -> tuple[Spec, ...]:
        return self.recipe.stages[-1][0].result_signature[0]

    def train(self, sync_interval: SyncInterval, lane: int, weights: Input) -> Output:
        recipe, frozen = self._recipes[lane]
        schedule = self.timeline.schedule(sync_interval, lane, own_order=self._held[lane].workload.order)
        data = Input(Origin.CONSTANT, root=self._held[lane].root)
        inputs = [weights, self._bound, schedule, data, frozen, *self.counter_and_block(0)]
        (update,) = self.timeline.task(sync_interval, f"lane {lane + 1}", lane, recipe, inputs)
        self.leaves.append(update.task)
        return update

    def _compile(self, workload: Workload) -> tuple[Recipe, Input]:
        training, frozen = self._training, frozen_bundle(workload.learner)
        fixed = SCHEDULE_SPECS, specs_of(workload.data), specs_of(frozen), COUNTER_SPECS, BLOCK_SPECS
        step = compile_step(workload, training, self._optimiser, with_presence((self.weight_specs, (SCALAR,), *fixed)))
        inputs, batches = step.program.inputs, training.steps * training.accumulation
        stages = [(self._begin(inputs), 1), (step.program, batches), (self._end(inputs), 1)]
        recipe = self._plan_builder.recipe(stages)
        recipe = self._plan_builder.recipe(stages, _MAX_SEGMENTS) if recipe.segments > _MAX_SEGMENTS else recipe
        return recipe, self._plan_builder.constant(folded_bundle(step.folding, frozen))

    def _begin(self, inputs: Signature) -> Program:
        graph = Graph((), inputs)
        fresh = ([graph.full(0, spec.dtype, spec.shape) for spec in specs] for specs in self._state[1:])
        return graph.finish([graph.inputs[0], *fresh])

    def _end(self, inputs: Signature) -> Program:
        graph = Graph(self._state, inputs)
        moved, (clip,) = difference(graph.inputs[0], graph.state[0]), graph.inputs[1]
        norm = norm_of_all(moved)
        factor = (norm < math.inf).where((norm > clip).where(clip / norm, 1.0), 0.0)
        return graph.finish([self.codec.encode([scaled(each, factor) for each in moved])])


def write(context: MethodContext, held: Sequence[LaneStandIn], table: FederationTable) -> MethodResult:
    """Each round is one task for each lane, in order, and then a merge. The gate finds a task's lane by that."""
    lanes, has_momentum = FederatedLanes(context, held, table.clip), context.training.method == "diloco"
    rule = partial(_within_clip, lanes.clip, partial(nesterov, context.training) if has_momentum else average)
    shared = [lanes.first_weights]
    if has_momentum:
        shared.append(context.plan_builder.zeros(context.specs))
    state, limits = (context.specs,) * len(shared), walk_limits(lanes.step_norm)
    merge = Merge(context, lanes.timeline, lanes.codec, lanes.wire_specs, state, rule, limits, prefers_one=True)
    start, updates = lanes.first_weights, list[Output]()
    for sync_interval in lanes.timeline.sync_intervals:
        made = [lanes.train(sync_interval, lane, start) for lane in range(len(held))]
        merged = merge.write(
            sync_interval, shared, made, quorum=lambda _: table.least_lanes, patience_s=table.patience_seconds
        )
        shared, start = [each.required() for each in merged], merged[0].required(tolerant=True)
        updates += made
    lanes.timeline.close()
    return MethodResult(merged[0], updates, lanes)


def _within_clip(clip: float, rule: MergeRule, state: Bundles, arrivals: Arrivals, rate: Value) -> Bundles:
    """Clips again, as a cheating lane may not have, and the median is no limit if most arrivals are from cheats."""
    norms = concatenated([arrivals.codec.norm(each).reshape((1,)) for each in arrivals.wires], 0)
    factors = (norms * arrivals.factors > clip).where(clip / norms, arrivals.factors)
    return rule(state, replace(arrivals, factors=factors), rate)
