"""The calls that free a stake whose node has gone. Anyone may make them, so a sponsor never waits on its operator."""

from collections.abc import Iterable, Iterator

from assay.chain.staking import TransactionStep
from assay.market.settlement_holds import draw_round
from assay_node.permissionless_calls import upkeep_calls
from assay_protocol import calls
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, AuditStage, Job, Status
from assay_protocol.errors import RevertError
from assay_protocol.polling import attempts
from assay_protocol.snapshot import Snapshot

_LIVE = Status.LEASED, Status.CLAIMED, Status.DROPPED
_RELAY_PATIENCE_S, _POLL_S = 10, 0.1


def freeing_steps(chain: Chain, state: Snapshot, owner: Address) -> Iterator[TransactionStep]:
    """Yields the calls that would succeed now. One may make another due, as a parent's settlement does its child's."""
    jobs = {each.id.job for each in state.attempts.values() if _locks_stake_of(each, owner)}
    jobs |= {each.claim.job for each in state.open_disputes() if each.challenger == owner}
    jobs |= {job.id for job in state.jobs.values() if owner in job.seats}
    chores = [(job, chore) for job, chore in upkeep_calls(state) if job in jobs and state.now > chore.after]
    # These come first, as a draw that is long overdue and has no seed is an audit in full.
    yield from _submitting_rounds(chain, state, (each.awaits_seed for _, each in chores if each.awaits_seed))
    due = [(job, chore.call) for job, chore in chores]
    due += [(job, call) for job in sorted(jobs) for call in _endings(state.jobs[job], owner, state.now)]
    for job, call in due:
        try:
            chain.read(call)
        except RevertError:
            continue
        yield TransactionStep(f"call {call} in job {job}, to free the stake", call)


def _submitting_rounds(chain: Chain, state: Snapshot, undrawn: Iterable[Attempt]) -> Iterator[TransactionStep]:
    """Yields a step for each round of the beacon that a draw needs, the chain lacks, and a relay serves."""
    beacon, relays = chain.deployment.beacon, RelayedSignatures(chain)
    rounds = {draw_round(chain.deployment, state.jobs[each.id.job], each) for each in undrawn}
    due = (each for each in sorted(rounds) if beacon.time_of(each) <= state.now)
    wanted = [each for each in due if not any(chain.read(Call("Beacon", "seeds", (each,))))]
    signatures: dict[int, bytes | None] = {}
    for _ in attempts(_RELAY_PATIENCE_S, _POLL_S):
        signatures = {each: relays.get(each) for each in wanted}
        if all(signatures.values()):
            break
    for number, signature in signatures.items():
        if signature:
            says = f"bring round {number} of the beacon to the chain, so that an audit can be drawn"
            yield TransactionStep(says, calls.submit_round(number, signature))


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
