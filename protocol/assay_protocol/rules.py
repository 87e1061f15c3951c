"""What the market would answer, worked out from a snapshot. These mirror contracts/Inputs.sol and Market.sol."""

from dataclasses import dataclass

from assay_engine.merkle import Root
from assay_protocol.ipfs import Cid
from assay_protocol.ledger import Snapshot
from assay_protocol.plan import Input, Need, Origin, Task
from assay_protocol.records import Attempt, AuditStage, Edge, Job, Standing, Status
from assay_protocol.statements import Address, Assignment


@dataclass(frozen=True)
class Offer:
    """What a lease of a task would fix, and from when the market grants it."""

    task: Task
    assignment: Assignment
    parents: tuple[Attempt | None, ...]
    """For each input, the attempt that supplies it."""
    restart: bool
    opens_at: int


def offer_of(job: Job, task: Task, owner: Address, restart: bool = False) -> Offer | None:
    """None if the task is taken, or waits for something other than time."""
    if _is_taken(job, task) or not _is_anchored(job, task) or len(job.seats) < job.terms.min_verifiers:
        return None
    roots, parents, presence, arrivals = [], [], 0, []
    ready_at, must_wait, lacks_optional = job.posted_at, False, False
    for position, wanted in enumerate(task.inputs):
        is_excluded = wanted.need is Need.OPTIONAL and not job.claimed_presence.get(task.index, -1) >> position & 1
        root, parent = (None, None) if is_excluded or (restart and wanted.need is Need.CARRY) else _supply(job, wanted)
        roots.append(wanted.root if root is None else root)
        parents.append(parent)
        presence |= (root is not None) << position
        arrived_at = parent.claim.time if parent else job.posted_at
        if wanted.need is Need.OPTIONAL:
            arrivals += [] if root is None else [arrived_at]
            lacks_optional |= root is None and not is_excluded
        elif root is None and wanted.need is Need.REQUIRED:
            return None
        else:
            ready_at = max(ready_at, arrived_at)
            must_wait |= wanted.need is Need.CARRY and (root is None or (parent is not None and parent.solver != owner))

    if len(arrivals) < task.quorum:
        return None
    if lacks_optional and task.quorum:
        ready_at = max(ready_at, sorted(arrivals)[task.quorum - 1])
    opens_at = ready_at + task.patience_s if must_wait or lacks_optional else job.posted_at
    return Offer(task, Assignment(task.recipe, tuple(roots), presence), tuple(parents), restart, opens_at)


def _supply(job: Job, wanted: Input) -> tuple[Root | None, Attempt | None]:
    if wanted.origin is Origin.CONSTANT:
        return wanted.root, None
    if wanted.origin is Origin.BOUND:
        return (job.bindings[wanted.source][0] if wanted.source in job.bindings else None), None
    parent = job.latest.get(wanted.source)
    return (parent.claim.result.outputs[wanted.output], parent) if parent and parent.stands else (None, None)


def _is_taken(job: Job, task: Task) -> bool:
    last = job.latest.get(task.index)
    return last is not None and (last.stands or (last.status is Status.LEASED and last.standing is Standing.CURRENT))


def _is_anchored(job: Job, task: Task) -> bool:
    anchor = job.latest.get(task.anchor - 1)
    return task.anchor == 0 or (anchor is not None and anchor.stands and anchor.status is Status.SETTLED)


def sources_of(job: Job, assignment: Assignment, parents: list[Attempt]) -> tuple[Cid, ...]:
    """For each input, the catalogue of whoever undertook to serve it."""
    known = dict(job.bindings.values())
    known |= {root: parent.claim.catalogue for parent in parents for root in parent.claim.result.outputs}
    return tuple(known.get(root, job.catalogue) for root in assignment.inputs)


def inherited_standing(state: Snapshot, attempt: Attempt) -> Standing:
    """The standing that a review would give it."""
    return max([attempt.standing, *(_inherit(state.attempts[edge.parent], edge) for edge in attempt.edges)])


def _inherit(parent: Attempt, edge: Edge) -> Standing:
    is_wrong = parent.status is Status.CONVICTED or parent.standing is Standing.VOID
    if is_wrong and not edge.optional:
        return Standing.VOID
    if (is_wrong or parent.standing is Standing.STALE) and not edge.tolerant:
        return Standing.STALE
    return Standing.CURRENT


def can_settle(state: Snapshot, attempt: Attempt) -> bool:
    return (
        attempt.status is Status.CLAIMED
        and state.now > attempt.deadline
        and attempt.claim.audit.stage not in (AuditStage.PENDING, AuditStage.DRAWN)
        and not state.is_disputed(attempt.id)
        and all(state.attempts[edge.parent].status is not Status.CLAIMED for edge in attempt.edges)
    )
