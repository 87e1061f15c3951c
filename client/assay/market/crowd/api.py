"""The SDK's way to campaigns. Each `assay crowd` command is one of these calls."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import TYPE_CHECKING

from assay.chain.transactor import Confirm, Transactor
from assay.config.job_file import JobFile, JobLike, as_job
from assay.market.crowd import transactions
from assay.market.crowd.campaigns import Campaign, CampaignPhase, CampaignReader
from assay.market.crowd.charters import faults_of, risks_of
from assay.market.crowd.status import CampaignStatus, CampaignSummary, pledge_of, summary_of
from assay.market.manifest import fetch_manifest
from assay.market.network_view import NetworkView
from assay.market.recompile import as_posted
from assay.market.timeouts import Outage, await_manifests
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price
from assay.util.durations import parse_duration
from assay.util.errors import InputError
from assay.util.field_types import Amount
from assay_engine.errors import AssayError
from assay_protocol.claims import Address

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

Tokens = str | int | float | Decimal

_LEAST_RAISING_S = 600


@dataclass(frozen=True)
class Start:
    campaign: int
    is_new: bool
    """False if the chain had this very campaign already."""
    address: str
    goal: Amount
    closes_at: str
    needs_serving: bool
    """Whether backers and nodes can fetch its data only while `watch` runs."""
    warnings: list[str]


@dataclass(frozen=True)
class Collection:
    campaign: int
    tokens: Amount
    shares: Amount
    is_final: bool
    """False while the job may still earn shares or refund tokens."""


class Crowd:
    def __init__(
        self,
        network_view: NetworkView,
        transactor: Callable[[Confirm], Transactor],
        order_of: Callable[[JobLike], "PreparedJob"],
        prepare: Callable[[JobLike], tuple["PreparedJob", str, list[str]]],
    ) -> None:
        """`prepare` makes a job ready to publish, and returns what that gives away, and its warnings."""
        self._network_view, self._transactor = network_view, transactor
        self._order_of, self._prepare = order_of, prepare
        self._reader = CampaignReader(network_view.connection.chain, network_view.indexer)

    def start(
        self, job: JobLike, closes_in: str = "14d", goal: Tokens | None = None, *, confirm: Confirm = lambda _: None
    ) -> Start:
        """Makes the job's data public. A campaign of this key for that very job is returned, and announced again."""
        raising_s, amount = parse_duration(closes_in), None if goal is None else parse_price("--goal", str(goal))
        if raising_s < _LEAST_RAISING_S:
            raise InputError("--closes-in: nobody could pledge so soon. Give 10m or more")
        transactor, ipfs_session = self._transactor(confirm), self._network_view.ipfs_session
        order, public, warnings = self._prepare(job)
        number, is_new = transactions.start(transactor, self._reader, order, ipfs_session, raising_s, amount, public)
        found = summary_of(self._reader.campaign(number), None)
        return Start(number, is_new, found.address, found.goal, found.closes_at, ipfs_session.is_embedded, warnings)

    def campaigns(self, organiser: str | None = None, limit: int = 50) -> list[CampaignSummary]:
        """The latest first."""
        self._network_view.sync()
        numbers = self._reader.numbers(parse_address(organiser) if organiser else None)[:limit]
        return self._summaries(list(map(self._reader.campaign, numbers)))

    def status(self, campaign: int, *, backer: str | None = None, job_file: JobLike | None = None) -> CampaignStatus:
        """It checks a campaign that is open, and any against a `job_file`. The backer is this key, if there is one."""
        account = parse_address(backer) if backer else None
        with suppress(InputError):
            account = account or self._network_view.connection.owner
        self._network_view.sync()
        found = self._reader.campaign(campaign)
        job, warnings = self._as_posted(found, job_file)
        faults = self._faults(found, job) if job or found.phase is CampaignPhase.OPEN else None
        return replace(self._status(found, account, faults, job is not None), warnings=warnings)

    def watch(self, campaign: int, *, poll_s: float = 1.0) -> Iterator[CampaignSummary]:
        """Yields each change until it has launched or failed, and serves its data meanwhile."""
        last, outage = None, Outage()
        while last is None or last.phase in ("raising", "ready"):
            time.sleep(poll_s if last else 0)
            with outage.waited_out():
                self._network_view.sync()
                (now,) = self._summaries([self._reader.campaign(campaign)])
            if now != last:
                yield (last := now)

    def pledge(
        self, campaign: int, total: Tokens, *, job_file: JobLike | None = None, confirm: Confirm = lambda _: None
    ) -> CampaignStatus:
        """Lifts this key's pledge to `total`, or as near as the goal allows. It refuses a campaign with a fault."""

        warnings: list[str] = []

        def risks(found: Campaign) -> list[str]:
            job, warnings[:] = self._as_posted(found, job_file)
            if faults := self._faults(found, job):
                raise InputError(f"campaign {campaign} is not safe to back: {'; '.join(faults)}. Ask its organiser")
            return [*risks_of(found.charter, job is not None), *(f"TRUST the organiser. {x}" for x in warnings)]

        amount, transactor = parse_price("the pledge", str(total)), self._transactor(confirm)
        transactions.pledge(transactor, self._reader, campaign, amount, risks)
        return replace(self._status(self._reader.campaign(campaign), transactor.owner), warnings=warnings)

    def leave(self, campaign: int, *, confirm: Confirm = lambda _: None) -> Collection:
        """Takes this key's whole pledge back, before the launch."""
        tokens = transactions.leave(self._transactor(confirm), self._reader, campaign)
        return Collection(campaign, as_amount(tokens), Decimal(0), is_final=True)

    def launch(self, campaign: int, *, confirm: Confirm = lambda _: None) -> CampaignStatus:
        """Posts the job of a campaign whose goal is met, unless that has been done."""

        def risks(found: Campaign) -> list[str]:
            return [f"RISK the pledges: {each}" for each in self._faults(found, None)]

        transactions.launch(transactor := self._transactor(confirm), self._reader, campaign, risks)
        return self._status(self._reader.campaign(campaign), transactor.owner)

    def collect(self, campaign: int, *, confirm: Confirm = lambda _: None) -> Collection:
        """Closes the job if it is done or overdue, and takes this key's refund and shares so far."""
        tokens, shares = transactions.collect(self._transactor(confirm), self._reader, campaign)
        state, number = self._network_view.indexer.state, self._reader.campaign(campaign).job
        is_running = number and (not state.jobs[number].closed or any(x.id.job == number for x in state.unsettled()))
        return Collection(campaign, as_amount(tokens), as_amount(shares), not is_running)

    def _as_posted(self, campaign: Campaign, job_file: JobLike | None) -> tuple[JobFile | None, list[str]]:
        if job_file is None:
            return None, []
        job, manifest = as_job(job_file), None
        self._network_view.connect([campaign.draft])
        # A manifest that cannot be had is one of the campaign's faults.
        with suppress(AssayError):
            manifest = fetch_manifest(self._network_view.ipfs_session.glances, campaign.draft)
        return as_posted(job, manifest)

    def _faults(self, campaign: Campaign, job_file: JobLike | None) -> list[str]:
        self._network_view.connect([campaign.draft])
        order = None if job_file is None else self._order_of(job_file)
        return list(
            faults_of(campaign, self._network_view.connection.chain, self._network_view.ipfs_session.glances, order)
        )

    def _status(
        self, campaign: Campaign, account: Address | None, faults: list[str] | None = None, has_file: bool = False
    ) -> CampaignStatus:
        pledge = pledge_of(account, self._reader.holding(campaign, account)) if account else None
        (summary,) = self._summaries([campaign])
        return CampaignStatus(**vars(summary), pledge=pledge, faults=faults, checked_job_file=has_file, warnings=[])

    def _summaries(self, campaigns: list[Campaign]) -> list[CampaignSummary]:
        manifests = await_manifests(self._network_view, [each.draft for each in campaigns])
        return [summary_of(*each) for each in zip(campaigns, manifests, strict=True)]
