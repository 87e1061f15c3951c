"""The outcomes of a play: each path of moves and chances, with its probability and what it pays the coalition."""

from collections.abc import Mapping
from enum import StrEnum
from functools import reduce
from operator import add
from typing import NamedTuple, TypeAlias

CALL_GAS = {
    "lease": 175_000,
    "claim": 48_000,
    "submit": 267_000,
    "draw": 63_000,
    "sample": 139_000,
    "settle": 149_000,
    "attest": 107_000,
    "conclude": 85_000,
    "redraw": 197_000,
    "report": 124_000,
    "drop": 200_000,
    "release": 65_000,
    "enlist": 200_000,
    "close": 69_000,
    "challenge": 410_000,
    "finish": 200_000,
    "open": 84_000,
    "defence": 1_070_000,
}
"""What each call costs in the tiny job that checks the model. A real job's disputes cost a cheat more.

`sample` is what a draw adds when it picks the claim, `drop` is the report that makes a majority, `enlist` includes
staking, and `defence` is all the moves of both sides in a dispute.
"""


class GameEvent(StrEnum):
    # Chance. A sample hits if it has a false segment in it.
    SPARED = "not audited"
    HONEST_HIT = "honest draw hits"
    HONEST_MISS = "honest draw misses"
    OWN_HIT = "own draw hits"
    OWN_MISS = "own draw misses"
    RERUN = "its own solver must attest it"
    CHECKED = "spot check"
    UNCHECKED = "no spot check"
    # The honest side's moves.
    STRANGER = "a stranger claims"
    REPORTED = "one seat reports it"
    DROPPED = "the seats drop it"
    VOIDED = "it is released with no rerun"
    # The coalition's moves.
    CLAIM = "claims"
    HIDE = "claims and withholds"
    RIDE = "claims and leaves the other calls to the seats"
    COPY = "claims the dropped result"
    SERVE = "serves"
    ATTEST = "attests"
    STAMP = "rubber-stamps"
    ABSENT = "stays absent"
    CONFESS = "convicts itself"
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
