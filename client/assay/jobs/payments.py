"""A builder's transactions. Each is planned from the chain's state, so a command that is run again pays once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING

from eth_account.signers.local import LocalAccount

from assay import builder, staking
from assay.amounts import Amount, as_amount, round_tokens, show_tokens
from assay.blueprint import Blueprint
from assay.durations import show_time
from assay.errors import InputError
from assay.jobs.chronicle import Chronicle
from assay.jobs.depot import Depot
from assay.jobs.progress import standing_claims
from assay.jobs.quote import POST_GAS, Quote
from assay.jobs.waiting import seat_shortage
from assay.operator.units import show_size
from assay.private_files import write_private
from assay.staking import Step
from assay_engine.merkle import Root
from assay_node.policy import Policy, seat_commitment
from assay_node.takings import lease_pays, seat_pays
from assay_protocol import calls
from assay_protocol.chain import Call, Chain
from assay_protocol.contacts import Contact
from assay_protocol.delivery import PATIENCE_S
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.records import MAX_RAISES, NOBODY, Job, Status, Terms
from assay_protocol.snapshot import Snapshot
from assay_protocol.statements import Address

if TYPE_CHECKING:
    from assay.jobs.order import Order

Confirm = Callable[[list[str]], None]
"""Is told what is about to be done, and raises an error to stop it."""

_MAX_STAKE = 1 << 96
_MAX_EXPIRIES = 100


@dataclass(frozen=True)
class Submission:
    job: int
    is_new: bool
    """False if the chain had this very job already, and nothing was paid."""
    builder: str
    escrow: Amount
    data_root: str
    needs_serving: bool
    """Whether nodes can fetch its data only while `watch` runs."""


@dataclass(frozen=True)
class Purse:
    chain: Chain
    chronicle: Chronicle
    account: LocalAccount
    confirm: Confirm
    say: Callable[[str], None]

    @property
    def owner(self) -> Address:
        return Address(self.account.address)

    def submit(self, order: "Order", quote: Quote, depot: Depot, is_repeat: bool) -> Submission:
        """With `is_repeat`, only a job that is posted from its first try on counts as this one."""
        self._catch_up()
        note = depot.folder / "repeats" / f"{self.chain.deployment.address('Market')}-{order.plan.root.hex()}"
        if is_repeat and not note.exists():
            write_private(note, str(max(self.chronicle.state.jobs, default=0)))
        submission = self._submit(order, quote, depot, after=int(note.read_text()) if is_repeat else 0)
        note.unlink(missing_ok=True)
        return submission

    def _submit(self, order: "Order", quote: Quote, depot: Depot, after: int) -> Submission:
        job, plan = order.compiled.job, order.plan
        announcing = self._announcing(depot)
        if posted := self._posted(plan, after):
            order.publish(depot.store)
            self._carry_out(announcing)
            return self._submission(posted, order, depot, is_new=False)

        escrow = order.escrow(terms := order.terms(self.chain))
        if objection := objection_to(terms, plan, escrow, self.chain.block().time):
            raise job.error("training", f"no node would take this job, as {objection}. Change its rounds or its price")
        costs = f"It should cost {round_tokens(quote.total)}, and `assay job cancel` returns the rest"
        public = (
            f"make the data PUBLIC, for good: {order.data.rows:,} rows and the model's weights go to IPFS "
            f"({show_size(quote.upload_bytes)}), where anyone can read them"
        )
        steps = self._ask_to_post(announcing, escrow, costs, public, *guardian_notes(terms))
        posted, is_new = self._post(steps, terms, escrow, order.publish(depot.store), lambda: self._posted(plan, after))
        return self._submission(posted, order, depot, is_new)

    def buy(
        self,
        blueprint: Blueprint,
        plan: Plan,
        terms: Terms,
        depot: Depot,
        gas_price: Fraction,
        notes: Sequence[str],
        has_result: Callable[[Job], bool],
    ) -> Job:
        """Posts a plan that has no job file, unless this key's last job of that plan is open or `has_result`."""
        self._catch_up()
        last, announcing = next(iter(self._same(plan)), None), self._announcing(depot)
        if last and ((is_open := last.is_open(self.chronicle.state.now)) or has_result(last)):
            self.say(f"This is job {last.id}, from {show_time(last.posted_at)}, so nothing more is paid")
            if is_open:
                self._compare(last, terms.rate, (terms.audit_rate, terms.audit_segments, terms.min_verifiers))
                builder.publish(depot.store, blueprint, plan)
                self._carry_out(announcing)
            return last

        if last:
            self.say(f"warning: job {last.id} had this very plan, and has ended with no result that stands")
        escrow = builder.escrow_for(plan.tasks, terms.rate, terms.audit_rate, terms.audit_segments)
        if objection := objection_to(terms, plan, escrow, self.chain.block().time):
            raise InputError(f"no node would take this job, as {objection}. Change its size or its --price")
        if (least := _paying_rate(terms, plan, gas_price)) > terms.rate:
            self.say(f"warning: gas would cost some nodes more than they earn. --price {round_tokens(least)} covers it")
        if shortage := seat_shortage(self.chronicle.state, terms, plan):
            self.say(f"warning: the job would wait for verifiers. {shortage}. Ask for fewer tokens or stages")
        costs = f"With no rerun it costs {round_tokens(builder.price_of(plan, terms))} at most"
        steps, after = self._ask_to_post(announcing, escrow, costs, *notes), last.id if last else 0
        catalogue = builder.publish(depot.store, blueprint, plan)
        posted, _ = self._post(steps, terms, escrow, catalogue, lambda: self._posted(plan, after))
        self.say(f"This is job {posted.id}. If you stop early, `assay job cancel {posted.id}` returns what is left")
        return posted

    def _ask_to_post(self, announcing: list[Step], escrow: int, costs: str, *first: str) -> list[Step]:
        """Returns the steps that come before the post."""
        steps = [*announcing, *staking.approving(self.chain, self.owner, escrow)]
        says = f"put {show_tokens(escrow)} tokens in escrow. {costs}"
        self._ask([*steps, Step(says, Call("Market", "post"), escrow, POST_GAS)], *first)
        self.say("Publishing the plan and the data")
        return steps

    def _post(
        self, steps: list[Step], terms: Terms, escrow: int, catalogue: str, find: Callable[[], Job | None]
    ) -> tuple[Job, bool]:
        """The job, and whether this call posted it."""
        post = Call("Market", "post", (terms, escrow, catalogue.encode()))
        staking.carry_out(self.chain, self.account, steps, self.say)

        # A post that an earlier run left on its way has this nonce too, so only one of them can be mined.
        nonce, failure = self._catch_up(), None
        if (posted := find()) is None:
            try:
                self._await(self.chain.send(self.account, post, nonce=nonce).block)
            except (ChainError, RevertError) as error:
                failure = error
                self.chronicle.sync()
        if found := find():
            return found, posted is None and failure is None
        raise failure or ChainError("the chain has lost the job's post. Run the command again: it pays only once")

    def raise_price(self, number: int, rate: int | None, plan: Plan) -> None:
        """With no higher rate, it only tops the escrow up."""
        nonce, state = self._catch_up(), self.chronicle.state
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
            f"has been raised {MAX_RAISES} times. Submit it anew": rate > terms.rate and terms.raises == MAX_RAISES,
            "could not hold the stakes at that price. Name a lower one": rate * plan.peak.exposure >= _MAX_STAKE,
        }
        for fault in (text for text, holds in faults.items() if holds):
            raise InputError(f"job {number} {fault}")
        needed = builder.escrow_for(left, rate, terms.audit_rate, terms.audit_segments)
        amount = max(needed - self.chronicle.books.jobs[number].left, 0)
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
        self._ask([*approving, Step(says, call, amount)], *_risks(state, job, plan, rate))
        staking.carry_out(self.chain, self.account, approving, self.say)
        self._await(self.chain.send(self.account, call, nonce=nonce + len(approving)).block)

    def bind(self, number: int, slot: int, root: Root) -> None:
        """Supplies an input that the job's own catalogue lists, unless that has been done. It does not ask."""
        if slot in (job := self._own(number)).bindings:
            return
        try:
            call = Call("Market", "bind", (number, slot, root, job.catalogue.encode()))
            self._await(self.chain.send(self.account, call).block)
        except RevertError as error:
            # Another command of this key may have got there first.
            if error.name not in ("AlreadyBound", "JobNotOpen"):
                raise

    def cancel(self, number: int) -> int:
        """Returns what was withdrawn. Run again, it collects what has come free since."""
        self._catch_up()
        steps = self._expiring(job := self._own(number))
        if not job.closed:
            steps.append(Step(f"close job {number} for good{_loses(job)}", Call("Market", "close", (number,))))
        if steps or staking.standing(self.chain, self.owner).credits:
            withdraw = Call("Vault", "withdraw", (self.owner,))
            self._ask([*steps, Step(f"withdraw its refund, and any other credit, to {self.owner}", withdraw)])
        # A node may have got there first.
        self._send(steps, "WrongStatus", "JobNotOpen")
        if credits := staking.standing(self.chain, self.owner).credits:
            self._await(self.chain.send(self.account, Call("Vault", "withdraw", (self.owner,))).block)
        self.chronicle.sync()
        return credits

    def _expiring(self, job: Job) -> list[Step]:
        attempts, now = self.chronicle.books.jobs[job.id].attempts, self.chronicle.state.now
        overdue = [each for each in attempts if each.status is Status.LEASED and each.deadline < now]
        return [Step(f"end the missed lease on task {e.id.task}", calls.expire(e)) for e in overdue[:_MAX_EXPIRIES]]

    def _send(self, steps: Sequence[Step], *races: str) -> bool:
        """Whether all were mined. One that reverts with an error among `races` is passed over."""
        is_whole = True
        for step in steps:
            assert isinstance(step.action, Call)
            try:
                self._await(self.chain.send(self.account, step.action).block)
                self.say(f"Done: {step.says}")
            except RevertError as error:
                if error.name not in races:
                    raise
                is_whole = False
        return is_whole

    def _own(self, number: int) -> Job:
        job = self.chronicle.job(number)
        if start := self.chronicle.books.campaigns.get(job.builder):
            fixed = f"job {number} is campaign {start.number}'s, so nobody can raise or cancel it"
            raise InputError(f"{fixed}. `assay crowd collect {start.number}` closes it once it is done")
        if job.builder != self.owner:
            raise InputError(f"job {number} is {job.builder}'s, and this key is {self.owner}'s. Give its --keystore")
        return job

    def _announcing(self, depot: Depot) -> list[Step]:
        contact = self.chronicle.state.accounts.contacts.get(self.owner, {}).get(self.owner, Contact())
        if contact.ipfs == (address := depot.address):
            return []
        says = f"tell nodes to fetch the data from {address}"
        return [Step(says, calls.announce(self.owner, Contact(contact.gossip_key, address or "", contact.gossip)))]

    def _ask(self, steps: list[Step], *first: str) -> None:
        self.confirm([*first, *staking.described(self.chain, self.owner, steps)])

    def _carry_out(self, steps: list[Step]) -> None:
        if steps:
            self._ask(steps)
            staking.carry_out(self.chain, self.account, steps, self.say)

    def _catch_up(self) -> int:
        """Reads the chain up to a block that has all the account's transactions, and returns its next nonce."""
        deadline, has_said = time.monotonic() + PATIENCE_S, False
        while True:
            pending = self.chain.rpc.nonce(self.owner, "pending")
            self.chronicle.sync()
            if (mined := self.chain.rpc.nonce(self.owner, self.chronicle.state.block.number)) >= pending:
                return mined
            if time.monotonic() > deadline:
                raise ChainError(f"transaction {mined} of {self.owner} is still not mined. Run this again once it is")
            if not has_said:
                self.say("Waiting for an earlier transaction of this account")
            has_said = True
            time.sleep(0.5)

    def _await(self, block: int) -> None:
        """An endpoint may give a receipt before it gives that block's events."""
        deadline = time.monotonic() + PATIENCE_S
        self.chronicle.sync()
        while self.chronicle.state.block.number < block and time.monotonic() < deadline:
            time.sleep(0.5)
            self.chronicle.sync()

    def _same(self, plan: Plan) -> list[Job]:
        """This key's jobs of that plan, the latest first."""
        jobs = reversed(self.chronicle.state.jobs.values())
        return [each for each in jobs if (each.builder, each.terms.plan) == (self.owner, plan.root)]

    def _posted(self, plan: Plan, after: int) -> Job | None:
        now = self.chronicle.state.now
        return next((job for job in self._same(plan) if job.id > after and (job.is_open(now) or job.is_complete)), None)

    def _submission(self, job: Job, order: "Order", depot: Depot, is_new: bool) -> Submission:
        if not is_new:
            self.say(
                f"This is job {job.id}, from {show_time(job.posted_at)}, so nothing is paid. --again posts another"
            )
        audits = order.scrutiny.audits(max(task.segments for task in order.plan.tasks))
        self._compare(job, order.compiled.job.payment.rate, (*audits, order.scrutiny.verifiers))
        if job.terms.named_guardian != order.compiled.job.halting.guardian:
            self.say(
                f"warning: its guardian is {job.terms.named_guardian or 'nobody'}. To change that, cancel it first"
            )
        return Submission(job.id, is_new, job.builder, as_amount(job.funded), order.data.data_root, depot.is_embedded)

    def _compare(self, job: Job, rate: int, scrutiny: tuple[int, int, int]) -> None:
        """Says how a job that is there already differs from what was asked for."""
        if job.terms.rate < rate:
            self.say(f"Its price is {show_tokens(job.terms.rate)}. `assay job raise {job.id} --price PRICE` lifts that")
        if (job.terms.audit_rate, job.terms.audit_segments, job.terms.min_verifiers) != scrutiny:
            self.say("warning: it has other verification settings than you gave. To change them, cancel it first")


def guardian_notes(terms: Terms) -> list[str]:
    halting = f"let the guardian {terms.guardian} halt the job at any time. What is spent by then does not come back"
    return [halting] * (terms.guardian != NOBODY)


def _paying_rate(terms: Terms, plan: Plan, gas_price: Fraction) -> int:
    """The price, doubled until a seat and every task would pay by the nodes' own rules."""
    while True:
        draft = Job(0, NOBODY, terms, 0, Cid(""))
        if seat_pays(draft, plan, gas_price) and all(lease_pays(draft, plan, x, NOBODY, gas_price) for x in plan.tasks):
            return terms.rate
        terms = terms._replace(rate=2 * terms.rate)


def objection_to(terms: Terms, plan: Plan, escrow: int, now: int) -> str | None:
    if terms.verifier_stake >= _MAX_STAKE:
        return "its stakes are more than the contracts can count"
    draft = Job(0, Address(""), terms, now, Cid(""), funded=escrow)
    return Policy().objection(draft) or Policy().objection_to_plan(draft, plan)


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
