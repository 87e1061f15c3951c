"""Reports a job's status, for the command line, the SDK and the explorer alike."""

from dataclasses import dataclass, replace
from typing import Literal

from assay.chain.indexer import Indexer
from assay.market.claim_states import in_doubt, standing_claims, unsettled_in
from assay.market.federation.lane_status import LaneSummary, lanes_of
from assay.market.job_time import finish_time
from assay.market.keeping import KeepingStatus, keeping_status
from assay.market.loss_curve import Loss, losses_of
from assay.market.manifest import Manifest
from assay.market.network_view import NetworkView
from assay.market.privacy.allowlist import Access, access_in
from assay.market.settlement_holds import hold_on
from assay.market.shares.terms import ShareTerms
from assay.market.stall_reasons import StalledJob
from assay.training.loss_warnings import curve_warnings
from assay.util.amounts import as_amount
from assay.util.units import show_time
from assay.util.validation import Amount, Money
from assay_protocol.contract_records import NOBODY, Attempt, Dispute, Job, Outcome, Status
from assay_protocol.deployment import Deployment
from assay_protocol.market_rules import Offer, is_retained, offer_of
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot

Phase = Literal["waiting", "training", "disputed", "settling", "finished", "halted", "cancelled", "expired"]
Verdict = Literal["open", "convicted", "upheld", "moot"]

_SHOWN_DISPUTES = 20
_UNDER_WAY = "waiting", "training"
_ENDED = "finished", "halted", "cancelled", "expired"


@dataclass(frozen=True)
class DisputeSummary:
    dispute: int
    job: int
    task: int
    subject: Literal["claim", "attestation"]
    challenger: str
    defender: str
    verdict: Verdict
    moves: int


@dataclass(frozen=True)
class JobSummary:
    job: int
    name: str | None
    """As its builder wrote it, if that has been fetched."""
    builder: str
    campaign: int | None
    """The campaign that posted it, if it is crowdfunded."""
    guardian: str | None
    halted_by: str | None
    """A halted job is in another phase while a dispute is open, or if all its tasks get done."""
    is_private: bool
    shares: ShareTerms | None
    lanes: list[LaneSummary]
    """Empty unless the job is federated."""
    phase: Phase
    tasks: int
    done: int
    settled: int
    forgone: int
    """Federated lanes' tasks that came too late for their rounds."""
    price: Amount
    money: Money
    posted_at: str


@dataclass(frozen=True)
class JobStatus(JobSummary):
    reason: str
    """What it is doing, or why it waits."""
    is_trained: bool
    """Whether the model can be downloaded."""
    verifiers: int
    verifiers_needed: int
    losses: list[Loss]
    dispute_count: int
    disputes: list[DisputeSummary]
    """The latest twenty."""
    deadline: str
    kept_until: str | None
    keeping: KeepingStatus | None
    """None until the job has finished with pay for keepers."""
    access: Access | None
    """None unless the job is private."""
    warnings: list[str]
    """Warnings about training losses that have risen, or are not finite."""
    finishes_at: str | None
    """When its last claim should come, or came. None if it has ended early, or no solver for it is known."""

    @property
    def has_ended(self) -> bool:
        return self.phase in _ENDED


def results_of(state: Snapshot, job: Job, manifest: Manifest | None) -> list[Attempt]:
    """Returns the claim behind each shard of the model, or none unless all of them stand."""
    tasks = [task for task, _ in manifest.model] if manifest else [job.terms.tasks - 1]
    standing = {each.id.task: each for each in standing_claims(state, job, tasks)}
    return [standing[each] for each in tasks] if standing.keys() >= set(tasks) else []


def kept_until(job: Job, results: list[Attempt]) -> str:
    """Until its keeping has begun, this is an estimate from the end of its claims' windows."""
    if job.keeping:
        return show_time(job.keeping.until)
    keep_s = job.terms.keep_s if job.terms.keep_pay and not job.closed else 0
    return show_time(max(each.settled_at or each.deadline for each in results) + keep_s)


def summary_of(indexer: Indexer, job: Job, manifest: Manifest | None) -> JobSummary:
    state, book = indexer.state, indexer.accounting.jobs[job.id]
    doubted, claims = in_doubt(state, job), _claims(state, job)
    done = book.settled + sum(each.stands and not each.id.is_appeal and each.id not in doubted for each in claims)
    return JobSummary(
        job=job.id,
        name=manifest.name if manifest else None,
        builder=job.builder,
        campaign=start.number if (start := indexer.accounting.campaigns.get(job.builder)) else None,
        guardian=job.terms.named_guardian,
        halted_by=job.halted_by,
        is_private=job.privacy is not None,
        shares=ShareTerms.of(job),
        lanes=lanes_of(job),
        phase=_phase_of(indexer, job, done, book.settled),
        tasks=job.terms.tasks,
        done=done,
        settled=book.settled,
        forgone=job.forgone_tasks,
        price=as_amount(job.terms.rate),
        money=Money(*map(as_amount, (job.funded, book.spent, book.reserved, book.left, book.refunded))),
        posted_at=show_time(job.posted_at),
    )


def status_of(view: NetworkView, job: Job) -> JobStatus:
    """It asks IPFS for what is missing, and does not wait for it."""
    indexer, cache, gas_price = view.indexer, view.cache, view.conditions.gas_price
    state, manifest, disputes = indexer.state, cache.manifest(job), indexer.accounting.jobs[job.id].disputes
    summary = summary_of(indexer, job, manifest)
    results = results_of(state, job, manifest)
    deployment = view.connection.chain.deployment
    reason = _reason(indexer, job, summary)
    if reason is None:
        plan, lacks_plan = cache.plan(job), cache.lacks_plan(job)
        reason = _with_holders(state, job, plan) if summary.phase == "training" else None
    if reason is None:
        summary = replace(summary, phase="waiting")
        reason = StalledJob(state, indexer.accounting, job, plan, lacks_plan, manifest, gas_price, view.symbol).reason()
    hold = None if summary.phase == "disputed" else hold_on(indexer, job, summary.phase not in _UNDER_WAY)
    refund = _refund_hint(indexer, job, summary, deployment) if summary.phase in _ENDED else None
    losses = losses_of(cache, job, manifest) if manifest else []
    finish = finish_time(state, job, cache.plan(job) if job.is_open(state.now) and not results else None)
    return JobStatus(
        **vars(summary),
        reason=". ".join(filter(None, (reason, hold, refund))),
        is_trained=bool(results),
        verifiers=job.active_seats,
        verifiers_needed=job.terms.min_verifiers,
        losses=losses,
        dispute_count=len(disputes),
        disputes=[dispute_summary(each) for each in disputes[-_SHOWN_DISPUTES:]],
        deadline=show_time(job.terms.deadline),
        kept_until=kept_until(job, results) if results else None,
        keeping=keeping_status(job, state.now, deployment.beacon),
        access=access_in(job.privacy) if job.privacy else None,
        warnings=curve_warnings([each.loss for each in losses]),
        finishes_at=None if finish is None else show_time(finish),
    )


def dispute_summary(dispute: Dispute) -> DisputeSummary:
    return DisputeSummary(
        dispute=dispute.id,
        job=dispute.claim.job,
        task=dispute.claim.task,
        subject="attestation" if dispute.subject.attestation else "claim",
        challenger=dispute.challenger,
        defender=dispute.defender,
        verdict=_verdict_of(dispute),
        moves=len(dispute.transactions),
    )


def _phase_of(indexer: Indexer, job: Job, done: int, settled: int) -> Phase:
    now, needed = indexer.state.now, job.terms.tasks - job.forgone_tasks
    if job.is_finished or settled == needed:
        return "finished"
    if _contested(indexer, job):
        return "disputed"
    if done == needed:
        return "settling"
    if now > job.terms.deadline and not job.was_cancelled:
        return "expired"
    if job.halted_by is not None:
        return "halted"
    if job.closed:
        return "cancelled"
    if leases := _leases(indexer.state, job):
        return "training" if any(each.deadline >= now for each in leases) else "waiting"
    # Only the plan says whether a holder's next task is ready, so `status_of` may still find that it waits.
    recent = (each for each in _claims(indexer.state, job) if now <= each.claim.time + job.terms.window_s)
    return "training" if any(job.collaterals[each.solver].retained for each in recent) else "waiting"


def _verdict_of(dispute: Dispute) -> Verdict:
    if dispute.outcome is None:
        return "open"
    if dispute.has_convicted:
        return "convicted"
    return "moot" if dispute.outcome is Outcome.MOOT else "upheld"


def _leases(state: Snapshot, job: Job) -> list[Attempt]:
    """Less those that have been replaced."""
    return [x for x in unsettled_in(state, job) if x.status is Status.LEASED and job.latest[x.id.task] is x]


def _claims(state: Snapshot, job: Job) -> list[Attempt]:
    return [each for each in unsettled_in(state, job) if each.status is Status.CLAIMED]


def _with_holders(state: Snapshot, job: Job, plan: Plan | None) -> str | None:
    """Says which tasks are ready and held for their lanes' solvers, who show nothing until they claim."""
    if plan is None:
        return "Its lanes are with their solvers, who need no lease"
    held: list[Offer] = []
    for claim in _claims(state, job):
        task = plan.successors.get(claim.id.task) if claim.stands else None
        offer = offer_of(job, task, NOBODY) if task and is_retained(job, task, claim.solver) else None
        if offer and offer.opens_at > state.now:
            held.append(offer)
    if not held:
        return None
    tasks = "1 task is with its lane's solver" if len(held) == 1 else f"{len(held)} tasks are with their lanes' solvers"
    return f"{tasks}, with no lease. The next is due by {show_time(min(each.opens_at for each in held))}"


def _contested(indexer: Indexer, job: Job) -> str | None:
    if dispute := next((each for each in indexer.accounting.jobs[job.id].disputes if each.outcome is None), None):
        return f"Dispute {dispute.id} is open, over task {dispute.claim.task}, after {len(dispute.transactions)} moves"
    return None


def _refund_hint(indexer: Indexer, job: Job, summary: JobSummary, deployment: Deployment) -> str | None:
    """Says how to take what a job that has ended still has for its builder or its backers."""
    book, state = indexer.accounting.jobs[job.id], indexer.state
    is_unclaimed = job.keeping and not job.keeping.has_ended and job.keeping.is_over(state.now, deployment.beacon)
    if summary.campaign:
        is_due = book.left or book.refunded or is_unclaimed
        return f"`assay crowd collect {summary.campaign}` takes a backer's part of what is left" if is_due else None
    if book.left or is_unclaimed:
        return f"`assay job cancel {job.id}` returns what is left in escrow"
    if book.refunded and deployment.round_down(state.credits.get(job.builder, 0)):
        return "What was not spent is its builder's credit, which `assay withdraw` takes"
    return None


def _reason(indexer: Indexer, job: Job, summary: JobSummary) -> str | None:
    """Says what the job is doing, or returns None if it has work left and no lease."""
    leases, claims, now = _leases(indexer.state, job), _claims(indexer.state, job), indexer.state.now
    paying = ". Work that was already begun is still paid" if leases or claims else ""
    match summary.phase:
        case "finished":
            settled = "Every task has" if summary.settled == summary.tasks else "Its results have"
            return f"{settled} settled{paying}"
        case "disputed":
            return _contested(indexer, job)
        case "settling":
            last = max(each.deadline for each in claims)
            wait = f"can be challenged until {show_time(last)}" if last >= now else "are waiting to be settled"
            return f"{'The model is trained' if job.manifest else 'Every task is done'}. Its claims {wait}"
        case "halted":
            return f"Its guardian {job.halted_by} halted it{paying}"
        case "cancelled" | "expired":
            ending = "Its builder cancelled it" if job.was_cancelled else "Its deadline passed before it was done"
            return ending + paying
        case "training" if leases:
            due = show_time(min(each.deadline for each in leases if each.deadline >= now))
            return f"{len(leases)} {'task is' if len(leases) == 1 else 'tasks are'} leased. The next is due by {due}"
    if leases:
        lease = leases[0]
        missed = f"{lease.solver} missed its lease on task {lease.id.task} at {show_time(lease.deadline)}"
        return f"{missed}. Any node may now end that lease, which opens the task again"
    return "Some of its claims rest on one that has fallen" if job.is_complete else None
