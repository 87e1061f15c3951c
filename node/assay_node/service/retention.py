"""Decides which files a node must keep, and which are only worth keeping, by their names in the file store."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from assay_engine.errors import MalformedError
from assay_engine.merkle import Root
from assay_node.decision_inputs import View
from assay_node.keeper import my_place
from assay_node.keeping_requests import LayoutSource, ReadLayout
from assay_node.lane_data import encrypted_files
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Solve
from assay_protocol.claims import Assignment, ClaimId
from assay_protocol.contract_records import Attempt, AuditStage, Job, Status
from assay_protocol.keeping import CONTEST_S
from assay_protocol.lane_access import was_merged_without
from assay_protocol.market_rules import open_tasks
from assay_protocol.plan import Plan
from assay_protocol.task import decode_recipe

_UNSETTLED = Status.LEASED, Status.CLAIMED, Status.DROPPED


@dataclass
class FilesToKeep:
    needed: set[str] = field(default_factory=set)
    """Evidence for whatever can still be challenged, and results that were paid for. No limit evicts these."""
    useful: set[str] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)
    """Progress notes of tasks in hand, each with its job's prefix. The checkpoints that they list are needed too."""
    served: dict[ClaimId, set[str]] = field(default_factory=dict)
    """What each of this node's claims must have on IPFS."""


def files_to_keep(view: View, requests: Iterable[object] = ()) -> FilesToKeep:
    """`requests` are those in the workers' hands, as a task may run for long before the chain hears of it."""
    state, held = view.state, FilesToKeep()
    for solve in (each for each in requests if isinstance(each, Solve)):
        prefix = solve.task_inputs.scope.prefix if solve.task_inputs.scope else ""
        held.notes[prefix + solve.note] = prefix
        held.needed |= {prefix + name for name in _given(solve.task_inputs.assignment)}
    contested = {each.claim for each in state.open_disputes() if view.me in (each.defender, each.challenger)}
    at_stake = set()
    for attempt in [*state.active(), *(state.attempts[each] for each in contested)]:
        job, audit = state.jobs[attempt.id.job], attempt.claim.audit if attempt.was_claimed else None
        is_audited = audit is not None and audit.stage in (AuditStage.DRAWN, AuditStage.ATTESTED)
        is_mine = attempt.solver == view.me and attempt.status in _UNSETTLED
        if is_mine or attempt.id in contested or (audit and is_audited and audit.verifier == view.me):
            held.needed |= _prefixed(job, _evidence(attempt))
            at_stake.add(attempt.id.job)
        elif is_audited or attempt.status in _UNSETTLED:
            held.useful |= _prefixed(job, _evidence(attempt))
        if is_mine and attempt.status is Status.CLAIMED and _is_left_to(view, attempt):
            inputs = TaskInputs.of(state, attempt).served(attempt.assignment.inputs)
            held.served[attempt.id] = _prefixed(job, _outputs(attempt) | _names(inputs))
        if is_mine and (segments := _segments(view, attempt)):
            held.notes[_prefix(job) + Solve(TaskInputs.of(state, attempt), segments).note] = _prefix(job)

    for job in state.jobs.values():
        plan = view.replies.peek(view.job_check(job))
        held.needed |= encrypted_files(view, job)
        if job.is_open(state.now) or job.id in at_stake:
            (held.needed if job.id in at_stake else held.useful).update(_prefixed(job, _job_files(job, plan)))
        for attempt in _awaited(view, job, plan) if plan and job.is_open(state.now) else ():
            (held.needed if attempt.solver == view.me else held.useful).update(_prefixed(job, _outputs(attempt)))
        _keep_results(view, job, held)
    return held


def _prefix(job: Job) -> str:
    return job.scope.prefix if job.scope else ""


def _prefixed(job: Job, names: set[str]) -> set[str]:
    prefix = _prefix(job)
    return {prefix + name for name in names}


def _is_left_to(view: View, attempt: Attempt) -> bool:
    """The claims of a key that has been revoked fall to its owner's other keys."""
    is_authorised = attempt.worker == view.me or (view.me, attempt.worker) in view.state.accounts.workers
    return attempt.worker == view.worker or not is_authorised


def _segments(view: View, attempt: Attempt) -> int | None:
    if attempt.was_claimed:
        return len(attempt.claim.result.checkpoints) + 1
    plan = view.replies.peek(view.job_check(view.state.jobs[attempt.id.job]))
    return plan.tasks[attempt.id.task].segments if plan else None


def _given(assignment: Assignment) -> set[str]:
    return _names(assignment.inputs) | _programs(assignment.recipe)


def _evidence(attempt: Attempt) -> set[str]:
    names = _given(attempt.assignment)
    return names | _outputs(attempt) | _names(attempt.claim.result.checkpoints) if attempt.was_claimed else names


def _outputs(attempt: Attempt) -> set[str]:
    return {attempt.claim.catalogue, *_names(attempt.claim.result.outputs)}


def _job_files(job: Job, plan: Plan | None) -> set[str]:
    names = {job.catalogue, job.terms.plan.hex()}
    tasks = plan.leaves if plan else ()
    names |= _names(task.screen for task in tasks) | _names(each.root for task in tasks for each in task.inputs)
    return names.union(*map(_programs, {task.recipe for task in tasks}))


def _awaited(view: View, job: Job, plan: Plan) -> list[Attempt]:
    """Returns the attempts whose outputs a task may yet be run on."""
    begun = {each.id.task for each in view.state.unsettled() if job.latest.get(each.id.task) is each}
    unsettled = (plan.tasks[index] for index in begun.union(open_tasks(job, plan)))
    due = (task for task in unsettled if not (job.lane_of(task.index) and was_merged_without(job, plan, task)))
    sources = {source for task in due for source in task.parents}
    return [job.latest[each] for each in sources if each in job.latest and job.latest[each].stands]


def _keep_results(view: View, job: Job, held: FilesToKeep) -> None:
    """A solver needs its results until keepers have taken over, and a keeper for as long as it has its place."""
    now, keeping = view.state.now, job.keeping
    is_running = keeping is None and (job.is_open(now) or job.id in view.running_jobs)
    if not is_running and (keeping is None or keeping.has_ended):
        return
    if keeping is None or now <= keeping.start + CONTEST_S:
        held.needed |= _prefixed(job, {name for x in job.results if x.solver == view.me for name in _outputs(x)})
    listing = {job.catalogue, *_names(filter(None, (job.terms.layout_root, job.manifest)))}
    if job.id in view.joined_jobs:
        held.needed |= _prefixed(job, listing)
    is_keeper = keeping is not None and my_place(view, keeping) is not None
    names = {*listing, *job.keepers_catalogues, *_results(view, job)}
    (held.needed if is_keeper else held.useful).update(_prefixed(job, names))


def _results(view: View, job: Job) -> set[str]:
    """Until the layout has been read, as after a restart, every output of the last tasks may be a result."""
    layout = view.replies.peek(ReadLayout(LayoutSource.of(job)))
    if layout is None:
        return {name for each in job.results for name in _outputs(each)}
    kept = {(each.task, each.output) for each in layout.outputs}
    roots = [root for x in job.results for at, root in enumerate(x.claim.result.outputs) if (x.id.task, at) in kept]
    return _names([*roots, *(each.root for each in layout.files)]) | {each.claim.catalogue for each in job.results}


def _programs(recipe: bytes) -> set[str]:
    try:
        return _names(stage.program for stage in decode_recipe(recipe))
    except MalformedError:
        # A stranger may lease a task that no honest node would.
        return set()


def _names(roots: Iterable[Root]) -> set[str]:
    return {root.hex() for root in roots}
