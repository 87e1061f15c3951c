"""Builds a campaign's charter from a job file, and checks a charter that a stranger wrote."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from assay.market import job_terms
from assay.market.crowd.campaigns import Campaign, Charter
from assay.market.ipfs_cache import fetch_plan
from assay.market.manifest import fetch_manifest
from assay.market.submit_checks import check_postable, objection_to
from assay.util.amounts import round_tokens
from assay_engine.errors import AssayError
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, NOBODY
from assay_protocol.plan import Plan
from assay_protocol.store import Store
from assay_protocol.task import Origin

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

_NEEDS_A_BUILDER = "needs a builder to admit its nodes or bind its inputs, and a campaign does neither"
_TERMS = {
    "plan": "plan",
    "tasks": "plan",
    "results": "plan",
    "layout_root": "model files",
    "rate": "price",
    "min_verifiers": "number of verifiers",
    "keep_s": "days of keeping",
    "keep_pay": "pay for keepers",
    "head": "plan",
    "period": "plan",
    "repeats": "plan",
    "draw_period_s": "time between draws",
    "redo_tasks": "way of healing",
    "speed": "hardware",
    "bandwidth": "hardware",
}


def charter_for(chain: Chain, prepared: "PreparedJob", organiser: Address) -> Charter:
    """Returns a charter whose goal is the job's escrow. It has no closing time or catalogue yet."""
    job, terms, plan = prepared.compiled.job, prepared.terms(chain), prepared.plan
    if terms.gate != NOBODY or _has_bindings(plan):
        raise job.error("data", f"this job {_NEEDS_A_BUILDER}. Post it with `assay job submit`")
    check_postable(prepared, chain)
    return Charter(
        organiser=organiser,
        goal=chain.deployment.round_up(prepared.escrow(terms)),
        closes_at=0,
        lifetime_s=job_terms.lifetime_for(terms.window_s, terms.tasks),
        royalty=job.payment.royalty_points,
        founder=job.payment.founder_points,
        terms=terms._replace(deadline=0),
        cid=b"",
    )


def differences(theirs: Charter, ours: Charter) -> list[str]:
    """Names the differences in all that a job file decides. A larger goal is only a larger reserve."""
    pairs = [
        *zip(ours.terms._fields, theirs.terms._replace(deadline=0), ours.terms, strict=True),
        ("time to finish", theirs.lifetime_s, ours.lifetime_s),
        ("royalty", theirs.royalty, ours.royalty),
        ("founder's part", theirs.founder, ours.founder),
        ("goal", min(theirs.goal, ours.goal), ours.goal),
    ]
    names = (_TERMS.get(name, name.removesuffix("_s").replace("_", " ")) for name, a, b in pairs if a != b)
    return list(dict.fromkeys(names))


def faults_of(campaign: Campaign, chain: Chain, store: Store, prepared: "PreparedJob | None" = None) -> Iterator[str]:
    """Yields reasons not to pledge. Given a job file's job, these include any way in which the campaign differs."""
    charter, job = campaign.charter, campaign.draft
    if prepared and (names := differences(charter, charter_for(chain, prepared, charter.organiser))):
        yield f"it differs from the job file in its {', '.join(names)}"
    if job.terms.referee != chain.deployment.address("Referee"):
        yield "its referee is not this network's, so false work could pass"
    if max(charter.royalty, charter.founder, job.terms.equity) > BASIS_POINTS:
        yield "it can never launch, as its royalty, its equity or its founder's part is over the whole"
    try:
        manifest, plan = fetch_manifest(store, job), fetch_plan(store, job)
    except AssayError as error:
        yield f"its plan and its description cannot be had ({error}), so only its organiser's nodes could work on it"
        return
    if job.terms.gate != NOBODY or _has_bindings(plan):
        yield f"its job {_NEEDS_A_BUILDER}"
    elif objection := objection_to(job.terms, plan, charter.goal, job.posted_at):
        yield f"no node would take its job, as {objection}"
    if min(task for task, _ in manifest.model) < job.terms.tasks - job.terms.results:
        yield "its job could finish, and close, before its model is made"
    if prepared and not prepared.manifest.is_same_model(manifest):
        yield "it has other model files than the job file gives"


def risks_of(charter: Charter, is_checked: bool, symbol: str) -> list[str]:
    """Returns what a pledge agrees to, beyond the job's cost."""
    guardian, founder = charter.terms.guardian, charter.founder / BASIS_POINTS
    risks = []
    if not is_checked:
        risks.append("TRUST the organiser's word for what is trained, as no --job-file was given to check it")
    if founder > 0:
        risks.append(f"leave {founder:.2%} of all shares to the organiser {charter.organiser}")
    if guardian != NOBODY:
        risks.append(f"let the guardian {guardian} halt the job at any time, with what was spent by then lost")
    if charter.terms.keep_pay:
        risks.append(f"pay up to {round_tokens(charter.terms.keep_pay, symbol)} to keepers, who may be the organiser")
    price = round_tokens(charter.terms.rate, symbol)
    return [*risks, f"pay {price} a unit of work, to solvers who may be the organiser"]


def _has_bindings(plan: Plan) -> bool:
    return any(each.origin is Origin.BOUND for task in plan.leaves for each in task.inputs)
