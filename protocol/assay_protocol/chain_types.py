"""Calls, blocks, events and receipts: the values that go to and come from the chain."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from assay_protocol.claims import Address
from assay_protocol.deployment import KnownContract

# The calls that put tokens at risk. Each checks a pin, as in contracts/libraries/Branch.sol.
_PINNED = {
    "fund",
    "raise",
    "enlist",
    "resume",
    "lease",
    "claim",
    "solve",
    "appeal",
    "expire",
    "attest",
    "report",
    "seal",
}
_PINNED |= {"challenge", "challengeAttestation", "admit", "form", "share", "accept", "nameJob"}
# The calls whose lateness costs stake, or lets a false result stand.
_URGENT = {f"Market.{name}" for name in ("claim", "release", "unpack", "appeal", "forfeit", "redo")}
_URGENT |= {"Audits.attest", "Backings.open", "Backings.pick"}
_URGENT |= {f"Disputes.{name}" for name in ("seal", "challenge", "challengeAttestation", "open", "pick")}
_URGENT |= {"Availability.report"}


@dataclass(frozen=True)
class Call:
    contract: KnownContract
    function: str
    arguments: tuple[Any, ...] = ()
    at: Address | None = None
    """A clone of that contract, to call in its place."""
    prepaid_gas: int = 0
    """Gas that the call pays the contract for, in the chain's coin, at the highest price that it offers."""

    def __str__(self) -> str:
        return f"{self.contract}.{self.function}"

    @property
    def is_urgent(self) -> bool:
        return str(self) in _URGENT


@dataclass(frozen=True)
class Block:
    number: int
    hash: bytes
    time: int

    def pin_for(self, call: Call) -> bytes:
        """What to append to a call, so that it reverts on any branch that lacks this block."""
        return self.hash[:11] + self.number.to_bytes(5) if call.function in _PINNED else b""


@dataclass(frozen=True)
class Header:
    block: Block
    parent: bytes
    base_fee_wei: int | None
    """None on a chain without EIP-1559."""
    is_empty: bool


@dataclass(frozen=True)
class Event:
    name: str
    fields: Mapping[str, Any]
    transaction: bytes
    block: int = 0
    block_hash: bytes = b""


@dataclass(frozen=True)
class Receipt:
    transaction: bytes
    block: int
    gas: int
    succeeded: bool
    created: Address | None
    block_hash: bytes = b""
    cost_wei: int = 0
