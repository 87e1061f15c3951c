"""Reads what a bonus pool holds and has promised from contracts/Bonuses.sol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from assay.chain.indexer import NotFoundError
from assay.chain.reads import read_all
from assay.util.amounts import TOKEN, as_amount
from assay.util.units import show_time
from assay.util.validation import Amount
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS

MAX_PART = BASIS_POINTS // 2

# A bonus is rounded down to the token's units, so the part is read from one on a large price.
_PRICE = 10**9 * TOKEN


class PoolRecord(NamedTuple):
    funder: Address
    starts_at: int
    ends_at: int
    first_part: int
    funded: int
    free: int


class GrantRecord(NamedTuple):
    amount: int
    work: int
    is_final: bool
    unpaid: int
    unpaid_work: int


@dataclass(frozen=True)
class Grant:
    job: int
    promised: Amount
    work: int
    """The settled work that earns all of it."""
    is_final: bool
    """Whether what the job did not earn has gone back to the pool."""
    unpaid: Amount


@dataclass(frozen=True)
class PoolSummary:
    pool: int
    funder: Address
    funded: Amount
    free: Amount
    first_part: float
    part: float
    """What a job that is named now gets, on top of its price."""
    starts_at: str
    ends_at: str


@dataclass(frozen=True)
class Pool(PoolSummary):
    grants: list[Grant]
    """The latest first."""


def pool_numbers(chain: Chain, block: int | None = None) -> range:
    """The latest first."""
    return range(chain.read(Call("Bonuses", "poolCount"), block), 0, -1)


def pool_record(chain: Chain, pool: int) -> PoolRecord:
    if pool not in pool_numbers(chain):
        raise NotFoundError(f"this network has no bonus pool {pool}. See `assay bonus list`")
    return PoolRecord(*chain.read(Call("Bonuses", "pools", (pool,))))


def read_pools(chain: Chain, pools: Sequence[int], block: int) -> list[PoolSummary]:
    records = read_all(chain, [Call("Bonuses", "pools", (each,)) for each in pools], block)
    parts = read_all(chain, [Call("Bonuses", "bonusOn", (each, _PRICE)) for each in pools], block)
    return [_summary(pool, PoolRecord(*record), part) for pool, record, part in zip(pools, records, parts, strict=True)]


def grants_of(chain: Chain, pool: int, block: int, most: int | None = None) -> dict[int, GrantRecord]:
    """A pool's grants by job, the latest first."""
    jobs = chain.read(Call("Bonuses", "namedBy", (pool,)), block)[::-1][:most]
    found = read_all(chain, [Call("Bonuses", "grants", (pool, job)) for job in jobs], block)
    return {job: GrantRecord(*each) for job, each in zip(jobs, found, strict=True)}


def grants_to(chain: Chain, job: int, block: int) -> dict[int, GrantRecord]:
    """A job's grants, by pool."""
    pools = pool_numbers(chain, block)
    found = (
        GrantRecord(*each) for each in read_all(chain, [Call("Bonuses", "grants", (p, job)) for p in pools], block)
    )
    return {pool: grant for pool, grant in zip(pools, found, strict=True) if grant.amount}


def find_pool(chain: Chain, pool: int, most_grants: int | None = None) -> Pool:
    pool_record(chain, pool)
    block = chain.block().number
    grants = [
        Grant(job, as_amount(each.amount), each.work, each.is_final, as_amount(each.unpaid))
        for job, each in grants_of(chain, pool, block, most_grants).items()
    ]
    return Pool(**vars(read_pools(chain, [pool], block)[0]), grants=grants)


def _summary(pool: int, record: PoolRecord, bonus: int) -> PoolSummary:
    return PoolSummary(
        pool=pool,
        funder=record.funder,
        funded=as_amount(record.funded),
        free=as_amount(record.free),
        first_part=record.first_part / BASIS_POINTS,
        part=round(bonus / _PRICE, 6),
        starts_at=show_time(record.starts_at),
        ends_at=show_time(record.ends_at),
    )
