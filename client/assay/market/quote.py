"""Works out what a job would cost, how long it would take, and what it would ask of the network."""

import math
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from assay.config.method_defaults import METHODS
from assay.market import job_terms
from assay.market.federation.lane_status import LaneSummary, lanes_on
from assay.market.job_needs import NodeCounts, needs_of
from assay.market.network_view import MarketConditions
from assay.market.shares.terms import ShareTerms
from assay.training.methods.cost_forecast import HOME_MBIT, ForecastInputs
from assay.training.methods.recommendation import GAS_SHARE, Advice, advise
from assay.training.plans.plan_builder import Output
from assay.util.amounts import TOKEN, as_amount, round_tokens
from assay.util.units import show_period
from assay.util.validation import Amount
from assay_engine.encoding import encode_program
from assay_engine.validation import signature_bytes
from assay_node import profitability
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, JobTerms
from assay_protocol.market_rules import counted_costs
from assay_protocol.plan import Plan
from assay_protocol.pricing import AUDIT_GAS, SEAT_GAS, units_of
from assay_protocol.task import Task

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

POST_GAS = 400_000
BUILDER_GAS = POST_GAS + 250_000
"""The post, with the approval and the announcement before it, and a cancellation or a withdrawal after it."""
# Only a chain knows a private job's gate, and any gate makes every task take a lease.
_SOME_GATE = Address("0x" + "ff" * 20)


@dataclass(frozen=True)
class CostParts:
    """They add up to the total and the builder's gas."""

    training: Amount
    merging: Amount
    """The pay for every task that takes no training steps."""
    audits: Amount
    keeping: Amount
    gas: Amount
    """The builder's own, in tokens. It is zero where the price of gas is not known."""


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
    seconds: int
    """From the post to the last claim, on the able solvers if they have nothing else to do."""
    solver_speed: int
    """The units of work a second that `seconds` goes by. It is assumed if no able solver is known."""
    solver_stake: Amount
    """The most that one lane's solver has locked at once."""
    speed: int
    """The least that the job asks of a node, in units of work a second."""
    bandwidth: int
    """The same for its link, in Mbit/s."""
    nodes: NodeCounts | None
    """None with no network."""
    cost_parts: CostParts


def quote_for(prepared: "PreparedJob", conditions: MarketConditions, link_mbit: float | None = None) -> Quote:
    compiled, plan, plan_builder = prepared.compiled, prepared.plan, prepared.compiled.plan_builder
    payment, gas_price, trained = compiled.job.payment, conditions.gas_price, _training_leaves(prepared)
    terms = job_terms.draft_terms(plan_builder, plan, payment.rate, prepared.audit_settings, payment.keep_s)
    terms = terms._replace(gate=_SOME_GATE) if prepared.access.is_private else terms
    rate, audit_rate, audit_segments, equity = terms.rate, terms.audit_rate, terms.audit_segments, payment.equity_points
    pay, fees = counted_costs(plan.counted, rate, audit_segments, equity)
    training_pay, _ = counted_costs(trained, rate, audit_segments, equity)
    expected_fees, keep_pay = fees * audit_rate // BASIS_POINTS, prepared.keep_pay(gas_price)
    total, training = pay + expected_fees + keep_pay, rate * sum(leaf.work * count for leaf, count in trained)
    parts = training_pay, pay - training_pay, expected_fees, keep_pay, math.ceil(BUILDER_GAS * gas_price)
    all_gas = sum(count * profitability.task_gas(terms, plan, leaf) for leaf, count in plan.counted)
    task_gas = all_gas // sum(count for _, count in trained)
    suggested = max(conditions.going_rate or 0, _rate_to_cover_gas(prepared, terms, task_gas, gas_price))
    needs, files_bytes = needs_of(prepared, terms, conditions.nodes), sum(map(len, prepared.package.files.values()))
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
        escrow=as_amount(job_terms.escrow_for(plan.counted, rate, audit_rate, audit_segments, equity) + keep_pay),
        gas=BUILDER_GAS,
        gas_coins=None if conditions.fee_wei is None else as_amount(BUILDER_GAS * conditions.fee_wei),
        task_gas=task_gas,
        cost_multiple=float((total + BUILDER_GAS * gas_price) / training),
        task_audit_chance=audit_rate / BASIS_POINTS,
        step_audit_chance=audit_rate / BASIS_POINTS * min(audit_segments / plan.leaves[0].segments, 1),
        verifiers=prepared.audit_settings.verifiers,
        guardian=compiled.job.halting.guardian,
        shares=ShareTerms.asked(compiled.job.payment),
        is_private=prepared.access.is_private,
        lanes=lanes_on(prepared.access.cards),
        stake=as_amount(rate * plan.peak.exposure),
        upload_bytes=sum(array.nbytes for bundle in plan_builder.constants.values() for array in bundle)
        + sum(len(encode_program(each)) for each in plan_builder.programs.values()),
        traffic_bytes=_traffic_bytes(prepared),
        update_bytes=compiled.update_bytes,
        download_bytes=prepared.manifest.weights_bytes + files_bytes,
        memory_bytes=prepared.manifest.memory_bytes,
        advice=_advice(prepared, gas_price / rate, link_mbit or max(plan_builder.hardware.bandwidth, HOME_MBIT)),
        warnings=[
            *prepared.data.warnings,
            *_warnings(prepared, terms, conditions, task_gas, suggested),
            *_node_warnings(needs.nodes, conditions),
            *_time_warnings(needs.seconds, terms),
        ],
        seconds=needs.seconds,
        solver_speed=needs.speed,
        solver_stake=as_amount(needs.solver_stake),
        speed=terms.speed,
        bandwidth=terms.bandwidth,
        nodes=needs.nodes,
        cost_parts=CostParts(*map(as_amount, parts)),
    )


def _advice(prepared: "PreparedJob", gas_in_work: Fraction, link_mbit: float) -> Advice | None:
    lanes, training = prepared.compiled.outcome.lanes, prepared.compiled.job.training
    if METHODS[training.method].splits or prepared.access.cards:
        return None
    step_work = units_of([(lanes.recipe.stages[1][0], training.accumulation)])
    setting = ForecastInputs(sum(spec.count for spec in lanes.weight_specs), step_work, link_mbit)
    return advise(setting, training.lanes, training.rounds * training.steps, float(gas_in_work))


def _training_leaves(prepared: "PreparedJob") -> list[tuple[Task, int]]:
    return [prepared.plan.counted[each] for each in prepared.compiled.outcome.lanes.leaves]


def _traffic_bytes(prepared: "PreparedJob") -> int:
    plan, plan_builder = prepared.plan, prepared.compiled.plan_builder
    firsts = ((plan.rule.tasks_of(leaf.index)[0], leaf.outputs, count) for leaf, count in plan.counted)
    outputs = ((Output(task, number), count) for task, outputs, count in firsts for number in range(outputs))
    return sum(count * signature_bytes((plan_builder.specs_of(x),)) for x, count in outputs if x in plan.read_outputs)


def _task_work(prepared: "PreparedJob") -> int:
    """Returns a training task's work. In a pipeline it is the mean in the cheapest stage, as each needs a solver."""
    plan, work, tasks = prepared.plan, Counter[int](), Counter[int]()
    for leaf, count in _training_leaves(prepared) if plan.is_pipeline else plan.counted[:1]:
        stage = plan.pipeline_stages[plan.rule.tasks_of(leaf.index)[0]]
        work[stage] += leaf.work * count
        tasks[stage] += count
    return min(work[each] // tasks[each] for each in tasks)


def _seat_gas(plan: Plan, terms: JobTerms) -> Fraction:
    """Returns a verifier's gas for each unit of work that it is paid to replay."""
    share = Fraction(terms.audit_rate, BASIS_POINTS * terms.min_verifiers)
    _, fees = counted_costs(plan.counted, TOKEN, terms.audit_segments)
    return (SEAT_GAS + share * terms.tasks * AUDIT_GAS) / (share * Fraction(fees, TOKEN))


def _rate_to_cover_gas(prepared: "PreparedJob", terms: JobTerms, task_gas: int, gas_price: Fraction) -> int:
    """Returns the price at which gas is a small share of pay, rounded up to two figures."""
    gas_per_unit = max(Fraction(task_gas, _task_work(prepared)), _seat_gas(prepared.plan, terms))
    least = math.ceil(gas_per_unit * gas_price / Fraction(GAS_SHARE))
    unit = 10 ** max(len(str(least)) - 2, 0)
    return int(-(-least // unit) * unit)


def _warnings(
    prepared: "PreparedJob", terms: JobTerms, conditions: MarketConditions, task_gas: int, suggested: int
) -> list[str]:
    rate, gas_price, symbol = prepared.compiled.job.payment.rate, conditions.gas_price, conditions.symbol
    pay, cost = rate * _task_work(prepared), math.ceil(task_gas * gas_price)
    remedy = f"Set payment.price to {round_tokens(suggested)}"
    warnings = []
    if cost >= pay:
        warnings.append(
            f"Gas would exceed a task's pay: {round_tokens(cost, symbol)} against {round_tokens(pay, symbol)}, so no "
            f"solver would take one. {remedy}, or use fewer, longer rounds"
        )
    if _seat_gas(prepared.plan, terms) * gas_price >= rate:
        warnings.append(
            f"Gas would exceed a verifier's fees, so none would take a seat. {remedy}, or raise verification.share"
        )
    if rate < (conditions.going_rate or 0):
        warnings.append("The price is under that of recent leases, so solvers may pass it over")
    if not gas_price:
        warnings.append("Gas is not set against pay, as that needs a chain and --token-price")
    return warnings


def _time_warnings(seconds: int, terms: JobTerms) -> list[str]:
    if seconds <= terms.deadline:
        return []
    late = f"It should take {show_period(seconds)}, and would be closed unfinished after {show_period(terms.deadline)}"
    return [f"{late}. Raise hardware.speed, or train for fewer rounds"]


def _node_warnings(nodes: NodeCounts | None, conditions: MarketConditions) -> list[str]:
    """Where no node has announced anything, nothing is known."""
    if nodes is None or nodes.has_enough or not conditions.nodes:
        return []
    role = "verifiers" if nodes.solvers else "solvers"
    remedy = "Ask for less in [hardware], or lower the stake with more rounds of fewer steps"
    return [f"Too few {role} have announced the hardware and hold the stake that it needs, so it may wait. {remedy}"]
