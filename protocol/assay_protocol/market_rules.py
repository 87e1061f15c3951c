"""The contracts' rules for leases, settlement and disputes, computed from a snapshot."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from assay_engine.merkle import Root
from assay_protocol.claims import Address, Assignment, ClaimId, Subject
from assay_protocol.contract_records import (
    BASIS_POINTS,
    LONGEST_STAY_S,
    NOBODY,
    Attempt,
    AuditStage,
    Edge,
    Job,
    JobTerms,
    Standing,
    Status,
)
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Input, Need, Origin, Task
from assay_protocol.snapshot import Snapshot


@dataclass(frozen=True)
class Offer:
    """The inputs and rate that a lease of a task would have, and the time from which the market grants it."""

    task: Task
    assignment: Assignment
    parents: tuple[Attempt | None, ...]
    """For each input, the attempt that supplies it."""
    restart: bool
    opens_at: int
    rate: int


class _ReadyInput(NamedTuple):
    root: Root
    arrived_at: int
    parent: Attempt | None = None


def offer_of(job: Job, task: Task, owner: Address, restart: bool = False) -> Offer | None:
    """None if the task is taken, or waits for something other than time and reviews."""
    if _is_taken(job, task) or job.active_seats < job.terms.min_verifiers:
        return None
    taken: list[_ReadyInput | None] = []
    arrivals, must_wait, goes_without = [], False, False
    ready_at = job.posted_at
    last = job.latest.get(task.index)
    is_abandoned = last is not None and last.status is Status.EXPIRED and last.lost_deposit
    allowed = last.assignment.presence if last and last.was_claimed else job.claimed_presence.get(task.index, -1)
    # For a rerun, the attempts after whose deadlines it waits out its patience before it goes without an input.
    awaited = [last] if last and allowed != -1 else []
    for position, wanted in enumerate(task.inputs):
        supply, is_allowed = _ready_input(job, wanted), bool(allowed >> position & 1)
        if wanted.need is Need.OPTIONAL:
            if is_allowed and supply is None:
                goes_without = True
                if awaited and wanted.origin is Origin.OUTPUT and wanted.source in job.latest:
                    awaited.append(job.latest[wanted.source])
            arrivals += [supply.arrived_at] if supply and is_allowed else []
            taken.append(supply if is_allowed else None)
            continue
        if supply is None:
            return None
        ready_at = max(ready_at, supply.arrived_at)
        is_carry = wanted.need is Need.CARRY
        must_wait |= is_carry and supply.parent is not None and supply.parent.solver != owner and not is_abandoned
        goes_without |= is_carry and is_allowed and restart
        taken.append(None if is_carry and (restart or not is_allowed) else supply)

    if len(arrivals) < task.quorum:
        return None
    if goes_without:
        quorum_at = sorted(arrivals)[task.quorum - 1] if task.quorum else 0
        ready_at = max(ready_at, quorum_at, *(each.settled_at or each.deadline for each in awaited))
    roots = tuple((supply or wanted).root for supply, wanted in zip(taken, task.inputs, strict=True))
    presence = sum(1 << position for position, supply in enumerate(taken) if supply)
    parents = tuple(supply.parent if supply else None for supply in taken)
    opens_at = ready_at + task.patience_s if must_wait or goes_without else job.posted_at
    return Offer(task, Assignment(task.recipe, roots, presence), parents, restart, opens_at, job.terms.rate)


def _ready_input(job: Job, wanted: Input) -> _ReadyInput | None:
    if wanted.origin in (Origin.CONSTANT, Origin.COUNTER):
        return _ReadyInput(wanted.root, job.posted_at)
    if wanted.origin is Origin.BOUND:
        binding = job.bindings.get(wanted.source)
        return _ReadyInput(binding.root, binding.time) if binding else None
    parent = job.latest.get(wanted.source)
    if parent is None or not parent.stands:
        return None
    return _ReadyInput(parent.claim.result.outputs[wanted.output], parent.claim.time, parent)


def _is_taken(job: Job, task: Task) -> bool:
    last = job.latest.get(task.index)
    return last is not None and (last.stands or (last.status is Status.LEASED and last.standing is Standing.CURRENT))


def sources_of(job: Job, assignment: Assignment, parents: list[Attempt]) -> tuple[Cid, ...]:
    """For each input, the catalogue of the party that must serve it."""
    known = {binding.root: binding.catalogue for binding in job.bindings.values()}
    known |= {root: parent.claim.catalogue for parent in parents for root in parent.claim.result.outputs}
    return tuple(known.get(root, job.catalogue) for root in assignment.inputs)


def reviews_before(state: Snapshot, offer: Offer) -> list[Attempt]:
    """An offer's ancestor claims that need a review since a claim fell, in the order that the reviews must come."""
    found: dict[ClaimId, Attempt] = {}
    ancestors = [parent for parent in offer.parents if parent]
    while ancestors:
        each = ancestors.pop()
        can_fall = each.status in (Status.CLAIMED, Status.DROPPED)
        if can_fall and each.reviewed != state.jobs[each.id.job].falls and each.id not in found:
            found[each.id] = each
            ancestors += [state.attempts[edge.parent] for edge in each.edges]
    return [found[each] for each in sorted(found)]


def inherited_standing(state: Snapshot, attempt: Attempt, reviewed: Mapping[ClaimId, Standing] = {}) -> Standing:
    """The standing that a review would give it, once its parents have the `reviewed` ones."""
    is_strict = state.jobs[attempt.id.job].is_strict
    edges = (edge._replace(tolerant=False) if is_strict else edge for edge in attempt.edges)
    parents = ((state.attempts[edge.parent], edge) for edge in edges)
    return max([attempt.standing, *(_inherit(p, reviewed.get(p.id, p.standing), edge) for p, edge in parents)])


def true_standings(state: Snapshot, attempts: Iterable[Attempt]) -> dict[ClaimId, Standing]:
    """The standings of these attempts once they and their ancestors are reviewed. Settled ones are left out."""
    ancestors, found = list(attempts), dict[ClaimId, Attempt]()
    while ancestors:
        if (each := ancestors.pop()).status in (Status.CLAIMED, Status.DROPPED) and each.id not in found:
            found[each.id] = each
            ancestors += [state.attempts[edge.parent] for edge in each.edges]
    standings: dict[ClaimId, Standing] = {}
    for claim in sorted(found):
        standings[claim] = inherited_standing(state, found[claim], standings)
    return standings


def _inherit(parent: Attempt, standing: Standing, edge: Edge) -> Standing:
    is_wrong = parent.status is Status.CONVICTED or standing is Standing.VOID
    if is_wrong and not edge.optional:
        return Standing.VOID
    if (is_wrong or standing is Standing.STALE) and not edge.tolerant:
        return Standing.STALE
    return Standing.CURRENT


def is_held(state: Snapshot, attempt: Attempt) -> bool:
    """Whether something other than time keeps a claim from settling, or a dropped one from being released."""
    if attempt.claim.audit.stage is not AuditStage.CLOSED or state.is_disputed(Subject(attempt.id)):
        return True
    job = state.jobs[attempt.id.job]
    is_coming = job.terms.gate == NOBODY or job.latest[attempt.id.task].status in (Status.LEASED, Status.CLAIMED)
    if is_coming and _lacks_rerun(state, attempt):
        return True
    return any(state.attempts[edge.parent].status in (Status.CLAIMED, Status.DROPPED) for edge in attempt.edges)


def last_held_second(state: Snapshot, attempt: Attempt) -> int:
    """The last second before a claim can settle. A gated job waits one more window for a dropped claim's rerun."""
    job = state.jobs[attempt.id.job]
    return max(attempt.deadline + (job.terms.window_s if _lacks_rerun(state, attempt) else 0), job.paused_until)


def _lacks_rerun(state: Snapshot, attempt: Attempt) -> bool:
    job = state.jobs[attempt.id.job]
    is_unsettled = job.latest[attempt.id.task].status is not Status.SETTLED
    return attempt.status is Status.DROPPED and job.is_open(state.now) and is_unsettled


def live_subjects(state: Snapshot, attempt: Attempt) -> list[Subject]:
    """What can be challenged now: the claim, its attestation, both or neither."""
    if not attempt.was_claimed:
        return []
    audit = attempt.claim.audit
    stay = state.jobs[attempt.id.job].terms.deadline + LONGEST_STAY_S if attempt.status is Status.DROPPED else 0
    subjects = []
    if attempt.status in (Status.CLAIMED, Status.DROPPED) and state.now <= max(attempt.deadline, stay):
        subjects.append(Subject(attempt.id))
    if audit.stage is AuditStage.ATTESTED and state.now <= audit.deadline:
        subjects.append(Subject(attempt.id, audit.attestation))
    return subjects


def bond_for(terms: JobTerms, price: int, stake: int) -> int:
    return min(2 * (terms.bond + max(stake // 8, price)), 2**96 - 1)


def costs_of(tasks: Iterable[Task], rate: int, audit_segments: int, equity: int = 0) -> tuple[int, int]:
    """In tokens, the pay for each task once, and the fees if all are audited. A lease reserves both until its draw."""
    prices = [(task.work * rate, task.segments) for task in tasks]
    pay = sum(price * (BASIS_POINTS - equity) // BASIS_POINTS for price, _ in prices)
    return pay, sum(price * min(audit_segments, segments) // segments for price, segments in prices)
