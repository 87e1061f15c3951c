"""Decides whether work pays for the gas that it takes, and values pay that comes in shares of the model."""

from collections.abc import Mapping
from fractions import Fraction
from itertools import islice

from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, Job
from assay_protocol.market_rules import counted_costs
from assay_protocol.plan import Plan, Task
from assay_protocol.pricing import AUDIT_GAS, DEFENCE_GAS, DISPUTE_GAS, SEAT_GAS, TASK_GAS, solver_gas

ShareValues = Mapping[int | Address | None, int]
"""The operator's value of a share, as an amount with 18 decimals: by job, by builder, or under None for the rest."""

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
        return pay - solver_gas(len(each.inputs), job.terms.audit_rate) * gas_price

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
