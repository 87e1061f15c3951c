"""Posts a generation's plan, reads the text from the claims that stand, and closes the job when the text is sure."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING, get_args

from assay.config.job_file import DEFAULT_REPLAYED_SHARE, MAX_VERIFIERS, PaymentTable
from assay.inference.request import check_count
from assay.inference.text_stream import Assurance, Detokenizer, Generation, Purchase, ended
from assay.market import job_terms
from assay.market.job_status import standing_claims, summary_of
from assay.market.network_view import NetworkView
from assay.market.shares.royalty import Royalty
from assay.market.submit import PostingPurse
from assay.market.timeouts import Outage
from assay.util.amounts import as_amount, parse_price
from assay.util.durations import show_time
from assay.util.errors import InputError
from assay.util.units import show_size
from assay_engine.errors import AssayError, MalformedError
from assay_engine.merkle import Root
from assay_engine.tensor import specs_of
from assay_node.task_runner import encoded_bytes
from assay_protocol.claims import Subject
from assay_protocol.contract_records import Attempt, AuditStage, Job, Status
from assay_protocol.errors import UnavailableError
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import BUNDLE

if TYPE_CHECKING:
    from assay.inference.generation_plan import GenerationPlan, GenerationTask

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
    def rate(self) -> int:
        return PaymentTable().rate if self.price is None else parse_price("--price", self.price)


@dataclass(frozen=True)
class _Reading:
    tokens: list[int]
    claims: list[Attempt]
    """All that the tokens rest on."""
    is_whole: bool = False
    fault: str | None = None
    """Why the next claim's tokens cannot be read."""
    is_lost: bool = False
    """Whether that claim has settled, so that nobody will run it again."""


class Buyer:
    def __init__(
        self,
        script: "GenerationPlan",
        bid: InferenceBid,
        network_view: NetworkView,
        transactor: PostingPurse,
        royalty: Royalty | None,
    ) -> None:
        self._script, self._bid, self._network_view, self._transactor, self._royalty = (
            script,
            bid,
            network_view,
            transactor,
            royalty,
        )
        self._fetched: dict[tuple[int, Root], list[int]] = {}

    def post(self) -> int:
        """Returns the job's number. An earlier job that is open, or that has the whole text, is not paid for again."""
        script, bid, network_view = self._script, self._bid, self._network_view
        network_view.sync()
        audit_settings = job_terms.AuditSettings(
            bid.share, bid.verifiers or network_view.connection.audit_settings.verifiers
        )
        size = show_size(sum(array.nbytes for bundle in script.plan_builder.constants.values() for array in bundle))
        notes = [
            f"make the prompt, its answer and the model PUBLIC, for good: the weights of {script.name} go to IPFS "
            f"({size}), where anyone can read them",
            f"buy up to {script.max_tokens:,} tokens of text in {len(script.plan.tasks):,} tasks. Once the text is "
            f"{bid.until}, close the job, and withdraw its refund and any other credit",
        ]
        if script.permits:
            notes.append(f"send permits while the text has not ended, each for a fee in gas: {script.permits} at most")
        terms = job_terms.terms_for(self._transactor.chain, script.plan_builder, script.plan, bid.rate, audit_settings)
        royalty, gas_price, known = (
            self._royalty,
            network_view.conditions.gas_price,
            len(network_view.indexer.state.jobs),
        )
        notes += [royalty.note(script.plan.work * bid.rate)] if royalty else []
        most = royalty.of(script.plan.work * bid.rate) if royalty else 0
        job = self._transactor.buy(
            script.plan_builder, script.plan, terms, network_view.ipfs_session, gas_price, notes, self._has_text, most
        )
        if royalty and job.id <= known and not royalty.paid_for(job.id):
            self._transactor.ask([], royalty.note(script.plan.work * job.terms.rate))
        return job.id

    def follow(self, number: int, poll_s: float) -> Iterator[Generation]:
        """Yields each change. It serves the job's data meanwhile, and waits out an outage of up to ten minutes."""
        detokenizer, last = Detokenizer(self._script, self._transactor.warnings), None
        outage, moved_at = Outage(), time.monotonic()
        while True:
            with outage.waited_out():
                if last and not last.stop and (permit := self._script.permit_after(len(last.tokens))):
                    self._transactor.bind(number, permit.source, permit.root)
                reading, purchase, is_final = self._look(number, is_quiet=time.monotonic() > moved_at + _QUIET_S)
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
                self._check_hope(number, reading)
            time.sleep(poll_s)

    def _look(self, number: int, is_quiet: bool) -> tuple[_Reading, Purchase, bool]:
        network_view = self._network_view
        network_view.sync()
        state, job = network_view.indexer.state, network_view.indexer.job(number)
        reading = self._read(job)
        assurance = min((_assurance_of(state, each) for each in reading.claims), key=_LEVELS.index, default=None)
        is_sure = reading.is_whole and assurance in _LEVELS[_LEVELS.index(self._bid.until) :]
        if is_sure and not job.closed:
            # Not sooner, as a closed job reruns nothing. The buyer agreed to this with the post.
            replace(self._transactor, confirm=lambda _: None).cancel(number)
            return self._look(number, is_quiet)
        price = sum(each.amounts.price for each in reading.claims)
        delay, royalty = None, self._royalty.pay(number, price) if self._royalty and is_sure else 0
        if is_quiet and not is_sure:
            waiting = f"The text is whole, and waits to be {self._bid.until}" if reading.is_whole else None
            delay = reading.fault or waiting or network_view.status(job).reason
        windows = [each.deadline for each in reading.claims if each.status is not Status.SETTLED]
        purchase = Purchase(
            job=number,
            assurance=assurance,
            unaudited_tasks=sum(not _is_vouched_for(state, each) for each in reading.claims),
            challengeable_until=show_time(max(windows)) if windows else None,
            convictions=sum(
                each.status is Status.CONVICTED for each in network_view.indexer.books.jobs[number].attempts
            ),
            money=summary_of(network_view.indexer, job, None).money,
            royalty=as_amount(royalty),
            delay=delay,
        )
        return reading, purchase, is_sure

    def _check_hope(self, number: int, reading: _Reading) -> None:
        indexer = self._network_view.indexer
        job, cancel = indexer.job(number), f"`assay job cancel {number}`"
        if not job.is_open(indexer.state.now):
            remedy = f"{cancel} returns what is left. Run this again to buy the text anew"
            raise AssayError(f"job {number} has ended, and its claims do not hold the whole text. {remedy}")
        if reading.is_lost:
            remedy = f"Run this again later, or after {cancel} to buy the text anew"
            raise UnavailableError(f"{reading.fault}, and its claim has settled. {remedy}")

    def _has_text(self, job: Job) -> bool:
        return self._read(job).is_whole

    def _read(self, job: Job) -> _Reading:
        self._network_view.connect([job])
        state = self._network_view.indexer.state
        standing = {each.id.task: each for each in standing_claims(state, job)}
        tokens, claims = list[int](), list[Attempt]()
        for turn in self._script.turns:
            tasks = range(len(claims), turn.text.task + 1)
            if not all(each in standing and _follows(state, standing, standing[each]) for each in tasks):
                break
            claim = standing[turn.text.task]
            try:
                written = self._written(turn, claim)
            except (UnavailableError, MalformedError) as error:
                fault = f"The tokens of task {turn.text.task} cannot be read ({error})"
                return _Reading(tokens, claims, fault=fault, is_lost=claim.status is Status.SETTLED)
            tokens += written
            claims += [standing[each] for each in tasks]
            if not self._script.ends.isdisjoint(written):
                break
        tokens, stop = ended(self._script, tokens)
        return _Reading(tokens, claims, is_whole=stop is not None)

    def _written(self, turn: "GenerationTask", attempt: Attempt) -> list[int]:
        """A false claim may name anything at all."""
        root, specs = attempt.claim.result.outputs[turn.text.number], self._script.plan_builder.specs_of(turn.text)
        if (key := (turn.text.task, root)) not in self._fetched:
            text = self._network_view.ipfs_session.store.get(
                BUNDLE, root, attempt.claim.catalogue, encoded_bytes((specs,))
            )
            written = text[0][turn.written.start : turn.written.stop].tolist() if specs_of(text) == specs else [-1]
            if not all(0 <= each < self._script.vocabulary for each in written):
                raise MalformedError("they are not the model's")
            self._fetched[key] = written
        return self._fetched[key]


def _follows(state: Snapshot, standing: Mapping[int, Attempt], attempt: Attempt) -> bool:
    """Whether it ran on what the claims that stand give. It outlives a dropped parent, whose rerun may differ."""
    parents = (state.attempts[edge.parent] for edge in attempt.edges)
    return all(
        (now := standing.get(each.id.task)) and now.claim.result.outputs == each.claim.result.outputs
        for each in parents
    )


def _assurance_of(state: Snapshot, attempt: Attempt) -> Assurance:
    if attempt.status is Status.SETTLED:
        return "settled"
    audit = attempt.claim.audit
    subjects = Subject(attempt.id), Subject(attempt.id, audit.attestation)
    is_contested = attempt.claim.open_hearing or any(map(state.is_disputed, subjects))
    # Were the job closed before a dropped parent is released, this claim would fall with it.
    is_held = any(state.attempts[edge.parent].status is Status.DROPPED for edge in attempt.edges)
    is_over = audit.stage in (AuditStage.ATTESTED, AuditStage.CLOSED)
    return "audited" if is_over and not is_contested and not is_held else "claimed"


def _is_vouched_for(state: Snapshot, attempt: Attempt) -> bool:
    attestation = attempt.claim.audit.attestation
    return attestation > 0 and Subject(attempt.id, attestation) not in state.convicted
