"""Decides whether work pays for the gas that it takes, and values pay that comes in shares of the model."""

from collections.abc import Mapping
from fractions import Fraction
from itertools import islice

from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, NOBODY, Job, JobTerms
from assay_protocol.hardware import Hardware
from assay_protocol.market_rules import counted_costs
from assay_protocol.plan import Plan
from assay_protocol.pricing import AUDIT_GAS, DEFENCE_GAS, DISPUTE_GAS, SEAT_GAS, TASK_GAS, solver_gas
from assay_protocol.task import Task

ShareValues = Mapping[int | Address | None, int]
"""The operator's value of a share, as an amount with 18 decimals: by job, by builder, or under None for the rest."""

CHEAP_SHARE = 1 / 4
"""A solver replays a task's parents before it builds on them, if that costs no more than this share of the task."""

UNPAID = "it does not pay after gas"
NO_VALUE = "it pays in shares, and --share-value gives them no value"


def unit_worth(job: Job, values: ShareValues) -> Fraction | None:
    """Returns the pay for a unit of work, in tokens and shares together, or None if shares are given no value."""
    rate, equity = job.terms.rate, Fraction(job.terms.equity, BASIS_POINTS)
    if not equity:
        return Fraction(rate)
    value = next((values[key] for key in (job.id, job.builder, None) if key in values), None)
    if value is None or job.shares is None:
        return None
    # Stakes are sized by the price, so they do not secure any pay above it.
    in_shares = min(value * (1 - Fraction(job.shares.founder, BASIS_POINTS)), Fraction(rate))
    return (1 - equity) * rate + equity * in_shares


def is_cheap(plan: Plan, task: Task) -> bool:
    """Whether it is a merge, or the like, which pays too little to steal."""
    return task.carrier is None and task.work <= plan.peak.work * CHEAP_SHARE


def is_leased(terms: JobTerms, plan: Plan, task: Task) -> bool:
    """Whether its first attempt takes a lease, if its lane stays with one solver."""
    return terms.gate != NOBODY or (task.carrier is None and not is_cheap(plan, task))


def task_gas(terms: JobTerms, plan: Plan, task: Task) -> int:
    """The claims that one lane makes in a draw period share its beacon round, even if the job has no other lane."""
    in_period = terms.draw_period_s * Hardware(terms.speed).paced.speed // max(plan.peak.work, 1)
    sharers = max(min(int(in_period), terms.tasks // 2), 1)
    return solver_gas(len(task.inputs), terms.audit_rate, is_leased(terms, plan, task), sharers)


def escrow_pays(job: Job, gas_price: Fraction) -> bool:
    """This needs no plan, so a job that holds next to nothing is never even fetched."""
    return job.funded > job.terms.tasks * TASK_GAS * gas_price


def lease_pays(
    job: Job, plan: Plan, task: Task, solver: Address, gas_price: Fraction, worth: Fraction | None = None
) -> bool:
    """Other lanes wait for a cheap merge, so it is taken at a loss if the job's last rounds have paid enough for that.

    A unit of work is `worth` its price, unless that is given.
    """

    def profit(each: Task) -> Fraction:
        pay = (job.terms.rate if worth is None else worth) * each.work
        return pay - task_gas(job.terms, plan, each) * gas_price

    if not gas_price or profit(task) > 0:
        return True
    recent = islice(reversed(job.latest.values()), len(plan.leaves))
    done = [plan.leaf_of(each.id.task) for each in recent if each.solver == solver and each.stands]
    # A newcomer may have to begin a stage with its cheap update. It accepts that loss once, as no more may follow.
    promised = [successor] if not done and plan.is_pipeline and (successor := plan.successors.get(task.index)) else []
    return sum(map(profit, [*done, task, *promised])) > 0


def seat_pays(job: Job, plan: Plan, gas_price: Fraction) -> bool:
    """Whether a seat pays on average, beside as many other seats as there are now, or as the job asks for."""
    if not gas_price:
        return True
    terms = job.terms
    mean_fee = Fraction(counted_costs(plan.counted, terms.rate, terms.audit_segments)[1], terms.tasks)
    share = Fraction(terms.audit_rate, BASIS_POINTS * max(terms.min_verifiers, job.active_seats + 1))
    return share * job.tasks_left * (mean_fee - AUDIT_GAS * gas_price) > SEAT_GAS * gas_price


def bounty_pays(job: Job, plan: Plan, gas_price: Fraction) -> bool:
    """A finder gets an eighth of the stake at least, and pays for its own moves and all that the defence may spend."""
    return job.terms.rate * plan.peak.exposure // 8 >= (DISPUTE_GAS + DEFENCE_GAS) * gas_price
