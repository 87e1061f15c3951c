"""Reads what a deal holds and owes from contracts/Backings.sol."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from assay.chain.indexer import NotFoundError
from assay.chain.reads import read_all
from assay.util.amounts import as_amount
from assay.util.units import show_duration, show_time
from assay.util.validation import Amount
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.contract_records import BASIS_POINTS, NOBODY

DealPhase = Literal["offered", "running", "ending", "ended"]


class DealTerms(NamedTuple):
    sponsor: Address
    cut: int
    hold_back: int
    notice_s: int
    operator: Address
    ends_at: int
    has_ended: bool
    worker: Address
    limit: int
    returned: int
    paid_to_sponsor: int
    paid_to_operator: int


class DealPosition(NamedTuple):
    exposed: int
    shortfall: int
    income: int
    held: int
    to_sponsor: int
    to_operator: int


@dataclass(frozen=True)
class Deal:
    deal: Address
    """The deal's own address, which owns the stake."""
    phase: DealPhase
    sponsor: Address
    operator: Address
    worker: Address | None
    limit: Amount
    cut: float
    hold_back: float
    notice: str
    ends_at: str | None
    """The latest that the worker can go on, once notice has been given."""
    free: Amount
    locked: Amount
    exiting: Amount
    exit_at: str | None
    shortfall: Amount
    """Stake that was lost, or is out as a bond."""
    income: Amount
    held: Amount
    """The operator's earnings that a loss would take first."""
    at_risk: Amount
    """What more the sponsor can lose."""
    cheat_gain: Amount
    """What the operator and an accomplice would gain by losing the stake on purpose."""
    sponsor_withdrawable: Amount
    sponsor_withdrawn: Amount
    operator_withdrawable: Amount
    operator_withdrawn: Amount


def terms_of(chain: Chain, deal: Address) -> DealTerms | None:
    terms = DealTerms(*chain.read(Call("Backings", "dealOf", (deal,))))
    return None if terms.sponsor == NOBODY else terms


def position_of(chain: Chain, deal: Address) -> DealPosition:
    return DealPosition(*chain.read(Call("Backings", "positionOf", (deal,))))


def find_deal(chain: Chain, deal: Address) -> Deal:
    if terms_of(chain, deal) is None:
        raise NotFoundError(f"{deal} is no deal on this network. See `assay backing list`")
    return read_deals(chain, [deal], chain.block().number)[0]


def deal_numbers(chain: Chain, block: int) -> range:
    """The latest first."""
    return range(chain.read(Call("Backings", "dealCount"), block))[::-1]


def addresses_of(chain: Chain, numbers: Sequence[int], block: int) -> list[Address]:
    return read_all(chain, [Call("Backings", "deals", (each,)) for each in numbers], block)


def deals_of(chain: Chain, party: Address | None) -> list[Deal]:
    """The deals that `party` sponsors or operates, or all of them for None. The latest comes first."""
    block = chain.block().number
    deals = addresses_of(chain, deal_numbers(chain, block), block)
    terms = (
        DealTerms(*each) for each in read_all(chain, [Call("Backings", "dealOf", (each,)) for each in deals], block)
    )
    own = [deal for deal, each in zip(deals, terms, strict=True) if party in (None, each.sponsor, each.operator)]
    return read_deals(chain, own, block)


def read_deals(chain: Chain, deals: Sequence[Address], block: int) -> list[Deal]:
    terms = read_all(chain, [Call("Backings", "dealOf", (each,)) for each in deals], block)
    positions = read_all(chain, [Call("Backings", "positionOf", (each,)) for each in deals], block)
    stakes = read_all(chain, [Call("Vault", "stakes", (each,)) for each in deals], block)
    rows = zip(deals, terms, positions, stakes, strict=True)
    return [_deal(deal, DealTerms(*its), DealPosition(*position), stake) for deal, its, position, stake in rows]


def cheat_gain(exposed: int, held: int) -> int:
    """At most half of a lost stake, bond or deposit reaches anyone. Earnings that can be withdrawn deter nothing."""
    return max(exposed // 2 - held, 0)


def _deal(deal: Address, terms: DealTerms, position: DealPosition, stake: Sequence[int]) -> Deal:
    free, locked, exiting, exit_at = stake
    return Deal(
        deal=deal,
        phase=_phase(terms),
        sponsor=terms.sponsor,
        operator=terms.operator,
        worker=None if terms.worker == NOBODY else terms.worker,
        limit=as_amount(terms.limit),
        cut=terms.cut / BASIS_POINTS,
        hold_back=terms.hold_back / BASIS_POINTS,
        notice=show_duration(terms.notice_s),
        ends_at=show_time(terms.ends_at) if terms.ends_at and not terms.has_ended else None,
        free=as_amount(free),
        locked=as_amount(locked),
        exiting=as_amount(exiting),
        exit_at=show_time(exit_at) if exiting else None,
        shortfall=as_amount(position.shortfall),
        income=as_amount(position.income),
        held=as_amount(position.held),
        at_risk=as_amount(position.exposed - position.held),
        cheat_gain=as_amount(cheat_gain(position.exposed, position.held)),
        sponsor_withdrawable=as_amount(position.to_sponsor),
        sponsor_withdrawn=as_amount(terms.paid_to_sponsor),
        operator_withdrawable=as_amount(position.to_operator),
        operator_withdrawn=as_amount(terms.paid_to_operator),
    )


def _phase(terms: DealTerms) -> DealPhase:
    if terms.ends_at:
        return "ended" if terms.has_ended else "ending"
    return "offered" if terms.worker == NOBODY else "running"
