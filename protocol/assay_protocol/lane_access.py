"""Works out which lane of a federated job each task belongs to, and who can read that lane's data."""

import hmac
from hashlib import sha256

import eth_abi

from assay_protocol.claims import Address, Assignment
from assay_protocol.contract_records import Attempt, Job, Status
from assay_protocol.job_keys import Keyholder
from assay_protocol.lanes import DATA_INPUT, Lane, LaneData
from assay_protocol.plan import Plan
from assay_protocol.privacy import Scope
from assay_protocol.snapshot import Snapshot
from assay_protocol.task import Origin, Task


def data_for(job: Job, task: int, assignment: Assignment) -> LaneData | None:
    """The lane's data that a task reads. None for a merge, or for a task that reads other data."""
    lane = job.lane_of(task)
    return lane.data if lane and assignment.inputs[DATA_INPUT : DATA_INPUT + 1] == (lane.data.root,) else None


def can_replay(state: Snapshot, attempt: Attempt) -> bool:
    data = data_for(state.jobs[attempt.id.job], attempt.id.task, attempt.assignment)
    return data is None or data.is_readable


def is_staffed(job: Job, lane: Lane) -> bool:
    """Whether the lane's holder may lease: it names no readers, or one that has accepted holds an active seat."""
    return not lane.readers or any(job.seats[each].is_active for each in lane.accepted if each in job.seats)


def was_merged_without(job: Job, plan: Plan, task: Task) -> bool:
    """Whether its round's merge has gone without a lane's update. No rerun of that merge could take it either."""
    index = job.merge_after(task.index)
    if index >= len(plan.tasks):
        return False
    last = job.latest.get(index)
    is_fixed = last is not None and (last.was_claimed or last.status is Status.LEASED)
    presence = last.assignment.presence if last and is_fixed else job.claimed_presence.get(index, -1)
    sources = [(each.origin, each.source) for each in plan.tasks[index].inputs]
    return any(not presence >> at & 1 for at, each in enumerate(sources) if each == (Origin.OUTPUT, task.index))


def consent_digest(job: Job, lane: Lane) -> bytes:
    """Hashes all the terms that a lane's holder agrees to. The job's commitment covers the chain."""
    assert job.privacy is not None
    terms = job.terms
    agreed = {
        "(bytes,address,uint256)": (job.privacy.commitment, terms.gate, job.id),
        "(bytes32,uint256,uint256)": (terms.plan, terms.bond, len(job.lanes)),
        "(uint256,address,bytes32,address[])": (lane.number, lane.holder, lane.data.root, lane.readers),
    }
    return sha256(eth_abi.encode(list(agreed), list(agreed.values()))).digest()


def scope_of(job: Job, lane: Lane, key: bytes) -> Scope:
    """The scope of a lane's encrypted data. Nobody without the key can make its commitment for another job or lane."""
    return Scope(hmac.digest(key, b"assay lane" + consent_digest(job, lane), "sha256"), key)


def unlock_lanes(job: Job, owner: Address, keyholder: Keyholder) -> None:
    """Unlocks lanes' data only once the job's key is known. Until then its commitment could be another job's."""
    for lane in job.lanes if job.privacy and job.privacy.key else ():
        if lane.data.is_readable:
            continue
        if lane.holder == owner:
            lane.data = LaneData(lane.data.root, consent=consent_digest(job, lane).hex())
        elif (share := lane.shares.get(keyholder.address)) and (key := keyholder.open(share.box)):
            scope = scope_of(job, lane, key)
            if scope.commitment == share.commitment:
                lane.data = LaneData(lane.data.root, scope=scope, catalogue=share.catalogue)
