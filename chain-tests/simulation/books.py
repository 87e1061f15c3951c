"""What must hold after every block: the vault is solvent, and the ledger says what the contracts do."""

from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Status, Turn

_STORED_STAGES = {
    AuditStage.PENDING: (0,),
    AuditStage.DRAWN: (1,),
    AuditStage.ATTESTED: (2,),
    AuditStage.CLOSED: (0, 3),
}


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
        agree("seat", owner in job.seats, bool(number := read("Audits", "seatNumber", job.id, owner)))
        if number:
            seat, stored = job.seats[owner], read("Audits", "seats", job.id, number - 1)
            ours = seat.enlisted_at, seat.retired_at, seat.leaves_at
            agree("seat's place in the roster", ours, (*stored[3:5], stored[-1]))
    held = read("Token", "balanceOf", world.deployment.address("Vault"))
    require(held == owed, "the tokens held are the stakes, the pool, the credits and those burned", held, owed)

    agree("job", (len(state.unsettled()), job.closed), tuple(read("Market", "jobs", job.id)[2:4]))
    agree("roster", (job.active_seats, job.roster), tuple(read("Audits", "rosters", job.id)))
    agree("pause and strictness", (job.paused_until, job.is_strict), tuple(read("Market", "progress", job.id)[1:3]))
    agree("falls", job.falls, read("Market", "falls", job.id))
    for task, attempt in job.latest.items():
        agree("latest", attempt.id.packed, read("Market", "latest", job.id, task))
    for attempt in state.attempts.values():
        _check_attempt(attempt, read, agree)
        if attempt.was_claimed:
            _check_claim(job, attempt, read, agree)
    agree("disputes", len(state.disputes), read("Disputes", "disputeCount"))
    prepaid = 0
    for dispute in state.disputes.values():
        stored = read("Disputes", "disputes", dispute.id)
        agree("turn", dispute.turn, stored[2])
        prepaid += stored[-2]
        subject = read("Disputes", "subjects", dispute.claim.packed, dispute.subject.attestation)
        ours = state.is_disputed(dispute.subject), dispute.subject in state.convicted
        agree("subject", ours, (subject[0] > 0, subject[2]))
        if dispute.turn is not Turn.NOBODY:
            agree("clock", dispute.deadline, stored[4])
    coin = world.chain.coin_of(world.deployment.address("Disputes"))
    require(coin == prepaid, "the coin held is what the open disputes have prepaid", coin, prepaid)
    for owner, digest in sorted(state.seals):
        agree("seal", True, read("Disputes", "seals", owner, digest)[1] > 0)
    world.counts["books checked"] += 1


def _check_attempt(attempt, read, agree):
    stored = read("Market", "attemptOf", attempt.id.packed)
    status, standing, claimed_at, _, solver, deadline, roster, awaits_audit, _, lost_deposit, *_ = stored
    ours = (
        attempt.status.value,
        attempt.standing,
        attempt.claim.time if attempt.was_claimed else 0,
        attempt.solver,
        attempt.settled_at if attempt.status is Status.SETTLED else attempt.deadline,
        attempt.roster,
        attempt.was_claimed and attempt.claim.audit.stage is not AuditStage.CLOSED,
        attempt.lost_deposit,
    )
    agree(attempt.id, ours, (status, standing, claimed_at, solver, deadline, roster, awaits_audit, lost_deposit))


def _check_claim(job, attempt, read, agree):
    number, audit = attempt.id.packed, attempt.claim.audit
    stage, attestation, _, deadline, verifier, seed, sample, *_ = read("Audits", "audits", number)
    # Nothing is stored before the first draw, nor for a claim that it passed over.
    agree(f"stage of {attempt.id}", True, stage in _STORED_STAGES[audit.stage])
    if stage:
        ours = audit.attestation, audit.deadline, audit.verifier, audit.seed, sum(1 << each for each in audit.segments)
        agree(f"audit of {attempt.id}", ours, (attestation, deadline, verifier, seed, sample))
    weights, reports = read("Audits", "jurors", job.id, attempt.roster), read("Availability", "reports", number)
    owners = [read("Audits", "seats", job.id, index)[0] for index in range(len(weights))]
    reporters = {owner for index, owner in enumerate(owners) if reports >> index & 1}
    agree(f"reporters of {attempt.id}", attempt.claim.reporters, reporters)
    jurors = {owner for owner, weight in zip(owners, weights, strict=True) if weight}
    agree(f"jurors of {attempt.id}", {owner for owner, seat in job.seats.items() if seat.judges(attempt)}, jurors)
