"""Checks the model against the contracts: each branch's payoff exactly, and each chance within its sampling error."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256

from assay.bench.economics.chain_fixture import COLLUDING, VERIFIERS, ChainFixture
from assay.bench.economics.model import GameEvent, MarketSetting, Opening, Play, best_play
from assay.bench.economics.play_out import BranchRun, play_out
from assay.bench.harness.in_process import STAKE, Node
from assay.market.job_terms import AuditSettings
from assay_node.decision_inputs import View
from assay_node.risk_policy import Policy
from assay_verifier import verifier

MAX_ERRORS = 4
"""A count agrees with its chance if it is within this many standard errors."""

_Sample = Callable[[bytes], GameEvent]


@dataclass(frozen=True)
class Payoff:
    strategy: str
    segments: int
    false_segments: int
    voidable: float
    opening: Opening
    path: tuple[GameEvent, ...]
    modelled: float
    measured: float
    agrees: bool


@dataclass(frozen=True)
class Frequency:
    trial: str
    segments: int
    event: GameEvent
    samples: int
    modelled: float
    measured: float
    standard_error: float
    agrees: bool


def setting_of(fixture: ChainFixture) -> MarketSetting:
    first, *followers = fixture.market.plan.tasks
    return replace(
        MarketSetting.shipped(first.segments, COLLUDING, AuditSettings(verifiers=VERIFIERS)), voidable=len(followers)
    )


def payoffs(fixture: ChainFixture, strategies: Iterable[str], setting: MarketSetting | None = None) -> Iterator[Payoff]:
    """Plays out every branch of each strategy's best play. A branch that two share is played once."""
    setting, seen = setting or setting_of(fixture), set()
    for strategy in strategies:
        play = best_play(strategy, setting)
        for path, _, tokens in play.tree.branches():
            if (play.opening, play.false_segments, path) not in seen:
                seen.add((play.opening, play.false_segments, path))
                measured, sizes = (
                    play_out(fixture, play, path),
                    (setting.segments, play.false_segments, setting.voidable),
                )
                yield Payoff(strategy, *sizes, play.opening, path, tokens, measured, math.isclose(tokens, measured))


def frequencies(fixture: ChainFixture, samples: int) -> Iterator[Frequency]:
    """Each trial stops a play just before a chance, and tries it on block hashes or secrets from a fixed seed."""
    setting = setting_of(fixture)
    one_false = replace(best_play("honest", setting), false_segments=1)
    stamp, frame = best_play("rubber-stamp", setting), best_play("frame", setting)

    def trial(
        name: str,
        play: Play,
        path: list[GameEvent],
        chances: Mapping[GameEvent, float],
        sampler: Callable[[], _Sample],
    ) -> list[Frequency]:
        with fixture.undone():
            BranchRun(fixture, play, path).play()
            sample = sampler()
            counts = Counter(sample(sha256(f"{name} {each}".encode()).digest()) for each in range(samples))
        return [_frequency(name, setting, event, counts[event], samples, chance) for event, chance in chances.items()]

    def draws() -> _Sample:
        attempt = fixture.attempt
        return lambda seed: fixture.draw_event(attempt, 1, seed)

    def committees() -> _Sample:
        attempt = fixture.attempt
        return lambda seed: fixture.committee_event(attempt, seed)

    after_absence = [GameEvent.OWN_HIT, GameEvent.ABSENT]
    after_expiry = [GameEvent.HONEST_HIT, GameEvent.EXPIRE]
    yield from trial("first draw", one_false, [], setting.draw_chances(1), draws)
    yield from trial("after an absence", one_false, after_absence, setting.draw_chances(1, is_first=False), draws)
    yield from trial("after an expiry", one_false, after_expiry, setting.draw_chances(1, False, is_full=True), draws)
    yield from trial("hearing", frame, [], {GameEvent.CAPTURED: setting.capture_chance}, committees)
    yield from trial(
        "attestation", stamp, [GameEvent.STAMP], {GameEvent.CHECKED: setting.check_chance}, lambda: _checks(fixture)
    )


def _checks(fixture: ChainFixture) -> _Sample:
    """Samples whether an honest seat with the shipped policy would move against the attestation."""
    state, referees = fixture.market.state, {fixture.market.terms.referee}

    def seals(node: Node, secret: bytes) -> bool:
        view = View(state, node.address, node.address, referees, Policy(), node.workers, lambda: STAKE, secret)
        return any(call.function == "seal" for call in verifier.decide(view))

    def sample(seed: bytes) -> GameEvent:
        is_checked = any(seals(node, seed + bytes([number])) for number, node in enumerate(fixture.verifiers))
        return GameEvent.CHECKED if is_checked else GameEvent.UNCHECKED

    return sample


def _frequency(
    trial: str, setting: MarketSetting, event: GameEvent, count: int, samples: int, chance: float
) -> Frequency:
    error = math.sqrt(chance * (1 - chance) / samples)
    agrees = abs(count / samples - chance) <= MAX_ERRORS * error
    return Frequency(trial, setting.segments, event, samples, chance, count / samples, error, agrees)
