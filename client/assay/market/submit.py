"""Posting a job. It is planned from the chain's state, so a command that is run again pays once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING

from assay.chain import staking
from assay.chain.balances import require, tokens_of
from assay.chain.ipfs_session import IpfsSession
from assay.chain.staking import StakingStep
from assay.market import job_terms as builder
from assay.market.federation.lane_status import have_same_parties, lanes_of, lanes_on
from assay.market.job_transactions import BuilderPurse
from assay.market.privacy.admission import PrivateJobOwner
from assay.market.quote import POST_GAS, Quote
from assay.market.shares.terms import ShareTerms, differs, opening
from assay.market.stall_reasons import seat_shortage
from assay.market.submit_checks import check_postable, guest_refusals, objection_to
from assay.training.plans.plan_builder import PlanBuilder
from assay.util.amounts import as_amount, round_tokens, show_tokens
from assay.util.durations import show_time
from assay.util.errors import InputError
from assay.util.field_types import Amount
from assay.util.secret_files import write_private
from assay.util.units import show_size
from assay_node.profitability import lease_pays, seat_pays
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import NOBODY, Job, JobTerms
from assay_protocol.ipfs import Cid
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob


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
    def submit(self, order: "PreparedJob", quote: Quote, ipfs_session: IpfsSession, is_repeat: bool) -> Submission:
        """With `is_repeat`, only a job that is posted from its first try on counts as this one."""
        self.catch_up()
        note = ipfs_session.folder / "repeats" / f"{self.chain.deployment.address('Market')}-{order.plan.root.hex()}"
        if is_repeat and not note.exists():
            write_private(note, str(max(self.indexer.state.jobs, default=0)))
        submission = self._submit(order, quote, ipfs_session, after=int(note.read_text()) if is_repeat else 0)
        note.unlink(missing_ok=True)
        return submission

    def _submit(self, order: "PreparedJob", quote: Quote, ipfs_session: IpfsSession, after: int) -> Submission:
        job, plan = order.compiled.job, order.plan
        announcing = self._announcing(ipfs_session)
        find = partial(self._posted, plan, after, order.is_private)
        if posted := find():
            if posted.lanes and not have_same_parties(lanes_of(posted), lanes_on(order.cards)):
                fixed = f"job {posted.id} has this plan, with other holders or readers, and those never change"
                raise job.error("federation.cards", f"{fixed}. Cancel it, and submit with --again")
            order.publish(self._sealing(order, ipfs_session, posted.terms))
            self.carry_out([*announcing, *self._completing(posted, order)])
            return self._submission(posted, order, ipfs_session, is_new=False)

        check_postable(order, self.chain)
        for refusal in guest_refusals(order, self.chain, self.indexer.state):
            raise refusal
        escrow = order.escrow(terms := order.terms(self.chain))
        costs = f"It should cost {round_tokens(quote.total)}, and `assay job cancel` returns the rest"
        notes = [*self._exposures(order, quote), *guardian_notes(terms), *_share_notes(order)]
        steps = self._ask_to_post(announcing, escrow, costs, *notes)
        catalogue = order.publish(self._sealing(order, ipfs_session, terms))
        posted, is_new = self._post(steps, terms, escrow, catalogue, find)
        self.send(self._completing(posted, order), "AlreadyOpened")
        return self._submission(posted, order, ipfs_session, is_new)

    def _exposures(self, order: "PreparedJob", quote: Quote) -> list[str]:
        if not order.is_private:
            return [public_note(order, quote)]
        unaudited = [
            f"TRUST {each.holder} with lane {each.lane}, which no verifier may audit. It is paid whatever it claims"
            for each in quote.lanes
            if not each.is_audited
        ]
        return [*PrivateJobOwner(self.chain, self.account).notices(self.indexer.state, order.guests), *unaudited]

    def _sealing(self, order: "PreparedJob", ipfs_session: IpfsSession, terms: JobTerms) -> Store:
        return (
            PrivateJobOwner(self.chain, self.account).sealing(ipfs_session.store, terms)
            if order.is_private
            else ipfs_session.store
        )

    def _completing(self, job: Job, order: "PreparedJob") -> list[StakingStep]:
        """What is left to do after the post, as it takes the job's number."""
        if not job.is_open(self.indexer.state.now):
            return []
        payment, host = order.compiled.job.payment, PrivateJobOwner(self.chain, self.account)
        steps = [] if job.shares or differs(job, payment) else opening(job.id, payment)
        if order.is_private:
            steps += host.forming(job, order.cards) + host.inviting(self.indexer.state, job, order.guests)
        return steps

    def buy(
        self,
        plan_builder: PlanBuilder,
        plan: Plan,
        terms: JobTerms,
        ipfs_session: IpfsSession,
        gas_price: Fraction,
        notes: Sequence[str],
        has_result: Callable[[Job], bool],
        royalty: int = 0,
    ) -> Job:
        """Posts a plan that has no job file, unless this key's last job of that plan is open or `has_result`."""
        self.catch_up()
        last, announcing = next(iter(self._same(plan)), None), self._announcing(ipfs_session)
        if last and ((is_open := last.is_open(self.indexer.state.now)) or has_result(last)):
            self.say(f"This is job {last.id}, from {show_time(last.posted_at)}, so nothing more is paid")
            if is_open:
                self._compare(last, terms.rate, (terms.audit_rate, terms.audit_segments, terms.min_verifiers))
                builder.publish(ipfs_session.store, plan_builder, plan)
                self.carry_out(announcing)
            return last

        if last:
            self.warn(f"job {last.id} had this very plan, and has ended with no result that stands")
        escrow = builder.escrow_for(plan.tasks, terms.rate, terms.audit_rate, terms.audit_segments)
        if objection := objection_to(terms, plan, escrow, self.chain.block().time):
            raise InputError(f"no node would take this job, as {objection}. Change its size or its --price")
        if (least := _paying_rate(terms, plan, gas_price)) > terms.rate:
            self.warn(f"gas would cost some nodes more than they earn. --price {round_tokens(least)} covers it")
        if shortage := seat_shortage(self.indexer.state, terms, plan):
            self.warn(f"the job would wait for verifiers. {shortage}. Ask for fewer tokens or stages")
        require(self.owner, ("tokens", tokens_of(self.chain, self.owner), escrow + royalty))
        costs = f"With no rerun it costs {round_tokens(builder.price_of(plan, terms))} at most"
        steps, after = self._ask_to_post(announcing, escrow, costs, *notes), last.id if last else 0
        catalogue = builder.publish(ipfs_session.store, plan_builder, plan)
        posted, _ = self._post(steps, terms, escrow, catalogue, lambda: self._posted(plan, after))
        self.say(f"This is job {posted.id}. If you stop early, `assay job cancel {posted.id}` returns what is left")
        return posted

    def _ask_to_post(self, announcing: list[StakingStep], escrow: int, costs: str, *first: str) -> list[StakingStep]:
        """Returns the steps that come before the post."""
        steps = [*announcing, *staking.approving(self.chain, self.owner, escrow)]
        says = f"put {show_tokens(escrow)} tokens in escrow. {costs}"
        self.ask([*steps, StakingStep(says, Call("Market", "post"), escrow, POST_GAS)], *first)
        self.say("Publishing the plan and the data")
        return steps

    def _post(
        self, steps: list[StakingStep], terms: JobTerms, escrow: int, catalogue: str, find: Callable[[], Job | None]
    ) -> tuple[Job, bool]:
        """The job, and whether this call posted it."""
        post = Call("Market", "post", (terms, escrow, catalogue.encode()))
        self.send(steps)
        lost = "the chain has lost the job's post. Run the command again: it pays only once"
        return self.send_once(lambda: post, find, lost)

    def _announcing(self, ipfs_session: IpfsSession) -> list[StakingStep]:
        contact = self.indexer.state.accounts.contacts.get(self.owner, {}).get(self.owner, Contact())
        if contact.ipfs == (address := ipfs_session.address):
            return []
        says = f"tell nodes to fetch the data from {address}"
        return [
            StakingStep(says, calls.announce(self.owner, Contact(contact.gossip_key, address or "", contact.gossip)))
        ]

    def _same(self, plan: Plan) -> list[Job]:
        """This key's jobs of that plan, the latest first."""
        jobs = reversed(self.indexer.state.jobs.values())
        return [each for each in jobs if (each.builder, each.terms.plan) == (self.owner, plan.root)]

    def _posted(self, plan: Plan, after: int, is_private: bool = False) -> Job | None:
        """A job on the other side of that line is another job, though it has the same plan."""
        now, same = self.indexer.state.now, (x for x in self._same(plan) if (x.privacy is not None) == is_private)
        return next((job for job in same if job.id > after and (job.is_open(now) or job.is_complete)), None)

    def _submission(self, job: Job, order: "PreparedJob", ipfs_session: IpfsSession, is_new: bool) -> Submission:
        if not is_new:
            self.say(
                f"This is job {job.id}, from {show_time(job.posted_at)}, so nothing is paid. --again posts another"
            )
        audits = order.audit_settings.audits(max(task.segments for task in order.plan.tasks))
        self._compare(job, order.compiled.job.payment.rate, (*audits, order.audit_settings.verifiers))
        if job.terms.named_guardian != order.compiled.job.halting.guardian:
            self.warn(f"its guardian is {job.terms.named_guardian or 'nobody'}. To change that, cancel it first")
        if (privacy := order.compiled.job.privacy) and privacy.bond_units != job.terms.bond:
            self.warn(f"its bond is {show_tokens(job.terms.bond)} tokens. To change that, cancel it first")
        if differs(job, order.compiled.job.payment):
            self.warn(f"in it, {ShareTerms.of(job) or 'there are no shares'}. To change that, cancel it first")
        escrow, root = as_amount(job.funded), order.data.data_root
        return Submission(job.id, is_new, job.builder, escrow, root, ipfs_session.is_embedded, [*self.warnings])

    def _compare(self, job: Job, rate: int, audit_settings: tuple[int, int, int]) -> None:
        """Says how a job that is there already differs from what was asked for."""
        if job.terms.rate < rate:
            self.warn(
                f"its price is {show_tokens(job.terms.rate)}. `assay job raise {job.id} --price PRICE` lifts that"
            )
        if (job.terms.audit_rate, job.terms.audit_segments, job.terms.min_verifiers) != audit_settings:
            self.warn("it has other verification settings than you gave. To change them, cancel it first")


def public_note(order: "PreparedJob", quote: Quote) -> str:
    return (
        f"make the data PUBLIC, for good: {order.data.rows:,} rows and the model's weights go to IPFS "
        f"({show_size(quote.upload_bytes)}), where anyone can read them"
    )


def _share_notes(order: "PreparedJob") -> list[str]:
    return [each.says for each in opening(0, order.compiled.job.payment)]


def guardian_notes(terms: JobTerms) -> list[str]:
    halting = f"let the guardian {terms.guardian} halt the job at any time. What is spent by then does not come back"
    return [halting] * (terms.guardian != NOBODY)


def _paying_rate(terms: JobTerms, plan: Plan, gas_price: Fraction) -> int:
    """The price, doubled until a seat and every task would pay by the nodes' own rules."""
    while True:
        draft = Job(0, NOBODY, terms, 0, Cid(""))
        if seat_pays(draft, plan, gas_price) and all(lease_pays(draft, plan, x, NOBODY, gas_price) for x in plan.tasks):
            return terms.rate
        terms = terms._replace(rate=2 * terms.rate)
