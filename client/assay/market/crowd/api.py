"""The calls of `Client.crowd`. Each `assay crowd` command is one of them."""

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
from assay.market.posted_settings import as_posted
from assay.market.timeouts import Outage, await_manifests
from assay.util.addresses import parse_address
from assay.util.amounts import as_amount, parse_price
from assay.util.errors import InputError
from assay.util.units import parse_duration
from assay.util.validation import Amount
from assay_engine.errors import AssayError
from assay_protocol.claims import Address
from assay_protocol.snapshot import Snapshot

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob

Tokens = str | int | float | Decimal

_LEAST_RAISING_S = 600


@dataclass(frozen=True)
class Start:
    campaign: int
    is_new: bool
    """False if the chain had the same campaign already."""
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
    """Starts, backs and launches campaigns, in which many backers pay for one job and share its model.

    Every call may also raise the errors that `Client` describes.

    Example:
        number = organiser.crowd.start("job.toml", closes_in="7d").campaign
        if backer.crowd.pledge(number, "500", job_file="job.toml").phase == "ready":
            print(backer.crowd.launch(number).job)
    """

    def __init__(
        self,
        view: NetworkView,
        transactor: Callable[[Confirm], Transactor],
        compile_job: Callable[[JobLike], "PreparedJob"],
        prepare: Callable[[JobLike], tuple["PreparedJob", str, list[str]]],
    ) -> None:
        """`prepare` makes a job ready to publish, and returns what that gives away, and its warnings."""
        self._view, self._transactor = view, transactor
        self._compile_job, self._prepare = compile_job, prepare
        self._reader = CampaignReader(view.connection.chain, view.indexer)

    def start(
        self, job: JobLike, closes_in: str = "14d", goal: Tokens | None = None, *, confirm: Confirm = lambda _: None
    ) -> Start:
        """Starts a campaign for a job. The job's data becomes public for good.

        Args:
            job: A job file, or its path.
            closes_in: How long backers may pledge, such as "14d". It must be ten minutes or more.
            goal: The tokens to raise. The default, and the least, is the job's escrow.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The campaign. If this key had one for the same job, `is_new` is false, and that is only announced again.

        Raises:
            InputError: An argument, the job file or its data is wrong, the job is private, or no node would take it.

        Example:
            number = client.crowd.start("job.toml", closes_in="7d").campaign
        """
        raising_s, amount = parse_duration(closes_in), None if goal is None else parse_price("--goal", str(goal))
        if raising_s < _LEAST_RAISING_S:
            raise InputError("--closes-in: nobody could pledge so soon. Give 10m or more")
        transactor, ipfs_session = self._transactor(confirm), self._view.ipfs_session
        prepared, public, warnings = self._prepare(job)
        number, is_new = transactions.start(transactor, self._reader, prepared, ipfs_session, raising_s, amount, public)
        found = summary_of(self._reader.campaign(number), None, self._view.symbol)
        return Start(number, is_new, found.address, found.goal, found.closes_at, ipfs_session.is_embedded, warnings)

    def campaigns(self, organiser: str | None = None, limit: int = 50) -> list[CampaignSummary]:
        """Lists campaigns.

        Args:
            organiser: Lists only this address's campaigns.
            limit: The most to list.

        Returns:
            A summary of each campaign, the latest first.

        Raises:
            InputError: The address is malformed.
        """
        self._view.sync()
        numbers = self._reader.numbers(parse_address(organiser) if organiser else None)[:limit]
        return self._summaries(list(map(self._reader.campaign, numbers)))

    def status(self, campaign: int, *, backer: str | None = None, job_file: JobLike | None = None) -> CampaignStatus:
        """Reports a campaign's progress, and checks that it is safe to back if it is open or `job_file` is given.

        Args:
            campaign: The campaign's number.
            backer: The address whose pledge is shown. The default is this key's, if there is one.
            job_file: A job file or its path, which the campaign is checked against.

        Returns:
            Its terms, its progress and the backer's pledge. Reasons not to pledge are in its `faults`.

        Raises:
            InputError: There is no such campaign, or the address or the job file is wrong.
        """
        account = parse_address(backer) if backer else None
        with suppress(InputError):
            account = account or self._view.connection.owner
        self._view.sync()
        found = self._reader.campaign(campaign)
        job, warnings = self._as_posted(found, job_file)
        faults = self._faults(found, job) if job or found.phase is CampaignPhase.OPEN else None
        return replace(self._status(found, account, faults, job is not None), warnings=warnings)

    def watch(self, campaign: int, *, poll_s: float = 1.0) -> Iterator[CampaignSummary]:
        """Follows a campaign until it has launched or failed, and serves its data meanwhile.

        Args:
            campaign: The campaign's number.
            poll_s: The seconds between reads of the chain.

        Yields:
            The summary now, and then after each change.

        Raises:
            InputError: There is no such campaign.
            AssayError: The chain could not be read at first, or for ten minutes since.
        """
        last, outage = None, Outage()
        while last is None or last.phase in ("raising", "ready"):
            time.sleep(poll_s if last else 0)
            with outage.tolerated():
                self._view.sync()
                (now,) = self._summaries([self._reader.campaign(campaign)])
            if now != last:
                yield (last := now)

    def pledge(
        self, campaign: int, total: Tokens, *, job_file: JobLike | None = None, confirm: Confirm = lambda _: None
    ) -> CampaignStatus:
        """Raises this key's pledge to `total`, or as near to it as the goal allows.

        Args:
            campaign: The campaign's number.
            total: The whole pledge in tokens, with what this key has pledged before.
            job_file: A job file or its path, which the campaign is checked against. Without one, you trust its
                organiser's word for what is trained.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The campaign's status afterwards, with this key's pledge.

        Raises:
            InputError: The campaign is unknown, takes no more pledges or is not safe to back, or the key lacks funds.

        Example:
            client.crowd.pledge(number, "500", job_file="job.toml")
        """

        warnings: list[str] = []

        def risks(found: Campaign) -> list[str]:
            job, warnings[:] = self._as_posted(found, job_file)
            if faults := self._faults(found, job):
                raise InputError(f"campaign {campaign} is not safe to back: {'; '.join(faults)}. Ask its organiser")
            return [
                *risks_of(found.charter, job is not None, self._view.symbol),
                *(f"TRUST the organiser. {x}" for x in warnings),
            ]

        amount, transactor = parse_price("the pledge", str(total)), self._transactor(confirm)
        transactions.pledge(transactor, self._reader, campaign, amount, risks)
        return replace(self._status(self._reader.campaign(campaign), transactor.owner), warnings=warnings)

    def leave(self, campaign: int, *, confirm: Confirm = lambda _: None) -> Collection:
        """Takes this key's whole pledge back, before the launch.

        Args:
            campaign: The campaign's number.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The tokens that came back.

        Raises:
            InputError: The campaign is unknown or has launched, or it met its goal and has closed.
        """
        tokens = transactions.leave(self._transactor(confirm), self._reader, campaign)
        return Collection(campaign, as_amount(tokens), Decimal(0), is_final=True)

    def launch(self, campaign: int, *, confirm: Confirm = lambda _: None) -> CampaignStatus:
        """Posts the job of a campaign whose goal is met, unless that has been done. Anyone may launch it.

        Args:
            campaign: The campaign's number.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The campaign's status afterwards, with its job's number.

        Raises:
            InputError: The campaign is unknown, has failed, or has not met its goal.
        """

        def risks(found: Campaign) -> list[str]:
            return [f"RISK the pledges: {each}" for each in self._faults(found, None)]

        transactions.launch(transactor := self._transactor(confirm), self._reader, campaign, risks)
        return self._status(self._reader.campaign(campaign), transactor.owner)

    def collect(self, campaign: int, *, confirm: Confirm = lambda _: None) -> Collection:
        """Takes this key's refund and shares so far. It first closes the campaign's job, if that is overdue.

        Args:
            campaign: The campaign's number.
            confirm: Is given a list of what is about to be done, and stops it by raising. By default nobody is asked.

        Returns:
            The tokens and shares taken. Until it `is_final`, a later call may take more.

        Raises:
            InputError: The campaign is unknown, or is still open.
        """
        tokens, shares = transactions.collect(self._transactor(confirm), self._reader, campaign)
        state, number = self._view.indexer.state, self._reader.campaign(campaign).job
        return Collection(campaign, as_amount(tokens), as_amount(shares), not number or _is_over(state, number))

    def _as_posted(self, campaign: Campaign, job_file: JobLike | None) -> tuple[JobFile | None, list[str]]:
        if job_file is None:
            return None, []
        job, manifest = as_job(job_file), None
        self._view.connect([campaign.draft])
        # A manifest that cannot be had is one of the campaign's faults.
        with suppress(AssayError):
            manifest = fetch_manifest(self._view.ipfs_session.previews, campaign.draft)
        return as_posted(job, manifest)

    def _faults(self, campaign: Campaign, job_file: JobLike | None) -> list[str]:
        self._view.connect([campaign.draft])
        prepared = None if job_file is None else self._compile_job(job_file)
        return list(faults_of(campaign, self._view.connection.chain, self._view.ipfs_session.previews, prepared))

    def _status(
        self, campaign: Campaign, account: Address | None, faults: list[str] | None = None, has_file: bool = False
    ) -> CampaignStatus:
        pledge = pledge_of(account, self._reader.holding(campaign, account)) if account else None
        (summary,) = self._summaries([campaign])
        return CampaignStatus(**vars(summary), pledge=pledge, faults=faults, checked_job_file=has_file, warnings=[])

    def _summaries(self, campaigns: list[Campaign]) -> list[CampaignSummary]:
        manifests = await_manifests(self._view, [each.draft for each in campaigns])
        return [summary_of(*each, self._view.symbol) for each in zip(campaigns, manifests, strict=True)]


def _is_over(state: Snapshot, number: int) -> bool:
    """Whether a job can neither earn more shares nor refund more tokens."""
    job = state.jobs[number]
    is_kept = job.keeping is not None and not job.keeping.has_ended
    return job.closed and not is_kept and all(each.id.job != number for each in state.unsettled())
