"""A decentralised mixture of experts, after arXiv 2002.04013: each lane trains a whole expert, and reads no other.

A gate is then fitted to the losses of those that answer, so no task holds two experts.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from assay.models.mixtures.mixture import FIRST_GATE, Mixture, Weighted
from assay.training.methods.mixture.gate import ExpertGate, admission
from assay.training.methods.mixture.routing import route, text_of
from assay.training.methods.mixture.scores import Scoring
from assay.training.methods.parts.lane_task import LaneTasks
from assay.training.methods.parts.schedule import MethodResult, TrainingSchedule
from assay.training.methods.parts.sync_intervals import MethodContext, Timeline
from assay.training.methods.parts.updates import Exchange
from assay.training.plans.model_shards import ModelShards
from assay.training.plans.plan_builder import Output, Recipe
from assay_engine.tensor import Array
from assay_protocol.plan import Input


class _Untrained(TrainingSchedule):
    """That of a job which only fits the gate. Its experts' answers stand for its work and its losses."""

    def __init__(self, context: MethodContext, timeline: Timeline, scoring: Scoring) -> None:
        super().__init__(context, timeline)
        self._scoring = scoring

    @property
    def recipe(self) -> Recipe:
        return self._scoring.recipe()

    def note(self, loss: Output) -> None:
        self.tasks.append(loss.task)
        self.losses.append(loss)
        self.trained.append(np.zeros(0, np.int64))


def write(context: MethodContext) -> MethodResult:
    text, training, plan_builder = text_of(context), context.training, context.plan_builder
    router, places = route(text, training)
    start = _start(context, Mixture("dmoe", (training.lanes,), training.top_k, router))
    firsts = [plan_builder.constant(list(start.member(each).values())) for each in range(training.lanes)]
    timeline, scoring = Timeline(context, anchors_on_lanes=True), Scoring(context, text)
    lasts: dict[int, Output] = {}
    if training.trained_lanes:
        schedule: TrainingSchedule = (lanes := LaneTasks(context, [Exchange()], timeline, shards=places))
        for sync_interval in timeline.sync_intervals:
            for lane in training.trained_lanes:
                lasts[lane] = lanes.train(
                    sync_interval, lane, lasts[lane].required() if lane in lasts else firsts[lane]
                )
    else:
        schedule = _Untrained(context, timeline, scoring)

    answers: dict[int, Output] = {}
    for lane in (each for each in range(training.lanes) if each in lasts or start.answered[each]):
        if lane in lasts:
            # It takes the carry only to give the expert's own solver first refusal.
            recipe, inputs = scoring.recipe((lanes.carry_specs,)), [lasts[lane].required(), lanes.carry(lane)]
        else:
            recipe, inputs = scoring.recipe(), [firsts[lane]]
        inputs[1:1] = scoring.constants
        answers[lane], loss = timeline.task(
            timeline.sync_intervals[-1], f"lane {lane + 1} answer", lane, recipe, inputs
        )
        if isinstance(schedule, _Untrained):
            schedule.note(loss)

    gate = _fit(context, timeline, ExpertGate(start.mixture, scoring), answers)
    model = _admit(context, timeline, gate, firsts, lasts)
    timeline.cover()
    homes = tuple(lane for lane in range(training.lanes) for _ in range(len(context.specs) + 1))
    return MethodResult(ModelShards(model, homes), list(answers.values()), schedule, start)


def _start(context: MethodContext, mixture: Mixture) -> Weighted:
    """Expert after expert: its weights in the model's order, and then its part of the gate."""
    text, tensors = text_of(context), dict[str, Array]()
    fresh = dict(zip(text.learner.weights, text.learner.weight_arrays(), strict=True))
    for lane, gate in enumerate(mixture.gates):
        own = text.earlier.member(lane) if text.earlier else fresh
        tensors |= {mixture.label(0, lane) + name: own[name] for name in fresh}
        tensors[gate] = text.earlier.tensors[gate] if text.earlier else np.array(FIRST_GATE, np.float32)
    return Weighted(mixture, tensors)


def _fit(context: MethodContext, timeline: Timeline, gate: ExpertGate, answers: Mapping[int, Output]) -> Output:
    """Only experts that train count towards the quorum, or those that were kept would fill it at once."""
    plan_builder, training, trained = context.plan_builder, context.training, context.training.trained_lanes
    inputs = [silence := plan_builder.constant(gate.silence)] * training.lanes
    for lane, answer in answers.items():
        inputs[lane] = answer.optional(default=silence.root) if lane in trained else answer.required()
    (fitted,) = timeline.task(
        timeline.sync_intervals[-1],
        "gate",
        range(training.lanes),
        plan_builder.recipe(gate.stages()),
        [*inputs, plan_builder.constant(gate.terms)],
        quorum=math.ceil(len(trained) / 2),
        patience_s=training.grace_seconds,
    )
    return fitted


def _admit(
    context: MethodContext, timeline: Timeline, gate: Output, firsts: Sequence[Input], lasts: Mapping[int, Output]
) -> tuple[Output, ...]:
    """These tasks need the gate alone, so the model is made even if some expert never is."""
    plan_builder, lanes, model = context.plan_builder, range(len(firsts)), list[Output]()
    # An expert that answered may have had its last claim dropped since, and a rerun of these could never add it.
    grace_s = context.training.grace_seconds
    kinds = sorted({lane in lasts for lane in lanes})
    recipes = {kind: plan_builder.recipe([(admission(context.specs, len(lanes), kind), 1)]) for kind in kinds}
    for lane, first in enumerate(firsts):
        inputs = [gate.required(), plan_builder.constant([np.array(lane, np.int64)]), first]
        inputs += [lasts[lane].optional(default=first.root)] if lane in lasts else []
        name = f"expert {lane + 1}"
        model += timeline.task(
            timeline.sync_intervals[-1], name, lanes, recipes[lane in lasts], inputs, patience_s=grace_s
        )
    return tuple(model)
