"""Reads campaigns from their contracts. The indexer follows only their starts, so the rest is read with calls."""

from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, NamedTuple

from assay.chain.indexer import Indexer, NotFoundError
from assay_protocol.apply_events import posted_job
from assay_protocol.chain import Call, Chain
from assay_protocol.chain_types import Block
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job, JobTerms

LAUNCH_TIME_S = 7 * 24 * 3600

_KEPT = 256


class Charter(NamedTuple):
    """A campaign's terms, which never change."""

    organiser: Address
    goal: int
    closes_at: int
    lifetime_s: int
    royalty: int
    founder: int
    terms: JobTerms
    cid: bytes


class CampaignPhase(IntEnum):
    OPEN = 0
    LAUNCHED = 1
    FAILED = 2


class BackerPosition(NamedTuple):
    """One account's part in a campaign."""

    pledge: int
    refunded: int
    minted: int
    refundable: int
    shares_owed: int
    """For the organiser, this includes the founder's part."""


@dataclass(frozen=True)
class Campaign:
    number: int
    address: Address
    charter: Charter
    phase: CampaignPhase
    pledged: int
    job: int
    """Zero until the launch."""
    block: Block

    @property
    def shortfall(self) -> int:
        return self.charter.goal - self.pledged

    @property
    def draft(self) -> Job:
        """The job that a launch would post now."""
        charter, now = self.charter, self.block.time
        job = posted_job(0, self.address, charter.terms._replace(deadline=now + charter.lifetime_s), now, charter.cid)
        job.funded = charter.goal
        return job

    def call(self, function: str, *arguments: object) -> Call:
        return Call("Campaign", function, arguments, at=self.address)


class CampaignReader:
    """Reads at the indexer's block. Any thread may ask, and it holds no lock while it waits for the chain."""

    def __init__(self, chain: Chain, indexer: Indexer) -> None:
        self._chain, self._indexer = chain, indexer
        self._charter, self._campaign = lru_cache(_KEPT)(self._read_charter), lru_cache(_KEPT)(self._read_campaign)

    def numbers(self, organiser: Address | None = None) -> list[int]:
        """The latest first."""
        with self._indexer.lock:
            starts = reversed(self._indexer.accounting.campaigns.values())
            return [each.number for each in starts if organiser in (None, each.organiser)]

    def campaign(self, number: int) -> Campaign:
        with self._indexer.lock:
            starts, block = self._indexer.accounting.campaigns, self._indexer.state.block
            address = next((address for address, each in starts.items() if each.number == number), None)
        if address is None:
            known = f"it has campaigns 1 to {len(starts)}" if starts else "it has none yet"
            raise NotFoundError(f"this network has no campaign {number}: {known}. See `assay crowd list`")
        return self._campaign(number, address, block)

    def holding(self, campaign: Campaign, account: Address) -> BackerPosition:
        calls = [campaign.call(each, account) for each in ("backers", "refundOf", "sharesOwed")]
        (pledge, refunded, minted), refundable, owed = self._read(calls, campaign.block)
        return BackerPosition(pledge, refunded, minted, refundable, sum(owed))

    def _read_charter(self, address: Address) -> Charter:
        """A charter can be cached for good, as the campaign's address is derived from it."""
        charter = Charter(*self._chain.read(Call("Campaign", "charter", at=address)))
        return charter._replace(terms=JobTerms(*charter.terms))

    def _read_campaign(self, number: int, address: Address, block: Block) -> Campaign:
        calls = [Call("Campaign", each, at=address) for each in ("phase", "pledged", "job")]
        phase, pledged, job = self._read(calls, block)
        return Campaign(number, address, self._charter(address), CampaignPhase(phase), pledged, job, block)

    def _read(self, calls: list[Call], block: Block) -> list[Any]:
        found: list[Any] = []
        while len(found) < len(calls):
            found += self._chain.read_some(calls[len(found) :], block.number)
        return found
