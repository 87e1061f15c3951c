"""What must hold after every block: the vault is solvent, and the ledger says what the contracts do."""

from assay_protocol.chain import Call
from assay_protocol.contract_records import NOBODY, AuditStage, Status, Turn
from assay_protocol.market_rules import deadline_of


class BrokenPromiseError(AssertionError):
    pass


def require(holds, promise, *evidence):
    if not holds:
        raise BrokenPromiseError(" ".join([f"not so: {promise}.", *map(str, evidence)]))


def check_books(world):
    """The ledger must have read the last block."""

    def read(contract, function, *arguments):
        return world.read(Call(contract, function, arguments))

    def agree(what, ours, theirs):
        require(ours == theirs, "the ledger agrees with the contracts", what, ours, theirs)

    state, owed = world.state, read("Vault", "pool") + read("Vault", "burned")
    job = state.jobs[world.number]
    for owner in dict.fromkeys(host.owner for host in world.hosts):
        credit = read("Vault", "credits", owner)
        owed += credit + sum(read("Vault", "stakes", owner)[:3])
        agree("credit", state.credits.get(owner, 0), credit)
        agree("convicted", owner in job.convicted, read("Disputes", "dockets", job.id, owner)[1])
        agree("seat", owner in job.seats, bool(seat := read("Audits", "seatNumber", job.id, owner)))
        if seat:
            agree("active", job.seats[owner].is_active, bool(read("Audits", "seats", job.id, seat - 1)[4]))
    held = read("Token", "balanceOf", world.deployment.address("Vault"))
    require(held == owed, "the tokens held are the stakes, the pool, the credits and those burned", held, owed)

    agree("job", (len(state.unsettled()), job.closed), tuple(read("Market", "jobs", job.id)[2:4]))
    for task, attempt in job.latest.items():
        agree("latest", attempt.id.packed, read("Market", "latest", job.id, task))
    for attempt in state.attempts.values():
        _check_attempt(attempt, read, agree)
    agree("disputes", len(state.disputes), read("Disputes", "disputeCount"))
    for dispute in state.disputes.values():
        agree("turn", dispute.turn, read("Disputes", "disputes", dispute.id)[2])
        subject = read("Disputes", "subjects", dispute.claim.packed, dispute.subject.attestation)
        ours = state.is_disputed(dispute.subject), dispute.subject in state.convicted
        agree("subject", ours, (subject[0] > 0, subject[2]))
        if dispute.turn is not Turn.NOBODY:
            agree("clock", deadline_of(state, dispute), read("Disputes", "deadlineOf", dispute.id))
    for owner, digest in sorted(state.seals):
        agree("seal", True, read("Disputes", "seals", owner, digest)[1] > 0)
    world.counts["books checked"] += 1


def _check_attempt(attempt, read, agree):
    number = attempt.id.packed
    status, standing, claimed_at, _, solver, deadline, seed_block, *_ = read("Market", "attemptOf", number)
    ours = (
        attempt.status.value,
        attempt.standing,
        attempt.claim.time if attempt.was_claimed else 0,
        attempt.solver,
        attempt.settled_at if attempt.status is Status.SETTLED else attempt.deadline,
    )
    agree(attempt.id, ours, (status, standing, claimed_at, solver, deadline))
    if not attempt.was_claimed:
        return
    audit, hearing = attempt.claim.audit, attempt.claim.open_hearing
    stage, _, _, deadline, verifier, seed, sample, _ = read("Audits", "audits", number)
    # Nothing is stored before the first draw, nor for a claim that it passed over.
    agree(f"stage of {attempt.id}", audit.stage.value, stage or (1 if seed_block else AuditStage.CLOSED.value))
    if audit.stage is AuditStage.PENDING:
        agree(f"seed block of {attempt.id}", audit.seed_block, int.from_bytes(seed, "big") if stage else seed_block)
    elif audit.stage is not AuditStage.CLOSED:
        ours = audit.deadline, audit.verifier, audit.seed, sum(1 << each for each in audit.segments)
        agree(f"audit of {attempt.id}", ours, (deadline, verifier, seed, sample))
    complainant, _, deadline, count, *_ = read("Hearings", "hearings", number)
    ours = (hearing.complainant, hearing.deadline) if hearing else (NOBODY, deadline)
    agree(f"hearing of {attempt.id}", (*ours, len(attempt.claim.hearings)), (complainant, deadline, count))
