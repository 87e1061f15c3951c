"""Buys a generation: posts its plan, reads the text from its claims, and closes the job once the text is final."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from fractions import Fraction
from functools import partial
from typing import TYPE_CHECKING, get_args

from assay.chain.balances import require_funds, tokens_of
from assay.chain.indexer import Indexer
from assay.chain.transactor import Transactor
from assay.config.job_file import DEFAULT_REPLAYED_SHARE, MAX_VERIFIERS, PaymentTable
from assay.inference.request import check_count
from assay.inference.text_stream import Assurance, Detokenizer, Generation, Purchase, trim_at_end
from assay.market import job_terms, job_transactions
from assay.market.claim_states import is_attested, standing_claims
from assay.market.job_status import status_of, summary_of
from assay.market.network_view import NetworkView
from assay.market.posting import announce_steps, find_posted, own_jobs_of, post_job, warn_of_other_terms
from assay.market.settlement_holds import needs_no_draw
from assay.market.shares.royalty import Royalty
from assay.market.stall_reasons import seat_shortage
from assay.market.submit_checks import objection_to
from assay.market.timeouts import Outage
from assay.util.amounts import as_amount, parse_price, round_tokens
from assay.util.errors import InputError
from assay.util.units import show_size, show_time
from assay_engine.errors import AssayError, MalformedError
from assay_engine.merkle import Root
from assay_engine.tensor import specs_of
from assay_node.profitability import lease_pays, seat_pays
from assay_node.task_runner import encoded_bytes
from assay_protocol.claims import Subject
from assay_protocol.contract_records import NOBODY, Attempt, AuditStage, Job, JobTerms, Status
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Snapshot
from assay_protocol.standings import can_fall
from assay_protocol.store import BUNDLE

if TYPE_CHECKING:
    from assay.inference.generation_plan import GenerationPlan, TokenChunk

_LEVELS: tuple[Assurance, ...] = get_args(Assurance)
_QUIET_S = 15.0


@dataclass(frozen=True)
class InferenceBid:
    price: str | float | Decimal | None
    share: float
    verifiers: int | None
    until: Assurance

    def __post_init__(self) -> None:
        check_count("--verifiers", self.verifiers, 1, MAX_VERIFIERS)
        if not DEFAULT_REPLAYED_SHARE <= self.share <= 1:
            raise InputError(f"--share: it is out of range. Give {DEFAULT_REPLAYED_SHARE} to 1")
        if self.until not in _LEVELS:
            raise InputError(f"--until: there is no such assurance. Give {' or '.join(_LEVELS)}")
        _ = self.rate

    @property
    def needs_vouching(self) -> bool:
        """Whether a verifier must have replayed all that is behind the text. Only the buyer can waive that."""
        return self.share == 1 and self.until != "claimed"

    @property
    def rate(self) -> int:
        return PaymentTable().rate if self.price is None else parse_price("--price", self.price)


@dataclass(frozen=True)
class _ClaimedText:
    tokens: list[int]
    claims: list[Attempt]
    """All the claims that the tokens were computed from."""
    is_whole: bool = False
    fault: str | None = None
    """Why the next claim's tokens cannot be read."""
    is_lost: bool = False
    """Whether that claim has settled, so that nobody will run it again."""


class Buyer:
    def __init__(
        self,
        generation: "GenerationPlan",
        bid: InferenceBid,
        view: NetworkView,
        transactor: Transactor,
        royalty: Royalty | None,
    ) -> None:
        self._generation, self._bid, self._view = generation, bid, view
        self._transactor, self._royalty = transactor, royalty
        self._fetched: dict[tuple[int, Root], list[int]] = {}
        self._must_close = False

    def post(self) -> int:
        """Returns the job's number. An earlier job that is open, or whose whole text will do, is not paid for again."""
        generation, bid, view = self._generation, self._bid, self._view
        view.sync()
        audit_settings = job_terms.AuditSettings(bid.share, bid.verifiers or view.connection.audit_settings.verifiers)
        size = show_size(sum(array.nbytes for bundle in generation.plan_builder.constants.values() for array in bundle))
        notes = [
            f"make the prompt, its answer and the model PUBLIC, for good: the weights of {generation.name} go to IPFS "
            f"({size}), where anyone can read them",
            f"buy up to {generation.max_tokens:,} tokens of text in {len(generation.plan.tasks):,} tasks. "
            f"Once the text is {bid.until}, close the job, and withdraw its refund and any other credit",
        ]
        if generation.permits:
            notes.append(
                f"send permits while the text has not ended, each for a fee in gas: {generation.permits} at most"
            )
        terms = job_terms.terms_for(
            self._transactor.chain, generation.plan_builder, generation.plan, bid.rate, audit_settings
        )
        royalty, known = self._royalty, len(view.indexer.state.jobs)
        if royalty:
            notes.append(royalty.note(generation.plan.work * bid.rate))
        job = self._post_once(terms, notes, royalty.of(generation.plan.work * bid.rate) if royalty else 0)
        if royalty and job.id <= known and not royalty.paid_for(job.id):
            self._transactor.ask([], royalty.note(generation.plan.work * job.terms.rate))
        return job.id

    def _post_once(self, terms: JobTerms, notes: list[str], most_royalty: int) -> Job:
        transactor, plan, ipfs = self._transactor, self._generation.plan, self._view.ipfs_session
        publish = partial(job_terms.publish, ipfs.store, self._generation.plan_builder, plan)
        transactor.catch_up()
        last = next(iter(own_jobs_of(transactor, plan)), None)
        announcing = announce_steps(transactor, ipfs, transactor.owner)
        if last and ((is_open := last.is_open(transactor.indexer.state.now)) or self._has_text(last)):
            transactor.say(f"This is job {last.id}, from {show_time(last.posted_at)}, so nothing more is paid")
            if is_open:
                audits = terms.audit_rate, terms.audit_segments, terms.min_verifiers
                warn_of_other_terms(transactor, last, terms.rate, audits)
                publish()
                transactor.carry_out(announcing)
            return last

        if last:
            transactor.warn(f"job {last.id} had this very plan, and has ended with no result that stands")
        escrow = job_terms.escrow_for(plan.counted, terms.rate, terms.audit_rate, terms.audit_segments)
        self._check_postable(terms, escrow)
        self._must_close = True
        require_funds(
            transactor.owner, (transactor.symbol, tokens_of(transactor.chain, transactor.owner), escrow + most_royalty)
        )
        job, _ = post_job(
            transactor,
            terms,
            escrow,
            announcing=announcing,
            notes=notes,
            cost=f"With no rerun it costs {round_tokens(job_terms.price_of(plan, terms), transactor.symbol)} at most",
            publish=publish,
            find=partial(find_posted, transactor, plan, last.id if last else 0),
        )
        transactor.say(f"This is job {job.id}. If you stop early, `assay job cancel {job.id}` returns what is left")
        return job

    def _has_text(self, job: Job) -> bool:
        reading = self._read(job)
        return reading.is_whole and not self._unvouched(job, reading)

    def _unvouched(self, job: Job, reading: _ClaimedText) -> list[Attempt]:
        """Returns the claims whose audits have ended without the full replay that the buyer asks for."""
        state = self._view.indexer.state
        ended = [each for each in reading.claims if _assurance_of(self._view.indexer, each) != "claimed"]
        return [each for each in ended if self._bid.needs_vouching and not _is_replayed_in_full(state, job, each)]

    def _check_postable(self, terms: JobTerms, escrow: int) -> None:
        transactor, plan = self._transactor, self._generation.plan
        if objection := objection_to(terms, plan, escrow, transactor.chain.block().time):
            raise InputError(f"no node would take this job, as {objection}. Change its size or its --price")
        if (least := _paying_rate(terms, plan, self._view.conditions.gas_price)) > terms.rate:
            transactor.warn(f"gas would cost some nodes more than they earn. --price {round_tokens(least)} covers it")
        if shortage := seat_shortage(transactor.indexer.state, terms, plan, transactor.symbol):
            transactor.warn(f"the job would wait for verifiers. {shortage}. Ask for fewer tokens or stages")

    def follow(self, number: int, poll_s: float) -> Iterator[Generation]:
        """Yields each change. It serves the job's data meanwhile, and waits out an outage of up to ten minutes."""
        detokenizer, last = Detokenizer(self._generation, self._transactor.warnings), None
        outage, moved_at = Outage(), time.monotonic()
        while True:
            with outage.tolerated():
                if last and not last.stop and (permit := self._generation.permit_after(len(last.tokens))):
                    job_transactions.bind(self._transactor, number, permit.source, permit.root)
                reading, purchase, is_final = self._poll(number, is_quiet=time.monotonic() > moved_at + _QUIET_S)
            if outage.reason:
                purchase = replace(purchase, delay=outage.reason)
            if last is None or reading.tokens != last.tokens:
                purchase, moved_at = replace(purchase, delay=None), time.monotonic()
            found = detokenizer.note(reading.tokens, is_final, purchase)
            if last is None or (found.tokens, found.purchase, is_final) != (last.tokens, last.purchase, False):
                yield (last := found)
            if is_final:
                return
            if not reading.is_whole:
                self._check_can_finish(number, reading)
            time.sleep(poll_s)

    def _poll(self, number: int, is_quiet: bool) -> tuple[_ClaimedText, Purchase, bool]:
        view = self._view
        view.sync()
        state, job = view.indexer.state, view.indexer.job(number)
        reading = self._read(job)
        assurances = (_assurance_of(view.indexer, each) for each in reading.claims)
        assurance = min(assurances, key=_LEVELS.index, default=None)
        is_sure = reading.is_whole and assurance in _LEVELS[_LEVELS.index(self._bid.until) :]
        unvouched = self._unvouched(job, reading)
        # A job that closes itself meanwhile still leaves its refund to be withdrawn.
        self._must_close |= not job.closed
        if (is_sure or unvouched) and self._must_close:
            # Not sooner, as a closed job reruns nothing. The buyer agreed to this with the post.
            job_transactions.cancel(replace(self._transactor, confirm=lambda _: None), number)
            self._must_close = False
            return self._poll(number, is_quiet)
        if unvouched:
            raise AssayError(
                f"no verifier has vouched for {len(unvouched):,} of the tasks behind the text, so it may be false. "
                f"Job {number} is closed. Run this again to buy the text anew"
            )
        price = sum(each.amounts.price for each in reading.claims)
        delay, royalty = None, self._royalty.pay(number, price) if self._royalty and is_sure else 0
        if is_quiet and not is_sure:
            waiting = f"The text is whole, and waits to be {self._bid.until}" if reading.is_whole else None
            delay = reading.fault or waiting or status_of(view, job).reason
        windows = [each.deadline for each in reading.claims if each.status is not Status.SETTLED]
        purchase = Purchase(
            job=number,
            assurance=assurance,
            unaudited_tasks=sum(not is_attested(state, each) for each in reading.claims),
            challengeable_until=show_time(max(windows)) if windows else None,
            convictions=sum(each.claim.job == number and not each.attestation for each in state.convicted),
            money=summary_of(view.indexer, job, None).money,
            royalty=as_amount(royalty),
            delay=delay,
        )
        return reading, purchase, is_sure

    def _check_can_finish(self, number: int, reading: _ClaimedText) -> None:
        indexer = self._view.indexer
        job, cancel = indexer.job(number), f"`assay job cancel {number}`"
        if not job.is_open(indexer.state.now):
            remedy = f"{cancel} returns what is left. Run this again to buy the text anew"
            raise AssayError(f"job {number} has ended, and its claims do not hold the whole text. {remedy}")
        if reading.is_lost:
            remedy = f"Run this again later, or after {cancel} to buy the text anew"
            raise UnavailableError(f"{reading.fault}, and its claim has settled. {remedy}")

    def _read(self, job: Job) -> _ClaimedText:
        self._view.connect([job])
        state = self._view.indexer.state
        standing = {each.id.task: each for each in standing_claims(state, job)}
        tokens, claims = list[int](), list[Attempt]()
        for turn in self._generation.chunks:
            tasks = range(len(claims), turn.text.task + 1)
            if not all(each in standing and _follows(state, standing, standing[each]) for each in tasks):
                break
            claim = standing[turn.text.task]
            try:
                written = self._written(turn, claim)
            except (UnavailableError, MalformedError) as error:
                fault = f"The tokens of task {turn.text.task} cannot be read ({error})"
                return _ClaimedText(tokens, claims, fault=fault, is_lost=claim.status is Status.SETTLED)
            tokens += written
            claims += [standing[each] for each in tasks]
            if not self._generation.ends.isdisjoint(written):
                break
        tokens, stop = trim_at_end(self._generation, tokens)
        return _ClaimedText(tokens, claims, is_whole=stop is not None)

    def _written(self, turn: "TokenChunk", attempt: Attempt) -> list[int]:
        """Fetches the tokens that a task wrote, and checks them, as a false claim may name any bytes."""
        root, specs = attempt.claim.result.outputs[turn.text.number], self._generation.plan_builder.specs_of(turn.text)
        if (key := (turn.text.task, root)) not in self._fetched:
            text = self._view.ipfs_session.store.get(BUNDLE, root, attempt.claim.catalogue, encoded_bytes((specs,)))
            written = text[0][turn.written.start : turn.written.stop].tolist() if specs_of(text) == specs else [-1]
            if not all(0 <= each < self._generation.vocabulary for each in written):
                raise MalformedError("they are not the model's")
            self._fetched[key] = written
        return self._fetched[key]


def _paying_rate(terms: JobTerms, plan: Plan, gas_price: Fraction) -> int:
    """Returns the price, doubled until a seat and every task would pay by the nodes' own rules."""
    while True:
        draft = Job(0, NOBODY, terms, 0, Cid(""))
        if seat_pays(draft, plan, gas_price) and all(lease_pays(draft, plan, x, NOBODY, gas_price) for x in plan.tasks):
            return terms.rate
        terms = terms._replace(rate=2 * terms.rate)


def _follows(state: Snapshot, standing: Mapping[int, Attempt], attempt: Attempt) -> bool:
    """Whether its inputs are the standing claims' outputs. It outlives a dropped parent, whose rerun may differ."""
    parents = (state.attempts[edge.parent] for edge in attempt.edges)
    return all(
        (now := standing.get(each.id.task)) and now.claim.result.outputs == each.claim.result.outputs
        for each in parents
    )


def _assurance_of(indexer: Indexer, attempt: Attempt) -> Assurance:
    if attempt.status is Status.SETTLED:
        return "settled"
    state, audit = indexer.state, attempt.claim.audit
    subjects = Subject(attempt.id), Subject(attempt.id, audit.attestation)
    is_contested = any(map(state.is_disputed, subjects))
    # Were the job closed now, nothing would be run again if this claim were forfeited, or fell with its parent.
    is_held = any(state.attempts[edge.parent].has_fallen and can_fall(state, edge) for edge in attempt.edges)
    is_unbacked = state.jobs[attempt.id.job].is_convicted(attempt.solver)
    is_over = audit.stage is AuditStage.CLOSED or is_attested(state, attempt) or needs_no_draw(indexer, attempt)
    return "audited" if is_over and not (is_contested or is_held or is_unbacked) else "claimed"


def _is_replayed_in_full(state: Snapshot, job: Job, attempt: Attempt) -> bool:
    return is_attested(state, attempt) and job.terms.audit_segments > len(attempt.claim.result.checkpoints)
