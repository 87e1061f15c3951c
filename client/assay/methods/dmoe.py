"""A decentralised mixture of experts, after arXiv 2002.04013: each lane trains a whole expert, and reads no other.

A gate is then fitted to the losses of those that answer, so no task holds two experts.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from assay.blueprint import Output, Recipe
from assay.methods.mixing.gate import Gate, admission
from assay.methods.mixing.routing import route, text_of
from assay.methods.mixing.scores import Scoring
from assay.methods.parts.course import Course, Outcome
from assay.methods.parts.exchange import Exchange
from assay.methods.parts.lane import Lanes
from assay.methods.parts.timeline import Site, Timeline
from assay.mixtures.mixture import FIRST_GATE, Mixture, Weighted
from assay.pieces import Pieces
from assay_engine.tensor import Array
from assay_protocol.plan import Input


class _Untrained(Course):
    """That of a job which only fits the gate. Its experts' answers stand for its work and its losses."""

    def __init__(self, site: Site, timeline: Timeline, scoring: Scoring) -> None:
        super().__init__(site, timeline)
        self._scoring = scoring

    @property
    def recipe(self) -> Recipe:
        return self._scoring.recipe()

    def note(self, loss: Output) -> None:
        self.tasks.append(loss.task)
        self.losses.append(loss)
        self.trained.append(np.zeros(0, np.int64))


def write(site: Site) -> Outcome:
    text, training, blueprint = text_of(site), site.training, site.blueprint
    router, places = route(text, training)
    start = _start(site, Mixture("dmoe", (training.lanes,), training.top_k, router))
    firsts = [blueprint.constant(list(start.member(each).values())) for each in range(training.lanes)]
    timeline, scoring = Timeline(site, anchors_on_lanes=True), Scoring(site, text)
    lasts: dict[int, Output] = {}
    if training.trained_lanes:
        course: Course = (lanes := Lanes(site, [Exchange()], timeline, shards=places))
        for beat in timeline.beats:
            for lane in training.trained_lanes:
                lasts[lane] = lanes.train(beat, lane, lasts[lane].required() if lane in lasts else firsts[lane])
    else:
        course = _Untrained(site, timeline, scoring)

    answers: dict[int, Output] = {}
    for lane in (each for each in range(training.lanes) if each in lasts or start.answered[each]):
        if lane in lasts:
            # It takes the carry only to give the expert's own solver first refusal.
            recipe, inputs = scoring.recipe((lanes.carry_specs,)), [lasts[lane].required(), lanes.carry(lane)]
        else:
            recipe, inputs = scoring.recipe(), [firsts[lane]]
        inputs[1:1] = scoring.constants
        answers[lane], loss = timeline.task(timeline.beats[-1], f"lane {lane + 1} answer", lane, recipe, inputs)
        if isinstance(course, _Untrained):
            course.note(loss)

    gate = _fit(site, timeline, Gate(start.mixture, scoring), answers)
    model = _admit(site, timeline, gate, firsts, lasts)
    timeline.cover()
    homes = tuple(lane for lane in range(training.lanes) for _ in range(len(site.specs) + 1))
    return Outcome(Pieces(model, homes), list(answers.values()), course, start)


def _start(site: Site, mixture: Mixture) -> Weighted:
    """Expert after expert: its weights in the model's order, and then its part of the gate."""
    text, tensors = text_of(site), dict[str, Array]()
    fresh = dict(zip(text.learner.weights, text.learner.weight_arrays(), strict=True))
    for lane, gate in enumerate(mixture.gates):
        own = text.earlier.member(lane) if text.earlier else fresh
        tensors |= {mixture.label(0, lane) + name: own[name] for name in fresh}
        tensors[gate] = text.earlier.tensors[gate] if text.earlier else np.array(FIRST_GATE, np.float32)
    return Weighted(mixture, tensors)


def _fit(site: Site, timeline: Timeline, gate: Gate, answers: Mapping[int, Output]) -> Output:
    """Only experts that train count towards the quorum, or those that were kept would fill it at once."""
    blueprint, training, trained = site.blueprint, site.training, site.training.trained_lanes
    inputs = [silence := blueprint.constant(gate.silence)] * training.lanes
    for lane, answer in answers.items():
        inputs[lane] = answer.optional(default=silence.root) if lane in trained else answer.required()
    (fitted,) = timeline.task(
        timeline.beats[-1],
        "gate",
        range(training.lanes),
        blueprint.recipe(gate.stages()),
        [*inputs, blueprint.constant(gate.terms)],
        quorum=math.ceil(len(trained) / 2),
        patience_s=training.grace_seconds,
    )
    return fitted


def _admit(
    site: Site, timeline: Timeline, gate: Output, firsts: Sequence[Input], lasts: Mapping[int, Output]
) -> tuple[Output, ...]:
    """These tasks need the gate alone, so the model is made even if some expert never is."""
    blueprint, lanes, model = site.blueprint, range(len(firsts)), list[Output]()
    # An expert that answered may have had its last claim dropped since, and a rerun of these could never add it.
    grace_s = site.training.grace_seconds
    kinds = sorted({lane in lasts for lane in lanes})
    recipes = {kind: blueprint.recipe([(admission(site.specs, len(lanes), kind), 1)]) for kind in kinds}
    for lane, first in enumerate(firsts):
        inputs = [gate.required(), blueprint.constant([np.array(lane, np.int64)]), first]
        inputs += [lasts[lane].optional(default=first.root)] if lane in lasts else []
        name = f"expert {lane + 1}"
        model += timeline.task(timeline.beats[-1], name, lanes, recipes[lane in lasts], inputs, patience_s=grace_s)
    return tuple(model)
