"""Whether work pays for the gas that it takes."""

from fractions import Fraction

from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, Job
from assay_protocol.market_rules import costs_of
from assay_protocol.plan import Plan, Task
from assay_protocol.pricing import AUDIT_GAS, DISPUTE_GAS, SEAT_GAS, TASK_GAS, solver_gas

UNPAID = "it does not pay after gas"


def escrow_pays(job: Job, gas_price: Fraction) -> bool:
    """It needs no plan, so a job that holds next to nothing is never even fetched."""
    return job.funded > job.terms.tasks * TASK_GAS * gas_price


def lease_pays(
    job: Job, plan: Plan, task: Task, solver: Address, gas_price: Fraction, worth: Fraction | None = None
) -> bool:
    """A cheap merge is taken at a loss only from what the job has already paid, as its lanes wait for it.

    A unit of work is `worth` its price, unless that is given.
    """

    def profit(each: Task) -> Fraction:
        pay = (job.terms.rate if worth is None else worth) * each.work
        return pay - solver_gas(len(each.inputs), job.terms.audit_rate) * gas_price

    if not gas_price or profit(task) > 0:
        return True
    done = [plan.tasks[index] for index, each in job.latest.items() if each.solver == solver and each.stands]
    # A newcomer may have to open a stage with its cheap update. It gives such credit once, as the rest may never come.
    promised = [heir] if not done and plan.is_pipeline and (heir := plan.heirs.get(task.index)) else []
    return sum(map(profit, [*done, task, *promised])) > 0


def seat_pays(job: Job, plan: Plan, gas_price: Fraction) -> bool:
    """On average, with as many other seats as there are now, or as the job asks for."""
    if not gas_price:
        return True
    terms = job.terms
    left = [task for task in plan.tasks if task.index not in job.latest or not job.latest[task.index].stands]
    _, fees = costs_of(left, terms.rate, terms.audit_segments)
    share = Fraction(terms.audit_rate, BASIS_POINTS * max(terms.min_verifiers, job.active_seats + 1))
    return share * (fees - len(left) * AUDIT_GAS * gas_price) > SEAT_GAS * gas_price


def bounty_pays(job: Job, plan: Plan, gas_price: Fraction) -> bool:
    """A finder gets an eighth of the stake at least, and makes half of a dispute's moves."""
    return job.terms.rate * plan.peak.exposure // 8 >= DISPUTE_GAS // 2 * gas_price
