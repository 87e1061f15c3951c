"""Raises, cancels or halts a job that has been posted, and binds its inputs.

Each function decides what to send from the chain's state, so it is safe to run again.
"""

from assay.chain import staking
from assay.chain.staking import TransactionStep
from assay.chain.transactor import Transactor
from assay.market import job_terms
from assay.market.claim_states import standing_claims
from assay.util.amounts import round_tokens, show_tokens
from assay.util.errors import InputError
from assay_engine.merkle import Root
from assay_node.risk_policy import LEAST_STAKE_PER_WORK, Policy, seat_commitment
from assay_protocol.chain import Call
from assay_protocol.contract_records import MAX_RAISES, NOBODY, Job, Status
from assay_protocol.errors import RevertError
from assay_protocol.market_rules import counted_without
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot

MAX_STAKE = 1 << 96
REFUND_RACES = "WrongStatus", "JobNotOpen", "NotKept"
"""The errors of a step that frees a refund, if a node has got there first."""


def raise_price(transactor: Transactor, number: int, rate: int | None, plan: Plan) -> None:
    """Raises the price of the tasks that nobody has taken. With no higher rate, it only tops up the escrow."""
    nonce, state = transactor.catch_up(), transactor.indexer.state
    job = _own_job(transactor, number)
    terms, rate = job.terms, job.terms.rate if rate is None else rate
    taken = {each.id.task for each in standing_claims(state, job)}
    taken |= {task for task, each in job.latest.items() if each.status is Status.LEASED and each.deadline >= state.now}
    left = counted_without(plan, taken)
    if fault := _cannot_raise(job, plan, rate, state.now, bool(left), transactor.symbol):
        raise InputError(f"job {number} {fault}")
    needed = job_terms.escrow_for(left, rate, terms.audit_rate, terms.audit_segments, terms.equity) + terms.keep_pay
    amount = max(needed - transactor.indexer.accounting.jobs[number].left, 0)
    says = f"add {show_tokens(amount, transactor.symbol)} to job {number}'s escrow"
    call = Call("Market", "fund", (number, amount))
    if rate > terms.rate:
        untaken = len(plan.tasks) - len(taken)
        lift = f"lift the price of the {untaken:,} tasks that nobody has taken, and the stake behind each"
        says = f"{lift}, from {show_tokens(terms.rate)} to {show_tokens(rate, transactor.symbol)} a unit, and {says}"
        call = Call("Market", "raise", (number, rate, amount))
    elif not amount:
        return
    approving = staking.approving(transactor.chain, transactor.owner, amount)
    risks = _risks_of_raise(state, job, plan, rate, transactor.symbol)
    transactor.ask([*approving, TransactionStep(says, call, amount)], *risks)
    transactor.send(approving)
    transactor.call(call, nonce=nonce + len(approving))


def bind(transactor: Transactor, number: int, slot: int, root: Root) -> None:
    """Supplies an input that the job's own catalogue lists, unless that has been done. It does not ask."""
    if slot in (job := _own_job(transactor, number)).bindings:
        return
    try:
        transactor.call(Call("Market", "bind", (number, slot, root, job.catalogue.encode())))
    except RevertError as error:
        # Another command of this key may have got there first.
        if error.name not in ("AlreadyBound", "JobNotOpen"):
            raise


def cancel(transactor: Transactor, number: int) -> int:
    """Closes the job if it is open, and returns the amount withdrawn. A later call takes what has been freed since."""
    transactor.catch_up()
    steps = refunding_steps(transactor, job := _own_job(transactor, number))
    if not job.closed:
        steps.append(
            TransactionStep(f"close job {number} for good{_effect_of_cancel(job)}", Call("Market", "close", (number,)))
        )
    withdraw = Call("Vault", "withdraw", (transactor.owner,))
    if steps or staking.stake_of(transactor.chain, transactor.owner).withdrawable_credits:
        transactor.ask(
            [*steps, TransactionStep(f"withdraw its refund, and any other credit, to {transactor.owner}", withdraw)]
        )
    transactor.send(steps, *REFUND_RACES)
    if credits := staking.stake_of(transactor.chain, transactor.owner).withdrawable_credits:
        transactor.call(withdraw)
    transactor.indexer.sync()
    return credits


def refunding_steps(transactor: Transactor, job: Job) -> list[TransactionStep]:
    """Returns the calls by which anyone may free what is reserved for missed leases, and for keepers who are done."""
    steps, keeping, beacon = transactor.expiring(job), job.keeping, transactor.chain.deployment.beacon
    if keeping and not keeping.has_ended and keeping.is_over(transactor.indexer.state.now, beacon):
        steps.append(TransactionStep("take back what its keepers did not earn", Call("Keeping", "end", (job.id,))))
    return steps


def halt(transactor: Transactor, number: int) -> None:
    """Closes the job as its guardian, so that no more tasks are leased. A closed job is left as it is."""
    transactor.catch_up()
    job = transactor.indexer.job(number)
    if job.terms.guardian == NOBODY:
        raise InputError(f"job {number} names no guardian. Only its builder can stop it, with `assay job cancel`")
    if job.terms.guardian != transactor.owner:
        whose = f"job {number}'s guardian is {job.terms.guardian}, and this key is {transactor.owner}'s"
        raise InputError(f"{whose}. Give the guardian's --keystore")
    if job.closed:
        transactor.say(f"Job {number} {'has finished' if job.is_finished else 'is closed already'}, so nothing is sent")
        return
    left = round_tokens(transactor.indexer.accounting.jobs[number].left, transactor.symbol)
    says = f"halt job {number} for good, and return the {left} that is not reserved to {job.builder}"
    transactor.ask([step := TransactionStep(says, Call("Market", "close", (number,)))], *_effects_of_halt(job))
    transactor.send([step], "JobNotOpen")


def _own_job(transactor: Transactor, number: int) -> Job:
    job = transactor.indexer.job(number)
    if start := transactor.indexer.accounting.campaigns.get(job.builder):
        fixed = f"job {number} is campaign {start.number}'s, so nobody can raise or cancel it"
        raise InputError(f"{fixed}. `assay crowd collect {start.number}` takes a backer's refund")
    if job.builder != transactor.owner:
        raise InputError(f"job {number} is {job.builder}'s, and this key is {transactor.owner}'s. Give its --keystore")
    return job


def _cannot_raise(job: Job, plan: Plan, rate: int, now: int, has_work_left: bool, symbol: str) -> str | None:
    terms = job.terms
    if job.is_finished:
        return "has finished, so it has no work left. Fetch its model with `assay job download`"
    if not job.is_open(now):
        return "has ended. Submit it again"
    if not has_work_left:
        return "has no work left that nobody has taken. Wait for it with `assay job watch`"
    if rate < terms.rate:
        return f"pays {show_tokens(terms.rate, symbol)} already, and a price never falls. Name a higher one"
    if rate > terms.rate and terms.equity > 0:
        return "pays in shares, so a new price would dilute earlier work. Leave --price out, or submit it anew"
    if rate > terms.rate and terms.raises == MAX_RAISES:
        return f"has been raised {MAX_RAISES} times. Submit it anew"
    if rate * plan.peak.exposure >= MAX_STAKE:
        return "could not hold the stakes at that price. Name a lower one"
    least_work = LEAST_STAKE_PER_WORK * max(plan.peak.work, 1)
    if job.least_fallen_stake is not None and rate > max(terms.rate, most := job.least_fallen_stake // least_work):
        return f"has had a claim fall, and solvers would leave it at over {show_tokens(most, symbol)}. Name less"
    return None


def _risks_of_raise(state: Snapshot, job: Job, plan: Plan, rate: int, symbol: str) -> list[str]:
    if rate == job.terms.rate:
        return []
    raised = job.terms._replace(rate=rate, verifier_stake=job.terms.verifier_stake * rate // max(job.terms.rate, 1))
    needed = seat_commitment(raised, plan) / Policy().greatest_share
    seats = [state.accounts.staked.get(owner, 0) for owner, seat in job.seats.items() if seat.is_active]
    risks = []
    if sum(each >= needed for each in seats) < min(len(seats), job.terms.min_verifiers):
        stake = round_tokens(int(needed), symbol)
        risks.append(f"RISK stalling the job: too few of its verifiers have the {stake} that it takes")
    if any(each.status is Status.CLAIMED for each in job.latest.values()):
        risks.append(
            "let dearer work rest on claims that have not settled. If one falls, the escrow may pay for some reruns"
        )
    return risks


def _has_holders(job: Job) -> bool:
    return any(each.retained for each in job.collaterals.values())


def _effects_of_halt(job: Job) -> list[str]:
    statuses = [each.status for each in job.latest.values()]
    leased, claimed = statuses.count(Status.LEASED), statuses.count(Status.CLAIMED)
    if untaken := job.terms.tasks - leased - sum(each.stands for each in job.latest.values()):
        but = ", but for each lane's next, which its solver may have begun" if _has_holders(job) else ""
        notes = [f"leave the job unfinished: {untaken:,} of its {job.terms.tasks:,} tasks will never be run{but}"]
    else:
        notes = ["NOT stop the job's result: every task has been leased or done"]
    if leased or claimed:
        notes.append(
            f"let {leased:,} leased and {claimed:,} claimed tasks run their course. One that falls is not run again"
        )
    return notes


def _effect_of_cancel(job: Job) -> str:
    if not job.is_complete:
        paid = "Work that is already leased is still paid" + (
            ", and so is each lane's next task" if _has_holders(job) else ""
        )
        return f", {'with no model' if job.manifest else 'with tasks left'}. {paid}"
    is_settled = all(each.status is Status.SETTLED for each in job.latest.values())
    unkept = ". Nobody will be paid to keep its model, so download that first" if job.terms.keep_pay else ""
    return "" if is_settled else f". It has not settled, and a claim that falls now will not be run again{unkept}"
