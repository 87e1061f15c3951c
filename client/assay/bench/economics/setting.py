"""The market that a cheat faces: its amounts in prices of one task, its odds, and what compute and gas cost."""

import math
from dataclasses import dataclass

from assay.bench.economics.outcomes import GameEvent, Outcomes, mean
from assay.market.job_terms import AuditSettings
from assay.training.plans import stakes
from assay_node.risk_policy import Policy
from assay_protocol.contract_records import BASIS_POINTS

GAS_PER_PRICE = 10_000_000
"""A task's price buys this much gas, so the calls for a task with a lease and a round of its own take about 7%."""


@dataclass(frozen=True)
class MarketSetting:
    segments: int
    sampled: int
    audit_rate: float
    stake: float
    spot_checks: float
    verifiers: int
    colluding: float
    trivial_tasks: int
    """How many tasks a false result lets an accomplice claim with no work, once the cheat is caught."""
    cost: float = 1
    """What it costs the coalition to compute a whole task."""
    depth: int = 64
    """How many claims or attestations the coalition can put on one stake."""

    @staticmethod
    def shipped(segments: int, colluding: float, audit_settings: AuditSettings | None = None) -> "MarketSetting":
        audit_settings = audit_settings or AuditSettings()
        rate, sampled = audit_settings.audits(segments)
        stake, spot_checks = stakes.STAKE_PER_WORK, float(Policy().spot_checks)
        odds = segments, sampled, rate / BASIS_POINTS, stake, spot_checks, audit_settings.verifiers, colluding
        return MarketSetting(*odds, trivial_tasks=stake // 4)

    # These five are the contracts' own rules. The runs on chain fail if one of them is wrong.

    @property
    def fee(self) -> float:
        return self.sampled / self.segments

    @property
    def deposit(self) -> float:
        """It is also the fine for an absence."""
        return max(1 / 4, self.stake / 128)

    @property
    def bounty(self) -> float:
        return self.stake / 4

    @property
    def compensation(self) -> float:
        return self.stake / 4

    @property
    def bond(self) -> float:
        return 2 * max(self.stake / 8, 1)

    @property
    def has_majority(self) -> bool:
        return self.colluding > 1 / 2

    def shields_attester(self, false_segments: int) -> bool:
        """Whether a false segment may come before the sample's. A spot check then convicts only the solver, as it has
        no true state from which to dispute the attestation. The model grants the coalition that luck."""
        return false_segments > 1 and self.sampled < self.segments

    def check_chances(self) -> dict[GameEvent, float]:
        """Whether an honest seat replays a given attestation, if all the job's seats weigh the same."""
        unchecked = float((1 - self.spot_checks) ** ((1 - self.colluding) * self.verifiers))
        return {GameEvent.CHECKED: 1 - unchecked, GameEvent.UNCHECKED: unchecked}

    def draw_chances(self, false_segments: int = 0) -> dict[GameEvent, float]:
        miss = math.comb(self.segments - false_segments, self.sampled) / math.comb(self.segments, self.sampled)
        own, honest = self.audit_rate * self.colluding, self.audit_rate * (1 - self.colluding)
        return {
            GameEvent.SPARED: 1 - self.audit_rate,
            GameEvent.HONEST_HIT: honest * (1 - miss),
            GameEvent.HONEST_MISS: honest * miss,
            GameEvent.OWN_HIT: own * (1 - miss),
            GameEvent.OWN_MISS: own * miss,
        }

    def worth(self, outcomes: Outcomes) -> float:
        """The coalition's mean profit, after its gas and its compute."""
        tokens, gas, work, _ = mean(outcomes)
        return tokens - gas / GAS_PER_PRICE - work * self.cost
