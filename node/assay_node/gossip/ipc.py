"""Defines the JSON lines between a daemon and its gossip process. When its input ends, the process says goodbye."""

from pydantic import Field

from assay_node.gossip.membership import Member
from assay_node.gossip.messages import GossipMessage, GossipModel, Solved
from assay_protocol.claims import Address
from assay_protocol.peer_addresses import Contact, HostPort

REPORT_S = 0.5
"""The process reports at least this often, so that the daemon can tell its silence from the members'."""


class GossipSettings(GossipModel):
    """The first line that the process reads."""

    seed: bytes = Field(repr=False)
    worker: Address
    network: bytes
    listen: HostPort | None
    allows_private: bool


class GossipCommands(GossipModel):
    """Each later line that the process reads. It replaces the one before."""

    me: Contact
    members: tuple[Member, ...]
    solved: Solved | None


class GossipReport(GossipModel):
    """Each line that the process writes: what has happened since the last."""

    heard: list[tuple[bytes, GossipMessage]]
    dropped: dict[str, int]
    fault: str | None


def line_of(record: GossipModel) -> bytes:
    return record.model_dump_json().encode() + b"\n"
