"""A decentralised mixture of experts, after arXiv 2002.04013: each lane trains a whole expert, and reads no other.

A gate is then fitted to the losses of those that answer, so no task holds two experts.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from assay.models.mixtures.mixture import FIRST_GATE, Mixture, MixtureWeights
from assay.training.methods.mixture.gate import ExpertGate, expert_output
from assay.training.methods.mixture.routing import route, text_of
from assay.training.methods.mixture.scores import Scoring
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.schedule import MethodResult, TrainingSchedule
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.updates import Exchange
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, Recipe
from assay_engine.tensor import Array
from assay_protocol.task import Input


class _Untrained(TrainingSchedule):
    """The schedule of a job that only fits the gate. Its scoring tasks stand in for training tasks."""

    def __init__(self, context: MethodContext, timeline: Timeline, scoring: Scoring) -> None:
        super().__init__(context, timeline)
        self._scoring = scoring

    @property
    def recipe(self) -> Recipe:
        return self._scoring.recipe()

    def note(self, loss: Output) -> None:
        self.leaves.append(loss.task)
        self.record_loss(loss, range(0))


def write(context: MethodContext) -> MethodResult:
    text, training, plan_builder = text_of(context), context.training, context.plan_builder
    router, places = route(text, training)
    start = _start(context, Mixture("dmoe", (training.lanes,), training.top_k, router))
    initial = [plan_builder.constant(list(start.member(each).values())) for each in range(training.lanes)]
    timeline, scoring = Timeline(context, lists_all=True), Scoring(context, text)
    final: dict[int, Output] = {}
    if training.trained_lanes:
        schedule: TrainingSchedule = (lanes := LaneTasks(context, [Exchange()], timeline, shards=places))
        for interval in timeline.sync_intervals:
            for lane in training.trained_lanes:
                final[lane] = lanes.train(interval, lane, final[lane].required() if lane in final else initial[lane])
    else:
        schedule = _Untrained(context, timeline, scoring)

    answers: dict[int, Output] = {}
    for lane in range(training.lanes):
        if lane in final:
            # It takes the carry only to give the expert's own solver first refusal.
            recipe, inputs = scoring.recipe((lanes.carry_specs,)), [final[lane].required(), lanes.carry(lane)]
        elif start.answered[lane]:
            recipe, inputs = scoring.recipe(), [initial[lane]]
        else:
            continue
        inputs[1:1] = scoring.constants
        answers[lane], loss = timeline.task(
            timeline.sync_intervals[-1], f"lane {lane + 1} answer", lane, recipe, inputs
        )
        if isinstance(schedule, _Untrained):
            schedule.note(loss)

    gate = _write_gate(context, timeline, ExpertGate(start.mixture, scoring), answers)
    model = _write_experts(context, timeline, gate, initial, final)
    timeline.close()
    homes = tuple(lane for lane in range(training.lanes) for _ in range(len(context.specs) + 1))
    return MethodResult(ModelShards(model, homes), list(answers.values()), schedule, start)


def _start(context: MethodContext, mixture: Mixture) -> MixtureWeights:
    """The initial tensors: for each expert, its weights in the model's order and then its gate parameters."""
    text, tensors = text_of(context), dict[str, Array]()
    fresh = dict(zip(text.learner.weights, text.learner.weight_arrays(), strict=True))
    for lane, gate in enumerate(mixture.gates):
        own = text.earlier.member(lane) if text.earlier else fresh
        tensors |= {mixture.label(0, lane) + name: own[name] for name in fresh}
        tensors[gate] = text.earlier.tensors[gate] if text.earlier else np.array(FIRST_GATE, np.float32)
    return MixtureWeights(mixture, tensors)


def _write_gate(context: MethodContext, timeline: Timeline, gate: ExpertGate, answers: Mapping[int, Output]) -> Output:
    """Writes the gate's task. Only experts that train count towards its quorum, as the rest would fill it at once."""
    plan_builder, training, trained = context.plan_builder, context.training, context.training.trained_lanes
    inputs = [no_answer := plan_builder.constant(gate.no_answer)] * training.lanes
    for lane, answer in answers.items():
        inputs[lane] = answer.optional(default=no_answer.root) if lane in trained else answer.required()
    (fitted,) = timeline.task(
        timeline.sync_intervals[-1],
        "gate",
        None,
        plan_builder.recipe(gate.stages()),
        [*inputs, plan_builder.constant(gate.terms)],
        quorum=math.ceil(len(trained) / 2),
        patience_s=training.grace_seconds,
    )
    return fitted


def _write_experts(
    context: MethodContext, timeline: Timeline, gate: Output, initial: Sequence[Input], final: Mapping[int, Output]
) -> tuple[Output, ...]:
    """Writes each expert's output task. These require only the gate, so a missing expert cannot block the model."""
    plan_builder, lanes, model = context.plan_builder, range(len(initial)), list[Output]()
    # An expert that answered may have had its last claim dropped since, and a rerun of these could never add it.
    grace_s = context.training.grace_seconds
    kinds = sorted({lane in final for lane in lanes})
    recipes = {kind: plan_builder.recipe([(expert_output(context.specs, len(lanes), kind), 1)]) for kind in kinds}
    for lane, first in enumerate(initial):
        inputs = [gate.required(), plan_builder.constant([np.array(lane, np.int64)]), first]
        inputs += [final[lane].optional(default=first.root)] if lane in final else []
        name = f"expert {lane + 1}"
        model += timeline.task(
            timeline.sync_intervals[-1], name, None, recipes[lane in final], inputs, patience_s=grace_s
        )
    return tuple(model)
