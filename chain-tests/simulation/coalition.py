"""A coalition whose genome chooses, in each situation, among the legal moves.

It has two solvers, a seat and an outsider, and may be the builder too. They share a disk, and so all their results.
"""

from assay.bench.harness.in_process import RATE
from assay.devnet.cheats import roles
from assay_node.disputes import defend, pursue_challenges, seal_or_challenge
from assay_node.permissionless_calls import reviews, upkeep
from assay_node.recovery import get_or_recover, serves
from assay_node.replay_requests import Pick, Replay
from assay_node.task_runner import TaskInputs
from assay_node.task_selection import prepare_request
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId, Subject, seal_digest
from assay_protocol.contract_records import Attempt, AuditStage, Standing, Status, Turn
from assay_protocol.market_rules import bond_for, is_retained, live_subjects, offer_of
from assay_protocol.standings import needed_by
from simulation import misuse
from simulation.cast import LAST_MOMENT_S
from simulation.draws import is_audited, round_for
from simulation.false_claims import HIDDEN, WORK_DONE, Produce

_TASK_GENES = {
    "taken by": ("solver 1", "solver 2", "nobody"),
    "lease": ("claims", "claims at the last moment", "squats", "gives it up", "none"),
    "method": (*WORK_DONE, "copies"),
    "hides": (*HIDDEN, "all until reported"),
}
_RESTARTS = ("never", "when it cannot fetch", "always")
_AUDIT_GENES = ("replays", "stamps", "is absent", "replays at the last moment")
_CHALLENGE_GENES = ("never", "at once", "if it will be audited", "once challenged", "at the last moment")
_OWN_CHALLENGE_GENES = (*_CHALLENGE_GENES, "once built on", "once another is exposed")
_BUILDERS = ("closes at a claim", "closes at a drop", "closes at a conviction", "raises the rate", "raises and closes")

GENES = {
    **{
        f"{task}: {name}": each
        for task in ("first lane", "later lane", "merge", "rerun")
        for name, each in _TASK_GENES.items()
    },
    "later lane: restarts": _RESTARTS,
    "later lane: waits for a stale merge": (False, True),
    "rerun: restarts": _RESTARTS,
    "rerun: own attestation": _AUDIT_GENES,
    "lanes taken": (1, 2),
    "enlists": ("first", "after the seating time", "never"),
    "audit of own claim": _AUDIT_GENES,
    "audit of another's claim": _AUDIT_GENES,
    "resumes": (True, False),
    "resigns": ("never", "once drawn", "at the first claim"),
    "exits": ("never", "once seated", "once drawn"),
    "reports own claim": ("if withheld", "never", "always"),
    "reports another's claim": ("if withheld", "never", "always"),
    "challenges own false claim": _OWN_CHALLENGE_GENES,
    "challenges own true claim": _OWN_CHALLENGE_GENES,
    "challenges another's claim": _CHALLENGE_GENES,
    "challenges own attestation": _CHALLENGE_GENES,
    "challenges another's attestation": _CHALLENGE_GENES,
    "challenges at once": (1, 3, 10),
    "seals": ("no", "first", "and never challenges"),
    "as challenger": ("plays to win", "throws", "abandons", "spins out"),
    "as defender": ("plays to win", "throws", "spins out"),
    "copies challenges": (False, True),
    "redoes": (False, True),
    "forfeits": ("what nobody needs", "all", "nothing"),
    "appeals": ("true claims that it needs", "nothing", "false claims", "every claim"),
    "serves its appeals": (True, False),
    "affirms": ("when due", "early"),
    "settles": ("in order", "out of order"),
    "upkeep": ("makes its own", "keeps back a round that audits it", "leaves it to others"),
    "builder": ("another", "own", *_BUILDERS),
}
"""Each gene's first choice is the honest one. A genome maps the genes in which it differs to their choices."""

# Each lost deposit doubles the next, so a few more leases than tasks show all that repeating a cheat can.
_SPARE_LEASES = 3
_MAX_SUBJECTS = 3
_MAX_APPEALS = 3
_SALT = b"\1" * 32


def _is_drawn(view, attempt):
    audit = attempt.claim.audit if attempt.status is Status.CLAIMED else None
    return audit is not None and (audit.stage, audit.verifier) == (AuditStage.DRAWN, view.me)


class Coalition:
    def __init__(self, world, genome, seat_stake):
        self._world, self._genes = world, {name: choices[0] for name, choices in GENES.items()} | genome
        self._false, self._held_back = set(), {}
        self._computed = {}
        """For each assignment, the work that the coalition has put into it. It never does the same work twice."""
        self.hosts = [
            world.hire("solver 1", self._member(lambda view: self._solving(view, "solver 1")), disk="coalition"),
            world.hire("solver 2", self._member(lambda view: self._solving(view, "solver 2")), disk="coalition"),
            world.hire("seat", self._member(self._verifying), stake=seat_stake, disk="coalition"),
            outsider := world.hire("outsider", self._member(self._challenging), stake=0, disk="coalition"),
        ]
        self.builder = None
        if self._genes["builder"] != "another":
            self.builder = world.hire("builder", self._building, stake=0)
            self.hosts.append(self.builder)
        self.front_runner = outsider if self._genes["copies challenges"] else None
        self.owners = {each.owner for each in self.hosts}

    @property
    def compute_cost(self):
        return RATE * sum(self._computed.values())

    def is_false(self, attempt):
        return self.has_falsified(attempt.assignment.hash, attempt.claim.result)

    def has_falsified(self, assignment_hash, result):
        return (assignment_hash, result) in self._false

    def _charge(self, attempt, share):
        work = share * self._world.plan.tasks[attempt.id.task].work
        self._computed[attempt.assignment] = max(self._computed.get(attempt.assignment, 0), work)

    def _member(self, role):
        def decide(view):
            yield from self._disputing(view)
            yield from role(view)
            yield from self._upkeep(view)

        return decide

    def _job(self, view):
        return view.state.jobs[self._world.number]

    # Solvers

    def _situation(self, task, is_rerun):
        round_, lane = self._world.plan_builder.places[task]
        return "rerun" if is_rerun else "merge" if lane is None else "later lane" if round_ else "first lane"

    def _solving(self, view, name):
        job, mine = self._job(view), [each for each in view.state.attempts.values() if each.solver == view.me]
        for attempt in mine:
            if attempt.status is Status.LEASED:
                yield from self._claiming(view, attempt)
            elif _is_drawn(view, attempt):
                yield from self._auditing(view, attempt, self._genes["rerun: own attestation"])
            if attempt.was_claimed and attempt.claim.reporters and attempt.id in self._held_back:
                self._world.swarm.restore(attempt.claim.catalogue, self._held_back.pop(attempt.id))
        yield from self._appealing(view, job, mine)
        if not job.is_convicted(view.me) and len(mine) < job.terms.tasks + _SPARE_LEASES:
            due = reviews(view.state, job.id)
            yield from (each for each in due if each.function == "review" or self._genes["forfeits"] != "nothing")
            yield from (call for task in self._world.plan.tasks for call in self._leasing(view, job, task, name))

    def _appealing(self, view, job, mine):
        conduct, attempts = self._genes["appeals"], view.state.attempts.values()
        needed = needed_by(view.state, (each for each in mine if each.is_unsettled))

        def is_wanted(attempt):
            if conduct == "true claims that it needs":
                return attempt.id in needed and not self.is_false(attempt)
            return conduct == "every claim" or (conduct == "false claims" and self.is_false(attempt))

        if sum(each.id.is_appeal and each.solver in self.owners for each in attempts) < _MAX_APPEALS:
            yield from misuse.appealing(view, is_wanted, self._genes["serves its appeals"])

    def _leasing(self, view, job, task, name):
        situation = self._situation(task.index, task.index in job.latest)
        lane = self._world.plan_builder.places[task.index][1]
        is_wanted = situation == "rerun" or (lane or 0) < self._genes["lanes taken"]
        if self._genes[f"{situation}: taken by"] != name or not is_wanted:
            return
        restarts = self._genes.get(f"{situation}: restarts", "never")
        offer = offer_of(job, task, view.me, restart=restarts == "always")
        if offer and restarts == "when it cannot fetch" and view.replies.has_failed(prepare_request(job, offer)):
            offer = offer_of(job, task, view.me, restart=True)
        keeps_stale = situation == "later lane" and self._genes["later lane: waits for a stale merge"]
        if keeps_stale:
            offer = misuse.stale_offer(view, job, task)
        if not offer or not view.is_past(offer.opens_at - 1):
            return
        has_no_lease = keeps_stale or (self._genes[f"{situation}: lease"] == "none" and situation != "rerun")
        is_allowed = job.is_open(view.state.now) or (has_no_lease and is_retained(job, task, view.me))
        if not is_allowed or not view.replies.get(ready := prepare_request(job, offer)):
            return
        if not has_no_lease:
            yield calls.lease(job.id, self._world.plan, offer, view.me)
            return
        attempt = Attempt(ClaimId(job.id, task.index, 1), view.me, offer.assignment, (), 0)
        if solved := self._result_for(view, attempt, ready.task_inputs, situation):
            yield calls.solve(job.id, self._world.plan, offer, view.me, *solved)

    def _claiming(self, view, lease):
        situation = self._situation(lease.id.task, lease.id.attempt > 1)
        conduct = self._genes[f"{situation}: lease"]
        if conduct == "gives it up" or lease.standing is not Standing.CURRENT:
            yield calls.expire(lease)
        elif conduct != "squats" and view.state.now <= lease.deadline and self._is_time(view, conduct, lease.deadline):
            solved = self._result_for(view, lease, TaskInputs.of(view.state, lease), situation)
            yield from [calls.claim(lease.id, *solved)] if solved else ()

    def _result_for(self, view, lease, task_inputs, situation):
        method, hidden = (self._genes[f"{situation}: {name}"] for name in ("method", "hides"))
        copied = self._copy_for(view, lease) if method == "copies" else None
        return copied or self._produce(view, lease, task_inputs, "works" if method == "copies" else method, hidden)

    def _produce(self, view, lease, task_inputs, method, hidden):
        segments, is_late = self._world.plan.tasks[lease.id.task].segments, hidden == "all until reported"
        solved = view.replies.get(Produce(task_inputs, segments, method, "nothing" if is_late else hidden))
        if solved:
            self._charge(lease, WORK_DONE[method])
            if method != "works":
                self._false.add((lease.assignment.hash, solved[0]))
            if is_late and lease.id not in self._held_back:
                self._held_back[lease.id] = self._world.swarm.withdraw(solved[1])
        return solved

    def _copy_for(self, view, lease):
        """An earlier claim on the same inputs, which is free and may be right, or else any of the same recipe."""
        claims = [each for each in view.state.attempts.values() if each.was_claimed]
        alike = [each for each in claims if each.assignment.recipe == lease.assignment.recipe]
        source = max(alike, key=lambda each: (each.assignment == lease.assignment, each.claim.time), default=None)
        if source and source.assignment != lease.assignment:
            self._false.add((lease.assignment.hash, source.claim.result))
        return source and (source.claim.result, source.claim.catalogue)

    # The seat

    def _verifying(self, view):
        job, genes = self._job(view), self._genes
        claims, seat = [each for each in view.state.attempts.values() if each.was_claimed], job.seats.get(view.me)
        if seat is None:
            is_due = genes["enlists"] == "first" or (
                genes["enlists"] != "never" and view.is_past(self._world.seated_at)
            )
            if is_due and not job.closed:
                yield calls.enlist(job, view.me)
            return
        live = [each for each in claims if each.status is Status.CLAIMED]
        drawn = [each for each in live if _is_drawn(view, each)]
        if genes["exits"] == "once seated" or (genes["exits"] == "once drawn" and drawn):
            free = self._world.read(Call("Vault", "stakes", (view.me,)))[0]
            yield from [Call("Vault", "requestExit", (free,))] if free else ()
        if seat.is_active and {"once drawn": drawn, "at the first claim": live}.get(genes["resigns"]):
            yield calls.resign(job, view.me)
        for attempt in drawn:
            yield from self._auditing(view, attempt, genes[f"audit of {self._whose(attempt.solver)} claim"])
        for attempt in (each for each in live if seat.judges(each) and view.me not in each.claim.reporters):
            reports = genes[f"reports {self._whose(attempt.solver)} claim"]
            is_due = reports == "always" or (reports != "never" and serves(view, attempt) is False)
            if is_due and view.is_past(self._world.seated_at) and view.state.now <= attempt.deadline:
                yield calls.once_unpacked(attempt, calls.report(attempt.id, view.me))
        if genes["resumes"] and not seat.is_active and not seat.leaves_at and not job.closed:
            yield calls.resume(job, view.me)

    def _auditing(self, view, attempt, conduct):
        audit = attempt.claim.audit
        if conduct == "is absent" or not self._is_time(view, conduct, audit.deadline):
            return
        if conduct == "stamps":
            yield calls.attest(attempt.id, [_SALT] * len(audit.segments))
        elif found := get_or_recover(view, attempt, Replay.audit(view.state, attempt)):
            if found.wrong_segment is None:
                self._charge(attempt, attempt.amounts.audit_fee / attempt.amounts.price)
                yield calls.attest(attempt.id, found.witnesses)
            else:
                yield from seal_or_challenge(view, Subject(attempt.id), found.wrong_segment)

    def _whose(self, owner):
        return "own" if owner in self.owners else "another's"

    # Disputes. The work that they take is not charged.

    def _challenging(self, view):
        state, job = view.state, self._job(view)
        if self._genes["redoes"] and job.is_open(state.now) and state.now <= job.paused_until:
            yield calls.redo(job)
        tried = [each.subject for each in state.disputes.values() if each.challenger == view.me]
        yield from misuse.forfeiting(view, job.id) if self._genes["forfeits"] == "all" else ()
        yield from misuse.affirming(view) if self._genes["affirms"] == "early" else ()
        for host in self.hosts[:2] if self._genes["settles"] == "out of order" else ():
            yield from misuse.settling_out_of_order(view, host.owner)
        for subject in sorted({*state.convicted, *map(Subject, state.convictions)}):
            if (view.me, seal_digest(view.me, subject, _SALT)) in state.seals:
                yield calls.unseal(subject, view.me, _SALT)
        for attempt in state.attempts.values():
            for subject in live_subjects(state, attempt):
                has_room = len({*tried, subject}) <= _MAX_SUBJECTS
                if has_room and tried.count(subject) < self._genes["challenges at once"]:
                    yield from self._challenge(view, attempt, subject, is_first=subject not in tried)

    def _challenge(self, view, attempt, subject, is_first):
        audit, seals = attempt.claim.audit, self._genes["seals"]
        if subject.attestation:
            target = f"{self._whose(audit.verifier)} attestation"
        elif attempt.solver in self.owners:
            target = "own false claim" if self.is_false(attempt) else "own true claim"
        else:
            target = "another's claim"
        when = self._genes[f"challenges {target}"]
        if when == "never" or (when == "once challenged" and not view.state.is_disputed(subject)):
            return
        if when == "if it will be audited" and not self._foresees_audit(view, attempt):
            return
        if when == "once built on" and not misuse.is_built_on(view, attempt):
            return
        if when == "once another is exposed" and not self._has_other_exposed(view, attempt):
            return
        if not self._is_time(view, when, audit.deadline if subject.attestation else attempt.deadline):
            return
        digest = seal_digest(view.me, subject, _SALT)
        if seals != "no" and is_first and (view.me, digest) not in view.state.seals:
            yield calls.seal(
                view.me, digest, bond_for(self._job(view).terms, attempt.amounts.price, attempt.amounts.stake)
            )
        elif seals != "and never challenges":
            found = view.replies.get(replay := Replay.whole(view.state, attempt))
            if found or view.replies.has_failed(replay):
                make = calls.challenge_attestation if subject.attestation else calls.challenge
                yield calls.once_unpacked(attempt, make(attempt, (found and found.wrong_segment) or 0, view.me, _SALT))

    def _has_other_exposed(self, view, attempt):
        """Whether another false claim of its solver's will be audited, or has been challenged."""
        claims = (each for each in view.state.unsettled() if each.was_claimed and each.solver == attempt.solver)
        false = (each for each in claims if each is not attempt and self.is_false(each))
        return any(self._foresees_audit(view, each) or view.state.is_disputed(Subject(each.id)) for each in false)

    def _disputing(self, view):
        def pick(view, request):
            conduct = self._genes["as challenger"]
            if conduct == "abandons":
                return None
            return view.replies.get(request) if conduct == "plays to win" else 0

        mine = [each for each in view.state.open_disputes() if view.me in (each.defender, each.challenger)]
        for turn, gene, decide in (
            (Turn.DEFENDER, "as defender", defend),
            (Turn.CHALLENGER, "as challenger", pursue_challenges),
        ):
            deadline = min((each.deadline for each in mine if each.turn is turn), default=0)
            is_waiting = self._genes[gene] == "spins out" and not view.is_past(deadline - LAST_MOMENT_S)
            is_silent = turn is Turn.DEFENDER and self._genes[gene] == "throws"
            moves = roles.answering(decide, {Pick: pick})(view)
            yield from (call for call in moves if call.function == "finish" or not (is_waiting or is_silent))

    @staticmethod
    def _is_time(view, conduct, deadline):
        return not conduct.endswith("at the last moment") or view.is_past(deadline - LAST_MOMENT_S)

    # Upkeep, and the builder

    def _foresees_audit(self, view, attempt):
        is_out = view.is_past(view.seeds.schedule.time_of(round_for(self._world, attempt.claim.time)) - 1)
        return is_out and is_audited(self._world, attempt.id, attempt.claim.time)

    def _upkeep(self, view):
        conduct = self._genes["upkeep"]
        for call in upkeep(view, jobs=()) if conduct != "leaves it to others" else ():
            if conduct == "makes its own" or not self._would_start_an_audit(view, call):
                yield call

    def _would_start_an_audit(self, view, call):
        pending = [each for each in view.state.unsettled() if each.was_claimed and each.solver == view.me]
        if call.function == "draw":
            pending = [view.state.attempts[ClaimId.unpack(call.arguments[0][0])]]
        waiting = (each for each in pending if each.claim.audit.stage is AuditStage.PENDING)
        return call.function in ("submit", "draw") and any(self._foresees_audit(view, each) for each in waiting)

    def _building(self, view):
        job, conduct = self._job(view), self._genes["builder"]
        attempts = [each for each in view.state.attempts.values() if each.was_claimed]
        occasions = {
            "closes at a claim": any(each.solver not in self.owners for each in attempts),
            "raises and closes": job.terms.raises and any(self._world.plan.tasks[x.id.task].quorum for x in attempts),
            "closes at a drop": any(each.status is Status.DROPPED for each in attempts),
            "closes at a conviction": any(each.status is Status.CONVICTED for each in attempts),
        }
        if not job.closed and (occasions.get(conduct) or view.is_past(job.terms.deadline)):
            yield Call("Market", "close", (job.id,))
        elif conduct.startswith("raises") and attempts and not job.terms.raises and not job.closed:
            yield misuse.doubling(job)
