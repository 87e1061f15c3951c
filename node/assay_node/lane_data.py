"""Moves a federated lane's data to its verifiers: a reader asks, the holder shares, and the reader accepts."""

from collections.abc import Iterator

from assay_node.decision_inputs import View
from assay_node.lane_requests import EncryptLaneData, HasJoined, Receive
from assay_protocol.chain import Call
from assay_protocol.contract_records import Job
from assay_protocol.lane_access import consent_digest, is_staffed, scope_of, was_merged_without
from assay_protocol.lanes import DATA_INPUT, MAX_PANEL_SEATS, Lane
from assay_protocol.plan import Plan
from assay_protocol.privacy import Scope
from assay_protocol.task import Input, Origin, Task


def is_due_to_me(view: View, job: Job, plan: Plan, lane: Lane, task: Task) -> bool:
    """Whether this solver should run a task of a lane."""
    if lane.holder != view.me or was_merged_without(job, plan, task) or not _has_joined(view, job, lane):
        return False
    if not is_staffed(job, lane):
        view.declined.setdefault(job.id, "no reader of this stake's lane has both its data and an active seat")
    return is_staffed(job, lane)


def share_lane_data(view: View, job: Job) -> Iterator[Call]:
    """Shares a holder's data with its readers. It repeats each request, so that a restart serves the data again."""
    for lane in job.lanes:
        if lane.holder != view.me or not _has_joined(view, job, lane):
            continue
        scope, workers = _own_scope(view, job, lane), view.state.accounts.workers
        for key, public_key in lane.requests.items():
            # A key that its owner has revoked since may have been stolen.
            if not any(key == reader or (reader, key) in workers for reader in lane.readers):
                continue
            box, catalogue = view.replies.get(EncryptLaneData(lane.data, scope, public_key)) or (b"", "")
            if box and key not in lane.shares:
                arguments = job.id, lane.number, key, scope.commitment, box, catalogue.encode()
                yield Call("Federations", "share", arguments)


def read_lane_data(view: View, job: Job, plan: Plan) -> Iterator[Call]:
    """Asks for, fetches and accepts the data of each lane that this verifier reads. It must have a seat in the job."""
    if not job.lanes or list(job.seats).index(view.me) >= MAX_PANEL_SEATS:
        return
    if plan.rule.period % (len(job.lanes) + 1):
        # Its repeats would move each leaf from one lane to another.
        return
    is_joining = view.conditions.is_taking_work and job.is_open(view.state.now) and job.id not in view.unwanted
    for lane in (each for each in job.lanes if view.me in each.readers):
        tasks = plan.leaves[lane.number :: len(job.lanes) + 1]
        data = (Input(Origin.CONSTANT, root=lane.data.root),)
        if not tasks or any(task.inputs[DATA_INPUT : DATA_INPUT + 1] != data for task in tasks):
            continue
        if not (_is_live(view, job) if view.me in lane.accepted else is_joining and not job.is_complete):
            continue
        if view.worker not in lane.requests:
            yield Call("Federations", "ask", (job.id, lane.number, view.me, view.public_key))
        elif lane.data.scope:
            recipes = tuple(sorted({task.recipe for task in tasks}))
            has_data = view.replies.get(Receive(lane.data, recipes, job.catalogue, job.scope))
            if has_data and view.me not in lane.accepted:
                yield Call("Federations", "accept", (job.id, lane.number, view.me))


def encrypted_files(view: View, job: Job) -> set[str]:
    """Names the encrypted copies that a holder serves and a reader audits from, while either may still need them."""
    names = set()
    for lane in job.lanes if job.lanes and _is_live(view, job) else ():
        scope = _own_scope(view, job, lane) if lane.data.consent else lane.data.scope
        if scope:
            catalogues = (each.catalogue for each in lane.shares.values() if each.commitment == scope.commitment)
            names |= {scope.prefix + each for each in (lane.data.root.hex(), *catalogues)}
    return names


def _is_live(view: View, job: Job) -> bool:
    return job.id in view.running_jobs or (job.is_open(view.state.now) and not job.is_complete)


def _own_scope(view: View, job: Job, lane: Lane) -> Scope:
    return scope_of(job, lane, view.salt("lane", consent_digest(job, lane)))


def _has_joined(view: View, job: Job, lane: Lane) -> bool:
    has_joined = view.replies.get(request := HasJoined(lane.data))
    if view.replies.has_failed(request):
        view.declined.setdefault(job.id, f"lane {lane.number + 1} is this stake's, and awaits `assay lane join`")
    return bool(has_joined)
