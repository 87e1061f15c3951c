"""The lanes of a federated job, as in contracts/Federations.sol."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from assay_engine.merkle import Root
from assay_protocol.claims import Address
from assay_protocol.ipfs import Cid
from assay_protocol.privacy import Scope

MAX_READERS = 4
MAX_PANEL_SEATS = 256
DATA_INPUT = 3
"""The input of a lane's task that is its holder's data."""
_UNLISTED = Cid("")


@dataclass(frozen=True)
class LaneData:
    """How this process can read a lane's data. The root alone grants nothing, as any job can name it."""

    root: Root
    consent: str = ""
    """For its holder, the name of the file that `assay lane join` leaves."""
    scope: Scope | None = None
    catalogue: Cid = _UNLISTED
    """For a reader, the catalogue that lists the data. It is encrypted under the scope's key."""

    @property
    def is_readable(self) -> bool:
        return bool(self.consent or self.scope)


class Share(NamedTuple):
    commitment: bytes
    box: bytes
    catalogue: Cid


@dataclass
class Lane:
    number: int
    holder: Address
    readers: tuple[Address, ...]
    data: LaneData
    """No event makes it readable. `unlock_lanes` does, in this process's own snapshot."""
    requests: dict[Address, bytes] = field(default_factory=dict)
    """Each address that has asked for the data, with the public key to encrypt the lane's key to."""
    shares: dict[Address, Share] = field(default_factory=dict)
    accepted: set[Address] = field(default_factory=set)


def apply_to_lanes(lanes: list[Lane], name: str, fields: Mapping[str, Any]) -> None:
    match name:
        case "LaneFormed":
            lanes.append(Lane(fields["lane"], fields["holder"], tuple(fields["readers"]), LaneData(fields["data"])))
        case "LaneAsked":
            lanes[fields["lane"]].requests[fields["key"]] = fields["publicKey"]
        case "LaneShared":
            catalogue = Cid(fields["cid"].decode("ascii", "replace"))
            lanes[fields["lane"]].shares[fields["key"]] = Share(fields["commitment"], fields["box"], catalogue)
        case "LaneAccepted":
            lanes[fields["lane"]].accepted.add(fields["reader"])
