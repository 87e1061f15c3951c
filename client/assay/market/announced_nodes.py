"""Lists the nodes that have announced their hardware, and picks those that could take a job.

A node's figures are its own word, and stay listed while it is off. So they serve estimates, and decide no money.
"""

from collections.abc import Iterable
from typing import NamedTuple

from assay_node.risk_policy import Policy, seat_commitment
from assay_protocol.claims import Address
from assay_protocol.contract_records import JobTerms
from assay_protocol.hardware import Hardware
from assay_protocol.peer_addresses import Contact
from assay_protocol.plan import Plan
from assay_protocol.snapshot import Accounts


class AnnouncedNode(NamedTuple):
    owner: Address
    worker: Address
    stake: int
    verifies: bool
    hardware: Hardware

    def suits(self, terms: JobTerms, needed: int) -> bool:
        is_staked = needed <= self.stake * Policy().greatest_share
        return is_staked and not self.hardware.shortfall(terms.speed, terms.bandwidth)


def announced_nodes(accounts: Accounts) -> tuple[AnnouncedNode, ...]:
    """They are in the order of their keys, so the first few are a fair sample."""
    found = (
        AnnouncedNode(owner, worker, stake, contact.verifies, _hardware_of(contact))
        for owner, contacts in accounts.contacts.items()
        for worker, contact in contacts.items()
        if contact.speed and contact.bandwidth and (stake := accounts.staked.get(owner, 0)) > 0
    )
    return tuple(sorted(found, key=lambda each: each.worker))


def able_solvers(nodes: Iterable[AnnouncedNode], terms: JobTerms, plan: Plan) -> list[AnnouncedNode]:
    return [each for each in nodes if not each.verifies and each.suits(terms, terms.rate * plan.peak.exposure)]


def able_verifiers(nodes: Iterable[AnnouncedNode], terms: JobTerms, plan: Plan) -> set[Address]:
    """Returns their owners, as an owner takes one seat."""
    return {each.owner for each in nodes if each.verifies and each.suits(terms, seat_commitment(terms, plan))}


def _hardware_of(contact: Contact) -> Hardware:
    return Hardware(contact.speed, contact.bandwidth, product_time=min(max(contact.product_percent, 1), 99) / 100)
