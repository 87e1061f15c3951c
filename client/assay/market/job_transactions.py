"""A builder's transactions on a posted job. Each is planned from the chain's state, so it may be run again."""

from dataclasses import dataclass

from assay.chain import staking
from assay.chain.staking import StakingStep
from assay.chain.transactor import Transactor
from assay.market import job_terms
from assay.market.job_status import standing_claims
from assay.util.amounts import round_tokens, show_tokens
from assay.util.errors import InputError
from assay_engine.merkle import Root
from assay_node.risk_policy import Policy, seat_commitment
from assay_protocol.chain import Call
from assay_protocol.contract_records import MAX_RAISES, Job, Status
from assay_protocol.errors import RevertError
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot

MAX_STAKE = 1 << 96


@dataclass(frozen=True)
class BuilderPurse(Transactor):
    def raise_price(self, number: int, rate: int | None, plan: Plan) -> None:
        """With no higher rate, it only tops the escrow up."""
        nonce, state = self.catch_up(), self.indexer.state
        job = self._own(number)
        terms, rate = job.terms, job.terms.rate if rate is None else rate
        taken = {each.id.task for each in standing_claims(state, job)}
        taken |= {
            task for task, each in job.latest.items() if each.status is Status.LEASED and each.deadline >= state.now
        }
        left = [task for task in plan.tasks if task.index not in taken]
        faults = {
            "has ended. Submit it again": not job.is_open(state.now),
            "has no work left that nobody has taken. Wait for it with `assay job watch`": not left,
            f"pays {show_tokens(terms.rate)} already, and a price never falls. Name a higher one": rate < terms.rate,
            "pays in shares, so a new price would dilute earlier work. Leave --price out, or submit it anew": (
                rate > terms.rate and terms.equity > 0
            ),
            f"has been raised {MAX_RAISES} times. Submit it anew": rate > terms.rate and terms.raises == MAX_RAISES,
            "could not hold the stakes at that price. Name a lower one": rate * plan.peak.exposure >= MAX_STAKE,
        }
        for fault in (text for text, holds in faults.items() if holds):
            raise InputError(f"job {number} {fault}")
        needed = job_terms.escrow_for(left, rate, terms.audit_rate, terms.audit_segments, terms.equity)
        amount = max(needed - self.indexer.books.jobs[number].left, 0)
        says, call = (
            f"add {show_tokens(amount)} tokens to job {number}'s escrow",
            Call("Market", "fund", (number, amount)),
        )
        if rate > terms.rate:
            lift = f"lift the price of the {len(left):,} tasks that nobody has taken, and the stake behind each"
            says = f"{lift}, from {show_tokens(terms.rate)} to {show_tokens(rate)} a unit, and {says}"
            call = Call("Market", "raise", (number, rate, amount))
        elif not amount:
            return
        approving = staking.approving(self.chain, self.owner, amount)
        self.ask([*approving, StakingStep(says, call, amount)], *_risks(state, job, plan, rate))
        self.send(approving)
        self.call(call, nonce=nonce + len(approving))

    def bind(self, number: int, slot: int, root: Root) -> None:
        """Supplies an input that the job's own catalogue lists, unless that has been done. It does not ask."""
        if slot in (job := self._own(number)).bindings:
            return
        try:
            call = Call("Market", "bind", (number, slot, root, job.catalogue.encode()))
            self.call(call)
        except RevertError as error:
            # Another command of this key may have got there first.
            if error.name not in ("AlreadyBound", "JobNotOpen"):
                raise

    def cancel(self, number: int) -> int:
        """Returns what was withdrawn. Run again, it collects what has come free since."""
        self.catch_up()
        steps = self.expiring(job := self._own(number))
        if not job.closed:
            steps.append(StakingStep(f"close job {number} for good{_loses(job)}", Call("Market", "close", (number,))))
        if steps or staking.standing(self.chain, self.owner).credits:
            withdraw = Call("Vault", "withdraw", (self.owner,))
            self.ask([*steps, StakingStep(f"withdraw its refund, and any other credit, to {self.owner}", withdraw)])
        # A node may have got there first.
        self.send(steps, "WrongStatus", "JobNotOpen")
        if credits := staking.standing(self.chain, self.owner).credits:
            self.call(Call("Vault", "withdraw", (self.owner,)))
        self.indexer.sync()
        return credits

    def _own(self, number: int) -> Job:
        job = self.indexer.job(number)
        if start := self.indexer.books.campaigns.get(job.builder):
            fixed = f"job {number} is campaign {start.number}'s, so nobody can raise or cancel it"
            raise InputError(f"{fixed}. `assay crowd collect {start.number}` closes it once it is done")
        if job.builder != self.owner:
            raise InputError(f"job {number} is {job.builder}'s, and this key is {self.owner}'s. Give its --keystore")
        return job


def _risks(state: Snapshot, job: Job, plan: Plan, rate: int) -> list[str]:
    if rate == job.terms.rate:
        return []
    raised = job.terms._replace(rate=rate, verifier_stake=job.terms.verifier_stake * rate // max(job.terms.rate, 1))
    needed = seat_commitment(raised, plan) / Policy().greatest_share
    seats = [state.accounts.staked.get(owner, 0) for owner, seat in job.seats.items() if seat.is_active]
    is_stranded = sum(each >= needed for each in seats) < min(len(seats), job.terms.min_verifiers)
    has_claims = any(each.status is Status.CLAIMED for each in job.latest.values())
    stalling = f"RISK stalling the job: too few of its verifiers have the {round_tokens(int(needed))} tokens it takes"
    voiding = "let dearer work rest on claims that have not settled. If one falls, the escrow may pay for some reruns"
    return [stalling] * is_stranded + [voiding] * has_claims


def _loses(job: Job) -> str:
    if not job.is_complete:
        return f", {'with no model' if job.manifest else 'with tasks left'}. Work that is already leased is still paid"
    is_settled = all(each.status is Status.SETTLED for each in job.latest.values())
    return "" if is_settled else ". It has not settled, and a claim that falls now will not be run again"
