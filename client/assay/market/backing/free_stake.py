"""The calls that free a stake whose node has gone. Anyone may make them, so a sponsor never waits on its operator."""

from collections.abc import Iterator

from assay.chain.staking import TransactionStep
from assay_node.permissionless_calls import upkeep_calls
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, AuditStage, Job, Status
from assay_protocol.errors import RevertError
from assay_protocol.snapshot import Snapshot

_LIVE = Status.LEASED, Status.CLAIMED, Status.DROPPED


def freeing_steps(chain: Chain, state: Snapshot, owner: Address) -> Iterator[TransactionStep]:
    """Yields the calls that would succeed now. One may make another due, as a parent's settlement does its child's."""
    jobs = {each.id.job for each in state.attempts.values() if _locks_stake_of(each, owner)}
    jobs |= {each.claim.job for each in state.open_disputes() if each.challenger == owner}
    jobs |= {job.id for job in state.jobs.values() if owner in job.seats}
    due = [(job, chore.call) for job, chore in upkeep_calls(state) if job in jobs and state.now > chore.after]
    due += [(job, call) for job in sorted(jobs) for call in _endings(state.jobs[job], owner, state.now)]
    for job, call in due:
        try:
            chain.read(call)
        except RevertError:
            continue
        yield TransactionStep(f"call {call} in job {job}, to free the stake", call)


def _locks_stake_of(attempt: Attempt, owner: Address) -> bool:
    if attempt.solver == owner and attempt.status in _LIVE:
        return True
    if not attempt.was_claimed:
        return False
    return attempt.claim.audit.verifier == owner and attempt.claim.audit.stage is AuditStage.ATTESTED


def _endings(job: Job, owner: Address, now: int) -> Iterator[Call]:
    if not job.closed and now > job.terms.deadline:
        yield Call("Market", "close", (job.id,))
    if owner in job.seats:
        yield Call("Audits", "vacate", (job.id, owner))
