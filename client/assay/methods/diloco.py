"""DiLoCo (arXiv 2311.08105): lanes train apart for a round, and a merge takes a Nesterov step along their mean."""

import math
import operator
from collections.abc import Sequence
from functools import reduce

from assay.blueprint import Blueprint, Output
from assay.jobfile import TrainingTable
from assay.methods.lane import Lanes, Outcome, anchor_among
from assay_engine.compiler.graph import Graph, Value
from assay_engine.program import Program
from assay_engine.tensor import DType, Spec
from assay_protocol.computation import with_presence


def publish(start: Sequence[Value], end: Sequence[Value]) -> list[Value]:
    return [old - new for old, new in zip(start, end, strict=True)]


def write(blueprint: Blueprint, lanes: Lanes, training: TrainingTable) -> Outcome:
    zeros = blueprint.constant([spec.zeros() for spec in lanes.weight_specs])
    merge = blueprint.recipe([(_merge_program(lanes.weight_specs, training), 1)])
    quorum, lane_work = math.ceil(2 * training.lanes / 3), lanes.recipe.demand.work

    merged: list[Output] = []
    updates: list[Output] = []
    momentum = zeros
    for round_ in range(training.rounds):
        exposed, anchor = lanes.exposed_rounds(round_), anchor_among(merged)
        # An update is still worth having if the weights that it started from are later mended.
        start = merged[-1].required(tolerant=True) if merged else lanes.first_weights
        # A false update voids its own lane, and sends every merge since back to be run again.
        voidable = exposed * lane_work + (exposed + 1) * merge.demand.work
        updates += [lanes.train(round_, lane, start, voidable, anchor) for lane in range(training.lanes)]

        inputs = [merged[-1].required() if merged else lanes.first_weights, momentum]
        inputs += [update.optional(default=zeros.root) for update in updates[-training.lanes :]]
        voidable = exposed * (training.lanes * lane_work + merge.demand.work)
        label = f"round {round_ + 1}, merge"
        weights, velocity = blueprint.task(label, merge, inputs, quorum=quorum, voidable_work=voidable, after=anchor)
        merged.append(weights)
        momentum = velocity.required()
    return Outcome(merged[-1], updates)


def _merge_program(specs: tuple[Spec, ...], training: TrainingTable) -> Program:
    graph = Graph((), with_presence((specs,) * (2 + training.lanes)))
    weights, velocities, *updates, (presence,) = graph.inputs
    # An absent update is all zeros, so only the count has to leave it out.
    count = reduce(operator.add, (presence.at(0, 2 + lane).to(DType.F32) for lane in range(training.lanes)))
    new_weights, new_velocities = [], []
    for weight, velocity, *parts in zip(weights, velocities, *updates, strict=True):
        mean = reduce(operator.add, parts) / count
        new_velocities.append(velocity * training.outer_momentum + mean)
        step = mean + new_velocities[-1] * training.outer_momentum
        new_weights.append(weight - step * training.outer_learning_rate)
    return graph.finish([new_weights, new_velocities])
