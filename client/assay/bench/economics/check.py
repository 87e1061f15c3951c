"""Checks the model against the contracts: what each branch pays, and each chance within its sampling error."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from assay.bench.economics.chain_fixture import COLLUDING, ChainFixture
from assay.bench.economics.model import best_play
from assay.bench.economics.outcomes import LISTED_DEPTH, NOTHING, GameEvent
from assay.bench.economics.play import JobShape, Play
from assay.bench.economics.play_out import BranchRun, play_out
from assay.bench.economics.setting import MarketSetting
from assay.bench.economics.takings import Takings
from assay.bench.harness.in_process import STAKE, Node
from assay.devnet.local_network import Localnet
from assay_node.decision_inputs import View
from assay_node.risk_policy import Policy
from assay_verifier import verifier

MAX_ERRORS = 4
"""A count agrees with its chance if it is within this many standard errors."""
GAS_TOLERANCE = 0.1
"""Tokens must agree exactly, and gas within this share, as a call's gas depends on what was stored before it."""

_DELAY_TOLERANCE_S = 600

_Sample = Callable[[bytes], GameEvent | None]


class Case(NamedTuple):
    cheat: str
    setting: MarketSetting

    def playable(self) -> "Case":
        """The same, with every branch listed. The compensation is tried on one task more than it covers."""
        trivial = self.setting.trivial_tasks + 1 if self.cheat == "compensation" else 1
        return Case(self.cheat, replace(self.setting, depth=LISTED_DEPTH, trivial_tasks=trivial))


@dataclass(frozen=True)
class BranchCheck:
    cheat: str
    segments: int
    colluding: float
    false_segments: int
    path: tuple[GameEvent, ...]
    chance: float
    tokens: float
    gas: float
    delay_s: float
    """These three are the model's."""
    measured: Takings

    @property
    def agrees(self) -> bool:
        measured = self.measured
        return (
            math.isclose(self.tokens, measured.tokens)
            and math.isclose(self.gas, measured.gas, rel_tol=GAS_TOLERANCE)
            and (not self.delay_s or abs(self.delay_s - measured.delay_s) <= _DELAY_TOLERANCE_S)
        )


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


def check_branches(network: Localnet, folder: Path, cases: Iterable[Case]) -> Iterator[BranchCheck]:
    """Plays out every branch of each cheat's best play. A branch that two share is played once."""

    def job_of(pair: tuple[Case, Play]) -> tuple[int, JobShape]:
        return pair[0].setting.segments, pair[1].job

    for job, plays in groupby(sorted(((each, best_play(*each.playable())) for each in cases), key=job_of), job_of):
        seen: dict[tuple[int, bool, tuple[GameEvent, ...]], Takings] = {}
        with ChainFixture.open(network, folder, *job) as fixture:
            for (cheat, setting), play in plays:
                for path, chance, (tokens, gas, _, delay_s) in play.outcomes:
                    if (key := (play.false_segments, play.rides, path)) not in seen:
                        seen[key] = play_out(fixture, play, path)
                    sizes = setting.segments, setting.colluding, play.false_segments
                    yield BranchCheck(cheat, *sizes, path, chance, tokens, gas, delay_s, seen[key])


def frequencies(fixture: ChainFixture, samples: int) -> Iterator[Frequency]:
    """Each trial stops a play just before a chance, and tries it on seeds or secrets that are made from a counter."""
    setting = MarketSetting.shipped(fixture.segments, COLLUDING)

    def trial(
        name: str, path: list[GameEvent], chances: Mapping[GameEvent, float], sampler: Callable[[], _Sample]
    ) -> list[Frequency]:
        with fixture.undone():
            BranchRun(fixture, Play(NOTHING, NOTHING), path).play()
            sample = sampler()
            counts = Counter(sample(sha256(f"{name} {each}".encode()).digest()) for each in range(samples))
        return [_frequency(name, setting, event, counts[event], samples, chance) for event, chance in chances.items()]

    def draws() -> _Sample:
        attempt = fixture.market.job.latest[0]
        return lambda seed: fixture.draw_event(attempt, 1, seed)

    stamped = [GameEvent.STRANGER, GameEvent.OWN_MISS, GameEvent.STAMP]
    yield from trial("draw", [GameEvent.CLAIM], setting.draw_chances(1), draws)
    yield from trial("attestation", stamped, setting.check_chances(), lambda: _checks(fixture))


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
