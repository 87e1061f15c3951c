"""What a bonus pool holds and has promised, as contracts/Bonuses.sol reckons it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from assay.chain.batch_reads import read_all
from assay.chain.indexer import UnknownError
from assay.util.amounts import TOKEN, as_amount
from assay.util.durations import show_time
from assay.util.field_types import Amount
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS

MAX_PART = BASIS_POINTS // 2


class Source(NamedTuple):
    funder: Address
    starts_at: int
    ends_at: int
    first_part: int
    funded: int
    free: int


class Promise(NamedTuple):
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


def source_of(chain: Chain, pool: int) -> Source:
    if pool not in pool_numbers(chain):
        raise UnknownError(f"this network has no bonus pool {pool}. See `assay bonus list`")
    return Source(*chain.read(Call("Bonuses", "pools", (pool,))))


def read_pools(chain: Chain, pools: Sequence[int], block: int) -> list[PoolSummary]:
    sources = read_all(chain, [Call("Bonuses", "pools", (each,)) for each in pools], block)
    parts = read_all(chain, [Call("Bonuses", "bonusOn", (each, TOKEN)) for each in pools], block)
    return [_summary(pool, Source(*source), part) for pool, source, part in zip(pools, sources, parts, strict=True)]


def promises_of(chain: Chain, pool: int, block: int, most: int | None = None) -> dict[int, Promise]:
    """By job, the latest first."""
    jobs = chain.read(Call("Bonuses", "namedBy", (pool,)), block)[::-1][:most]
    found = read_all(chain, [Call("Bonuses", "grants", (pool, job)) for job in jobs], block)
    return {job: Promise(*each) for job, each in zip(jobs, found, strict=True)}


def promises_to(chain: Chain, job: int, block: int) -> dict[int, Promise]:
    """By pool."""
    pools = pool_numbers(chain, block)
    found = (Promise(*each) for each in read_all(chain, [Call("Bonuses", "grants", (p, job)) for p in pools], block))
    return {pool: promise for pool, promise in zip(pools, found, strict=True) if promise.amount}


def find_pool(chain: Chain, pool: int, most_grants: int | None = None) -> Pool:
    source_of(chain, pool)
    block = chain.block().number
    grants = [
        Grant(job, as_amount(each.amount), each.work, each.is_final, as_amount(each.unpaid))
        for job, each in promises_of(chain, pool, block, most_grants).items()
    ]
    return Pool(**vars(read_pools(chain, [pool], block)[0]), grants=grants)


def _summary(pool: int, source: Source, bonus_on_a_token: int) -> PoolSummary:
    return PoolSummary(
        pool=pool,
        funder=source.funder,
        funded=as_amount(source.funded),
        free=as_amount(source.free),
        first_part=source.first_part / BASIS_POINTS,
        part=round(bonus_on_a_token / TOKEN, 6),
        starts_at=show_time(source.starts_at),
        ends_at=show_time(source.ends_at),
    )
