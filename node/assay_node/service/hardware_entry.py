"""Decides when a node announces its speed and its link. Builders' quotes go by these, and no contract reads them."""

import math
from dataclasses import replace

from assay_protocol.hardware import Hardware
from assay_protocol.peer_addresses import MOST_ANNOUNCED_BANDWIDTH, MOST_ANNOUNCED_SPEED, Contact

_TOLERANCE = 0.1
QUIET_S = 3600
"""Each announcement costs gas, so a figure that wavers is corrected at most this often."""


class HardwareEntry:
    def __init__(self, verifies: bool) -> None:
        self._verifies, self._quiet_until = verifies, -math.inf
        self._outdated: Contact | None = None

    def correction(self, listed: Contact, measured: Hardware, now: float) -> Contact | None:
        """Returns the entry to announce in place of the `listed` one, if that is far from what has been measured."""
        if self._outdated not in (None, listed) and listed.speed:
            self._outdated, self._quiet_until = None, now + QUIET_S
        speed = min(max(int(measured.speed), 1), MOST_ANNOUNCED_SPEED)
        bandwidth, percent = min(int(measured.bandwidth), MOST_ANNOUNCED_BANDWIDTH), round(100 * measured.product_time)
        pairs = (listed.speed, speed), (listed.bandwidth, bandwidth)
        is_close = listed.verifies == self._verifies and all(math.isclose(*x, rel_tol=_TOLERANCE) for x in pairs)
        if is_close or now < self._quiet_until:
            return None
        self._outdated = listed
        return replace(listed, speed=speed, bandwidth=bandwidth, product_percent=percent, verifies=self._verifies)
