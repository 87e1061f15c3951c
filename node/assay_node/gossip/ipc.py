"""The lines of JSON between a daemon and its gossip process. The end of the orders means goodbye."""

from pydantic import Field

from assay_node.gossip.membership import Member
from assay_node.gossip.messages import GossipMessage, PeerRecord, Solved
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import Contact, HostPort

REPORT_S = 0.5
"""The process reports at least this often, so that the daemon can tell its silence from the members'."""


class GossipSettings(PeerRecord):
    """The first line in."""

    seed: bytes = Field(repr=False)
    worker: Address
    network: bytes
    listen: HostPort | None
    allows_private: bool


class GossipCommands(PeerRecord):
    """Each later line in, which replaces the last."""

    me: Contact
    members: tuple[Member, ...]
    solved: Solved | None


class GossipReport(PeerRecord):
    """Each line out: what has happened since the last."""

    heard: list[tuple[bytes, GossipMessage]]
    dropped: dict[str, int]
    fault: str | None


def line_of(record: PeerRecord) -> bytes:
    return record.model_dump_json().encode() + b"\n"
