"""The outcomes of a play: each path of moves and chances, with its probability and what it pays the coalition."""

import math
from collections.abc import Mapping
from enum import StrEnum
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

CALL_GAS = {
    "lease": 190_000,
    "claim": 55_000,
    "submit": 265_000,
    "solve": 130_000,
    "draw": 232_000,
    "settle": 205_000,
    "attest": 135_000,
    "conclude": 70_000,
    "redraw": 224_000,
    "report": 150_000,
    "drop": 218_000,
    "release": 72_000,
    "enlist": 200_000,
    "close": 69_000,
    "challenge": 469_000,
    "finish": 265_000,
    "open": 84_000,
    "defence": 1_070_000,
}
"""What each call costs in the tiny job that checks the model. A real job's disputes cost a cheat more.

Only a claim that is picked needs a `draw`. `drop` is the report that makes a majority, `enlist` includes staking, and
`defence` is all the moves of both sides in a dispute.
"""

LISTED_DEPTH = 2
"""Up to so many repeats, every branch is listed and can be acted out. Beyond that, one branch holds the mean."""


class GameEvent(StrEnum):
    # Chance. A sample hits if it has a false segment in it.
    SPARED = "not audited"
    HONEST_HIT = "honest draw hits"
    HONEST_MISS = "honest draw misses"
    OWN_HIT = "own draw hits"
    OWN_MISS = "own draw misses"
    RERUN = "its own solver must attest it"
    CHECKED = "spot check"
    FOUND = "a spot check finds one of its stamps"
    UNCHECKED = "no spot check"
    # The honest side's moves.
    STRANGER = "a stranger claims"
    REPORTED = "one seat reports it"
    DROPPED = "the seats drop it"
    VOIDED = "it is released with no rerun"
    # The coalition's moves.
    CLAIM = "claims"
    HIDE = "claims and withholds"
    TRUE = "claims a true result"
    TRIVIAL = "has an accomplice claim work that the false result made trivial"
    LEASE_ALL = "leases every lane"
    COPY = "claims the dropped result"
    SERVE = "serves"
    ATTEST = "attests"
    STAMP = "rubber-stamps"
    ABSENT = "stays absent"
    CONFESS = "convicts itself"
    OTHER = "collects what pay it can, and convicts itself on its last claim"
    THROW = "loses a dispute on purpose"
    REMINE = "tries other blocks for the draw"
    CENSOR = "keeps the round off the chain"
    ENLIST = "takes another seat"
    REPORT = "reports with every seat that may"
    CLOSE = "closes the job"
    RESTART = "tries to rerun without the carry"
    FLOOD = "challenges again and again"
    SPIN = "challenges itself and uses up both clocks"
    IDLE = "leases and never claims"


class Payoff(NamedTuple):
    tokens: float = 0
    """In prices of one task."""
    gas: float = 0
    work: float = 0
    """What the coalition really computes, in tasks."""
    delay_s: float = 0
    """How long it holds up the task."""


class Branch(NamedTuple):
    path: tuple[GameEvent, ...]
    chance: float
    payoff: Payoff


Outcomes: TypeAlias = list[Branch]
NOTHING: Outcomes = [Branch((), 1, Payoff())]


def move(event: GameEvent | None, *calls: str, tokens: float = 0, work: float = 0, delay_s: float = 0) -> Outcomes:
    """One certain step, for which the coalition sends `calls`. A step with no event is left to its nodes."""
    gas = sum(CALL_GAS[each] for each in calls)
    return [Branch((event,) if event else (), 1, Payoff(tokens, gas, work, delay_s))]


def in_turn(*steps: Outcomes) -> Outcomes:
    def joined(first: Outcomes, second: Outcomes) -> Outcomes:
        return [
            Branch(a.path + b.path, a.chance * b.chance, Payoff(*map(add, a.payoff, b.payoff)))
            for a in first
            for b in second
        ]

    return reduce(joined, steps)


def by_chance(chances: Mapping[GameEvent, float], sequels: Mapping[GameEvent, Outcomes]) -> Outcomes:
    return [
        Branch((event, *each.path), chance * each.chance, each.payoff)
        for event, chance in chances.items()
        if chance > 0
        for each in sequels[event]
    ]


def mean(outcomes: Outcomes) -> Payoff:
    weighted = ([each.chance * part for part in each.payoff] for each in outcomes)
    return Payoff(*map(sum, zip(*weighted, strict=True)))


def times(outcomes: Outcomes, count: float) -> Outcomes:
    return [Branch((), 1, Payoff(*(count * part for part in mean(outcomes))))]


def repeated(outcomes: Outcomes, count: int) -> Outcomes:
    return in_turn(NOTHING, *[outcomes] * count) if count <= LISTED_DEPTH else times(outcomes, count)


def until_stopped(passes: Outcomes, stops: Outcomes, most: int) -> Outcomes:
    """Repeats a round, whose branches are those of `passes` and `stops` together, until it takes one of the latter."""
    if most > LISTED_DEPTH:
        return times([*passes, *stops], rounds_until_stopped(passes, most))
    return [*stops, *in_turn(passes, until_stopped(passes, stops, most - 1))] if most else NOTHING


def rounds_until_stopped(passes: Outcomes, most: int) -> float:
    """The mean number of rounds that `until_stopped` begins."""
    chance = sum(each.chance for each in passes)
    return most if math.isclose(chance, 1) else (1 - chance**most) / (1 - chance)
