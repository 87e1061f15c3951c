"""Builds the contract calls that solvers and verifiers send."""

from collections.abc import Sequence
from dataclasses import astuple

from assay_engine.merkle import Root
from assay_protocol.chain import Call
from assay_protocol.claims import Address, ClaimId, Result, Subject
from assay_protocol.contract_records import Attempt, Dispute, Job
from assay_protocol.ipfs import Cid
from assay_protocol.market_rules import Offer
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.pricing import DEFENCE_GAS


def lease(job: int, plan: Plan, offer: Offer, owner: Address) -> Call:
    outputs = tuple(parent.claim.result.outputs if parent else () for parent in offer.parents)
    proof = tuple(plan.proof(offer.task.index))
    bid = (job, owner, offer.task.packed, proof, outputs, offer.restart, offer.assignment.hash, offer.rate)
    return Call("Market", "lease", (bid,))


def claim(attempt: ClaimId, result: Result, catalogue: Cid) -> Call:
    return Call("Market", "claim", (attempt.packed, result.checkpoints, result.outputs, catalogue.encode()))


def expire(attempt: Attempt) -> Call:
    return Call("Market", "expire", (attempt.id.packed, _edges(attempt)))


def review(attempt: Attempt) -> Call:
    return Call("Market", "review", (attempt.id.packed, _edges(attempt)))


def settle(attempt: Attempt) -> Call:
    return Call("Market", "settle", (attempt.id.packed, _edges(attempt)))


def release(attempt: Attempt) -> Call:
    return Call("Market", "release", (attempt.id.packed, _edges(attempt)))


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


def draw(attempt: ClaimId) -> Call:
    return Call("Audits", "draw", (attempt.packed,))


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
    return Call("Directory", "announce", (owner, contact.gossip_key, contact.ipfs.encode(), contact.gossip.encode()))


def _edges(attempt: Attempt) -> tuple[int, ...]:
    return tuple(edge.packed for edge in attempt.edges)


def _statement(attempt: Attempt) -> tuple[object, ...]:
    return (*astuple(attempt.assignment), *astuple(attempt.claim.result))
