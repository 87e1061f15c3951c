"""Posting a job. It is planned from the chain's state, so a command that is run again pays once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

from assay import builder, staking
from assay.amounts import as_amount, round_tokens, show_tokens
from assay.blueprint import Blueprint
from assay.durations import show_time
from assay.errors import InputError
from assay.federation.lanes import have_same_parties, lanes_of, lanes_on
from assay.field_types import Amount
from assay.funds import require, tokens_of
from assay.jobs.depot import Depot
from assay.jobs.payments import BuilderPurse
from assay.jobs.quote import POST_GAS, Quote
from assay.jobs.refusals import check_postable, guest_refusals, objection_to
from assay.jobs.waiting import seat_shortage
from assay.operator.units import show_size
from assay.privacy.host import Host
from assay.private_files import write_private
from assay.shares.opening import ShareTerms, differs, opening
from assay.staking import Step
from assay_node.takings import lease_pays, seat_pays
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contacts import Contact
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.records import NOBODY, Job, Terms
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.jobs.order import Order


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
    warnings: list[str]


@dataclass(frozen=True)
class PostingPurse(BuilderPurse):
    def submit(self, order: "Order", quote: Quote, depot: Depot, is_repeat: bool) -> Submission:
        """With `is_repeat`, only a job that is posted from its first try on counts as this one."""
        self.catch_up()
        note = depot.folder / "repeats" / f"{self.chain.deployment.address('Market')}-{order.plan.root.hex()}"
        if is_repeat and not note.exists():
            write_private(note, str(max(self.chronicle.state.jobs, default=0)))
        submission = self._submit(order, quote, depot, after=int(note.read_text()) if is_repeat else 0)
        note.unlink(missing_ok=True)
        return submission

    def _submit(self, order: "Order", quote: Quote, depot: Depot, after: int) -> Submission:
        job, plan = order.compiled.job, order.plan
        announcing = self._announcing(depot)
        find = partial(self._posted, plan, after, order.is_private)
        if posted := find():
            if posted.lanes and not have_same_parties(lanes_of(posted), lanes_on(order.cards)):
                fixed = f"job {posted.id} has this plan, with other holders or readers, and those never change"
                raise job.error("federation.cards", f"{fixed}. Cancel it, and submit with --again")
            order.publish(self._sealing(order, depot, posted.terms))
            self.carry_out([*announcing, *self._completing(posted, order)])
            return self._submission(posted, order, depot, is_new=False)

        check_postable(order, self.chain)
        for refusal in guest_refusals(order, self.chain, self.chronicle.state):
            raise refusal
        escrow = order.escrow(terms := order.terms(self.chain))
        costs = f"It should cost {round_tokens(quote.total)}, and `assay job cancel` returns the rest"
        notes = [*self._exposures(order, quote), *guardian_notes(terms), *_share_notes(order)]
        steps = self._ask_to_post(announcing, escrow, costs, *notes)
        catalogue = order.publish(self._sealing(order, depot, terms))
        posted, is_new = self._post(steps, terms, escrow, catalogue, find)
        self.send(self._completing(posted, order), "AlreadyOpened")
        return self._submission(posted, order, depot, is_new)

    def _exposures(self, order: "Order", quote: Quote) -> list[str]:
        if not order.is_private:
            return [public_note(order, quote)]
        unaudited = [
            f"TRUST {each.holder} with lane {each.lane}, which no verifier may audit. It is paid whatever it claims"
            for each in quote.lanes
            if not each.is_audited
        ]
        return [*Host(self.chain, self.account).notices(self.chronicle.state, order.guests), *unaudited]

    def _sealing(self, order: "Order", depot: Depot, terms: Terms) -> Store:
        return Host(self.chain, self.account).sealing(depot.store, terms) if order.is_private else depot.store

    def _completing(self, job: Job, order: "Order") -> list[Step]:
        """What is left to do after the post, as it takes the job's number."""
        if not job.is_open(self.chronicle.state.now):
            return []
        payment, host = order.compiled.job.payment, Host(self.chain, self.account)
        steps = [] if job.shares or differs(job, payment) else opening(job.id, payment)
        if order.is_private:
            steps += host.forming(job, order.cards) + host.inviting(self.chronicle.state, job, order.guests)
        return steps

    def buy(
        self,
        blueprint: Blueprint,
        plan: Plan,
        terms: Terms,
        depot: Depot,
        gas_price: Fraction,
        notes: Sequence[str],
        has_result: Callable[[Job], bool],
        royalty: int = 0,
    ) -> Job:
        """Posts a plan that has no job file, unless this key's last job of that plan is open or `has_result`."""
        self.catch_up()
        last, announcing = next(iter(self._same(plan)), None), self._announcing(depot)
        if last and ((is_open := last.is_open(self.chronicle.state.now)) or has_result(last)):
            self.say(f"This is job {last.id}, from {show_time(last.posted_at)}, so nothing more is paid")
            if is_open:
                self._compare(last, terms.rate, (terms.audit_rate, terms.audit_segments, terms.min_verifiers))
                builder.publish(depot.store, blueprint, plan)
                self.carry_out(announcing)
            return last

        if last:
            self.warn(f"job {last.id} had this very plan, and has ended with no result that stands")
        escrow = builder.escrow_for(plan.tasks, terms.rate, terms.audit_rate, terms.audit_segments)
        if objection := objection_to(terms, plan, escrow, self.chain.block().time):
            raise InputError(f"no node would take this job, as {objection}. Change its size or its --price")
        if (least := _paying_rate(terms, plan, gas_price)) > terms.rate:
            self.warn(f"gas would cost some nodes more than they earn. --price {round_tokens(least)} covers it")
        if shortage := seat_shortage(self.chronicle.state, terms, plan):
            self.warn(f"the job would wait for verifiers. {shortage}. Ask for fewer tokens or stages")
        require(self.owner, ("tokens", tokens_of(self.chain, self.owner), escrow + royalty))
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
        self.ask([*steps, Step(says, Call("Market", "post"), escrow, POST_GAS)], *first)
        self.say("Publishing the plan and the data")
        return steps

    def _post(
        self, steps: list[Step], terms: Terms, escrow: int, catalogue: str, find: Callable[[], Job | None]
    ) -> tuple[Job, bool]:
        """The job, and whether this call posted it."""
        post = Call("Market", "post", (terms, escrow, catalogue.encode()))
        self.send(steps)
        lost = "the chain has lost the job's post. Run the command again: it pays only once"
        return self.send_once(lambda: post, find, lost)

    def _announcing(self, depot: Depot) -> list[Step]:
        contact = self.chronicle.state.accounts.contacts.get(self.owner, {}).get(self.owner, Contact())
        if contact.ipfs == (address := depot.address):
            return []
        says = f"tell nodes to fetch the data from {address}"
        return [Step(says, calls.announce(self.owner, Contact(contact.gossip_key, address or "", contact.gossip)))]

    def _same(self, plan: Plan) -> list[Job]:
        """This key's jobs of that plan, the latest first."""
        jobs = reversed(self.chronicle.state.jobs.values())
        return [each for each in jobs if (each.builder, each.terms.plan) == (self.owner, plan.root)]

    def _posted(self, plan: Plan, after: int, is_private: bool = False) -> Job | None:
        """A job on the other side of that line is another job, though it has the same plan."""
        now, same = self.chronicle.state.now, (x for x in self._same(plan) if (x.privacy is not None) == is_private)
        return next((job for job in same if job.id > after and (job.is_open(now) or job.is_complete)), None)

    def _submission(self, job: Job, order: "Order", depot: Depot, is_new: bool) -> Submission:
        if not is_new:
            self.say(
                f"This is job {job.id}, from {show_time(job.posted_at)}, so nothing is paid. --again posts another"
            )
        audits = order.scrutiny.audits(max(task.segments for task in order.plan.tasks))
        self._compare(job, order.compiled.job.payment.rate, (*audits, order.scrutiny.verifiers))
        if job.terms.named_guardian != order.compiled.job.halting.guardian:
            self.warn(f"its guardian is {job.terms.named_guardian or 'nobody'}. To change that, cancel it first")
        if (privacy := order.compiled.job.privacy) and privacy.bond_units != job.terms.bond:
            self.warn(f"its bond is {show_tokens(job.terms.bond)} tokens. To change that, cancel it first")
        if differs(job, order.compiled.job.payment):
            self.warn(f"in it, {ShareTerms.of(job) or 'there are no shares'}. To change that, cancel it first")
        escrow, root = as_amount(job.funded), order.data.data_root
        return Submission(job.id, is_new, job.builder, escrow, root, depot.is_embedded, [*self.warnings])

    def _compare(self, job: Job, rate: int, scrutiny: tuple[int, int, int]) -> None:
        """Says how a job that is there already differs from what was asked for."""
        if job.terms.rate < rate:
            self.warn(
                f"its price is {show_tokens(job.terms.rate)}. `assay job raise {job.id} --price PRICE` lifts that"
            )
        if (job.terms.audit_rate, job.terms.audit_segments, job.terms.min_verifiers) != scrutiny:
            self.warn("it has other verification settings than you gave. To change them, cancel it first")


def public_note(order: "Order", quote: Quote) -> str:
    return (
        f"make the data PUBLIC, for good: {order.data.rows:,} rows and the model's weights go to IPFS "
        f"({show_size(quote.upload_bytes)}), where anyone can read them"
    )


def _share_notes(order: "Order") -> list[str]:
    return [each.says for each in opening(0, order.compiled.job.payment)]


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
