"""The explorer's replies. The API returns them as JSON, and the pages are rendered from them."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, Literal, TypeVar

from assay.chain.accounting import AccountTotals
from assay.chain.indexer import NotFoundError
from assay.market.bisection_report import Recomputed, path_of, recomputed
from assay.market.job_status import DisputeSummary, JobStatus, JobSummary, dispute_summary, status_of, summary_of
from assay.market.manifest import Manifest
from assay.market.network_view import NetworkView
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.claims import Address, ClaimId
from assay_protocol.contract_records import NOBODY, Attempt, Job, Standing, Status

T = TypeVar("T")
R = TypeVar("R")

TaskState = Literal["open", "leased", "claimed", "disputed", "settled", "convicted", "dropped", "expired", "outdated"]

_STATES: dict[Status, TaskState] = {
    Status.LEASED: "leased",
    Status.CLAIMED: "claimed",
    Status.SETTLED: "settled",
    Status.EXPIRED: "expired",
    Status.CONVICTED: "convicted",
    Status.DROPPED: "dropped",
    Status.RELEASED: "dropped",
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


@dataclass(frozen=True)
class AttemptView:
    job: int
    task: int
    attempt: int
    state: TaskState
    solver: str
    pay: Amount
    stake: Amount
    verifier: str | None
    outputs: list[str]


@dataclass(frozen=True)
class TaskView(Cell):
    job: int
    history: list[AttemptView]
    disputes: list[DisputeSummary]
    """The latest fifty of each."""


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
        job = self._indexer.job(number)
        manifest, totals = self._cache.manifest(job), self._indexer.accounting.jobs[number]
        disputed, convicted = (
            self._disputed(),
            {each.id.task for each in totals.attempts if each.status is Status.CONVICTED},
        )
        return _page(
            range(job.terms.tasks), window, lambda task: _cell(job, task, manifest, disputed, task in convicted)
        )

    def task(self, number: int, task: int) -> TaskView:
        if not (cells := self.tasks(number, Window(task, 1)).items):
            raise NotFoundError(f"job {number} has no task {task}")
        totals, disputed = self._indexer.accounting.jobs[number], self._disputed()
        attempts = [each for each in totals.attempts if each.id.task == task][-_SHOWN_ATTEMPTS:]
        disputes = [each for each in totals.disputes if each.claim.task == task][-_SHOWN_ATTEMPTS:]
        history = [_attempt(each, disputed) for each in attempts]
        return TaskView(**vars(cells[0]), job=number, history=history, disputes=list(map(dispute_summary, disputes)))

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
            label=_cell(job, attempt.id.task, self._cache.manifest(job), set(), False).label,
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
        disputed = self._disputed()
        return _page(self._totals(address)[1].attempts[::-1], window, lambda each: _attempt(each, disputed))

    def _totals(self, address: str) -> tuple[Address, AccountTotals]:
        if (totals := self._indexer.accounting.accounts.get(owner := parse_address(address))) is None:
            raise NotFoundError(f"{owner} has done nothing on this network")
        return owner, totals

    def _account(self, owner: Address, totals: AccountTotals) -> AccountSummary:
        staked = max(self._indexer.state.accounts.staked.get(owner, 0), 0)
        stake, earned, slashed, forfeited = map(as_amount, (staked, totals.earned, totals.slashed, totals.forfeited))
        return AccountSummary(owner, stake, earned, slashed, forfeited, len(totals.attempts), len(totals.jobs))

    def _disputed(self) -> set[ClaimId]:
        return {each.claim for each in self._indexer.state.open_disputes()}


def _page(everything: Sequence[R], window: Window, view_of: Callable[[R], T]) -> Page[T]:
    shown = everything[window.offset : window.offset + window.limit]
    return Page(list(map(view_of, shown)), len(everything), window.offset, window.limit)


def _state(attempt: Attempt, disputed: set[ClaimId]) -> TaskState:
    if attempt.status is Status.CLAIMED and attempt.id in disputed:
        return "disputed"
    is_outdated = attempt.standing is not Standing.CURRENT and not attempt.has_fallen
    return "outdated" if is_outdated else _STATES[attempt.status]


def _cell(job: Job, task: int, manifest: Manifest | None, disputed: set[ClaimId], had_conviction: bool) -> Cell:
    attempt, spot = job.latest.get(task), manifest.spots[task] if manifest else None
    return Cell(
        task=task,
        round=spot.round + 1 if spot else None,
        lane=spot.lane + 1 if spot and spot.lane is not None else None,
        stage=spot.stage + 1 if spot and spot.stage is not None else None,
        label=spot.label if spot else f"task {task}",
        state=_state(attempt, disputed) if attempt else "open",
        attempts=attempt.id.attempt if attempt else 0,
        had_conviction=had_conviction,
    )


def _attempt(attempt: Attempt, disputed: set[ClaimId]) -> AttemptView:
    verifier = attempt.claim.audit.verifier if attempt.was_claimed else NOBODY
    return AttemptView(
        *attempt.id,
        state=_state(attempt, disputed),
        solver=attempt.solver,
        pay=as_amount(attempt.amounts.pay),
        stake=as_amount(attempt.amounts.stake),
        verifier=None if verifier == NOBODY else verifier,
        outputs=[f"0x{each.hex()}" for each in attempt.claim.result.outputs] if attempt.was_claimed else [],
    )
