"""Builds the contract calls that solvers and verifiers send."""

from collections.abc import Sequence
from dataclasses import astuple

from assay_engine.merkle import Root
from assay_protocol.chain import Call
from assay_protocol.claims import Address, ClaimId, Result, Subject
from assay_protocol.contract_records import NOBODY, Attempt, Dispute, Form, Job, Standing
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import Offer
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.pricing import DEFENCE_GAS
from assay_protocol.snapshot import Snapshot


def lease(job: int, plan: Plan, offer: Offer, owner: Address) -> Call:
    return Call("Market", "lease", (_bid(job, plan, offer, owner),))


def solve(job: int, plan: Plan, offer: Offer, owner: Address, result: Result, catalogue: Cid) -> Call:
    arguments = _bid(job, plan, offer, owner), result.checkpoints, result.outputs, catalogue.encode()
    return Call("Market", "solve", arguments)


def claim(attempt: ClaimId, result: Result, catalogue: Cid) -> Call:
    return Call("Market", "claim", (attempt.packed, result.checkpoints, result.outputs, catalogue.encode()))


def claimed_by(call: Call, state: Snapshot) -> ClaimId:
    """The attempt that a call from `claim` or `solve` would claim."""
    if call.function == "claim":
        return ClaimId.unpack(call.arguments[0])
    job, _, (leaf, *_), repeat, *_ = call.arguments[0]
    return ClaimId(job, leaf + repeat * state.jobs[job].terms.period, 1)


def expire(attempt: Attempt) -> Call:
    return Call("Market", "expire", (attempt.id.packed, _edges(attempt)))


def once_unpacked(attempt: Attempt, call: Call) -> Call:
    """Returns a challenge or a report, or else the call that a packed claim needs before it."""
    return Call("Market", "unpack", (_entry(attempt),)) if attempt.form is Form.PACKED else call


def review(*attempts: Attempt) -> Call:
    return Call("Market", "review", (tuple(map(_entry, attempts)),))


def clear(*attempts: Attempt) -> Call:
    return Call("Market", "clear", (tuple(map(_entry, attempts)),))


def settle(*attempts: Attempt) -> Call:
    return Call("Market", "settle", (tuple(map(_entry, attempts)),))


def forfeit(*attempts: Attempt) -> Call:
    return Call("Market", "forfeit", (tuple(map(_entry, attempts)),))


def release(attempt: Attempt) -> Call:
    return Call("Market", "release", (attempt.id.packed, _edges(attempt), attempt.shown))


def appeal(attempt: ClaimId, owner: Address, catalogue: Cid) -> Call:
    return Call("Market", "appeal", (attempt.packed, owner, catalogue.encode()))


def affirm(attempt: ClaimId) -> Call:
    return Call("Market", "affirm", (attempt.packed,))


def redo(job: Job) -> Call:
    return Call("Market", "redo", (job.id,))


def enlist(job: Job, owner: Address) -> Call:
    return Call("Audits", "enlist", (job.id, owner, job.terms.rate))


def resume(job: Job, owner: Address) -> Call:
    return Call("Audits", "resume", (job.id, owner, job.terms.rate))


def resign(job: Job, owner: Address) -> Call:
    return Call("Audits", "resign", (job.id, owner))


def submit_round(number: int, signature: bytes) -> Call:
    return Call("Beacon", "submit", (number, signature))


def draw(attempt: Attempt) -> Call:
    return Call("Audits", "draw", (_entry(attempt),))


def redraw(attempt: ClaimId) -> Call:
    return Call("Audits", "redraw", (attempt.packed,))


def attest(attempt: ClaimId, witnesses: Sequence[Root]) -> Call:
    return Call("Audits", "attest", (attempt.packed, tuple(witnesses)))


def conclude(attempt: ClaimId) -> Call:
    return Call("Audits", "conclude", (attempt.packed,))


def report(attempt: ClaimId, owner: Address) -> Call:
    return Call("Availability", "report", (attempt.packed, owner))


def seal(owner: Address, digest: bytes, bond: int) -> Call:
    return Call("Disputes", "seal", (owner, digest, bond))


def unseal(subject: Subject, owner: Address, salt: bytes) -> Call:
    return Call("Disputes", "unseal", (subject.claim.packed, subject.attestation, owner, salt))


def challenge(attempt: Attempt, segment: int, owner: Address, salt: bytes = bytes(32)) -> Call:
    arguments = attempt.id.packed, _statement(attempt), segment, owner, salt
    return Call("Disputes", "challenge", arguments, prepaid_gas=DEFENCE_GAS)


def challenge_attestation(attempt: Attempt, segment: int, owner: Address, salt: bytes = bytes(32)) -> Call:
    arguments = attempt.id.packed, _statement(attempt), segment, attempt.claim.audit.witnesses, owner, salt
    return Call("Disputes", "challengeAttestation", arguments, prepaid_gas=DEFENCE_GAS)


def open_node(dispute: Dispute, opening: bytes) -> Call:
    return Call("Disputes", "open", (dispute.id, dispute.positions[-1], opening))


def pick(dispute: Dispute, child: int) -> Call:
    return Call("Disputes", "pick", (dispute.id, dispute.positions[-1], child))


def through_deal(call: Call, deal: Address) -> Call:
    """A deal that has ended has revoked its worker, and still passes that key's dispute moves on."""
    is_move = call.contract == "Disputes" and call.function in ("open", "pick")
    return Call("Backings", call.function, (deal, *call.arguments)) if is_move else call


def finish(dispute: Dispute) -> Call:
    return Call("Disputes", "finish", (dispute.id,))


def announce(owner: Address, contact: Contact) -> Call:
    addresses = contact.ipfs.encode(), contact.gossip.encode()
    return Call("Directory", "announce", (owner, contact.gossip_key, *addresses, contact.figures))


def _bid(job: int, plan: Plan, offer: Offer, owner: Address) -> tuple[object, ...]:
    index, parents = offer.task.index, tuple(map(_shown_in_bid, offer.makers))
    task = plan.leaf_of(index).packed, plan.rule.repeat_of(index), tuple(plan.proof(index))
    return job, owner, *task, parents, offer.restart, offer.assignment.hash, offer.rate


def _shown_in_bid(maker: Attempt | None) -> tuple[bytes, ...]:
    """A stale attempt must be named by its number, as the market would look for its task's latest."""
    if maker is None or maker.standing is Standing.CURRENT:
        return maker.shown if maker else ()
    *outputs, solver, details = maker.shown
    return *outputs, maker.id.attempt.to_bytes(12) + solver[12:], details


def _entry(attempt: Attempt) -> tuple[object, ...]:
    if attempt.form is not Form.PACKED:
        return attempt.id.packed, NOBODY, 0, b"", b"", _edges(attempt)
    hashes = attempt.statement_hash, attempt.outputs_hash
    return attempt.id.packed, attempt.solver, attempt.facts.packed, *hashes, _edges(attempt)


def _edges(attempt: Attempt) -> tuple[int, ...]:
    return tuple(edge.packed for edge in attempt.edges)


def _statement(attempt: Attempt) -> tuple[object, ...]:
    return (*astuple(attempt.assignment), *astuple(attempt.claim.result))
