"""Estimates the price of gas, and chooses a transaction's fee bid."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from assay_protocol.errors import RefusalError
from assay_protocol.rpc import Rpc, quantity

GWEI = 10**9


@dataclass(frozen=True)
class FeeLimits:
    max_fee_wei: int = 500 * GWEI
    """The most that is ever offered for a unit of gas."""
    confirmations: int = 1
    """How many blocks, its own included, make a transaction safe."""


class Bid(NamedTuple):
    max_fee_wei: int
    tip_wei: int

    def raised(self, eighths: int) -> "Bid":
        """Pools take a replacement only if both figures rise by a tenth."""
        return Bid(*(each + each * eighths // 8 + 1 for each in self))


class FeeEstimate(NamedTuple):
    base_wei: int
    tip_wei: int
    is_legacy: bool
    """Without EIP-1559 there is one gas price, which is held in `base_wei`."""

    def bid(self, cap_wei: int, least: Bid) -> Bid:
        """The bid leaves room for the base fee to double, as only what is needed is charged."""
        tip_wei = max(self.tip_wei, least.tip_wei)
        wanted_wei = self.base_wei if self.is_legacy else 2 * self.base_wei + tip_wei
        max_fee_wei = min(max(wanted_wei, least.max_fee_wei), cap_wei)
        return Bid(max_fee_wei, min(tip_wei, max_fee_wei))

    def fields(self, bid: Bid) -> dict[str, int]:
        if self.is_legacy:
            return {"gasPrice": bid.max_fee_wei}
        return {"maxFeePerGas": bid.max_fee_wei, "maxPriorityFeePerGas": bid.tip_wei}


class Fees:
    def __init__(self, rpc: Rpc) -> None:
        self._rpc = rpc
        self._last: tuple[FeeEstimate, float] | None = None

    def quote(self, max_age_s: float = 0) -> FeeEstimate:
        """Reuses the last head and tip that were read, if they are younger than `max_age_s`."""
        base_wei = self._rpc.head(max_age_s).base_fee_wei
        if self._last is None or time.monotonic() - self._last[1] >= max_age_s:
            found = (
                FeeEstimate(self._price(), 0, True)
                if base_wei is None
                else FeeEstimate(base_wei, self._tip(base_wei), False)
            )
            self._last = found, time.monotonic()
        return self._last[0] if base_wei is None else self._last[0]._replace(base_wei=base_wei)

    def _tip(self, base_wei: int) -> int:
        try:
            return self._rpc.ask(quantity, "eth_maxPriorityFeePerGas")
        except RefusalError:
            return max(self._price() - base_wei, 0)

    def _price(self) -> int:
        return self._rpc.ask(quantity, "eth_gasPrice")
