"""Reads who has a model's shares, and what they are owed. It calls the contracts, as nodes do not index these."""

from collections.abc import Iterator
from dataclasses import dataclass

from assay.chain.indexer import Indexer
from assay.chain.reads import read_all
from assay.market.shares.terms import ShareTerms
from assay.util.amounts import as_amount
from assay.util.errors import InputError
from assay.util.validation import Amount
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import Job

MAX_EARNERS = 20


@dataclass(frozen=True)
class Holding:
    job: int
    holder: str
    held: Amount
    claimable: Amount
    """Shares that it has earned, and has yet to claim."""
    part: float
    """Its held and claimable shares, as a fraction of all shares so far."""
    revenue: Amount
    """The tokens that it would get by claiming and withdrawing."""
    is_final: bool
    """Whether the job is finished. Until then the supply can grow, and nothing can be withdrawn."""


@dataclass(frozen=True)
class ModelShares:
    job: int
    terms: ShareTerms
    supply: Amount
    """All that have been earned, claimed or not."""
    revenue: Amount
    withdrawn: Amount
    is_final: bool
    earners: list[Holding]
    """The builder, and the twenty solvers with the most settled tasks. Those who only got a transfer are left out."""


class HoldingsReader:
    """One job's shares, as of one block."""

    def __init__(self, chain: Chain, job: Job, block: int) -> None:
        if job.shares is None:
            remedy = "`assay shares claim` opens them once work has settled" if job.terms.equity else "Name another"
            raise InputError(f"job {job.id} has no shares{' yet' if job.terms.equity else ''}. {remedy}")
        self.job, self.address, self._chain, self._block = job, job.shares.address, chain, block
        totals = map(self.call, ("earnedSupply", "revenue", "withdrawn"))
        found = read_all(chain, [Call("Market", "isFinished", (job.id,)), *totals], block)
        self.is_final, self.supply, self.revenue, self.withdrawn = found

    def call(self, function: str, *arguments: object) -> Call:
        return Call("Shares", function, arguments, at=self.address)

    def counts(self, holder: Address) -> tuple[int, int, int]:
        """What it holds, what it can claim, and its revenue with that claim."""
        calls = [self.call(each, holder) for each in ("balanceOf", "claimable", "revenueOf")]
        held, claimable, revenue = read_all(self._chain, calls, self._block)
        return held, claimable, revenue + claimable * self.revenue // max(self.supply, 1)

    def holding(self, holder: Address) -> Holding:
        held, claimable, revenue = self.counts(holder)
        part = (held + claimable) / max(self.supply, 1)
        return Holding(
            self.job.id, holder, as_amount(held), as_amount(claimable), part, as_amount(revenue), self.is_final
        )


def earners_of(chain: Chain, indexer: Indexer, job: Job) -> Iterator[Address]:
    """Yields the busiest solvers whose work has earned. A claim may settle unpaid, and it then makes no shares."""
    solvers = indexer.accounting.jobs[job.id].settled_by.most_common(MAX_EARNERS)
    return (each for each, _ in solvers if chain.read(Call("Market", "settledWork", (job.id, each))))


def shares_of(chain: Chain, indexer: Indexer, job: Job) -> ModelShares:
    reader, terms = HoldingsReader(chain, job, indexer.state.block.number), ShareTerms.of(job)
    assert terms is not None
    earners = dict.fromkeys([job.builder, *(earners_of(chain, indexer, job) if job.terms.equity else ())])
    supply, revenue, withdrawn = map(as_amount, (reader.supply, reader.revenue, reader.withdrawn))
    return ModelShares(job.id, terms, supply, revenue, withdrawn, reader.is_final, [*map(reader.holding, earners)])
