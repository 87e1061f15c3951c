"""lo-fi (arXiv 2210.11948) on one lane, which is plain AdamW. A round is only where one task ends."""

from collections.abc import Sequence

from assay.blueprint import Blueprint, Output
from assay.jobfile import TrainingTable
from assay.methods.lane import Exchange, Lanes, Outcome, anchor_among
from assay_engine.compiler.graph import Value


def _whole(start: Sequence[Value], end: Sequence[Value]) -> list[Value]:
    return list(end)


EXCHANGE = Exchange(publish=_whole, implied=_whole)


def write(blueprint: Blueprint, lanes: Lanes, training: TrainingTable) -> Outcome:
    rounds: list[Output] = []
    for round_ in range(training.rounds):
        start = rounds[-1].required() if rounds else lanes.first_weights
        voidable = lanes.exposed_rounds(round_) * lanes.recipe.demand.work
        rounds.append(lanes.train(round_, 0, start, voidable, anchor_among(rounds)))
    return Outcome(rounds[-1], rounds)
