"""Detects a node's faults. While it has one, it takes no new work, and finishes the work that it has."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal

from assay_protocol.background_sender import Mined
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.errors import ChainError, RevertError
from assay_protocol.pricing import DEFENCE_GAS, DISPUTE_GAS

# Nobody competes to make these, or can make them fail.
_SUBMISSIONS = {"claim", "solve", "attest", "open", "pick", "settle", "withdraw"}
_MAX_REVERTS, _REMEMBERED_S = 3, 600.0
# A transaction must be able to pay for a base fee that has doubled.
_FEE_HEADROOM = 2
_INTERNAL_ERROR_S = 60.0

log = logging.getLogger(__name__)


class RevertTracker:
    """Reports a fault for a submission that keeps reverting. A single revert is usually a race."""

    def __init__(self) -> None:
        self._counts: Counter[Call] = Counter()
        self._faults: dict[str, tuple[str, float]] = {}

    def note(self, outcome: Mined | RevertError | None, due: Sequence[Call]) -> None:
        if isinstance(outcome, Mined):
            self._faults.pop(outcome.call.function, None)
        elif outcome is not None and outcome.call.function in _SUBMISSIONS:
            self._counts[outcome.call] += 1
            if self._counts[outcome.call] >= _MAX_REVERTS:
                self._faults[outcome.call.function] = str(outcome), time.monotonic() + _REMEMBERED_S
        self._counts = Counter({call: count for call, count in self._counts.items() if call in due})

    def faults(self) -> list[str]:
        return [reason for reason, until in self._faults.values() if time.monotonic() < until]


class InternalErrors:
    """Catches bugs in this code. If one ended the daemon, each restart would meet it again while disputes ran out."""

    def __init__(self) -> None:
        self._last, self._until = "", -math.inf

    @contextmanager
    def contained(self) -> Iterator[None]:
        try:
            yield
        except ChainError:
            raise
        except Exception as error:
            if self.fault() is None:
                log.exception("an error in Assay itself")
            self._last, self._until = repr(error)[:200], time.monotonic() + _INTERNAL_ERROR_S

    def fault(self) -> str | None:
        is_recent = time.monotonic() < self._until
        return f"an error in Assay itself, which the log has in full: {self._last}" if is_recent else None


def gas_shortage(address: Address, balance_wei: int, fee_wei: int, chain_id: int, disputes: int = 1) -> str | None:
    """A node needs the gas for a whole dispute, and the coin to prepay the defence in one that it opens."""
    short_wei = _FEE_HEADROOM * (disputes * DISPUTE_GAS + DEFENCE_GAS) * fee_wei - balance_wei
    if short_wei <= 0:
        return None
    # Rounded up, so that it does not change with every block.
    coins = Decimal(-(-short_wei // 10**12)) / 10**6
    return f"too little gas for a whole dispute: send at least {coins:f} ETH (chain {chain_id}'s gas coin) to {address}"
