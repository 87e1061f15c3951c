"""The contracts' rules for leases and disputes, computed from a snapshot."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from assay_engine.merkle import Root
from assay_protocol.claims import Address, Assignment, Subject
from assay_protocol.contract_records import (
    BASIS_POINTS,
    LONGEST_STAY_S,
    Attempt,
    AuditStage,
    Job,
    JobTerms,
    Standing,
    Status,
)
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import Input, Need, Origin, Task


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
    carrier: Attempt | None = None
    """The attempt that made its carry, even if the task starts without that."""

    @property
    def makers(self) -> list[Attempt | None]:
        """For each input, the attempt that a bid must show."""
        pairs = zip(self.task.inputs, self.parents, strict=True)
        return [parent or (self.carrier if x.need is Need.CARRY else None) for x, parent in pairs]


class _ReadyInput(NamedTuple):
    root: Root
    arrived_at: int
    parent: Attempt | None = None


def offer_of(
    job: Job, task: Task, owner: Address, restart: bool = False, stale: Mapping[int, Attempt] = {}
) -> Offer | None:
    """None if the task is taken, or waits for something other than time. `stale` is from `stale_inputs`."""
    if _is_taken(job, task) or (job.active_seats < job.terms.min_verifiers and not is_retained(job, task, owner)):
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
        supply, is_allowed = _ready_input(job, wanted, stale), bool(allowed >> position & 1)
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
        ready_at = max(ready_at, quorum_at, *(each.deadline for each in awaited))
    roots = tuple((supply or wanted).root for supply, wanted in zip(taken, task.inputs, strict=True))
    presence = sum(1 << position for position, supply in enumerate(taken) if supply)
    parents = tuple(supply.parent if supply else None for supply in taken)
    opens_at = ready_at + task.patience_s if must_wait or goes_without else job.posted_at
    carrier = None if task.carrier is None else job.latest[task.carrier]
    return Offer(task, Assignment(task.recipe, roots, presence), parents, restart, opens_at, job.terms.rate, carrier)


def open_tasks(job: Job, plan: Plan) -> list[int]:
    """The tasks that may be on offer. A task is never further from its parents than the plan's list is long."""
    gaps = (gap[: len(plan.leaves)] for gap in job.unbegun)
    return sorted(job.reopened.union(*(range(gap.start, min(gap.stop, len(plan.tasks))) for gap in gaps)))


def is_retained(job: Job, task: Task, owner: Address) -> bool:
    """Whether the task continues a lane of the owner's, and its pay is set aside at its collateral's rate."""
    carrier = None if task.carrier is None else job.latest.get(task.carrier)
    if carrier is None or carrier.solver != owner or task.index in job.latest or owner not in job.collaterals:
        return False
    cost = sum(costs_of([task], job.collaterals[owner].rate, job.terms.audit_segments, job.terms.equity))
    return 0 < cost <= job.collaterals[owner].retained


def stale_inputs(state: Snapshot, job: Job, task: Task) -> dict[int, Attempt]:
    """By their tasks, the first stale attempts that a lane's holder may still name, if it claims with no lease."""
    found: dict[int, Attempt] = {}
    for wanted in (x for x in task.inputs if (x.origin, x.need, x.tolerant) == (Origin.OUTPUT, Need.REQUIRED, True)):
        last = job.latest.get(wanted.source)
        attempts = (state.attempts[last.id._replace(attempt=n + 1)] for n in range(last.id.attempt)) if last else ()
        for each in attempts:
            if each.standing is Standing.STALE and each.status in (Status.CLAIMED, Status.SETTLED):
                found.setdefault(wanted.source, each)
    return found


def _ready_input(job: Job, wanted: Input, stale: Mapping[int, Attempt]) -> _ReadyInput | None:
    if wanted.origin in (Origin.CONSTANT, Origin.COUNTER):
        return _ReadyInput(wanted.root, job.posted_at)
    if wanted.origin is Origin.BOUND:
        binding = job.bindings.get(wanted.source)
        return _ReadyInput(binding.root, binding.time) if binding else None
    parent = stale.get(wanted.source) or job.latest.get(wanted.source)
    if parent is None or not (parent.stands or wanted.source in stale):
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


def deposit_for(price: int, stake: int) -> int:
    """What a task's first lease locks beside the collateral."""
    return max(-(-price // 4), stake // 128)


def bond_for(terms: JobTerms, price: int, stake: int) -> int:
    return min(2 * (terms.bond + max(stake // 8, price)), 2**96 - 1)


def costs_of(tasks: Iterable[Task], rate: int, audit_segments: int, equity: int = 0) -> tuple[int, int]:
    """In tokens, the pay for each task once, and the fees if all are audited. A lease reserves both until its draw."""
    return counted_costs(((task, 1) for task in tasks), rate, audit_segments, equity)


def counted_costs(
    counted: Iterable[tuple[Task, int]], rate: int, audit_segments: int, equity: int = 0
) -> tuple[int, int]:
    """`costs_of`, for leaves that each stand for a number of tasks, as in `Plan.counted`."""
    pay = fees = 0
    for leaf, count in counted:
        price = leaf.work * rate
        pay += count * (price * (BASIS_POINTS - equity) // BASIS_POINTS)
        fees += count * (price * min(audit_segments, leaf.segments) // leaf.segments)
    return pay, fees


def counted_without(plan: Plan, tasks: Iterable[int]) -> list[tuple[Task, int]]:
    """`Plan.counted`, less these tasks. A leaf with none left is left out."""
    taken = Counter(map(plan.rule.leaf_index, tasks))
    return [(leaf, count - taken[leaf.index]) for leaf, count in plan.counted if count > taken[leaf.index]]
