"""Works out what each role must lock in a job of ten-minute rounds, from that job's real plan and terms."""

import math
from dataclasses import dataclass

from assay.config.job_file import JobFile
from assay.config.method_defaults import MAX_FAN_IN
from assay.data.sources import check_sources
from assay.market.job_needs import needs_of
from assay.market.job_terms import AuditSettings, draft_terms
from assay.market.prepared_job import prepare_job
from assay.training.compile_job import compile_job
from assay.training.methods.cost_forecast import CORE_UNITS_PER_SECOND
from assay_node.risk_policy import seat_commitment
from assay_protocol.market_rules import deposit_for

ROUND_S = 600
SOLVER_TARGET_HOURS, SEAT_TARGET_HOURS = 10, 24
"""A merger has the seat's target."""


@dataclass(frozen=True)
class LockedStake:
    """Amounts are in hours of the pay of one solver that trains without a break."""

    lanes: int
    rounds: int
    steps: int
    round_s: float
    solver: float
    """Its collateral and its deposits, as `job quote` gives them."""
    unsettled_pay: float
    """What a solver has earned in a draw period and a window. A conviction forfeits that too."""
    merger: float
    """The collateral for the dearest merge, and the deposit for a lease of it."""
    seat: float
    """Its own stake, the collateral of its attestations, and a challenger's bond."""


def locked_stake(job: JobFile, lanes: int = MAX_FAN_IN, rounds: int = 1000) -> LockedStake:
    """Gives the job this size, and as many steps in a round as one recent core does in ten minutes."""
    speed = int(CORE_UNITS_PER_SECOND)
    step_work = compile_job(job, screened=True).plan.peak.work / job.training.steps
    steps = math.ceil(ROUND_S * speed / step_work)
    training = job.training.model_copy(update={"lanes": lanes, "rounds": rounds, "steps": steps})
    job = job.model_copy(update={"training": training, "hardware": job.hardware.model_copy(update={"speed": speed})})
    prepared = prepare_job(job, check_sources(job), AuditSettings(), lambda _: None)
    plan_builder, plan, rate = prepared.compiled.plan_builder, prepared.plan, job.payment.rate
    terms, hour = draft_terms(plan_builder, plan, rate, prepared.audit_settings, keep_s=0), 3600 * speed * rate
    merges = [leaf for leaf, (_, lane) in zip(plan.leaves, plan_builder.leaf_places, strict=True) if lane is None]
    return LockedStake(
        lanes=lanes,
        rounds=rounds,
        steps=steps,
        round_s=plan.peak.work / speed,
        solver=needs_of(prepared, terms, None).solver_stake / hour,
        unsettled_pay=(terms.draw_period_s + terms.window_s) / 3600,
        merger=max(rate * x.exposure + deposit_for(rate * x.work, rate * x.exposure) for x in merges) / hour,
        seat=seat_commitment(terms, plan) / hour,
    )
