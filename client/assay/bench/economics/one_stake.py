"""Cheats that put many claims or attestations on one stake, or win back a part of a stake that is lost.

The coalition leaves all upkeep to the seats, and so does the honest work that it is compared with.
"""

import math
from functools import partial

from assay.bench.economics.outcomes import (
    NOTHING,
    Outcomes,
    by_chance,
    in_turn,
    move,
    repeated,
    rounds_until_stopped,
    times,
    until_stopped,
)
from assay.bench.economics.outcomes import GameEvent as E
from assay.bench.economics.play import JobShape, Play, Strategy
from assay.bench.economics.setting import MarketSetting


def _paid(setting: MarketSetting, own: Outcomes, false_segments: int) -> Outcomes:
    """The draws after which a claim is paid. `own` is what follows a draw of its own seat that hits."""
    sequels = {E.SPARED: NOTHING, E.HONEST_MISS: NOTHING, E.HONEST_HIT: [], E.OWN_HIT: own}
    sequels[E.OWN_MISS] = move(E.ATTEST, "attest", tokens=setting.fee, work=0 if false_segments else setting.fee)
    return in_turn(by_chance(setting.draw_chances(false_segments), sequels), move(None, tokens=1))


def _honest(setting: MarketSetting) -> Outcomes:
    return in_turn(move(E.TRUE, "lease", "claim", work=1), _paid(setting, NOTHING, 0))


def _false_claim(setting: MarketSetting, false_segments: int) -> tuple[Outcomes, Outcomes]:
    """The branches in which a false claim passes, and those in which it is caught."""
    claims = move(E.CLAIM, "lease", "claim", work=1 - false_segments / setting.segments)
    checks, stamps = setting.check_chances(), move(E.STAMP, "attest")
    unchecked = by_chance({E.UNCHECKED: checks[E.UNCHECKED]}, {E.UNCHECKED: move(None, tokens=setting.fee)})
    sequel = move(None, tokens=setting.fee) if setting.shields_attester(false_segments) else _convicts_itself(setting)
    found = by_chance({E.FOUND: checks[E.CHECKED]}, {E.FOUND: sequel})
    chances = setting.draw_chances(false_segments)
    hits = {each: chances[each] for each in [E.HONEST_HIT, E.OWN_HIT]}
    caught = by_chance(hits, {E.HONEST_HIT: NOTHING, E.OWN_HIT: in_turn(stamps, found)})
    return in_turn(claims, _paid(setting, in_turn(stamps, unchecked), false_segments)), in_turn(claims, caught)


def _convicts_itself(setting: MarketSetting, event: E | None = None) -> Outcomes:
    return move(event, "challenge", "finish", tokens=setting.bounty - setting.stake)


def _doomed(*calls: str) -> Outcomes:
    return in_turn(move(E.CLAIM, *calls), move(E.SPARED))


def _salvage(setting: MarketSetting, trivial: int) -> Outcomes:
    """What it does once it is caught. It claims one more task, so as to lose on that one, where no audit has a right to
    any of the bounty. An accomplice builds trivial work on it first, for the compensation."""
    calls = [("lease", "claim"), *[("solve",)] * (trivial - 1)][:trivial]
    rounds = (in_turn(move(E.TRIVIAL, *each), move(E.SPARED)) for each in calls)
    compensated = move(None, tokens=min(trivial, math.floor(setting.compensation)))
    return in_turn(_doomed("lease", "claim"), *rounds, _convicts_itself(setting, E.OTHER), compensated)


def _false_segments(setting: MarketSetting) -> set[int]:
    """The odds for each price that it saves are best at one end or the other."""
    return {1, setting.segments}


def _many_claims(setting: MarketSetting, depth: int | None = None, trivial: int | None = None) -> list[Play]:
    """It makes false claims until one is caught, and is paid for all before that one."""
    depth, trivial = depth or setting.depth, setting.trivial_tasks if trivial is None else trivial

    def play(false_segments: int) -> Play:
        passes, caught = _false_claim(setting, false_segments)
        outcomes = until_stopped(passes, in_turn(caught, _salvage(setting, trivial)), depth)
        honest = times(_honest(setting), rounds_until_stopped(passes, depth))
        return Play(outcomes, honest, false_segments, JobShape(depth + 1 + trivial), rides=True)

    return list(map(play, _false_segments(setting)))


def _out_of_order(setting: MarketSetting) -> list[Play]:
    """It leases many lanes, and claims the last falsely. It does the others' work only if that one passes."""
    lanes, trivial = setting.depth, setting.trivial_tasks
    leases = move(E.LEASE_ALL, *["lease"] * (lanes - 1))
    rest = repeated(in_turn(move(E.TRUE, "claim", tokens=1, work=1), move(E.SPARED)), lanes - 1)
    honest = in_turn(leases, _honest(setting), rest)

    def play(false_segments: int) -> Play:
        passes, caught = _false_claim(setting, false_segments)
        lost = in_turn(caught, repeated(_doomed("claim"), lanes - 1), _salvage(setting, trivial))
        outcomes = in_turn(leases, [*in_turn(passes, rest), *lost])
        return Play(outcomes, honest, false_segments, JobShape(lanes + 1 + trivial, lanes), rides=True)

    return list(map(play, _false_segments(setting)))


def _doomed_fees(setting: MarketSetting) -> list[Play]:
    """Once it is caught, it claims ever more, for the fees of its own seat. At best, that is drawn for them all."""
    garbage = repeated(in_turn(move(E.CLAIM, "lease", "claim"), move(E.OWN_HIT)), setting.depth)
    passes, caught = _false_claim(setting, setting.segments)
    outcomes = [*passes, *in_turn(caught, garbage, _salvage(setting, 0))]
    return [Play(outcomes, _honest(setting), setting.segments, JobShape(setting.depth + 2), rides=True)]


def _many_stamps(setting: MarketSetting) -> list[Play]:
    """It is drawn many times before any fee is due. One spot check costs it the stake, and every fee."""
    count, unchecked = setting.depth, setting.check_chances()[E.UNCHECKED] ** setting.depth
    stamps = repeated(in_turn(move(E.STRANGER), move(E.OWN_MISS), move(E.STAMP, "attest")), count)
    sequels = {E.FOUND: _convicts_itself(setting, E.CONFESS), E.UNCHECKED: move(None, tokens=count * setting.fee)}
    outcomes = in_turn(stamps, by_chance({E.FOUND: 1 - unchecked, E.UNCHECKED: unchecked}, sequels))
    honest = times(move(E.ATTEST, "attest", tokens=setting.fee, work=setting.fee), count)
    return [Play(outcomes, honest, job=JobShape(count), rides=True)]


def _thrown_dispute(setting: MarketSetting) -> list[Play]:
    """It loses a dispute over a true claim, to void what a stranger has built on it. The stranger appeals."""
    claims = in_turn(move(E.TRUE, "lease", "claim", work=1), move(E.SPARED))
    outcomes = in_turn(claims, move(E.STRANGER), move(E.SPARED), _convicts_itself(setting, E.THROW))
    return [Play(outcomes, in_turn(claims, move(None, tokens=1)), job=JobShape(2), rides=True)]


AT_DEPTH: dict[str, Strategy] = {
    "many claims": _many_claims,
    "out of order": _out_of_order,
    "doomed fees": _doomed_fees,
    "many stamps": _many_stamps,
}
ON_ONE_STAKE: dict[str, Strategy] = {
    "own bounty": partial(_many_claims, depth=1, trivial=0),
    "compensation": partial(_many_claims, depth=1),
    **AT_DEPTH,
    "thrown dispute": _thrown_dispute,
}
