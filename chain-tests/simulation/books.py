"""What must hold after every block: each token is accounted for, and the ledger says what the contracts do."""

from collections import Counter
from types import SimpleNamespace

from eth_utils.crypto import keccak

from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Collateral, Form, Status, Turn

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


def _agree(what, ours, theirs):
    require(ours == theirs, "the ledger agrees with the contracts", what, ours, theirs)


def stored(world, contract, function, *arguments):
    """What a view returns. If that is a record, its fields have the contract's names."""
    value = world.read(Call(contract, function, arguments))
    outputs = next(x for x in world.deployment.contracts[contract].abi if x.get("name") == function)["outputs"]
    fields = outputs if len(outputs) > 1 else outputs[0].get("components")
    return SimpleNamespace(**{x["name"]: each for x, each in zip(fields, value, strict=True)}) if fields else value


def check_books(world, attempts):
    """The ledger must have read the last block. `attempts` must include all that are not over."""
    _Books(world).check(attempts)
    world.counts["books checked"] += 1


class _Books:
    def __init__(self, world):
        self._world, self._state, self._job = world, world.state, world.state.jobs[world.number]
        self._owners = list(dict.fromkeys(host.owner for host in world.hosts))
        self._pool, self._locked, self._jurors = Counter(), Counter(), {}
        """What the pool holds, by its purpose, and what each owner should have locked."""

    def check(self, attempts):
        self._check_job()
        for attempt in attempts:
            self._check_attempt(attempt)
        self._check_disputes()
        for owner in self._owners:
            self._check_seat(owner)
            self._check_collateral(owner)
        self._check_vault()

    def _read(self, *call):
        return stored(self._world, *call)

    def _check_vault(self):
        pool = self._read("Vault", "pool")
        require(pool == self._pool.total(), "every token in the pool has a purpose", pool, self._pool)
        owed = pool + self._read("Vault", "burned")
        for owner in self._owners:
            credit, stake = self._read("Vault", "credits", owner), self._read("Vault", "stakes", owner)
            _agree("credit", self._state.credits.get(owner, 0), credit)
            require(stake.locked == self._locked[owner], "locked stake backs something", stake, self._locked[owner])
            owed += credit + stake.free + stake.locked + stake.exiting
        held = self._read("Token", "balanceOf", self._world.deployment.address("Vault"))
        require(held == owed, "the tokens held are the stakes, the pool, the credits and those burned", held, owed)

    def _check_job(self):
        job = self._job
        found, progress = self._read("Market", "jobs", job.id), self._read("Market", "progress", job.id)
        _agree("job", (len(self._state.unsettled()), job.closed), (found.unsettled, found.closed))
        roster = self._read("Audits", "rosters", job.id)
        _agree("roster", (job.active_seats, job.roster), (roster.active, roster.changes))
        _agree("the market's roster", (job.active_seats, job.roster), (found.activeSeats, found.roster))
        theirs = progress.pausedUntil, range(progress.strictFrom, progress.strictTo)
        _agree("pause and strictness", (job.paused_until, job.redone), theirs)
        for task, attempt in job.latest.items():
            _agree("latest", attempt.id.packed, self._read("Market", "latest", job.id, task))
        self._pool.update(escrow=found.escrow, repairs=found.repairs)

    def _check_seat(self, owner):
        job = self._job
        _agree("seat", owner in job.seats, bool(number := self._read("Audits", "seatNumber", job.id, owner)))
        if number:
            seat, found = job.seats[owner], self._read("Audits", "seats", job.id, number - 1)
            ours = seat.enlisted_at, seat.retired_at, seat.leaves_at
            _agree("seat's place in the roster", ours, (found.enlistedAt, found.retiredAt, found.leavesAt))
            self._locked[owner] += found.stake

    def _check_collateral(self, owner):
        job = self._job
        ours, found = job.collaterals.get(owner, Collateral()), self._read("Market", "collateralOf", job.id, owner)
        theirs = found.stake, found.retained, found.isConvicted
        _agree("collateral", (ours.stake, ours.retained, ours.is_convicted), theirs)
        backed = [each for each in self._state.unsettled() if each.solver == owner]
        _agree("attempts backed", len(backed), found.begun - found.ended)
        if not found.isConvicted:
            _agree("cleared", min(ours.uncleared, default=found.cleared + 1), found.cleared + 1)
            least = max((each.amounts.stake - each.amounts.stake // 8 for each in backed), default=0)
            require(found.stake >= least, "a solver's collateral backs each of its attempts", found.stake, least)
        attester = self._read("Audits", "collaterals", job.id, owner)
        audits = ((each, each.claim.audit) for each in self._state.active() if each.was_claimed)
        attested = [each for each, audit in audits if (audit.stage, audit.verifier) == (AuditStage.ATTESTED, owner)]
        is_backed = attester.isConvicted or all(attester.stake >= each.amounts.stake for each in attested)
        require(is_backed, "a verifier's collateral backs each of its attestations", attester)
        self._locked[owner] += found.stake + attester.stake
        self._pool.update(retained=found.retained)

    def _check_attempt(self, attempt):
        found, amounts = self._read("Market", "attemptOf", attempt.id.packed), attempt.amounts
        claimed_at = attempt.claim.time if attempt.was_claimed else 0
        ours = attempt.status.value, attempt.standing, list(Form).index(attempt.form), claimed_at
        _agree(attempt.id, ours, (found.status, found.standing, found.form, found.claimedAt))
        awaits_audit = attempt.was_claimed and attempt.claim.audit.stage is not AuditStage.CLOSED
        if attempt.form is not Form.PACKED:
            ours = attempt.solver, attempt.deadline, attempt.roster, attempt.facts.sequence
            _agree(attempt.id, ours, (found.solver, found.deadline, found.roster, found.sequence))
            _agree(attempt.id, (awaits_audit, attempt.lost_deposit), (found.awaitsAudit, found.lostDeposit))
            _agree(attempt.id, amounts, tuple(self._world.read(Call("Market", "amountsOf", (attempt.id.packed,)))))
        if attempt.was_claimed:
            self._check_claim(attempt, found)

        if attempt.status in (Status.LEASED, Status.CLAIMED):
            self._pool.update(pay=amounts.pay)
        if attempt.status is Status.LEASED or awaits_audit or (attempt.is_unsettled and found.owesFee):
            self._pool.update(fees=amounts.audit_fee)
        if attempt.is_unsettled and attempt.form is Form.LEASED and not attempt.lost_deposit:
            self._locked[attempt.solver] += amounts.deposit

    def _check_claim(self, attempt, found):
        number, audit = attempt.id.packed, attempt.claim.audit
        *outputs, solver, details = attempt.shown
        _agree(f"digest of {attempt.id}", keccak(keccak(b"".join(outputs)) + solver + details)[:25], found.digest)
        found = self._read("Audits", "audits", number)
        # Nothing is stored before the first draw, nor for a claim that it passed over.
        _agree(f"stage of {attempt.id}", True, found.stage in _STORED_STAGES[audit.stage])
        if found.stage:
            ours = audit.attestation, audit.deadline, audit.verifier, audit.seed, sum(1 << x for x in audit.segments)
            theirs = found.attestation, found.deadline, found.verifier, found.seed, found.sample
            _agree(f"audit of {attempt.id}", ours, theirs)
        weights, reports = self._weights(attempt.roster), self._read("Availability", "reports", number)
        reporters = {owner for index, (owner, _) in enumerate(weights) if reports >> index & 1}
        _agree(f"reporters of {attempt.id}", attempt.claim.reporters, reporters)
        jurors = {owner for owner, seat in self._job.seats.items() if seat.judges(attempt)}
        _agree(f"jurors of {attempt.id}", jurors, {owner for owner, weight in weights if weight})
        if attempt.status is Status.CONVICTED and not attempt.id.is_appeal:
            found = self._read("Market", "appeals", number)
            _agree(f"appeals of {attempt.id}", (attempt.appeals, attempt.appealable_until), (found.count, found.until))

    def _weights(self, roster):
        if roster not in self._jurors:
            weights = enumerate(self._read("Audits", "jurors", self._job.id, roster))
            self._jurors[roster] = [(self._read("Audits", "seats", self._job.id, at).owner, x) for at, x in weights]
        return self._jurors[roster]

    def _check_disputes(self):
        state, prepaid = self._state, 0
        _agree("disputes", len(state.disputes), self._read("Disputes", "disputeCount"))
        for dispute in state.disputes.values():
            found = self._read("Disputes", "disputes", dispute.id)
            _agree("turn", dispute.turn, found.turn)
            subject = self._read("Disputes", "subjects", dispute.claim.packed, dispute.subject.attestation)
            ours = state.is_disputed(dispute.subject), dispute.subject in state.convicted
            _agree("subject", ours, (subject.open > 0, subject.convicted))
            if dispute.turn is not Turn.NOBODY:
                _agree("clock", dispute.deadline, found.deadline)
            prepaid += found.prepaid
            self._pool.update(bonds=found.bond)
        coin = self._world.chain.coin_of(self._world.deployment.address("Disputes"))
        require(coin == prepaid, "the coin held is what the open disputes have prepaid", coin, prepaid)
        for owner, digest in sorted(state.seals):
            seal = self._read("Disputes", "seals", owner, digest)
            _agree("seal", True, seal.rank > 0)
            self._pool.update(bonds=seal.bond)
