"""The explorer's replies. The API returns them as JSON, and the pages are rendered from them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Generic, Literal, TypeVar

from assay.chain.accounting import AccountTotals
from assay.chain.indexer import NotFoundError
from assay.market.bisection_report import Recomputed, path_of, recomputed
from assay.market.claim_states import fall_of, in_doubt
from assay.market.job_status import DisputeSummary, JobStatus, JobSummary, dispute_summary, status_of, summary_of
from assay.market.manifest import Manifest
from assay.market.network_view import NetworkView
from assay.market.settlement_holds import note_on
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import NOBODY, Attempt, Job, Standing, Status
from assay_protocol.snapshot import Snapshot

T = TypeVar("T")
R = TypeVar("R")

TaskState = Literal[
    "open",
    "leased",
    "claimed",
    "disputed",
    "doubtful",
    "settled",
    "convicted",
    "forfeited",
    "dropped",
    "appealed",
    "expired",
    "outdated",
]

_STATES: dict[Status, TaskState] = {
    Status.LEASED: "leased",
    Status.CLAIMED: "claimed",
    Status.SETTLED: "settled",
    Status.EXPIRED: "expired",
}
_SHOWN_ATTEMPTS, _FOLLOWED_JOBS = 50, 8


@dataclass(frozen=True)
class Window:
    offset: int
    limit: int


@dataclass(frozen=True)
class Page(Generic[T]):
    items: list[T]
    total: int
    offset: int
    limit: int


@dataclass(frozen=True)
class Network:
    chain_id: int
    market: str
    symbol: str
    """Of the token that every amount is in."""
    block: int
    time: str
    fault: str | None
    """Why what is shown may be out of date."""


@dataclass(frozen=True)
class Description:
    """As its builder states it. No contract checks it."""

    base: str
    data_root: str
    rows: int
    tokens: int
    settings: dict[str, str | bool | int | float | None]


@dataclass(frozen=True)
class JobView(JobStatus):
    plan_root: str
    description: Description | None


@dataclass(frozen=True)
class Cell:
    task: int
    round: int | None
    lane: int | None
    stage: int | None
    """All count from 1. A merge has no lane, only a pipeline has stages, and a job with no description has none."""
    label: str
    state: TaskState
    attempts: int
    had_conviction: bool
    """Whether a claim of it has lost a dispute."""


@dataclass(frozen=True)
class AttemptView:
    job: int
    task: int
    attempt: int
    appeal: int
    """Zero for the attempt itself, or else the number of one of its appeals."""
    state: TaskState
    solver: str
    pay: Amount
    paid: Amount | None
    """None until it has ended."""
    stake: Amount
    """The least that its solver's collateral holds. That one stake backs all the solver's attempts in the job."""
    verifier: str | None
    outputs: list[str]


@dataclass(frozen=True)
class TaskView(Cell):
    job: int
    history: list[AttemptView]
    disputes: list[DisputeSummary]
    """The latest fifty of each."""
    notes: list[str]
    """How those attempts fell, or what they wait for."""


@dataclass(frozen=True)
class DisputeView(DisputeSummary):
    label: str
    segment: int
    segments: int
    path: list[str]
    """What was in dispute after each of the challenger's picks. Empty under another referee."""
    number: Recomputed | None
    ending: str | None
    stake: Amount


@dataclass(frozen=True)
class AccountSummary:
    address: str
    stake: Amount
    earned: Amount
    slashed: Amount
    forfeited: Amount
    """Lease deposits, fines and challengers' bonds."""
    leases: int
    jobs: int


@dataclass(frozen=True)
class AccountView(AccountSummary):
    solving: Amount
    auditing: Amount
    keeping: Amount
    bounties: Amount


class Views:
    """Hold `lock` while calling any of these. None waits for the chain or for IPFS."""

    def __init__(self, network_view: NetworkView) -> None:
        self.network_view, self._indexer, self._cache = network_view, network_view.indexer, network_view.cache
        self.lock: threading.RLock = network_view.indexer.lock
        self.fault: str | None = None
        self.viewed: list[int] = []
        """The jobs last looked at, whose holders are worth dialling."""

    def network(self) -> Network:
        deployment, block = self.network_view.connection.chain.deployment, self._indexer.state.block
        market, time = deployment.address("Market"), show_time(block.time)
        return Network(deployment.chain_id, market, deployment.symbol, block.number, time, self.fault)

    def jobs(self, window: Window, builder: str | None = None) -> Page[JobSummary]:
        owner = builder and parse_address(builder)
        jobs = [each for each in reversed(self._indexer.state.jobs.values()) if not owner or each.builder == owner]
        return _page(jobs, window, lambda job: summary_of(self._indexer, job, self._cache.manifest(job)))

    def job(self, number: int) -> JobView:
        job = self._indexer.job(number)
        self.viewed = list(dict.fromkeys([number, *self.viewed]))[:_FOLLOWED_JOBS]
        manifest = self._cache.manifest(job)
        description = (
            Description(manifest.base, manifest.data_root, manifest.rows, manifest.tokens, manifest.settings)
            if manifest
            else None
        )
        return JobView(
            **vars(status_of(self.network_view, job)), plan_root=f"0x{job.terms.plan.hex()}", description=description
        )

    def tasks(self, number: int, window: Window) -> Page[Cell]:
        job, states = self._indexer.job(number), _States(self._indexer.state)
        manifest = self._cache.manifest(job)
        return _page(range(job.terms.tasks), window, lambda task: _cell(job, task, manifest, states))

    def task(self, number: int, task: int) -> TaskView:
        if not (cells := self.tasks(number, Window(task, 1)).items):
            raise NotFoundError(f"job {number} has no task {task}")
        state, totals = self._indexer.state, self._indexer.accounting.jobs[number]
        tries = (state.attempts[ClaimId(number, task, n + 1)] for n in range(cells[0].attempts))
        attempts = [state.attempts[x.id.on_appeal(n)] for x in tries for n in range(x.appeals + 1)][-_SHOWN_ATTEMPTS:]
        disputes = [each for each in totals.disputes if each.claim.task == task][-_SHOWN_ATTEMPTS:]
        states = _States(state)
        return TaskView(
            **vars(cells[0]),
            job=number,
            history=[self._attempt(each, states) for each in attempts],
            disputes=list(map(dispute_summary, disputes)),
            notes=[note for each in attempts if (note := note_on(self._indexer, each))],
        )

    def disputes(self, window: Window) -> Page[DisputeSummary]:
        return _page(list(reversed(self._indexer.state.disputes.values())), window, dispute_summary)

    def dispute(self, number: int) -> DisputeView:
        state = self._indexer.state
        if (dispute := state.disputes.get(number)) is None:
            raise NotFoundError(f"this network has no dispute {number}")
        attempt, job = state.attempts[dispute.claim], state.jobs[dispute.claim.job]
        is_ours = job.terms.referee == self.network_view.connection.chain.deployment.address("Referee")
        return DisputeView(
            **vars(dispute_summary(dispute)),
            label=_cell(job, attempt.id.task, self._cache.manifest(job), _States(state)).label,
            segment=dispute.segment + 1,
            segments=len(attempt.claim.result.checkpoints) + 1,
            path=path_of(dispute) if is_ours else [],
            number=recomputed(dispute) if is_ours else None,
            ending=None if dispute.outcome is None else dispute.outcome.name.lower(),
            stake=as_amount(attempt.amounts.stake),
        )

    def accounts(self, window: Window) -> Page[AccountSummary]:
        ranked = sorted(self._indexer.accounting.accounts.items(), key=lambda each: -each[1].earned)
        return _page(ranked, window, lambda each: self._account(*each))

    def account(self, address: str) -> AccountView:
        owner, totals = self._totals(address)
        earned = totals.solving, totals.auditing, totals.keeping, totals.bounties
        solving, auditing, keeping, bounties = map(as_amount, earned)
        summary = vars(self._account(owner, totals))
        return AccountView(**summary, solving=solving, auditing=auditing, keeping=keeping, bounties=bounties)

    def attempts(self, address: str, window: Window) -> Page[AttemptView]:
        attempts, states = self._totals(address)[1].attempts, _States(self._indexer.state)
        return _page(range(len(attempts))[::-1], window, lambda place: self._attempt(attempts[place], states))

    def _totals(self, address: str) -> tuple[Address, AccountTotals]:
        if (totals := self._indexer.accounting.accounts.get(owner := parse_address(address))) is None:
            raise NotFoundError(f"{owner} has done nothing on this network")
        return owner, totals

    def _account(self, owner: Address, totals: AccountTotals) -> AccountSummary:
        staked = max(self._indexer.state.accounts.staked.get(owner, 0), 0)
        stake, earned, slashed, forfeited = map(as_amount, (staked, totals.earned, totals.slashed, totals.forfeited))
        return AccountSummary(owner, stake, earned, slashed, forfeited, len(totals.attempts), len(totals.jobs))

    def _attempt(self, attempt: Attempt, states: "_States") -> AttemptView:
        job, task, number = attempt.id
        verifier = attempt.claim.audit.verifier if attempt.was_claimed else NOBODY
        is_paid = attempt.status is Status.SETTLED and attempt.id not in self._indexer.accounting.jobs[job].unpaid
        return AttemptView(
            job=job,
            task=task,
            attempt=attempt.id.on_appeal(0).attempt,
            appeal=number >> 16,
            state=states.of(attempt),
            solver=attempt.solver,
            pay=as_amount(attempt.amounts.pay),
            paid=None if attempt.is_unsettled else as_amount(attempt.amounts.pay if is_paid else 0),
            stake=as_amount(attempt.amounts.stake),
            verifier=None if verifier == NOBODY else verifier,
            outputs=[f"0x{each.hex()}" for each in attempt.claim.result.outputs] if attempt.was_claimed else [],
        )


class _States:
    """Names the states of attempts, as of one snapshot."""

    def __init__(self, state: Snapshot) -> None:
        self._state, self._disputed = state, {each.claim for each in state.open_disputes()}
        self._in_doubt = cache(lambda job: in_doubt(state, state.jobs[job]))
        self.convicted_tasks = {(x.claim.job, x.claim.task) for x in state.convicted if not x.attestation}

    def of(self, attempt: Attempt) -> TaskState:
        if attempt.status is Status.CONVICTED:
            is_appealed = not self._state.last_appeal(attempt.id).has_fallen
            return "appealed" if is_appealed else fall_of(self._state, attempt)
        if attempt.status is Status.CLAIMED and attempt.id in self._disputed:
            return "disputed"
        if attempt.has_fallen:
            return "dropped"
        if attempt.standing is not Standing.CURRENT:
            return "outdated"
        return "doubtful" if attempt.id in self._in_doubt(attempt.id.job) else _STATES[attempt.status]


def _page(everything: Sequence[R], window: Window, view_of: Callable[[R], T]) -> Page[T]:
    shown = everything[window.offset : window.offset + window.limit]
    return Page(list(map(view_of, shown)), len(everything), window.offset, window.limit)


def _cell(job: Job, task: int, manifest: Manifest | None, states: _States) -> Cell:
    attempt, spot = job.latest.get(task), manifest.spots[task] if manifest else None
    return Cell(
        task=task,
        round=spot.round + 1 if spot else None,
        lane=spot.lane + 1 if spot and spot.lane is not None else None,
        stage=spot.stage + 1 if spot and spot.stage is not None else None,
        label=spot.label if spot else f"task {task}",
        state=states.of(attempt) if attempt else "open",
        attempts=attempt.id.attempt if attempt else 0,
        had_conviction=(job.id, task) in states.convicted_tasks,
    )
