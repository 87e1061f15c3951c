"""Notices claims that were mined well after the time that their block states.

A rollup's blocks lag while it fills in missed slots, or whenever its sequencer likes. A solver may then know its
claim's round of the beacon already, and cheat only where that spares it an audit. No contract can see this.
"""

from assay_protocol.claims import ClaimId
from assay_protocol.contract_records import Status
from assay_protocol.snapshot import Snapshot

_LEAST_LAG_S = 10


class BackdatedClaims:
    def __init__(self, lead_s: int) -> None:
        """`lead_s` is the least time from a claim to its round."""
        self._lag_s = max(lead_s / 2, _LEAST_LAG_S)
        self._live: set[ClaimId] = set()
        self._last_read_at = 0.0
        self.found: set[ClaimId] = set()

    def note(self, state: Snapshot, read_at: float) -> None:
        """Takes each current snapshot, with the true time at which its read began."""
        live = {each.id: each.claim.time for each in state.active() if each.status is Status.CLAIMED}
        # One that the last read lacked was mined after that read began.
        late = {each for each in live.keys() - self._live if self._last_read_at > live[each] + self._lag_s}
        self._live, self._last_read_at, self.found = set(live), read_at, (self.found | late) & live.keys()
