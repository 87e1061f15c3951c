"""Applies each contract event to a snapshot of the market."""

import re
from bisect import bisect_right
from typing import Any

from assay_engine.merkle import Root
from assay_protocol.chain import Event
from assay_protocol.claims import Address, Assignment, ClaimId, Facts, Result, Subject
from assay_protocol.contract_records import (
    NOBODY,
    Amounts,
    Attempt,
    Audit,
    AuditStage,
    Binding,
    Claim,
    Collateral,
    Dispute,
    Edge,
    Form,
    Job,
    JobTerms,
    Outcome,
    Seat,
    Shares,
    Standing,
    Status,
    Turn,
)
from assay_protocol.ipfs import Cid
from assay_protocol.keeping import Keeping, Place, SeatAtFinish
from assay_protocol.lanes import apply_to_lanes
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import MAX_SEGMENTS
from assay_protocol.privacy import PRIVATE_PREFIX, Privacy, Roles
from assay_protocol.snapshot import Accounts, Snapshot

MAX_CONTACTS = 64
"""The most that are kept for one owner. The oldest is dropped first."""
_ROOT = re.compile("[0-9a-f]{64}")


def apply(state: Snapshot, event: Event) -> None:
    state.events += 1
    if "dispute" in event.fields:
        _apply_to_dispute(state, event)
    elif "claim" in event.fields:
        _apply_to_attempt(state, event.name, event.fields)
    elif "job" in event.fields:
        _apply_to_job(state, event.name, event.fields)
    else:
        apply_to_accounts(state.accounts, event)


def job_of(state: Snapshot, event: Event) -> int | None:
    """The job that an event is about. None for an account's event, and 0 for a dispute that `state` lacks."""
    fields = event.fields
    if "claim" in fields:
        return ClaimId.unpack(fields["claim"]).job
    if "dispute" in fields:
        return state.disputes[fields["dispute"]].claim.job if fields["dispute"] in state.disputes else 0
    return fields.get("job")


def apply_to_accounts(accounts: Accounts, event: Event) -> None:
    fields = event.fields
    owner, amount = fields.get("owner", fields.get("account", NOBODY)), fields.get("amount", 0)
    match event.name:
        case "Staked" | "ExitRequested":
            _add(accounts.staked, owner, amount if event.name == "Staked" else -amount)
        case "Seized":
            _add(accounts.staked, owner, -amount)
            _add(accounts.seized, owner, amount)
        case "Credited":
            _add(accounts.credits, owner, amount)
            _add(accounts.paid, owner, amount)
        case "Exited":
            _add(accounts.credits, owner, amount)
        case "Withdrawn":
            # What is too small for the token to transfer stays.
            if left := accounts.credits.pop(owner, 0) - amount:
                accounts.credits[owner] = left
        case "Sealed":
            accounts.seals.add((owner, fields["digest"]))
        case "Unsealed":
            accounts.seals.discard((owner, fields["digest"]))
        case "WorkerSet" if fields["allowed"]:
            accounts.workers.add((owner, fields["worker"]))
        case "WorkerSet":
            accounts.workers.discard((owner, fields["worker"]))
            accounts.contacts.get(owner, {}).pop(fields["worker"], None)
        case "NoticeGiven" | "DealEnded":
            accounts.notices[fields["deal"]] = event.name == "DealEnded"
        case "Announced":
            earlier = [each for each in accounts.contacts.get(owner, {}).items() if each[0] != fields["worker"]]
            addresses = _text(fields["ipfs"]), _text(fields["gossip"])
            contact = Contact(fields["gossipKey"], *addresses, *fields["figures"])
            accounts.contacts[owner] = dict([*earlier, (fields["worker"], contact)][-MAX_CONTACTS:])


def _add(amounts: dict[Address, int], owner: Address, amount: int) -> None:
    amounts[owner] = amounts.get(owner, 0) + amount


def posted_job(number: int, builder: Address, terms: JobTerms, time: int, cid: bytes) -> Job:
    catalogue, _, manifest = _text(cid).partition("#")
    root = Root(bytes.fromhex(manifest)) if _ROOT.fullmatch(manifest) else None
    privacy = Privacy() if catalogue.startswith(PRIVATE_PREFIX) else None
    return Job(
        number, builder, terms, time, Cid(catalogue.removeprefix(PRIVATE_PREFIX)), manifest=root, privacy=privacy
    )


def _apply_to_job(state: Snapshot, name: str, fields: Any) -> None:
    if name == "Posted":
        number, terms = fields["job"], JobTerms(*fields["terms"])
        state.jobs[number] = posted_job(number, fields["builder"], terms, fields["time"], fields["cid"])
    job = state.jobs[fields["job"]]
    match name:
        case "Bound":
            job.bindings[fields["slot"]] = Binding(fields["root"], fields["time"], _cid(fields))
        case "Funded":
            job.funded += fields["amount"]
        case "Raised":
            raised = {"rate": fields["rate"], "verifier_stake": fields["verifierStake"], "raises": job.terms.raises + 1}
            job.terms = job.terms._replace(**raised)
        case "CollateralSet":
            collateral = job.collaterals.setdefault(fields["solver"], Collateral())
            collateral.stake, collateral.retained = fields["stake"], fields["retained"]
        case "CollateralFreed":
            job.collaterals[fields["solver"]] = Collateral(is_convicted=job.is_convicted(fields["solver"]))
        case "Paused":
            job.paused_until, job.redone = fields["until"], range(0)
        case "Redone":
            job.paused_until, job.redone = 0, range(fields["first"], fields["end"])
        case "Finished":
            job.is_finished = True
        case "Closed":
            job.closed, job.was_cancelled, job.closed_by = True, fields["isEarly"], fields["by"]
        case "Enlisted" | "Replaced" | "Retired" | "Resigned" | "Resumed" | "Vacated":
            _apply_to_seat(job, name, fields)
        case "KeepingBegan":
            seats = {owner: SeatAtFinish(seat.index + 1, seat.weight) for owner, seat in job.seats.items()}
            job.keeping = Keeping(fields["pay"], fields["time"], job.terms.keep_s, seats)
        case "KeeperJoined" | "KeeperPaid" | "KeepingEnded" if job.keeping:
            _apply_to_keeping(job.keeping, name, fields)
        case "KeyCommitted" if job.privacy:
            job.privacy.commitment = fields["commitment"]
        case "Admitted" if job.privacy:
            job.privacy.roles[fields["owner"]] = Roles(fields["roles"])
        case "KeyDelivered" if job.privacy:
            job.privacy.envelopes[fields["holder"]] = fields["box"]
        case "SharesOpened":
            job.shares = Shares(fields["shares"], fields["royalty"], fields["founder"])
        case _ if job.privacy:
            apply_to_lanes(job.lanes, name, fields)


def _apply_to_seat(job: Job, name: str, fields: Any) -> None:
    owner = fields["verifier"]
    if name == "Enlisted":
        job.roster = max(job.roster, fields["enlistedAt"])
        job.seats[owner] = Seat(job.terms, fields["weight"], fields["enlistedAt"], index=fields["index"])
        return
    seat = job.seats[owner]
    if name == "Resumed":
        seat.retired_at, seat.leaves_at, seat.terms = 0, 0, job.terms
        return
    if name == "Replaced":
        seat.replaced_at = fields["change"]
        return
    if not seat.retired_at:
        job.roster += 1
        seat.retired_at = job.roster
    if name == "Retired":
        seat.retirements += fields["fine"] > 0
    elif name == "Resigned":
        seat.leaves_at = fields["leavesAt"]
        if not seat.replaced_at:
            job.resigned.add(owner)
    else:
        del job.seats[owner]


def _apply_to_keeping(keeping: Keeping, name: str, fields: Any) -> None:
    if name == "KeeperJoined":
        place = Place(fields["keeper"], fields["check"], fields["contestedUntil"], fields["score"], _cid(fields))
        keeping.places[fields["place"]] = place
    elif name == "KeeperPaid":
        keeping.places[fields["place"]].check += 1
        keeping.paid += fields["reward"]
    else:
        keeping.has_ended = True


def _apply_to_attempt(state: Snapshot, name: str, fields: Any) -> None:
    claim = ClaimId.unpack(fields["claim"])
    job = state.jobs[claim.job]
    if name in ("Leased", "Appealed"):
        state.attempts[claim] = (_leased if name == "Leased" else _appealed)(state, claim, fields)
    attempt = state.attempts[claim]
    match name:
        case "Claimed":
            result = Result(fields["checkpoints"], fields["outputs"])
            attempt.claim = Claim(fields["time"], result, _cid(fields))
            attempt.status, attempt.deadline, job.claimed_at = Status.CLAIMED, fields["deadline"], fields["time"]
            attempt.facts = attempt.facts._replace(sequence=fields["sequence"])
        case "Unpacked":
            attempt.form = Form.UNPACKED
        case "Extended":
            attempt.deadline = fields["deadline"]
        case "Forfeited":
            attempt.lost_deposit = True
            job.forfeits.append((attempt.solver, claim.task))
        case "Demoted":
            attempt.standing = Standing(fields["standing"])
        case "Settled":
            attempt.status, attempt.settled_at = Status.SETTLED, fields["time"]
            attempt.claim.audit.stage = AuditStage.CLOSED
        case "Expired" | "Dropped" | "Released" | "Convicted":
            attempt.status = Status[name.upper()]
        case "AttesterConvicted":
            job.convicted_attesters.add(fields["verifier"])
        case "Reported":
            attempt.claim.reporters.add(fields["verifier"])
        case _ if attempt.was_claimed:
            _apply_to_audit(attempt.claim.audit, name, fields)

    if name in ("Dropped", "Convicted") and (
        job.least_fallen_stake is None or attempt.amounts.stake < job.least_fallen_stake
    ):
        job.least_fallen_stake = attempt.amounts.stake
    if name in ("Claimed", "Appealed"):
        attempt.claim.order = state.events
        job.collaterals.setdefault(attempt.solver, Collateral()).uncleared[attempt.facts.sequence] = attempt
    elif name in ("Cleared", "Settled"):
        job.collaterals[attempt.solver].uncleared.pop(attempt.facts.sequence, None)
    elif name == "Dropped" and not claim.is_appeal:
        job.dropped.add(claim.task)
    elif name == "Convicted":
        state.attempts[claim.on_appeal(0)].appealable_until = fields["until"]
        state.convictions[claim.on_appeal(0)] = None
    if job.latest[claim.task] is attempt and claim.task not in job.reopened:
        _follow_place(job, name, attempt)


def _follow_place(job: Job, name: str, attempt: Attempt) -> None:
    """Keeps a job's sums in step with the attempt that holds a task, so that no reader need go through them all."""
    if name == "Leased":
        job.leased.add(attempt.id.task)
        job.placed_work += attempt.facts.work
        job.placed_price += attempt.amounts.price
        job.workers.pop((attempt.solver, attempt.worker), None)
        job.workers[attempt.solver, attempt.worker] = None
    elif name == "Claimed":
        job.leased.discard(attempt.id.task)
    elif name == "Settled" and job.lanes and job.lane_of(attempt.id.task) is None:
        # Or each round that a federated lane sat out would be looked at again in every pass.
        for task in range(attempt.id.task - len(job.lanes), attempt.id.task):
            _remove_from(job.unbegun, task)
    elif name in ("Demoted", "Expired", "Dropped", "Convicted"):
        job.leased.discard(attempt.id.task)
        job.reopened.add(attempt.id.task)
        job.placed_work -= attempt.facts.work
        job.placed_price -= attempt.amounts.price


def _leased(state: Snapshot, claim: ClaimId, fields: Any) -> Attempt:
    job, task = state.jobs[claim.job], claim.task
    if (last := job.latest.get(task)) is None:
        _remove_from(job.unbegun, task)
    elif last.was_claimed:
        job.claimed_presence[task] = last.assignment.presence
    job.reopened.discard(task)
    job.latest[task] = Attempt(
        claim,
        fields["solver"],
        Assignment(fields["recipe"], fields["inputs"], fields["presence"]),
        tuple(map(Edge.unpack, fields["edges"])),
        fields["deadline"],
        worker=fields["worker"],
        amounts=Amounts(*fields["amounts"]),
        facts=Facts.unpack(fields["facts"]),
        form=Form.LEASED if fields["deadline"] else Form.PACKED,
    )
    price, work = job.latest[task].amounts.price, job.latest[task].facts.work
    job.collaterals.setdefault(fields["solver"], Collateral()).rate = price // work if work else job.terms.rate
    return job.latest[task]


def _remove_from(runs: list[range], task: int) -> None:
    place = bisect_right(runs, task, key=lambda each: each.start) - 1
    if place >= 0 and task in (run := runs[place]):
        runs[place : place + 1] = filter(None, (range(run.start, task), range(task + 1, run.stop)))


def _appealed(state: Snapshot, claim: ClaimId, fields: Any) -> Attempt:
    original = state.attempts[claim.on_appeal(0)]
    last = state.attempts[claim.on_appeal(original.appeals)]
    original.appeals += 1
    attempt = Attempt(claim, fields["solver"], last.assignment, last.edges, fields["deadline"], Status.CLAIMED)
    attempt.standing, attempt.worker, attempt.facts = last.standing, fields["worker"], Facts.unpack(fields["facts"])
    attempt.amounts = last.amounts._replace(deposit=fields["deposit"], audit_fee=0, pay=0)
    attempt.claim = Claim(fields["time"], last.claim.result, _cid(fields), Audit(AuditStage.CLOSED))
    # It keeps the digest of the claim that it appeals.
    attempt.shown = original.shown
    return attempt


def _apply_to_audit(audit: Audit, name: str, fields: Any) -> None:
    match name:
        case "Foreseeable":
            audit.is_foreseeable = True
        case "Drawn":
            audit.stage, audit.verifier, audit.seed = AuditStage.DRAWN, fields["verifier"], fields["seed"]
            audit.segments = tuple(each for each in range(MAX_SEGMENTS) if fields["sample"] >> each & 1)
            audit.deadline = fields["deadline"]
        case "Attested":
            audit.stage, audit.deadline = AuditStage.ATTESTED, fields["deadline"]
            audit.attestation, audit.witnesses = fields["attestation"], fields["witnesses"]
        case "AuditClosed":
            audit.stage = AuditStage.CLOSED


def _apply_to_dispute(state: Snapshot, event: Event) -> None:
    fields, number = event.fields, event.fields["dispute"]
    if event.name == "Challenged":
        subject = Subject(ClaimId.unpack(fields["claim"]), fields["attestation"])
        state.disputes[number] = Dispute(number, subject, fields["segment"], fields["challenger"], fields["defender"])
    dispute = state.disputes[number]
    if event.name == "Moved":
        dispute.turn, dispute.moved_at, dispute.deadline = Turn(fields["turn"]), fields["time"], fields["deadline"]
        dispute.positions.append(fields["position"])
        dispute.transactions.append(event.transaction)
    elif event.name == "Ended":
        dispute.turn, dispute.outcome, dispute.finding = Turn.NOBODY, Outcome(fields["outcome"]), fields["finding"]
        dispute.transactions.append(event.transaction)
        if dispute.has_convicted:
            state.convicted.add(dispute.subject)
            job = state.jobs[dispute.claim.job]
            job.convicted.add(dispute.defender)
            if not dispute.subject.attestation:
                job.collaterals[dispute.defender].is_convicted = True


def _cid(fields: Any) -> Cid:
    """The CID is untrusted text here. It is checked when it is fetched."""
    return Cid(_text(fields["cid"]))


def _text(raw: bytes) -> str:
    return raw[:256].decode("ascii", "replace")
