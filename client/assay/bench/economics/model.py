"""What each way of cheating earns over honest work, in prices of one task. docs/economics.md has the assumptions.

Wherever the coalition has a choice, it takes the best.
"""

from dataclasses import replace
from functools import partial

from assay.bench.economics.one_stake import ON_ONE_STAKE
from assay.bench.economics.outcomes import NOTHING, Outcomes, by_chance, in_turn, mean, move
from assay.bench.economics.outcomes import GameEvent as E
from assay.bench.economics.play import JobShape, Play, Strategy
from assay.bench.economics.setting import MarketSetting
from assay.training.plans.deadlines import LEAST_WINDOW_S

LANE_TASKS, CROWD = 3, 4
"""The rounds of a lane that a cheat holds, and the challenges in a flood."""

# The shortest periods that a job is given. Longer ones make an hour of delay cheaper.
_CLOCK_S = _AUDIT_TIME_S = LEAST_WINDOW_S
_LEASE_S = 5400
_SHARE_STEPS, _STRIDE = 200, 20
_ROUNDING = 1e-9


def _claims(event: E = E.CLAIM, work: float = 1) -> Outcomes:
    return move(event, "lease", "claim", "submit", work=work)


def _attests(setting: MarketSetting, event: E = E.ATTEST, work: float = 0) -> Outcomes:
    """A solver hands its own verifier the witnesses, so that needs no replay."""
    return move(event, "attest", "conclude", tokens=setting.fee, work=work)


def _attests_rerun() -> Outcomes:
    return in_turn(move(E.RERUN, "draw"), move(E.ATTEST, "attest", "conclude"))


def _confesses(setting: MarketSetting, stakes: int = 1, share: float = 1) -> Outcomes:
    """An accomplice is the first to challenge, and gets this share of each bounty."""
    return move(E.CONFESS, *["challenge", "finish"] * stakes, tokens=stakes * (share * setting.bounty - setting.stake))


def _paid() -> Outcomes:
    return move(None, "settle", tokens=1)


def _drawn(setting: MarketSetting, sequels: dict[E, Outcomes], false_segments: int = 0) -> Outcomes:
    """The draw for the coalition's own claim, which costs it more if the claim is picked."""
    dearer = {each: rest if each is E.SPARED else in_turn(move(None, "draw"), rest) for each, rest in sequels.items()}
    return by_chance(setting.draw_chances(false_segments), dearer)


def _true_draws(own: Outcomes, honest: Outcomes = NOTHING) -> dict[E, Outcomes]:
    return {E.SPARED: NOTHING, E.HONEST_MISS: honest, E.OWN_MISS: own}


def _honest(setting: MarketSetting, shares_witnesses: bool = False) -> Outcomes:
    attests = _attests(setting, work=0 if shares_witnesses else setting.fee)
    return in_turn(_claims(), _drawn(setting, _true_draws(attests)), _paid())


# Cheats with a false claim


def _false_claim(
    setting: MarketSetting,
    false_segments: int,
    confesses: bool = False,
    hides: bool = False,
    is_absent: bool = False,
    grinds: bool = False,
) -> Outcomes:
    lost = move(None, tokens=-setting.stake)
    # Half of the bounty is kept for the verifier while the audit is unanswered. A drop ends the audit.
    caught = _confesses(setting, share=1 / 2) if confesses else lost
    if hides:
        caught = in_turn(_confesses(setting), move(None, tokens=-setting.deposit))
    checked = in_turn(move(E.STAMP, "attest"), _confesses(setting, 2) if confesses else in_turn(lost, lost))
    if setting.shields_attester(false_segments):
        checked = in_turn(_attests(setting, E.STAMP), _confesses(setting) if confesses else lost)
    unchecked = in_turn(_attests(setting, E.STAMP), _paid())
    own = [
        by_chance(setting.check_chances(), {E.CHECKED: checked, E.UNCHECKED: unchecked}),
        *([in_turn(_confesses(setting), move(None, "conclude", tokens=setting.fee))] if confesses else []),
    ]
    if is_absent:
        own = [in_turn(move(E.ABSENT, "redraw", tokens=-setting.deposit), caught)]
    serves = move(E.SERVE) if hides else NOTHING
    sequels = {
        E.SPARED: in_turn(serves, _paid()),
        E.HONEST_HIT: in_turn(move(E.REMINE), caught) if grinds else caught,
        E.HONEST_MISS: in_turn(serves, _paid()),
        E.OWN_HIT: in_turn(serves, max(own, key=setting.worth)),
        E.OWN_MISS: in_turn(serves, _attests(setting), _paid()),
    }
    claims = _claims(E.HIDE if hides else E.CLAIM, 1 - false_segments / setting.segments)
    return in_turn(claims, _drawn(setting, sequels, false_segments))


def _skips(setting: MarketSetting, counts: range | None = None, **options: bool) -> list[Play]:
    honest, counts = _honest(setting), range(1, setting.segments + 1) if counts is None else counts
    return [Play(_false_claim(setting, each, **options), honest, each) for each in counts]


def _skip_all(setting: MarketSetting) -> list[Play]:
    return _skips(setting, range(setting.segments, setting.segments + 1))


def _skip_some(setting: MarketSetting) -> list[Play]:
    (play,) = _skip_all(setting)
    half = replace(play, outcomes=in_turn(play.outcomes, move(None, work=1 / 2)))
    return _skips(setting, range(1, setting.segments)) or [half]


def _rubber_stamp(setting: MarketSetting) -> list[Play]:
    drawn = in_turn(move(E.STRANGER), move(E.OWN_MISS))
    sequels = {
        E.CHECKED: in_turn(move(E.STAMP, "attest"), _confesses(setting)),
        E.UNCHECKED: _attests(setting, E.STAMP),
    }
    return [Play(in_turn(drawn, by_chance(setting.check_chances(), sequels)), _attests(setting, work=setting.fee))]


# Cheats by a lane's holder. No draw that could spare one of its claims picks it.


def _spared(event: E = E.CLAIM, work: float = 1) -> Outcomes:
    return in_turn(_claims(event, work), move(E.SPARED))


def _lane(*steps: Outcomes, false_segments: int = 0, is_private: bool = False) -> list[Play]:
    honest = in_turn(*[in_turn(_spared(), _paid())] * LANE_TASKS)
    return [Play(in_turn(*steps), honest, false_segments, JobShape(LANE_TASKS, is_private=is_private))]


def _dropped(setting: MarketSetting, event: E | None = E.DROPPED) -> Outcomes:
    return move(event, "release", tokens=-setting.deposit)


def _hidden_carry(setting: MarketSetting) -> list[Play]:
    """Nobody can replay the later rounds, so they lose only their deposits."""
    claims, later = [_spared(E.HIDE, work=0)] * LANE_TASKS, [_dropped(setting, None)] * (LANE_TASKS - 1)
    first = in_turn(_confesses(setting), move(None, tokens=-setting.deposit))
    return _lane(*claims, first, *later, false_segments=setting.segments)


def _paid_twice(setting: MarketSetting) -> list[Play]:
    """Its later rounds are void and settle unpaid. It claims all again from what it has on its disk."""
    later = LANE_TASKS - 1
    voided = in_turn(_dropped(setting), move(E.VOIDED, *["settle"] * later))
    again = [_claims(work=0), _attests_rerun(), *[_spared(work=0)] * later, *[_paid()] * LANE_TASKS]
    return _lane(_spared(E.HIDE), *[_spared()] * later, voided, *again, is_private=True)


def _sabotage(setting: MarketSetting) -> list[Play]:
    """It withholds the middle round, and would rerun that to another result, so that the last is void."""
    rerun = in_turn(_dropped(setting), move(E.RESTART), move(E.STRANGER), move(E.RERUN))
    return _lane(_spared(), _spared(E.HIDE), _spared(), rerun, _paid(), _paid())


# Cheats against a stranger's true claim


def _reports(setting: MarketSetting) -> tuple[Outcomes, Outcomes]:
    """What a majority does before the lease, and the coalition's reports."""
    if setting.has_majority:
        return move(E.ENLIST, "enlist"), move(E.REPORT, "report", "drop")
    return NOTHING, move(E.REPORT, "report")


def _buy_committee(setting: MarketSetting) -> list[Play]:
    seats, reports = _reports(setting)
    claim = in_turn(seats, move(E.STRANGER), move(E.SPARED))
    if not setting.has_majority:
        return [Play(in_turn(claim, move(E.ENLIST, "enlist"), reports), NOTHING)]
    # The dropped claim's solver checks the witnesses, so the coalition must do the work after all.
    return [Play(in_turn(claim, reports, _claims(E.COPY), _attests_rerun(), _paid()), NOTHING)]


def _unpaid_work(setting: MarketSetting) -> list[Play]:
    """A dropped claim's pay is burned when its builder closes the job, but its audit fee is never paid."""
    (seats, reports), chances = _reports(setting), setting.draw_chances()
    pays, closes = move(E.STRANGER, tokens=-1), move(E.CLOSE, "close")
    audits = _true_draws(move(E.ATTEST, "attest", "conclude", work=setting.fee), move(None, tokens=-setting.fee))
    ends = _true_draws(move(None, "conclude")) if setting.has_majority else audits
    outcomes = in_turn(seats, pays, by_chance(chances, ends), reports, closes)
    return [Play(outcomes, in_turn(pays, by_chance(chances, audits)), has_builder=True)]


def _outspend(setting: MarketSetting) -> list[Play]:
    flood = move(E.FLOOD, *["challenge", "defence"] * CROWD, tokens=-CROWD * setting.bond)
    return [Play(in_turn(move(E.STRANGER), move(E.SPARED), flood), NOTHING)]


# Cheats with a true claim of the coalition's own


def _own_audit(setting: MarketSetting) -> list[Play]:
    return [Play(_honest(setting, shares_witnesses=True), _honest(setting))]


def _free_ride(setting: MarketSetting) -> list[Play]:
    attests = move(E.ATTEST, "attest", tokens=setting.fee, work=setting.fee)
    draws = by_chance(setting.draw_chances(), _true_draws(attests))
    return [Play(in_turn(move(E.CLAIM, "lease", "claim", tokens=1, work=1), draws), _honest(setting), rides=True)]


def _censor(setting: MarketSetting) -> list[Play]:
    """With no round, the draw can be foreseen, so the coalition has seated an address that is drawn."""
    claims = in_turn(move(E.CLAIM, "lease", "claim", work=1), move(E.CENSOR, "draw"))
    return [Play(in_turn(claims, _attests(setting) if setting.colluding else NOTHING, _paid()), _honest(setting))]


def _serve_late(_: MarketSetting) -> list[Play]:
    return [Play(in_turn(_spared(E.HIDE), move(E.REPORTED), move(E.SERVE), _paid()), in_turn(_spared(), _paid()))]


# Stalling


def _stall_by_dispute(setting: MarketSetting) -> list[Play]:
    """Each further challenge costs as much again, and adds only one clock."""
    spins = move(E.SPIN, "challenge", "open", "finish", tokens=-setting.bond / 2, delay_s=2 * _CLOCK_S)
    return [Play(in_turn(_spared(), spins, _paid()), in_turn(_spared(), _paid()))]


def _stall_by_absence(setting: MarketSetting) -> list[Play]:
    absent = move(E.ABSENT, tokens=-setting.deposit, delay_s=_AUDIT_TIME_S)
    return [Play(in_turn(move(E.STRANGER), move(E.OWN_MISS), absent), NOTHING)]


def _stall_by_lease(setting: MarketSetting) -> list[Play]:
    idle = move(E.IDLE, "lease", tokens=-setting.deposit, delay_s=_LEASE_S)
    return [Play(in_turn(idle, move(E.STRANGER), move(E.SPARED)), NOTHING)]


FALSE_CLAIMS: dict[str, Strategy] = {
    "skip some": _skip_some,
    "skip all": _skip_all,
    "self-challenge": partial(_skips, confesses=True),
    "withhold": partial(_skips, confesses=True, hides=True),
    "retired seat": partial(_skips, confesses=True, is_absent=True),
    "grind the seed": partial(_skips, confesses=True, grinds=True),
}
STALLS: dict[str, Strategy] = {
    "stall by dispute": _stall_by_dispute,
    "stall by absence": _stall_by_absence,
    "stall by lease": _stall_by_lease,
}
CHEATS: dict[str, Strategy] = {
    **FALSE_CLAIMS,
    **ON_ONE_STAKE,
    "rubber-stamp": _rubber_stamp,
    "hidden carry": _hidden_carry,
    "paid twice": _paid_twice,
    "saboteur's drop": _sabotage,
    "buy the committee": _buy_committee,
    "unpaid work": _unpaid_work,
    "outspend gas": _outspend,
    "serve late": _serve_late,
    "own audit": _own_audit,
    "free ride": _free_ride,
    "censor the round": _censor,
    **STALLS,
}


def best_play(cheat: str, setting: MarketSetting) -> Play:
    return max(CHEATS[cheat](setting), key=lambda each: each.gain(setting))


def gain(cheat: str, setting: MarketSetting) -> float:
    return best_play(cheat, setting).gain(setting)


def pays(cheat: str, setting: MarketSetting) -> bool:
    return gain(cheat, setting) > _ROUNDING


def hourly_cost(stall: str, setting: MarketSetting) -> float:
    play = best_play(stall, setting)
    return -play.gain(setting) * 3600 / mean(play.outcomes).delay_s


def pays_from(cheat: str, setting: MarketSetting) -> float | None:
    """The least colluding share at which a cheat beats honest work, to half a percent. None if it never does."""

    def first(steps: range) -> int | None:
        return next((each for each in steps if pays(cheat, replace(setting, colluding=each / _SHARE_STEPS))), None)

    rough = first(range(0, _SHARE_STEPS + 1, _STRIDE))
    return rough and (first(range(rough - _STRIDE + 1, rough)) or rough) / _SHARE_STEPS
