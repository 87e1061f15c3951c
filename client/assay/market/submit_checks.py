"""Finds why a job could not be posted, and which key to change. Quotes, posts and campaigns share these checks."""

from typing import TYPE_CHECKING

from assay.chain.erc20 import OWN_TOKEN
from assay.market import job_terms
from assay.market.job_transactions import MAX_STAKE
from assay.market.privacy.admission import count_keys
from assay.training.hardware_choice import speed_text
from assay.training.plans.deadlines import longest_period_for
from assay.util.amounts import show_price
from assay.util.errors import InputError
from assay.util.units import show_duration
from assay_node.risk_policy import Policy
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, Job, JobTerms, Shares
from assay_protocol.hardware import SPEED_CLASSES
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.privacy import Privacy, Roles
from assay_protocol.snapshot import Snapshot

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

_EXAMPLE_RATE = 3 * 10**10


def objection_to(terms: JobTerms, plan: Plan, escrow: int, now: int) -> str | None:
    if terms.verifier_stake >= MAX_STAKE:
        return "its stakes are more than the contracts can count"
    # As it will be once its shares are opened, and as the nodes that its builder admits will see it.
    privacy, shares = None if terms.gate == NOBODY else Privacy(), Shares(NOBODY, 0, 0)
    draft = Job(0, Address(""), terms, now, Cid(""), funded=escrow, privacy=privacy, shares=shares)
    return Policy().objection(draft) or Policy().objection_to_plan(draft, plan)


def check_postable(prepared: "PreparedJob", chain: Chain | None) -> None:
    """Raises InputError if no node would take the job. With no chain, it assumes the usual shortest period."""
    job, plan = prepared.compiled.job, prepared.plan
    terms = job_terms.draft_terms(
        prepared.compiled.plan_builder, plan, job.payment.rate, prepared.audit_settings, job.payment.keep_s
    )
    terms, now = (prepared.terms(chain), chain.block().time) if chain else (terms, 0)
    terms = terms._replace(equity=job.payment.equity_points)
    if objection := objection_to(terms, plan, prepared.escrow(terms), now):
        key, remedy = _remedy(prepared, terms)
        raise job.error(key, f"no node would take this job, as {objection}. {remedy}")


def check_price_named(is_named: bool, symbol: str, option: str) -> None:
    """The default price suits a deployment's own token. In dollars it would be 18,000 for an hour of a processor."""
    if not is_named and symbol != OWN_TOKEN.symbol:
        raise InputError(
            f"{option}: this network pays in {symbol}, so there is no default price. Name one, such as "
            f"{show_price(_EXAMPLE_RATE, symbol)}. `assay job quote` suggests one from recent leases"
        )


def _remedy(prepared: "PreparedJob", terms: JobTerms) -> tuple[str, str]:
    """Returns the key to change, and how."""
    plan_builder, longest_s = prepared.compiled.plan_builder, Policy().longest_window_s
    demands, hardware = plan_builder.demands, plan_builder.hardware
    if longest_period_for(demands, hardware) > longest_s:
        fault = f"On the hardware that it asks for, a task is too long to be checked within {show_duration(longest_s)}"
        for speed in SPEED_CLASSES.values():
            if longest_period_for(demands, hardware._replace(speed=speed)) <= longest_s:
                return "hardware.speed", f"{fault}. Set speed = {speed_text(speed)}, or use more rounds of fewer steps"
        return "hardware", f"{fault}. Raise its speed or its bandwidth, or lower training.steps or training.batch_size"
    if terms.window_s > longest_s:
        return "training", "This network's shortest period is longer than nodes allow. Use another --deployment"
    return "payment.price", "Lower it" if terms.verifier_stake >= MAX_STAKE else "Raise it"


def guest_refusals(prepared: "PreparedJob", chain: Chain, state: Snapshot) -> list[InputError]:
    """Returns an error for each account that a private job names and that cannot be admitted yet."""
    job, refusals = prepared.compiled.job, []
    for owner, roles in prepared.access.guests.items():
        try:
            count_keys(chain, state, owner, roles)
        except InputError as error:
            lists = (f"{each.name}s".lower() for each in Roles)
            keys = (f"privacy.{each}" for each in lists if owner in getattr(job.privacy, each, ()))
            refusals.append(job.error(next(keys, "federation.cards"), str(error)))
    return refusals
