"""Which jobs a node will put its stake into. Anyone can post a job, so none is taken on trust."""

from dataclasses import dataclass
from fractions import Fraction

from assay_protocol.plan import Plan
from assay_protocol.pricing import LEAST_UNITS_PER_SECOND
from assay_protocol.records import Job

_DAY_S = 24 * 3600

MARGIN_S = 600
"""What a deadline must leave beyond the work itself, for fetching, publishing and being mined."""


@dataclass(frozen=True)
class Purse:
    stake: int
    """Free and locked."""
    tokens: int


@dataclass(frozen=True)
class Policy:
    least_rate: int = 1
    longest_window_s: int = 7 * _DAY_S
    """A claim's stake is locked for its challenge window, and for its audit and its disputes."""
    longest_job_s: int = 90 * _DAY_S
    """A seat is locked until its job ends."""
    greatest_share: Fraction = Fraction(1, 2)
    """Of the node's stake, for one job's seat and attestations, or for one lease."""

    def accepts(self, job: Job) -> bool:
        terms = job.terms
        periods = terms.window_s, terms.clock_s, terms.audit_time_s
        return job.funded > 0 and terms.rate >= self.least_rate and max(periods) <= self.longest_window_s

    def can_audit(self, job: Job, plan: Plan, purse: Purse, committed: int) -> bool:
        """Whether a seat could be honoured in the worst case, beside the stake that is committed to other seats."""
        terms, heaviest = job.terms, max(task.work for task in plan.tasks)
        return (
            job.funded >= terms.rate * sum(task.work for task in plan.tasks)
            and terms.deadline - job.posted_at <= self.longest_job_s
            # Withheld checkpoints can make any audit a replay of its whole task.
            and heaviest / LEAST_UNITS_PER_SECOND + MARGIN_S <= terms.audit_time_s
            and 2 * (terms.bond + terms.rate * heaviest) <= purse.tokens
            and seat_commitment(job, plan) <= min(int(purse.stake * self.greatest_share), purse.stake - committed)
        )


def seat_commitment(job: Job, plan: Plan) -> int:
    """The seat, and an attestation on every task at once."""
    return job.terms.verifier_stake + job.terms.rate * sum(task.exposure for task in plan.tasks)
