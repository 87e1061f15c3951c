"""What must hold once a seed has run its course."""

import json
import math
from collections import Counter
from contextlib import suppress

from assay.training.plans.local_runner import run_plan
from assay_engine.commitments import bundle_root, state_root
from assay_engine.errors import AssayError
from assay_node.profitability import CHEAP_SHARE
from assay_node.risk_policy import MAX_MISSES, is_barred
from assay_protocol import codec
from assay_protocol.apply_events import apply
from assay_protocol.chain import Call
from assay_protocol.claims import ClaimId, Result, Subject
from assay_protocol.computation import Computation, segment_ends
from assay_protocol.contract_records import (
    BASIS_POINTS,
    LONGEST_STAY_S,
    NOBODY,
    AuditStage,
    Form,
    Outcome,
    Standing,
    Status,
)
from assay_protocol.ledger import Ledger
from assay_protocol.market_rules import is_retained, offer_of
from assay_protocol.plan_rule import counter_bundle, counter_root
from assay_protocol.standings import maker_of, needed_by
from assay_protocol.store import BUNDLE
from helpers.in_process_market import honest
from simulation.books import check_books, require, stored
from simulation.draws import is_audited
from simulation.world import FUNDS, SHORT_OUTAGE_S

_COUNTED = {
    "Appealed": "appeals",
    "Cleared": "attempts cleared",
    "SetAside": "pay set aside",
    "Raised": "rates raised",
    "Claimed": "claims",
    "Settled": "claims settled",
    "Convicted": "claims convicted",
    "Dropped": "claims dropped",
    "Released": "dropped claims released",
    "Expired": "leases expired",
    "Attested": "attestations",
    "AttesterConvicted": "attesters convicted",
    "Foreseeable": "draws that could be foreseen",
    "Reported": "reports",
    "Redone": "jobs redone",
    "Retired": "seats retired",
    "Resumed": "seats resumed",
    "Sealed": "seals",
}


def overpayment(world):
    """What the job has cost its builder, beyond one price for each task that was claimed, and its audits' fees."""
    attempts = [each for each in world.state.attempts.values() if each.was_claimed]
    pay = {each.id.task: each.amounts.pay for each in sorted(attempts, key=lambda each: each.amounts.pay)}
    audits = sum(each.amounts.audit_fee for each in attempts if each.claim.audit.segments)
    return max(FUNDS - world.network.worth(world.builder.owner) - sum(pay.values()) - audits, 0)


def _cause(causes, promise, *evidence):
    """The first of a promise's stated exceptions that applies. With none, the promise is broken."""
    found = next((name for name, applies in causes.items() if applies), None)
    require(found, promise, *evidence)
    return found


class Verdict:
    """Reads the final chain from its first event, beside a recomputation of every claim."""

    def __init__(self, world):
        self._world, self._counts, self._job = world, world.counts, world.state.jobs[world.number]
        self._names = {host.owner: host.name for host in world.hosts}
        self._honest = {host.owner for host in world.hosts if host.is_honest}
        self._wrong = self._first_wrong_segments()
        self._is_watched = any(self._was_always_there(each) for each in self._named("whistleblower"))
        self._due, self._misses, self._auditors, self._well_judged = Counter(), Counter(), set(), set()
        self._leased, self._drawn, self._used_seals, self._weighed, self._strict = {}, {}, set(), set(), set()
        self._claims, self._in_hand, self._slashed, self._compensation, self._has_settled = [], [], set(), 0, False
        self._at_fault = set()
        self._owed = {}
        """The verifier of each claim whose fee is neither paid nor refused yet."""

    def check(self):
        world = self._world
        check_books(world, world.state.attempts.values())
        state = Ledger(world.chain).snapshot
        events = world.chain.events(world.deployment.first_block, world.state.block.number)
        for event in events:
            if "claim" in event.fields:
                self._judge_claim_event(state, event, ClaimId.unpack(event.fields["claim"]))
            elif event.name in ("Ended", "Rewarded"):
                self._judge_dispute_event(state.disputes[event.fields["dispute"]], event)
            elif event.name == "Closed":
                self._note_work_in_hand(state.jobs[world.number], world.chain.time_of(event))
            elif event.name == "Unsealed":
                self._used_seals.add(event.transaction)
            elif event.name == "Retired":
                self._misses[event.fields["verifier"]] += 1
                self._judge_fine(event, [each for each in events if each.transaction == event.transaction])
            apply(state, event)
            self._counts[_COUNTED.get(event.name, "other events")] += 1
        state.block = world.state.block
        require(state == world.state, "a ledger that lived through the reorganisations equals a new one")
        found = stored(world, "Market", "progress", world.number).compensation
        require(found == self._compensation, "only what cheats lose pays for displaced work", found, self._compensation)
        self._check_wound_up()
        self._check_work_in_hand()
        self._check_results()
        self._check_withholding()
        self._check_progress()

    # Events, each seen with the state before it

    def _judge_claim_event(self, state, event, claim):
        fields, attempt = event.fields, state.attempts.get(claim)
        if event.name in ("Drawn", "AuditClosed", "Settled") and claim not in self._weighed:
            self._weighed.add(claim)
            seats = state.jobs[claim.job].seats.items()
            if sum(s.weight if self._is_reliable(owner) else -s.weight for owner, s in seats if s.judges(attempt)) > 0:
                self._well_judged.add(claim)
        match event.name:
            case "Leased" | "Appealed":
                self._leased[claim] = event
                if event.name == "Appealed":
                    self._claims.append(claim)
                    self._counts["appeals by honest solvers"] += fields["solver"] in self._honest
            case "Claimed":
                self._claims.append(claim)
                self._judge_claim(state, attempt)
            case "Drawn":
                self._judge_draw(state.jobs[claim.job], attempt, fields)
                self._drawn[claim] = event
            case "AuditClosed" if attempt.claim.audit.stage is AuditStage.DRAWN and attempt.status is Status.CLAIMED:
                is_long_over = self._world.chain.time_of(event) > self._job.terms.deadline + LONGEST_STAY_S
                require(is_long_over, "no audit lapses", claim)
                self._counts["audits given up, long after the job's deadline"] += 1
            case "Settled":
                self._judge_settlement(state, attempt, fields["reward"], fields["time"])
            case "Demoted" if attempt.status is Status.CONVICTED:
                self._judge_affirmation(state, attempt, self._world.chain.time_of(event))
            case "Demoted":
                self._counts[f"attempts made {Standing(fields['standing']).name.lower()}"] += 1
            case "Convicted":
                self._judge_conviction(state, attempt, fields["slashed"], self._world.chain.time_of(event))
            case "AttesterConvicted":
                require(fields["verifier"] not in self._honest, "no honest party is slashed", claim)
            case "Forfeited" if attempt.solver in self._honest:
                self._judge_forfeit(attempt, event)
            case "AuditClosed" if fields["paid"] != NOBODY:
                self._owed[claim] = fields["paid"]
                if attempt.claim.audit.stage is AuditStage.ATTESTED:
                    self._judge_standing_attestation(attempt)
            case "FeeSettled":
                self._judge_fee(state.jobs[claim.job], attempt, fields["isPaid"], self._world.chain.time_of(event))

    def _judge_claim(self, state, attempt):
        parents, is_honest = [state.attempts[edge.parent] for edge in attempt.edges], attempt.solver in self._honest
        if attempt.form is Form.PACKED:
            self._counts["claims with no lease"] += 1
            keeps_stale = any(each.standing is Standing.STALE for each in parents)
            self._counts[f"claims that kept a stale input, {'honest' if is_honest else 'by cheats'}"] += keeps_stale
        self._counts["claims made after others had settled"] += self._has_settled and attempt.id.attempt == 1
        for parent in (each for each in parents if is_honest and each.id in self._wrong):
            is_cheap = parent.facts.work <= attempt.facts.work * CHEAP_SHARE
            is_past = self._world.chain.time_of(self._leased[attempt.id]) > parent.deadline
            require(not is_cheap or is_past, "no honest lane builds on a false merge", attempt.id, parent.id)

    def _judge_settlement(self, state, attempt, reward, now):
        job, claim, self._has_settled = state.jobs[attempt.id.job], attempt.id, True
        self._due[attempt.solver] += reward
        self._strict |= {claim} if claim.task in job.redone else set()
        require(now > attempt.deadline, "no claim settles within its window", claim)
        if not claim.is_appeal and not attempt.claim.audit.segments:
            is_skipped = is_audited(self._world, claim, attempt.claim.time)
            require(not is_skipped, "no claim that its seed picks goes without an audit", claim)
        if reward:
            require(not job.is_convicted(attempt.solver), "a convicted solver is paid for nothing more", claim)
            self._judge_order(state, attempt, now)
            if self._is_last_work(job, attempt, now):
                self._counts["stale claims paid, as nobody could run them again"] += 1
            elif attempt.standing is not Standing.CURRENT:
                self._compensation -= attempt.amounts.price
                self._counts["displaced claims paid"] += 1
        if reward < attempt.amounts.pay and attempt.solver in self._honest:
            claims = (each for each in state.attempts.values() if each.solver == attempt.solver)
            causes = {
                "its own outage": any(each.status is Status.CONVICTED for each in claims),
                "a displacement that cheats' losses did not cover": self._compensation < attempt.amounts.price,
            }
            require(attempt.standing is not Standing.CURRENT, "honest work that stands is paid", claim)
            is_owed = self._is_last_work(job, attempt, now)
            require(not is_owed, "stale work that nobody can run again is paid", claim)
            self._excuse(attempt.solver, 0, "pay", claim, causes)

    def _is_last_work(self, job, attempt, now):
        """Whether it is stale, its task's only work, and by a solver not at fault, in a job with no slashing."""
        others = (each for each in self._claims if each.task == attempt.id.task and each != attempt.id)
        is_alone = job.latest[attempt.id.task] is attempt and not any(not each.is_appeal for each in others)
        is_innocent = attempt.solver not in self._at_fault and not self._slashed
        return attempt.standing is Standing.STALE and not job.is_open(now) and is_alone and is_innocent

    def _judge_order(self, state, attempt, now):
        for earlier in map(state.attempts.get, self._claims[: self._claims.index(attempt.id)]):
            if earlier.solver == attempt.solver and earlier.status is Status.CLAIMED:
                is_drawn = earlier.claim.audit.stage in (AuditStage.DRAWN, AuditStage.ATTESTED)
                is_open = now <= earlier.deadline or is_drawn or state.is_disputed(Subject(earlier.id))
                require(not is_open, "no claim is paid while its solver's last can fall", attempt.id, earlier.id)

    def _judge_conviction(self, state, attempt, slashed, now):
        self._compensation += slashed // 4
        if Subject(attempt.id) in state.convicted or state.jobs[attempt.id.job].is_convicted(attempt.solver):
            require(attempt.solver not in self._honest, "no honest party is slashed", attempt.id)
        else:
            # Its drop has been judged with its deposit.
            require(attempt.status is Status.DROPPED and not slashed, "a conviction has a cause", attempt.id)
            self._counts["dropped claims that no rerun matched"] += 1
            if attempt.standing is Standing.CURRENT and state.jobs[attempt.id.job].is_open(now):
                self._at_fault.add(attempt.solver)
            return
        is_first = attempt.solver not in self._slashed
        self._slashed.add(attempt.solver)
        require(not is_first or 8 * slashed >= 7 * attempt.amounts.stake, "a conviction costs the stake", attempt.id)
        self._counts["claims forfeited"] += Subject(attempt.id) not in state.convicted

    def _judge_affirmation(self, state, last, now):
        claim, window_s = last.id.on_appeal(0), self._job.terms.window_s
        require(now > state.attempts[claim].appealable_until, "a conviction waits a window for its appeal", claim)
        self._counts["convictions affirmed"] += 1
        for attempt in state.unsettled() if claim not in self._wrong else ():
            if attempt.solver in self._honest and attempt.was_claimed and claim in needed_by(state, [attempt]):
                hosts = [each for each in self._world.hosts if each.account.address == attempt.worker]
                causes = {
                    "its own outage": self._was_out(hosts, now - window_s, now),
                    "inputs that only their maker had": self._cannot_be_replayed(state.attempts[claim]),
                }
                cause = _cause(causes, "no honest work is voided by way of a true claim", attempt.id, claim)
                self._counts[f"honest work voided by way of a true claim, for {cause}"] += 1

    def _note_work_in_hand(self, job, now):
        """The rounds that honest holders had begun with no lease when the job closed."""
        world = self._world
        for host in (each for each in self._named("solver") if each.policy.skips_leases):
            for task in (each for each in world.plan.tasks if is_retained(job, each, host.owner)):
                offer = offer_of(job, task, host.owner)
                if offer and host.decide.begun.get(offer.assignment, math.inf) < now:
                    self._in_hand.append((host, offer, now))

    def _judge_draw(self, job, attempt, fields):
        verifier, earlier = fields["verifier"], attempt.claim.audit
        history = (each for each in self._world.state.attempts.values() if each.id.task == attempt.id.task)
        follows_drop = any(each.id < attempt.id and each.was_claimed and each.lost_deposit for each in history)
        if follows_drop and verifier == attempt.solver:
            self._counts["reruns that their own solvers had to attest"] += 1
            return
        if verifier != NOBODY:
            self._auditors.add(verifier)
        is_right = job.seats[verifier].is_active if verifier != NOBODY else not job.active_seats
        require(is_right, "a draw finds an active seat if there is one", attempt.id)
        if earlier.segments:
            self._counts["audits passed on"] += 1
            require(fields["sample"] == sum(1 << each for each in earlier.segments), "a sample is kept", attempt.id)
        elif any(seat.is_active and seat.enlisted_at <= attempt.roster for seat in job.seats.values()):
            require(job.seats[verifier].enlisted_at <= attempt.roster, "earlier seats are drawn first", attempt.id)

    def _judge_dispute_event(self, dispute, event):
        if event.name == "Rewarded":
            if self._names[event.fields["finder"]].startswith("front-runner"):
                self._judge_paid_copy(dispute.subject, self._world.chain.time_of(event))
            return
        outcome = Outcome(event.fields["outcome"])
        self._counts[f"disputes: {outcome.name.lower().replace('_', ' ')}"] += 1
        if outcome in (Outcome.DEFENDER_RIGHT, Outcome.CHALLENGER_LATE):
            require(dispute.challenger not in self._honest, "no honest party loses a bond", dispute.id, outcome.name)

    def _judge_paid_copy(self, subject, now):
        world, claimed_at = self._world, self._world.state.attempts[subject.claim].claim.time
        originals = [d for d in world.state.disputes.values() if d.subject == subject and d.challenger in self._honest]
        causes = {
            "a reorganisation undid the original": any(
                (each, subject.claim.packed) in world.undone_challenges for each in self._honest
            ),
            "an outage left the finder no time to seal": any(
                d.transactions[0] not in self._used_seals and self._was_out(self._of(d.challenger), claimed_at, now)
                for d in originals
            ),
            "a stop of the chain left the finder no time to seal": any(
                d.transactions[0] not in self._used_seals for d in originals
            )
            and any(claimed_at <= each <= now for each in world.chain_stops),
        }
        self._counts[f"copies paid, as {_cause(causes, 'a copied challenge gets no bounty', subject)}"] += 1

    def _judge_fee(self, job, attempt, is_paid, now):
        verifier, fee = self._owed.pop(attempt.id, None), attempt.amounts.audit_fee
        require(verifier and not attempt.is_unsettled, "a fee is paid once, when its claim has ended", attempt.id)
        is_sound = attempt.stands and not job.is_convicted(attempt.solver)
        is_sound |= attempt.status is Status.SETTLED and self._is_last_work(job, attempt, now)
        require(is_paid == (is_sound or self._compensation >= fee), "a fee is paid if it is covered", attempt.id)
        self._due[verifier] += fee if is_paid else 0
        if not is_sound:
            self._compensation -= fee if is_paid else 0
            whose = "honest" if verifier in self._honest else "cheats'"
            self._counts[f"{whose} fees for doomed claims, {'paid' if is_paid else 'unpaid'}"] += 1

    def _judge_standing_attestation(self, attempt):
        audit = attempt.claim.audit
        if self._names[audit.verifier].startswith("lazy") or self._wrong.get(attempt.id) in audit.segments:
            if self._cannot_be_replayed(attempt):
                self._counts["rubber stamps paid, on inputs that only their maker had"] += 1
                return
            require(not self._is_watched, "no rubber stamp is paid under a whistleblower", attempt.id)
            self._counts["rubber stamps paid, with no whistleblower"] += 1

    def _judge_forfeit(self, attempt, event):
        start, end = (self._world.chain.time_of(each) for each in (self._leased[attempt.id], event))
        hosts = [each for each in self._world.hosts if each.account.address == attempt.worker]
        causes = {"its own outage": self._was_out(hosts, start, end)}
        self._excuse(attempt.solver, event.fields["deposit"], "lease deposit", attempt.id, causes)

    def _judge_fine(self, event, together):
        owner = event.fields["verifier"]
        if owner in self._honest and event.fields["fine"]:
            claim = ClaimId.unpack(next(each.fields["claim"] for each in together if "claim" in each.fields))
            start, end = (self._world.chain.time_of(each) for each in (self._drawn[claim], event))
            causes = {
                "its own outage": self._was_out(self._of(owner), start, end),
                "hidden inputs, where most jurors were cheats or away": claim not in self._well_judged
                and self._cannot_be_replayed(self._world.state.attempts[claim]),
            }
            self._excuse(owner, event.fields["fine"], "fine", claim, causes)

    def _excuse(self, owner, amount, kind, claim, causes):
        cause = _cause(causes, f"no honest party loses a {kind} without cause", self._names[owner], claim)
        self._due[owner] -= amount
        self._counts[f"honest {kind} lost to {cause}"] += 1

    # The end

    def _check_wound_up(self):
        world = self._world
        require(self._job.closed and not world.state.unsettled(), "every attempt ends", world.state.unsettled()[:1])
        require(not self._owed, "every fee is paid or refused", *self._owed)
        require(not world.state.seals, "every seal is used", [self._names[owner] for owner, _ in world.state.seals])
        require(world.read(Call("Vault", "pool")) == 0, "the pool empties")
        for owner, name in self._names.items():
            require(world.read(Call("Vault", "stakes", (owner,)))[1] == 0, "all stake is unlocked", name)
            if owner in self._honest and owner != world.builder.owner:
                gain = world.network.worth(owner) - FUNDS
                require(gain >= self._due[owner], "an honest party has its pay, less only those losses", name, gain)

    def _check_work_in_hand(self):
        for host, offer, closed_at in self._in_hand:
            causes = {
                "claimed": offer.task.index in self._job.latest,
                "lost to an outage": bool(host.outages),
                "lost as an input fell": not all(each.stands for each in offer.parents if each),
            }
            cause = _cause(causes, "a round in hand outlasts the job's closing", host.name, offer.task.index, closed_at)
            self._counts[f"rounds in hand at a closing, {cause}"] += 1

    def _check_results(self):
        world, terms = self._world, self._job.terms
        is_all_sampled = terms.audit_segments >= max(task.segments for task in world.plan.tasks)
        seated = [each for each in world.hosts if each.owner in self._auditors]
        is_all_audited = terms.audit_rate == BASIS_POINTS and is_all_sampled
        is_complete = self._is_watched or (is_all_audited and all(map(self._was_always_there, seated)))
        self._counts["seeds with complete checking"] += is_complete
        for claim in self._wrong:
            attempt = world.state.attempts[claim]
            status = attempt.status
            require(attempt.solver not in self._honest, "honest claims are right", claim)
            if status is not Status.CONVICTED and self._cannot_be_replayed(attempt):
                self._counts[f"wrong claims {status.name.lower()}, on inputs that only their maker had"] += 1
                continue
            self._counts[f"wrong {'appeals' if claim.is_appeal else 'claims'} {status.name.lower()}"] += 1
            if claim.is_appeal:
                is_seen = any(self._was_always_there(each) for each in self._named("verifier"))
                require(not is_seen or status is not Status.SETTLED, "no false appeal settles", claim)
            require(not is_complete or status is not Status.SETTLED, "no wrong claim settles", claim)
            require(not self._is_watched or status is Status.CONVICTED, "a whistleblower convicts each lie", claim)
        for attempt in (each for each in self._job.latest.values() if each.stands):
            for edge in attempt.edges:
                parent = maker_of(world.state, edge)
                is_sound = parent.status is not Status.CONVICTED and parent.standing is not Standing.VOID
                is_current = is_sound and parent.standing is Standing.CURRENT
                is_tolerant = edge.tolerant and attempt.id not in self._strict
                holds = is_current or (is_tolerant and (is_sound or edge.optional))
                require(holds, "no standing result rests on a convicted or replaced one", attempt.id, edge)
                if is_complete and edge.parent in self._wrong:
                    was_passed = parent.id not in self._well_judged and self._cannot_be_replayed(parent)
                    require(was_passed, "no standing result rests on a wrong one", attempt.id, edge)
                    self._counts["results standing on a wrong one that too few jurors reported"] += 1

    def _check_withholding(self):
        for attempt in (each for each in self._world.state.attempts.values() if each.was_claimed):
            if {*attempt.claim.result.outputs, *attempt.assignment.inputs} - self._listed_by(attempt):
                is_passed = attempt.status is Status.SETTLED
                require(not is_passed or attempt.id not in self._well_judged, "no withheld claim settles", attempt.id)
                self._counts["withheld claims " + ("that too few jurors reported" if is_passed else "that fell")] += 1
        require(not overpayment(self._world), "a builder pays for each task once", overpayment(self._world))

    def _check_progress(self):
        world, latest = self._world, self._job.latest
        if not self._job.is_finished:
            solvers = [each.owner for each in self._named("solver")]
            undone = [task for task in range(len(world.plan.tasks)) if task not in latest or not latest[task].stands]
            verifiers = [each for each in self._named("verifier") if self._misses[each.owner] < MAX_MISSES]
            causes = {
                "left with too few verifiers": len(verifiers) < self._job.terms.min_verifiers,
                "cancelled": world.cancels_after < math.inf and world.state.now < self._job.terms.deadline,
                "stalled by a wrong result that settled unseen": any(
                    each.status is Status.SETTLED and self._lost_outputs(each) for each in latest.values()
                ),
                "left with no solver": any(
                    all(is_barred(self._job, each, task) for each in solvers) for task in undone
                ),
            }
            cause = _cause(causes, "the job finishes while enough honest nodes stay")
            self._counts[f"jobs {cause}"] += 1
            return
        root = latest[world.model.task].claim.result.outputs[world.model.number]
        is_clean = root == run_plan(world.plan_builder, honest(), world.model).root
        has_fault = not all(each.is_honest and not each.outages for each in world.hosts)
        require(is_clean or has_fault, "with no fault, the model has the bits of one machine")
        self._counts["jobs finished"] += 1
        self._counts["jobs finished with the bits of one machine"] += is_clean
        self._counts["jobs finished with no fault"] += not has_fault

    # Facts

    def _first_wrong_segments(self):
        """For each claim that a recomputation from its recorded inputs contradicts."""
        world, wrong = self._world, {}
        bundles = {counter_root(each): counter_bundle(each) for each in range(world.terms.repeats + 1)}
        for file in world.swarm.files.values():
            with suppress(AssayError):
                bundle = BUNDLE.decode(codec.view(file))
                bundles[bundle_root(bundle)] = bundle
        for attempt in (each for each in world.state.attempts.values() if each.was_claimed):
            given, segments = attempt.assignment, world.plan.tasks[attempt.id.task].segments
            stages = world.plan_builder.recipes[given.recipe].stages
            computation = Computation.of(stages, [bundles[root] for root in given.inputs], given.presence)
            ends = segment_ends(honest(), computation, segments)
            checkpoints = tuple(state_root(next(ends)) for _ in range(segments - 1))
            ours, theirs = Result(checkpoints, tuple(map(bundle_root, next(ends)))), attempt.claim.result
            if ours != theirs:
                wrong[attempt.id] = next(
                    n for n in range(segments) if ours.boundaries[n + 1] != theirs.boundaries[n + 1]
                )
        return wrong

    def _listed_by(self, attempt):
        file = self._world.swarm.files.get(attempt.claim.catalogue)
        return set(map(bytes.fromhex, json.loads(codec.unpack(file)))) if file else set()

    def _lost_outputs(self, attempt):
        """Those that were never served, and that no honest run can give."""
        is_unknown = attempt.id in self._wrong or self._cannot_be_replayed(attempt)
        return set(attempt.claim.result.outputs) - self._listed_by(attempt) if is_unknown else set()

    def _cannot_be_replayed(self, attempt):
        """A drop is the only remedy for such a claim."""
        unlisted = set(attempt.assignment.inputs) - self._listed_by(attempt)
        parents = (self._world.state.attempts[edge.parent] for edge in attempt.edges)
        return bool(unlisted) and any(unlisted & self._lost_outputs(each) for each in parents)

    def _is_reliable(self, owner):
        return all(map(self._was_always_there, self._of(owner)))

    def _named(self, role):
        return [each for each in self._world.hosts if each.name.startswith(role)]

    def _of(self, owner):
        return [each for each in self._world.hosts if each.owner == owner]

    @staticmethod
    def _was_always_there(host):
        return host.is_honest and host.downtime() <= SHORT_OUTAGE_S

    @staticmethod
    def _was_out(hosts, start, end):
        has_lost_data = any(each.loses_ipfs and start <= each.start <= end for host in hosts for each in host.outages)
        return has_lost_data or any(host.downtime(start, end) > SHORT_OUTAGE_S for host in hosts)
