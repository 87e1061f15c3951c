"""Finds why a job could not be posted, and which key to change. Quotes, posts and campaigns share these checks."""

import math
from typing import TYPE_CHECKING

from assay.chain.erc20 import OWN_TOKEN
from assay.config.job_file import TrainingTable
from assay.config.method_defaults import METHODS
from assay.market import job_terms
from assay.market.job_transactions import MAX_STAKE
from assay.market.privacy.admission import count_keys
from assay.training.methods.cost_forecast import MOST_TASK_WORK
from assay.util.amounts import show_price
from assay.util.errors import InputError
from assay.util.units import show_duration
from assay_node.risk_policy import Policy
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, Job, JobTerms, Shares
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.privacy import Privacy, Roles
from assay_protocol.snapshot import Snapshot

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

# What tracing one batch costs in a dispute, with room to spare.
_TRACED_BATCHES = 128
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
    training, plan_builder, longest_s = (
        prepared.compiled.job.training,
        prepared.compiled.plan_builder,
        Policy().longest_window_s,
    )
    work = max(each.work for each in plan_builder.tasks)
    if work > MOST_TASK_WORK or terms.clock_s > longest_s:
        fault = f"A task is too long to be checked within {show_duration(longest_s)}"
        if steps := _most_steps(training, work):
            rounds = math.ceil(training.rounds * training.steps / steps)
            return "training.steps", f"{fault}. Set steps = {steps} and rounds = {rounds}"
        return "training.batch_size", f"{fault}. Lower it, or accumulation, or data.sequence_length"
    if terms.window_s > longest_s:
        return "training", "This network's shortest period is longer than nodes allow. Use another --deployment"
    return "payment.price", "Lower it" if terms.verifier_stake >= MAX_STAKE else "Raise it"


def _most_steps(training: TrainingTable, task_work: int) -> int:
    """Returns the steps of a round that nodes would take, or 0 if shorter rounds would not do."""
    task_steps = training.steps / METHODS[training.method].tasks(training)
    if task_steps <= 1:
        return 0
    # A dispute may replay its task three times, and then traces one batch.
    tracing = _TRACED_BATCHES * task_work / (task_steps * training.accumulation)
    steps = int(training.steps * (2 * MOST_TASK_WORK - tracing) / 3 / task_work)
    return steps if steps >= METHODS[training.method].tasks(training) else 0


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
