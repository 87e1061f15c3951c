"""Writes the task that all methods share: optimiser steps on the batches of one lane (a replica)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from assay.training.methods.parts.optimisers import GradientOnly, Optimiser, optimiser_for
from assay.training.methods.parts.outlier_guard import NO_FLOOR, NormLimits, walk_limits
from assay.training.methods.parts.position import BLOCK_SPECS, LANES_IN_BLOCK, SCHEDULE_SPECS
from assay.training.methods.parts.schedule import TrainingSchedule
from assay.training.methods.parts.screen import compile_screen
from assay.training.methods.parts.step_graph import state_signature
from assay.training.methods.parts.step_program import compile_step, unpack_inputs
from assay.training.methods.parts.sync_intervals import MethodContext, SyncInterval, Timeline
from assay.training.methods.parts.updates import Exchange
from assay.training.plans.model_shards import split
from assay.training.plans.plan_builder import Output, Recipe
from assay.training.workload import frozen_bundle
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_engine.compiler.constant_folding import Folding
from assay_engine.compiler.graph import Graph
from assay_engine.program import Program
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import Array, Bundle, DType, Spec, specs_of
from assay_engine.validation import cost_of
from assay_protocol.computation import with_presence
from assay_protocol.plan_rule import COUNTER_SPECS
from assay_protocol.task import NO_SCREEN, Input

_INTERPRETED_ELEMENTS = 1 << 26
# Gradients are clipped to a norm of 1, so no true moment reaches this. A false carry with huge ones would absorb every
# gradient for hundreds of steps, and the lane's later claims would be true with no backward pass.
_MAX_MOMENT = 32.0


def folded_bundle(folding: Folding, frozen: Bundle) -> Bundle:
    """Compiling kernels takes longer than interpreting a small derivation. The bits are the same."""
    is_large = folding.derivation and cost_of(folding.derivation).elements > _INTERPRETED_ELEMENTS
    return folding.bundle(frozen, open_backend("cpu", cache=compile_cache()) if is_large else ReferenceBackend())


class LaneTasks(TrainingSchedule):
    """A task reads weights, a carry, its schedule, the data, the constants, the counter and its block of lanes.

    It may read one more input. It outputs what the method publishes, the carry, and its mean loss. The carry
    is the optimiser's state, and then whatever the method keeps. Where the weights are in pieces, all but the first
    come last, as inputs and as outputs.
    """

    def __init__(
        self,
        context: MethodContext,
        exchanges: Sequence[Exchange],
        timeline: Timeline | None = None,
        *,
        optimiser: Optimiser | None = None,
        kept: Sequence[Spec] = (),
        extra: Sequence[Spec] = (),
        shards: Array | None = None,
    ) -> None:
        """`shards` gives each lane's rows, for methods that route the data. Their timeline must list every interval."""
        plan_builder, workload, training = context.plan_builder, context.workload, context.training
        super().__init__(context, timeline or Timeline(context))
        self._shards, homes = shards, exchanges[0].homes
        if shards is not None:
            self.places = shards
        self._sends_gradients = isinstance(optimiser, GradientOnly)
        self._optimiser = optimiser or optimiser_for(training, workload.learner)

        weights, frozen = workload.learner.weight_arrays(), frozen_bundle(workload.learner)
        self._state = state_signature(self.weight_specs, training, self._optimiser)
        self.carry_specs = (*self._state[1], *kept)
        schedule = (*SCHEDULE_SPECS, *specs_of(self._rows(self.timeline.sync_intervals[0], 0)))
        fixed = schedule, specs_of(workload.data), specs_of(frozen), COUNTER_SPECS, BLOCK_SPECS
        first, *others = map(tuple, split(homes, self.weight_specs))
        self._inputs = with_presence((first, self.carry_specs, *fixed, *others, *([tuple(extra)] if extra else [])))
        step = compile_step(workload, training, self._optimiser, self._inputs)
        self._step, folded = step.program, folded_bundle(step.folding, frozen)
        self._screens = [NO_SCREEN] * len(exchanges)
        # A screen would cost more than a replay of one step.
        added: list[int] = []
        for number, exchange in enumerate(exchanges if context.screened and not self._sends_gradients else ()):
            task = (*self._inputs, *self._end(exchange).result_signature)
            screen = compile_screen(workload, training, exchange, number, step.folding, task, shards is not None)
            self._screens[number], added = plan_builder.program(screen.program), screen.added
            self._step = replace(step.program, inputs=screen.program.inputs[: len(self._inputs)])
        self._inputs, self.gradient_indices = self._step.inputs, step.gradient_indices

        self.first_pieces = list(map(plan_builder.constant, split(homes, weights)))
        self.first_weights, self._fresh_carry = self.first_pieces[0], plan_builder.zeros(self.carry_specs)
        self._constants = [*map(plan_builder.constant, (workload.data, [*folded, *(frozen[index] for index in added)]))]
        self._ends = [(self._begin(each), self._end(each)) for each in exchanges]
        self._recipes: dict[tuple[int, int], Recipe] = {}
        self.carries: dict[int, Output] = {}

    @property
    def recipe(self) -> Recipe:
        """The first task's recipe."""
        return next(iter(self._recipes.values()))

    def wire_specs(self, exchange: int = 0) -> tuple[Spec, ...]:
        return self._ends[exchange][1].result_signature[0]

    def step_norm(self, specs: Sequence[Spec] | None = None) -> float:
        """The norm of one step over these weights, assuming that every weight moves equally far."""
        share = sum(x.count for x in specs or self.weight_specs) / sum(x.count for x in self.weight_specs)
        return self._optimiser.step_norm(self.weight_specs) * math.sqrt(share)

    @property
    def limits(self) -> NormLimits:
        """Norm limits for a round's pseudo-gradients. A single gradient has no floor, as its size cannot be known."""
        return NO_FLOOR if self._sends_gradients else walk_limits(self.step_norm())

    def carry(self, lane: int) -> Input:
        last = self.carries.get(lane)
        return last.carried(default=self._fresh_carry.root) if last else self._fresh_carry

    def train(
        self,
        interval: SyncInterval,
        lane: int,
        weights: Input,
        *extra: Input,
        exchange: int = 0,
        steps: int | None = None,
    ) -> Output:
        """With fewer `steps` than the interval's, the task skips evenly through its learning rates."""
        (published,) = self.train_pieces(interval, lane, weights, *extra, exchange=exchange, steps=steps)
        return published

    def train_pieces(
        self,
        interval: SyncInterval,
        lane: int,
        weights: Input,
        *extra: Input,
        exchange: int = 0,
        steps: int | None = None,
    ) -> list[Output]:
        steps = steps or len(interval.steps)
        batches, (begin, end) = steps * self._training.accumulation, self._ends[exchange]
        if (exchange, steps) not in self._recipes:
            self._recipes[exchange, steps] = self._plan_builder.recipe([(begin, 1), (self._step, batches), (end, 1)])
        schedule = self.timeline.schedule(interval, lane % LANES_IN_BLOCK, steps, more=self._rows(interval, lane))
        inputs = [weights, self.carry(lane), schedule, *self._constants, *self.counter_and_block(lane), *extra]
        published, self.carries[lane], loss, *more = self.timeline.task(
            interval, f"lane {lane + 1}", lane, self._recipes[exchange, steps], inputs, screen=self._screens[exchange]
        )
        self.leaves.append(loss.task)
        self.record_loss(loss, range(batches))
        return [published, *more]

    def _rows(self, interval: SyncInterval, lane: int) -> Bundle:
        return [] if self._shards is None else [np.ascontiguousarray(self._shards[interval.round, :, lane])]

    def _begin(self, exchange: Exchange) -> Program:
        graph, moments = Graph((), self._inputs), len(self._state[1])
        progress = [graph.full(0, spec.dtype, spec.shape) for spec in self._state[2]]
        weights = exchange.begin(unpack_inputs(graph.inputs, moments, exchange.homes))
        carried = [each.at_least(-_MAX_MOMENT).at_most(_MAX_MOMENT) for each in graph.inputs[1][:moments]]
        return graph.finish([weights, carried, progress])

    def _end(self, exchange: Exchange) -> Program:
        graph = Graph(self._state, self._inputs)
        weights, moments, (done, loss_sum, *_) = graph.state
        published, kept = exchange.end(unpack_inputs(graph.inputs, len(moments), exchange.homes), weights)
        first, *more = exchange.outputs(published)
        return graph.finish([first, [*moments, *kept], [loss_sum / done.to(DType.F32)], *more])
