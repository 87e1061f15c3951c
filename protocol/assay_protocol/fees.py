"""Estimates the price of gas, and chooses a transaction's fee bid."""

import math
import time
from dataclasses import dataclass
from typing import NamedTuple

from assay_protocol.errors import RefusalError
from assay_protocol.gas_costs import SAMPLE_BYTES, SAMPLE_GAS, extra_data_gas, storage_factor, surcharge_wei
from assay_protocol.rpc import Rpc, quantity

GWEI = 10**9
DEFAULT_CAP_WEI = 500 * GWEI
# A quote leaves room for the first bid to double.
_QUOTE_HEADROOM = 2
# The share of a job's measured gas that fills new storage, from docs/chain.md.
_STORAGE_SHARE = 0.25


@dataclass
class Budget:
    """What is left of the fees that a user agreed to pay. Each receipt lowers it."""

    left_wei: int


@dataclass(frozen=True)
class FeeLimits:
    max_fee_wei: int | None = None
    """The most that is ever offered for a unit of gas. None is a default cap, which urgent calls may pass."""
    confirmations: int = 1
    """How many blocks, its own included, make a transaction safe."""
    budget: Budget | None = None

    @property
    def cap_wei(self) -> int:
        return DEFAULT_CAP_WEI if self.max_fee_wei is None else self.max_fee_wei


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

    @property
    def first_bid_wei(self) -> int:
        """It leaves room for the base fee to double, as only what is needed is charged."""
        return self.base_wei if self.is_legacy else 2 * self.base_wei + self.tip_wei

    def bid(self, cap_wei: int, least: Bid) -> Bid:
        tip_wei = max(self.tip_wei, least.tip_wei)
        wanted_wei = self._replace(tip_wei=tip_wei).first_bid_wei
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
        self._data_costs: tuple[int, int, float] | None = None

    def price_wei(self, max_age_s: float = 0) -> int:
        """What a unit of measured gas is expected to cost here, with this chain's charges for storage and for data."""
        quote, (data_gas, data_wei) = self.quote(max_age_s), self._sample_data_costs(max_age_s)
        gas = SAMPLE_GAS * (1 + _STORAGE_SHARE * (storage_factor(self._rpc) - 1)) + data_gas
        return (math.ceil(gas) * (quote.base_wei + quote.tip_wei) + data_wei) // SAMPLE_GAS

    def most_gas(self, measured_gas: int) -> int:
        """The gas that it would take here if it were all spent on new storage."""
        data_gas, _ = self._sample_data_costs(math.inf)
        return math.ceil(measured_gas * storage_factor(self._rpc)) + measured_gas * data_gas // SAMPLE_GAS

    def most_wei(self, gas: int, limits: FeeLimits, data_bytes: int | None = None) -> int:
        """What to quote for that much of this chain's gas. If the size of the data is not given, it is typical."""
        data_bytes = gas * SAMPLE_BYTES // SAMPLE_GAS if data_bytes is None else data_bytes
        bid_wei = min(_QUOTE_HEADROOM * self.quote().first_bid_wei, limits.cap_wei)
        return gas * bid_wei + _QUOTE_HEADROOM * surcharge_wei(self._rpc, data_bytes, gas)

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

    def _sample_data_costs(self, max_age_s: float) -> tuple[int, int]:
        if self._data_costs is None or time.monotonic() - self._data_costs[2] >= max_age_s:
            data_wei = surcharge_wei(self._rpc, SAMPLE_BYTES, SAMPLE_GAS)
            self._data_costs = extra_data_gas(self._rpc), data_wei, time.monotonic()
        return self._data_costs[:2]

    def _tip(self, base_wei: int) -> int:
        try:
            return self._rpc.ask(quantity, "eth_maxPriorityFeePerGas")
        except RefusalError:
            return max(self._price() - base_wei, 0)

    def _price(self) -> int:
        return self._rpc.ask(quantity, "eth_gasPrice")
