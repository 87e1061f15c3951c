"""Works out what a job would cost, and what it would ask of the network."""

import math
from collections import defaultdict
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from assay.config.method_defaults import METHODS
from assay.market import job_terms
from assay.market.federation.lane_status import LaneSummary, lanes_on
from assay.market.network_view import MarketConditions
from assay.market.shares.terms import ShareTerms
from assay.training.methods.cost_forecast import HOME_MBIT, ForecastInputs
from assay.training.methods.recommendation import GAS_SHARE, Advice, advise
from assay.training.plans.plan_builder import Output
from assay.util.amounts import TOKEN, as_amount, round_tokens
from assay.util.validation import Amount
from assay_engine.encoding import encode_program
from assay_engine.validation import signature_bytes
from assay_protocol.contract_records import BASIS_POINTS
from assay_protocol.market_rules import costs_of
from assay_protocol.plan import Origin
from assay_protocol.pricing import AUDIT_GAS, SEAT_GAS, solver_gas, units_of

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

POST_GAS = 400_000
BUILDER_GAS = POST_GAS + 250_000
"""The post, with the approval and the announcement before it, and a cancellation or a withdrawal after it."""


@dataclass(frozen=True)
class Quote:
    price: Amount
    """The job file's price for each unit of work."""
    suggested_price: Amount | None
    """The median of recent leases, or what covers gas well if that is more."""
    recent_leases: int
    tasks: int
    work: int
    pay: Amount
    audit_fees: Amount
    """What audits cost on average."""
    keeping: Amount
    """The most that keepers are paid, to hold the model for `payment.keep_days`."""
    total: Amount
    escrow: Amount
    """What `submit` takes. All but the total comes back."""
    gas: int
    """The most gas that the builder's own transactions use."""
    gas_coins: Amount | None
    task_gas: int
    """What solvers spend for each training task, out of its pay. Merges pay too little for their own."""
    cost_multiple: float
    """The total with the builder's gas, over the training steps alone at the same price."""
    task_audit_chance: float
    """The chance that a drawn verifier audits a training task, and so catches one that was faked throughout."""
    step_audit_chance: float
    """The chance that it replays any one step."""
    verifiers: int
    guardian: str | None
    """The account that could halt the job."""
    shares: ShareTerms | None
    """What is paid in shares is no part of the pay or the total."""
    is_private: bool
    lanes: list[LaneSummary]
    """Empty unless the job is federated."""
    stake: Amount
    """The most that one task locks, and so the least that a verifier's seat must hold."""
    upload_bytes: int
    """What each node fetches from the builder, at most."""
    traffic_bytes: int
    """What tasks pass to later tasks, each value counted once."""
    update_bytes: int
    """The part of that which lanes publish for each other."""
    download_bytes: int
    memory_bytes: int
    """The memory that a solver or a verifier needs."""
    advice: Advice | None
    """The best method for the same lanes and steps in all. A split model and a federated job have none."""
    warnings: list[str]


def quote_for(prepared: "PreparedJob", conditions: MarketConditions, link_mbit: float | None = None) -> Quote:
    compiled, plan, plan_builder = prepared.compiled, prepared.plan, prepared.compiled.plan_builder
    tasks = compiled.outcome.lanes.tasks
    rate, lane, gas_price = compiled.job.payment.rate, plan.tasks[0], conditions.gas_price
    odds = audit_rate, audit_segments = prepared.audit_settings.audits(max(task.segments for task in plan.tasks))
    pay, fees = costs_of(plan.tasks, rate, audit_segments, equity := compiled.job.payment.equity_points)
    expected_fees, keep_pay = fees * audit_rate // BASIS_POINTS, prepared.keep_pay(gas_price)
    total = pay + expected_fees + keep_pay
    training = rate * sum(compiled.plan.tasks[each].work for each in tasks)
    task_gas = sum(solver_gas(len(task.inputs), audit_rate) for task in plan.tasks) // len(tasks)
    suggested = max(conditions.going_rate or 0, _rate_to_cover_gas(prepared, task_gas, gas_price))
    passed = {(each.source, each.output) for task in plan.tasks for each in task.inputs if each.origin is Origin.OUTPUT}
    files_bytes = sum(map(len, prepared.package.files.values()))
    return Quote(
        price=as_amount(rate),
        suggested_price=as_amount(suggested) if suggested else None,
        recent_leases=conditions.leases,
        tasks=len(plan.tasks),
        work=plan.work,
        pay=as_amount(pay),
        audit_fees=as_amount(expected_fees),
        keeping=as_amount(keep_pay),
        total=as_amount(total),
        escrow=as_amount(job_terms.escrow_for(plan.counted, rate, *odds, equity) + keep_pay),
        gas=BUILDER_GAS,
        gas_coins=None if conditions.fee_wei is None else as_amount(BUILDER_GAS * conditions.fee_wei),
        task_gas=task_gas,
        cost_multiple=float((total + BUILDER_GAS * gas_price) / training),
        task_audit_chance=audit_rate / BASIS_POINTS,
        step_audit_chance=audit_rate / BASIS_POINTS * min(audit_segments / lane.segments, 1),
        verifiers=prepared.audit_settings.verifiers,
        guardian=compiled.job.halting.guardian,
        shares=ShareTerms.asked(compiled.job.payment),
        is_private=prepared.access.is_private,
        lanes=lanes_on(prepared.access.cards),
        stake=as_amount(rate * plan.peak.exposure),
        upload_bytes=sum(array.nbytes for bundle in plan_builder.constants.values() for array in bundle)
        + sum(len(encode_program(each)) for each in plan_builder.programs.values()),
        traffic_bytes=signature_bytes(tuple(plan_builder.specs_of(Output(*each)) for each in passed)),
        update_bytes=compiled.update_bytes,
        download_bytes=prepared.manifest.weights_bytes + files_bytes,
        memory_bytes=prepared.manifest.memory_bytes,
        advice=_advice(prepared, gas_price / rate, link_mbit or max(plan_builder.hardware.bandwidth, HOME_MBIT)),
        warnings=[*prepared.data.warnings, *_warnings(prepared, conditions, task_gas, suggested)],
    )


def _advice(prepared: "PreparedJob", gas_in_work: Fraction, link_mbit: float) -> Advice | None:
    lanes, training = prepared.compiled.outcome.lanes, prepared.compiled.job.training
    if METHODS[training.method].splits or prepared.access.cards:
        return None
    step_work = units_of([(lanes.recipe.stages[1][0], training.accumulation)])
    setting = ForecastInputs(sum(spec.count for spec in lanes.weight_specs), step_work, link_mbit)
    return advise(setting, training.lanes, training.rounds * training.steps, float(gas_in_work))


def _task_work(prepared: "PreparedJob") -> int:
    """Returns a training task's work. In a pipeline it is the mean in the cheapest stage, as each needs a solver."""
    plan, stages = prepared.plan, defaultdict[int, list[int]](list)
    for task in prepared.compiled.outcome.lanes.tasks if plan.is_pipeline else [0]:
        stages[plan.pipeline_stages[task]].append(plan.tasks[task].work)
    return min(sum(each) // len(each) for each in stages.values())


def _seat_gas(prepared: "PreparedJob") -> Fraction:
    """Returns a verifier's gas for each unit of work that it is paid to replay."""
    tasks, audit_settings = prepared.plan.tasks, prepared.audit_settings
    audit_rate, audit_segments = audit_settings.audits(max(task.segments for task in tasks))
    share = Fraction(audit_rate, BASIS_POINTS * audit_settings.verifiers)
    _, fees = costs_of(tasks, TOKEN, audit_segments)
    return (SEAT_GAS + share * len(tasks) * AUDIT_GAS) / (share * Fraction(fees, TOKEN))


def _rate_to_cover_gas(prepared: "PreparedJob", task_gas: int, gas_price: Fraction) -> int:
    """Returns the price at which gas is a small share of pay, rounded up to two figures."""
    least = math.ceil(
        max(Fraction(task_gas, _task_work(prepared)), _seat_gas(prepared)) * gas_price / Fraction(GAS_SHARE)
    )
    unit = 10 ** max(len(str(least)) - 2, 0)
    return int(-(-least // unit) * unit)


def _warnings(prepared: "PreparedJob", conditions: MarketConditions, task_gas: int, suggested: int) -> list[str]:
    rate, gas_price, symbol = prepared.compiled.job.payment.rate, conditions.gas_price, conditions.symbol
    pay, cost = rate * _task_work(prepared), math.ceil(task_gas * gas_price)
    remedy = f"Set payment.price to {round_tokens(suggested)}"
    warnings = []
    if cost >= pay:
        warnings.append(
            f"Gas would exceed a task's pay: {round_tokens(cost, symbol)} against {round_tokens(pay, symbol)}, so no "
            f"solver would take one. {remedy}, or use fewer, longer rounds"
        )
    if _seat_gas(prepared) * gas_price >= rate:
        warnings.append(
            f"Gas would exceed a verifier's fees, so none would take a seat. {remedy}, or raise verification.share"
        )
    if rate < (conditions.going_rate or 0):
        warnings.append("The price is under that of recent leases, so solvers may pass it over")
    if not gas_price:
        warnings.append("Gas is not set against pay, as that needs a chain and --token-price")
    return warnings
