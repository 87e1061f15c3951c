"""What each way of cheating earns on average, in units of one task's price. docs/economics.md has the assumptions.

A play is a game tree. Chance picks among a fork's children, and wherever the coalition has a choice it takes the best.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from typing import NamedTuple

from assay.market.job_terms import AuditSettings
from assay.training.plans import plan_builder
from assay_node.risk_policy import Policy
from assay_protocol.contract_records import BASIS_POINTS

# The contracts' own numbers. The runs on chain fail if one of these is wrong.
DEPOSIT = FINE = 1 / 4
BOUNTY_SHARE = 1 / 4
HEARING_REWARD = DEPOSIT / 4
TICKETS, MAJORITY, MAX_FAILURES = 15, 8, 3

_SHARE_STEPS, _STRIDE = 200, 20


class GameEvent(StrEnum):
    # Chance. A sample hits if it has a false segment in it.
    SPARED = "not audited"
    HONEST_HIT = "honest draw hits"
    HONEST_MISS = "honest draw misses"
    OWN_HIT = "own draw hits"
    OWN_MISS = "own draw misses"
    CHECKED = "spot check"
    UNCHECKED = "no spot check"
    CAPTURED = "committee captured"
    OUTVOTED = "committee honest"
    # The coalition's moves.
    EXPIRE = "lets the seed expire"
    ABSENT = "stays absent"
    ATTEST = "attests"
    STAMP = "rubber-stamps"
    CONFESS = "convicts itself"
    COPY = "copies the reruns"


@dataclass(frozen=True)
class MarketSetting:
    segments: int
    sampled: int
    audit_rate: float
    stake: float
    spot_checks: float
    verifiers: int
    colluding: float
    cost: float = 1
    """The cost of computing a whole task."""
    voidable: float = 0
    """Work already claimed on top of the task. It adds no stake here."""
    expiries: int = 1
    """Seeds of one claim that no honest node draws in time. The shipped nodes leave none."""

    @staticmethod
    def shipped(segments: int, colluding: float, audit_settings: AuditSettings | None = None) -> "MarketSetting":
        audit_settings = audit_settings or AuditSettings()
        rate, sampled = audit_settings.audits(segments)
        stake, spot_checks = plan_builder.STAKE_PER_WORK, float(Policy().spot_checks)
        return MarketSetting(
            segments, sampled, rate / BASIS_POINTS, stake, spot_checks, audit_settings.verifiers, colluding
        )

    @property
    def fee(self) -> float:
        return self.sampled / self.segments

    @property
    def check_chance(self) -> float:
        """The chance that an honest seat replays a given attestation, if each has the least stake that a seat may."""
        return float(1 - (1 - self.spot_checks) ** ((1 - self.colluding) * self.verifiers))

    @property
    def capture_chance(self) -> float:
        return sum(map(self.ticket_chance, range(MAJORITY, TICKETS + 1)))

    def ticket_chance(self, tickets: int) -> float:
        return math.comb(TICKETS, tickets) * self.colluding**tickets * (1 - self.colluding) ** (TICKETS - tickets)

    def draw_chances(self, false_segments: int, is_first: bool = True, is_full: bool = False) -> dict[GameEvent, float]:
        audited, sampled = self.audit_rate if is_first else 1, self.segments if is_full else self.sampled
        miss = math.comb(self.segments - false_segments, sampled) / math.comb(self.segments, sampled)
        own, honest = audited * self.colluding, audited * (1 - self.colluding)
        return {
            GameEvent.SPARED: 1 - audited,
            GameEvent.HONEST_HIT: honest * (1 - miss),
            GameEvent.HONEST_MISS: honest * miss,
            GameEvent.OWN_HIT: own * (1 - miss),
            GameEvent.OWN_MISS: own * miss,
        }


class Branch(NamedTuple):
    path: tuple[GameEvent, ...]
    chance: float
    tokens: float


@dataclass(frozen=True)
class OutcomeTree:
    value: float
    """The tokens that it wins on average."""
    tokens: float = 0
    children: tuple[tuple[GameEvent, float, "OutcomeTree"], ...] = ()

    def branches(self) -> Iterator[Branch]:
        if not self.children:
            yield Branch((), 1, self.tokens)
        for event, chance, rest in self.children:
            for each in rest.branches():
                yield Branch((event, *each.path), chance * each.chance, self.tokens + each.tokens)


def _end(tokens: float) -> OutcomeTree:
    return OutcomeTree(tokens, tokens)


def _fork(*children: tuple[GameEvent, float, OutcomeTree], tokens: float = 0) -> OutcomeTree:
    possible = tuple(child for child in children if child[1] > 0)
    return OutcomeTree(tokens + sum(chance * rest.value for _, chance, rest in possible), tokens, possible)


def _move(event: GameEvent, rest: OutcomeTree, tokens: float = 0) -> OutcomeTree:
    return _fork((event, 1, rest), tokens=tokens)


def _best(*options: OutcomeTree) -> OutcomeTree:
    return max(options, key=lambda each: each.value)


class Opening(StrEnum):
    CLAIM = "claims"
    WITHHOLD = "claims and withholds"
    STAMP = "is drawn for a stranger's true claim"
    FRAME = "complains of a stranger's served claim"
    SELF_DROP = "withholds a true claim and complains of it"


@dataclass(frozen=True)
class Play:
    """One way to carry out a strategy, with the tree of what may follow."""

    opening: Opening
    false_segments: int
    work: float
    """What the coalition really computes, in tasks."""
    tree: OutcomeTree
    ballots: float = 0
    """The most that it could add by voting with an honest majority. No branch includes it."""

    def profit(self, setting: MarketSetting) -> float:
        return self.tree.value + self.ballots - self.work * setting.cost


def _claim(
    setting: MarketSetting,
    false_segments: int,
    *,
    confesses: bool = False,
    stalls: bool = False,
    withholds: bool = False,
) -> OutcomeTree:
    def convicted(stakes: int) -> OutcomeTree:
        return _confessed(setting, stakes) if confesses else _end(-stakes * setting.stake)

    def survived(fee: float = 0, is_stamped: bool = False) -> OutcomeTree:
        if not withholds:
            return _end(1 + fee)
        # A dropped claim is replayed in full, and then so is its attestation.
        dropped = _confessed(setting, 2) if is_stamped else _confessed(setting, 1, fee)
        return _hearing(setting, captured=_end(1 + fee + HEARING_REWARD), outvoted=dropped)

    @cache
    def draw(failures: int, expired: int) -> OutcomeTree:
        if failures == MAX_FAILURES:
            return survived()
        stamped = _spot_check(setting, convicted(2), survived(setting.fee, is_stamped=True))
        honest, own = [convicted(1)], [_move(GameEvent.STAMP, stamped)]
        if stalls and expired < setting.expiries:
            # A deposit is lost only once.
            expiry = _move(GameEvent.EXPIRE, draw(failures, expired + 1), 0 if expired else -DEPOSIT)
            honest, own = [*honest, expiry], [*own, expiry]
        if stalls:
            own += [_move(GameEvent.ABSENT, draw(failures + 1, expired), -FINE), _confessed(setting, 1, setting.fee)]
        outcomes = {
            GameEvent.SPARED: survived(),
            GameEvent.HONEST_HIT: _best(*honest),
            GameEvent.HONEST_MISS: survived(),
            GameEvent.OWN_HIT: _best(*own),
            # The solver hands its own verifier the witnesses, so a true attestation costs nothing.
            GameEvent.OWN_MISS: _move(GameEvent.ATTEST, survived(setting.fee)),
        }
        chances = setting.draw_chances(false_segments, is_first=not failures + expired, is_full=expired > 0)
        return _fork(*((event, chance, outcomes[event]) for event, chance in chances.items()))

    return draw(0, 0)


def _confessed(setting: MarketSetting, stakes: int, fee: float = 0) -> OutcomeTree:
    """A seed, a seal and a committee are all seen in time to be the first finder, who takes the whole bounty."""
    return _move(GameEvent.CONFESS, _end(fee + (BOUNTY_SHARE - 1) * stakes * setting.stake))


def _spot_check(setting: MarketSetting, checked: OutcomeTree, unchecked: OutcomeTree) -> OutcomeTree:
    return _fork(
        (GameEvent.CHECKED, setting.check_chance, checked),
        (GameEvent.UNCHECKED, 1 - setting.check_chance, unchecked),
    )


def _hearing(setting: MarketSetting, captured: OutcomeTree, outvoted: OutcomeTree) -> OutcomeTree:
    chance = setting.capture_chance
    return _fork((GameEvent.CAPTURED, chance, captured), (GameEvent.OUTVOTED, 1 - chance, outvoted))


def _ballots(setting: MarketSetting) -> float:
    return sum(setting.ticket_chance(each) * each / MAJORITY for each in range(MAJORITY)) * HEARING_REWARD


def _honest(setting: MarketSetting) -> list[Play]:
    return [Play(Opening.CLAIM, 0, 1, _claim(replace(setting, colluding=0), 0))]


def _own_audit(setting: MarketSetting) -> list[Play]:
    return [Play(Opening.CLAIM, 0, 1, _claim(setting, 0))]


def _skips(setting: MarketSetting, counts: range, **options: bool) -> list[Play]:
    opening = Opening.WITHHOLD if options.get("withholds") else Opening.CLAIM
    return [Play(opening, each, 1 - each / setting.segments, _claim(setting, each, **options)) for each in counts]


def _skip_some(setting: MarketSetting) -> list[Play]:
    return _skips(setting, range(1, setting.segments)) or [replace(_skip_all(setting)[0], work=1 / 2)]


def _skip_all(setting: MarketSetting) -> list[Play]:
    return _skips(setting, range(setting.segments, setting.segments + 1))


def _self_challenge(setting: MarketSetting, **options: bool) -> list[Play]:
    return _skips(setting, range(1, setting.segments + 1), confesses=True, **options)


def _withhold(setting: MarketSetting) -> list[Play]:
    return _self_challenge(setting, withholds=True)


def _collude(setting: MarketSetting) -> list[Play]:
    return [*_self_challenge(setting, stalls=True), *_self_challenge(setting, stalls=True, withholds=True)]


def _rubber_stamp(setting: MarketSetting) -> list[Play]:
    stamped = _spot_check(setting, _confessed(setting, 1), _end(setting.fee))
    return [Play(Opening.STAMP, 0, 0, _move(GameEvent.STAMP, stamped))]


def _copied(rewards: int) -> OutcomeTree:
    """A dropped claim's task is open again, and its result is known. What was built on it stands."""
    return _move(GameEvent.COPY, _end(1), rewards * HEARING_REWARD)


def _frame(setting: MarketSetting) -> list[Play]:
    return [Play(Opening.FRAME, 0, 0, _hearing(setting, _copied(2), _end(-DEPOSIT)), _ballots(setting))]


def _self_drop(setting: MarketSetting) -> list[Play]:
    hearing = _hearing(setting, _copied(2), _copied(1))
    tree = _fork(*hearing.children, tokens=setting.voidable - DEPOSIT)
    return [Play(Opening.SELF_DROP, 0, 1 + setting.voidable, tree, _ballots(setting))]


CHEATS: dict[str, Callable[[MarketSetting], list[Play]]] = {
    "skip some": _skip_some,
    "skip all": _skip_all,
    "rubber-stamp": _rubber_stamp,
    "withhold": _withhold,
    "self-challenge": _self_challenge,
    "collude": _collude,
    "frame": _frame,
    "self-drop": _self_drop,
}
STRATEGIES = {"honest": _honest, "honest, own audits": _own_audit, **CHEATS}


def best_play(strategy: str, setting: MarketSetting) -> Play:
    return max(STRATEGIES[strategy](setting), key=lambda each: each.profit(setting))


def profit(strategy: str, setting: MarketSetting) -> float:
    return best_play(strategy, setting).profit(setting)


def pays_from(cheat: str, setting: MarketSetting) -> float | None:
    """The least colluding share at which a cheat no longer loses, to half a percent. None if it always does."""

    def first(steps: range) -> int | None:
        pays = (each for each in steps if profit(cheat, replace(setting, colluding=each / _SHARE_STEPS)) >= 0)
        return next(pays, None)

    rough = first(range(0, _SHARE_STEPS + 1, _STRIDE))
    return rough and (first(range(rough - _STRIDE + 1, rough)) or rough) / _SHARE_STEPS
