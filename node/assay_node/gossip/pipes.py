"""The lines of JSON between a daemon and its gossip process. The end of the orders means goodbye."""

from pydantic import Field

from assay_node.gossip.messages import Message, Record, Solved
from assay_node.gossip.roster import Member
from assay_protocol.contacts import Contact, Endpoint
from assay_protocol.statements import Address

REPORT_S = 0.5
"""The process reports at least this often, so that the daemon can tell its silence from the members'."""


class Settings(Record):
    """The first line in."""

    seed: bytes = Field(repr=False)
    worker: Address
    network: bytes
    listen: Endpoint | None
    allows_private: bool


class Orders(Record):
    """Each later line in, which replaces the last."""

    me: Contact
    members: tuple[Member, ...]
    solved: Solved | None


class Report(Record):
    """Each line out: what has happened since the last."""

    heard: list[tuple[bytes, Message]]
    dropped: dict[str, int]
    fault: str | None


def line_of(record: Record) -> bytes:
    return record.model_dump_json().encode() + b"\n"
