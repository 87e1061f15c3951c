"""The model against the contracts: each branch's payoff exactly, and each chance within its sampling error."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256

from assay.bench.economics.chain_fixture import COLLUDING, VERIFIERS, ChainFixture
from assay.bench.economics.model import ChanceEvent, MarketSetting, Opening, Strategy, best_play
from assay.bench.economics.play_out import Episode, act_out
from assay.bench.harness.in_process import STAKE, Node
from assay.market.job_terms import AuditSettings
from assay_node.decision_inputs import View
from assay_node.risk_policy import Policy
from assay_verifier import verifier

MAX_ERRORS = 4
"""A count agrees with its chance if it is within this many standard errors."""

_Sample = Callable[[bytes], ChanceEvent]


@dataclass(frozen=True)
class Payoff:
    strategy: str
    segments: int
    false_segments: int
    voidable: float
    opening: Opening
    path: tuple[ChanceEvent, ...]
    modelled: float
    measured: float
    agrees: bool


@dataclass(frozen=True)
class Frequency:
    trial: str
    segments: int
    event: ChanceEvent
    samples: int
    modelled: float
    measured: float
    standard_error: float
    agrees: bool


def setting_of(arena: ChainFixture) -> MarketSetting:
    first, *followers = arena.market.plan.tasks
    return replace(
        MarketSetting.shipped(first.segments, COLLUDING, AuditSettings(verifiers=VERIFIERS)), voidable=len(followers)
    )


def payoffs(arena: ChainFixture, strategies: Iterable[str], setting: MarketSetting | None = None) -> Iterator[Payoff]:
    """Acts out every branch of each strategy's best play. A branch that two have is acted once."""
    setting, seen = setting or setting_of(arena), set()
    for strategy in strategies:
        play = best_play(strategy, setting)
        for path, _, tokens in play.tree.branches():
            if (play.opening, play.false_segments, path) not in seen:
                seen.add((play.opening, play.false_segments, path))
                measured, sizes = act_out(arena, play, path), (setting.segments, play.false_segments, setting.voidable)
                yield Payoff(strategy, *sizes, play.opening, path, tokens, measured, math.isclose(tokens, measured))


def frequencies(arena: ChainFixture, samples: int) -> Iterator[Frequency]:
    """Each trial stops a play just before a chance, and tries it on block hashes or secrets from a fixed seed."""
    setting = setting_of(arena)
    one_false = replace(best_play("honest", setting), false_segments=1)
    stamp, frame = best_play("rubber-stamp", setting), best_play("frame", setting)

    def trial(
        name: str,
        play: Strategy,
        path: list[ChanceEvent],
        chances: Mapping[ChanceEvent, float],
        sampler: Callable[[], _Sample],
    ) -> list[Frequency]:
        with arena.undone():
            Episode(arena, play, path).act()
            sample = sampler()
            counts = Counter(sample(sha256(f"{name} {each}".encode()).digest()) for each in range(samples))
        return [_frequency(name, setting, event, counts[event], samples, chance) for event, chance in chances.items()]

    def draws() -> _Sample:
        attempt = arena.attempt
        return lambda seed: arena.draw_event(attempt, 1, seed)

    def committees() -> _Sample:
        attempt = arena.attempt
        return lambda seed: arena.committee_event(attempt, seed)

    after_absence, after_expiry = (
        [ChanceEvent.OWN_HIT, ChanceEvent.ABSENT],
        [ChanceEvent.HONEST_HIT, ChanceEvent.EXPIRE],
    )
    yield from trial("first draw", one_false, [], setting.draw_chances(1), draws)
    yield from trial("after an absence", one_false, after_absence, setting.draw_chances(1, is_first=False), draws)
    yield from trial("after an expiry", one_false, after_expiry, setting.draw_chances(1, False, is_full=True), draws)
    yield from trial("hearing", frame, [], {ChanceEvent.CAPTURED: setting.capture_chance}, committees)
    yield from trial(
        "attestation", stamp, [ChanceEvent.STAMP], {ChanceEvent.CHECKED: setting.check_chance}, lambda: _checks(arena)
    )


def _checks(arena: ChainFixture) -> _Sample:
    """Whether an honest seat with the shipped policy would move against the attestation."""
    state, referees = arena.market.state, {arena.market.terms.referee}

    def seals(node: Node, secret: bytes) -> bool:
        view = View(state, node.address, node.address, referees, Policy(), node.workers, lambda: STAKE, secret)
        return any(call.function == "seal" for call in verifier.decide(view))

    def sample(seed: bytes) -> ChanceEvent:
        is_checked = any(seals(node, seed + bytes([number])) for number, node in enumerate(arena.verifiers))
        return ChanceEvent.CHECKED if is_checked else ChanceEvent.UNCHECKED

    return sample


def _frequency(
    trial: str, setting: MarketSetting, event: ChanceEvent, count: int, samples: int, chance: float
) -> Frequency:
    error = math.sqrt(chance * (1 - chance) / samples)
    agrees = abs(count / samples - chance) <= MAX_ERRORS * error
    return Frequency(trial, setting.segments, event, samples, chance, count / samples, error, agrees)
