"""The calls that free a stake whose node has gone. Anyone may make them, so a sponsor never waits on its operator."""

from collections.abc import Iterable, Iterator
from functools import partial

from assay.chain.indexer import Indexer
from assay.chain.staking import TransactionStep
from assay.market.settlement_holds import draw_round, is_spared
from assay_node.permissionless_calls import upkeep_calls
from assay_protocol import calls
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Attempt, AuditStage, Job
from assay_protocol.errors import RevertError
from assay_protocol.polling import attempts

_RELAY_PATIENCE_S, _POLL_S = 10, 0.1


def freeing_steps(chain: Chain, indexer: Indexer, owner: Address) -> Iterator[TransactionStep]:
    """Yields the calls that would succeed now. One may make another due, as a parent's settlement does its child's."""
    state = indexer.state
    jobs = {each.id.job for each in state.active() if _locks_stake_of(each, owner)}
    jobs |= {each.claim.job for each in state.open_disputes() if each.challenger == owner}
    jobs |= {job.id for job in state.jobs.values() if owner in job.seats}
    upkeep = upkeep_calls(state, partial(is_spared, indexer))
    chores = [(job, chore) for job, chore in upkeep if job in jobs and state.now > chore.after]
    # These go alone, as a seed spares most packed claims a draw, and an overdue draw with none is an audit in full.
    if rounds := list(_submitting_rounds(chain, indexer, (x.awaits_seed for _, x in chores if x.awaits_seed))):
        yield from rounds
        return
    due = [(job, chore.call) for job, chore in chores]
    due += [(job, call) for job in sorted(jobs) for call in _endings(state.jobs[job], owner, state.now)]
    for job, call in due:
        try:
            chain.read(call)
        except RevertError:
            continue
        yield TransactionStep(f"call {call} in job {job}, to free the stake", call)


def _submitting_rounds(chain: Chain, indexer: Indexer, undrawn: Iterable[Attempt]) -> Iterator[TransactionStep]:
    """Yields a step for each round of the beacon that a draw needs, the chain lacks, and a relay serves."""
    beacon, relays = chain.deployment.beacon, RelayedSignatures(chain)
    rounds = {draw_round(indexer, each) for each in undrawn}
    wanted = [x for x in sorted(rounds) if x not in indexer.seeds and beacon.time_of(x) <= indexer.state.now]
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
    if attempt.solver == owner and attempt.is_unsettled:
        return True
    if not attempt.was_claimed:
        return False
    return attempt.claim.audit.verifier == owner and attempt.claim.audit.stage is AuditStage.ATTESTED


def _endings(job: Job, owner: Address, now: int) -> Iterator[Call]:
    if not job.closed and now > job.terms.deadline:
        yield Call("Market", "close", (job.id,))
    if owner in job.seats:
        yield Call("Audits", "vacate", (job.id, owner))
