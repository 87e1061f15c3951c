"""Reports a campaign's status, for the command line, the SDK and the explorer alike."""

from dataclasses import dataclass
from typing import Literal

from assay.market.crowd.campaigns import LAUNCH_TIME_S, BackerPosition, Campaign, CampaignPhase
from assay.market.manifest import Manifest
from assay.util.amounts import as_amount, round_tokens
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.contract_records import BASIS_POINTS, NOBODY

_Phase = Literal["raising", "ready", "launched", "failed"]


@dataclass(frozen=True)
class CampaignSummary:
    campaign: int
    name: str | None
    """As its organiser wrote it, if that has been fetched."""
    address: str
    organiser: str
    phase: _Phase
    reason: str
    goal: Amount
    pledged: Amount
    closes_at: str
    job: int | None
    price: Amount
    tasks: int
    lifetime_s: int
    """From the launch to the job's deadline."""
    equity: float
    royalty: float
    founder: float
    backers_part: float
    """The backers' part of all the model's shares."""
    guardian: str | None
    plan_root: str
    data_root: str | None
    """As its organiser states it."""


@dataclass(frozen=True)
class Pledge:
    backer: str
    pledged: Amount
    refunded: Amount
    refundable: Amount
    shares_minted: Amount
    shares_owed: Amount
    """For the organiser, this includes the founder's part."""


@dataclass(frozen=True)
class CampaignStatus(CampaignSummary):
    pledge: Pledge | None
    faults: list[str] | None
    """Reasons not to pledge. None if it was not checked."""
    checked_job_file: bool
    warnings: list[str]


def summary_of(campaign: Campaign, manifest: Manifest | None, symbol: str) -> CampaignSummary:
    charter, terms = campaign.charter, campaign.charter.terms
    phase, reason = _phase_and_reason(campaign, symbol)
    return CampaignSummary(
        campaign=campaign.number,
        name=manifest.name if manifest else None,
        address=campaign.address,
        organiser=charter.organiser,
        phase=phase,
        reason=reason,
        goal=as_amount(charter.goal),
        pledged=as_amount(campaign.pledged),
        closes_at=show_time(charter.closes_at),
        job=campaign.job or None,
        price=as_amount(terms.rate),
        tasks=terms.tasks,
        lifetime_s=charter.lifetime_s,
        equity=terms.equity / BASIS_POINTS,
        royalty=charter.royalty / BASIS_POINTS,
        founder=charter.founder / BASIS_POINTS,
        backers_part=max(BASIS_POINTS - charter.founder, 0) * max(BASIS_POINTS - terms.equity, 0) / BASIS_POINTS**2,
        guardian=None if terms.guardian == NOBODY else terms.guardian,
        plan_root=f"0x{terms.plan.hex()}",
        data_root=manifest.data_root if manifest else None,
    )


def pledge_of(backer: str, held: BackerPosition) -> Pledge:
    return Pledge(backer, *map(as_amount, (held.pledge, held.refunded, held.refundable, held.minted, held.shares_owed)))


def _phase_and_reason(campaign: Campaign, symbol: str) -> tuple[_Phase, str]:
    number, closes_at = campaign.number, campaign.charter.closes_at
    collect = f"`assay crowd collect {number}`"
    if campaign.phase is CampaignPhase.LAUNCHED:
        return "launched", f"It is job {campaign.job}. {collect} takes a backer's shares and refunds as they come"
    if campaign.phase is CampaignPhase.FAILED:
        cause = "It missed its goal" if campaign.shortfall else "It met its goal, and was not launched in time"
        return "failed", f"{cause}. {collect} returns a pledge"
    if campaign.shortfall:
        return "raising", f"It needs {round_tokens(campaign.shortfall, symbol)} more by {show_time(closes_at)}"
    until = show_time(closes_at + LAUNCH_TIME_S)
    return "ready", f"Its goal is met. Anyone may post its job with `assay crowd launch {number}`, until {until}"
