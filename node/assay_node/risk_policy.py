"""Decides which jobs a node will risk its stake in. Anyone can post a job, so none is taken on trust."""

from dataclasses import dataclass, field
from fractions import Fraction

from assay_node.private_job_trust import Trust
from assay_node.profitability import ShareValues
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, NOBODY, Job, JobTerms
from assay_protocol.hardware import Hardware
from assay_protocol.market_rules import bond_for, counted_costs
from assay_protocol.plan import MAX_PERIOD_S, Plan
from assay_protocol.task import Task

_DAY_S = 24 * 3600
# So a builder must escrow something like the stake that it would tie up.
_MAX_STAKE_PER_PAY = 100

LEAST_STAKE_PER_WORK = 4
"""A quarter of a seized stake pays for reruns, and any task's fall may undo its plan's largest."""
MARGIN_S = 600
"""What a deadline must leave beyond the work itself, for fetching, publishing and being mined."""
OUTAGE_S = 3600
"""What a deadline must leave beyond that, so that a chain that stops for this long costs nobody anything."""
MAX_MISSES = 3
"""A node leaves a job in which it has lost this many deposits, or missed this many audits."""


@dataclass(frozen=True)
class Policy:
    least_rate: int = 1
    longest_window_s: int = 7 * _DAY_S
    """A claim's stake is locked for its challenge window, and for its audit and its disputes."""
    longest_job_s: int = 90 * _DAY_S
    """A seat is locked until its job ends."""
    gates: frozenset[Address] = frozenset({NOBODY})
    """A gate is a stranger's code. It can keep honest verifiers out, or pass in simulation and fail when mined."""
    trust: Trust = field(default_factory=Trust)
    """Whose private jobs it takes."""
    share_values: ShareValues = field(default_factory=dict)
    """A solver takes pay in shares only where this gives them a value."""
    greatest_share: Fraction = Fraction(1, 2)
    """The largest share of the node's stake for one job's seat and attestations, or for one lease."""
    spot_checks: Fraction = Fraction(1, 12)
    """The share of other verifiers' attestations that a verifier replays, unpaid but for the bounty."""
    watched_share: Fraction = Fraction(1)
    """The share of claims and of attestations that a whistleblower replays."""
    away_s: int = 0
    """The longest that the machine may be off."""
    stage: int | None = None
    """The one stage of pipelines that a solver takes, from 1."""
    speculates: bool = False
    """Whether a solver starts its lane's next task before the lease is mined."""
    skips_leases: bool = False
    """Whether a solver claims its lane's next task, and merges, with no lease."""

    def objection(self, job: Job) -> str | None:
        """Returns any reason to stay out of the job.

        Solvers apply the verifiers' tests, as a job that honest verifiers refuse has only its builder's seats.
        """
        terms = job.terms
        if job.funded == 0:
            return "it has no funds"
        if terms.rate < self.least_rate:
            return "its price is under the minimum"
        if terms.window_s < 2 * OUTAGE_S:
            return "its window would not outlast a stop of the chain"
        if job.privacy is None and terms.gate not in self.gates:
            return "it has a gate"
        if terms.equity > 0 and job.shares is None:
            return "its shares have not been opened"
        window_s = max(terms.window_s, terms.clock_s, terms.audit_time_s)
        if window_s > self.longest_window_s or terms.deadline - job.posted_at > self.longest_job_s:
            return "it would lock stake for too long"
        return "its results are to be kept for over a year" if terms.keep_s > MAX_PERIOD_S else None

    def objection_to_plan(self, job: Job, plan: Plan) -> str | None:
        terms, pay = job.terms, job.terms.rate * plan.work
        # A stalled checkpoint can cost as long as replaying up to it, and then that replay is still to do.
        audit_s = 2 * Hardware(terms.speed).paced.compute_s(plan.peak.work) + MARGIN_S + OUTAGE_S + self.away_s
        if job.funded < _least_escrow(job, plan):
            return "its escrow does not cover its plan"
        if max(terms.verifier_stake, terms.rate * plan.peak.exposure) > _MAX_STAKE_PER_PAY * pay:
            return "it asks for too much stake for its pay"
        if plan.least_exposure < LEAST_STAKE_PER_WORK * plan.peak.work:
            return "a cheat's stake would not pay for its largest task to be done again"
        if plan.peak.duration_s > self.longest_window_s:
            return "its leases last too long"
        return "an audit might not be done in time" if audit_s >= terms.audit_time_s else None

    def can_lease(self, job: Job, task: Task, stake: int) -> bool:
        return task.exposure * job.terms.rate <= stake * self.greatest_share

    def can_audit(self, job: Job, plan: Plan, stake: int, committed: int) -> bool:
        """Whether a seat could be honoured, beside the stake that is committed to other seats."""
        return seat_commitment(job.terms, plan) <= min(int(stake * self.greatest_share), stake - committed)


def _least_escrow(job: Job, plan: Plan) -> int:
    terms = job.terms
    if not terms.equity:
        # Attempts from before a raise cost less than their work would now.
        return terms.rate * (plan.work - job.placed_work) + job.placed_price
    # It may pay no tokens for work at all, and must still pay for the audits that its seats are locked for.
    pay, fees = counted_costs(plan.counted, terms.rate, terms.audit_segments, terms.equity)
    return pay + fees * terms.audit_rate // BASIS_POINTS


def is_barred(job: Job, solver: Address, task: int) -> bool:
    """Whether the solver has failed too often in the job. The contracts would let it fail again, at a higher cost."""
    forfeits = [each for owner, each in job.forfeits if owner == solver]
    return solver in job.convicted or forfeits.count(task) > 1 or len(forfeits) >= MAX_MISSES


def seat_commitment(terms: JobTerms, plan: Plan) -> int:
    """Returns the stake that a seat may need: its own, a challenger's bond, and the collateral of its attestations."""
    stake = terms.rate * plan.peak.exposure
    return terms.verifier_stake + bond_for(terms, terms.rate * plan.peak.work, stake) + stake
