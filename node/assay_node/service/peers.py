"""Whom a node should be connected to. The chain names them all, so gossip can only freshen an address."""

from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from assay_node.gossip.client import Member
from assay_node.view import View
from assay_protocol.contacts import NO_KEY, Contact, is_dialable
from assay_protocol.records import NOBODY, Job
from assay_protocol.snapshot import Snapshot
from assay_protocol.statements import Address

MAX_PEERS = 64
_KEYS_PER_OWNER = 4


class Peer(NamedTuple):
    owner: Address
    multiaddress: str

    @property
    def id(self) -> str:
        return self.multiaddress.rpartition("/")[2]


def wanted_peers(view: View, heard: Mapping[Address, Contact], allows_private: bool) -> list[Peer]:
    """Those who have asked for this node's data come first, and then the parties to each job."""
    contacts = view.state.accounts.contacts
    found: dict[Peer, None] = {}
    for owner, worker in dict.fromkeys(_parties(view)):
        keys = contacts.get(owner, {})
        for key in [worker] if worker in keys else list(keys)[-_KEYS_PER_OWNER:]:
            address = heard.get(key, keys[key]).ipfs
            if key != view.worker and "/p2p/" in address and is_dialable(address, allows_private):
                found[Peer(owner, address)] = None
    return list(islice(found, MAX_PEERS))


def members_of(state: Snapshot, least_stake: int) -> list[Member]:
    """Those who may gossip, the best staked first."""
    staked = state.accounts.staked
    owners = sorted(
        (each for each in state.accounts.contacts if staked.get(each, 0) >= least_stake), key=staked.__getitem__
    )
    listed = (each for owner in reversed(owners) for each in state.accounts.contacts[owner].items())
    return [Member(worker, contact) for worker, contact in listed if contact.gossip_key != NO_KEY]


def _parties(view: View) -> Iterator[tuple[Address, Address]]:
    """Each is an owner, and its worker if that is known."""
    state = view.state
    claims = [each for each in state.unsettled() if each.was_claimed]
    for attempt in claims:
        hearing = attempt.claim.open_hearing
        askers = [attempt.claim.audit.verifier, *([*hearing.committee, hearing.complainant] if hearing else [])]
        if attempt.solver == view.me:
            yield from ((each, NOBODY) for each in askers)
        elif view.me in askers:
            yield attempt.solver, attempt.worker
    yield from ((each.challenger, NOBODY) for each in state.open_disputes() if each.defender == view.me)

    mine = {each.id.job for each in state.unsettled() if each.solver == view.me}
    running = {each.id.job for each in claims}
    live = [job for job in state.jobs.values() if job.id in running or job.is_open(state.now)]
    joined = [job for job in live if job.id in mine or view.me in job.seats]
    for job in [*joined, *(each for each in live if not view.policy.objection(each))]:
        yield from _parties_to(job)


def _parties_to(job: Job) -> Iterator[tuple[Address, Address]]:
    yield from ((each, NOBODY) for each in (job.builder, *job.seats))
    yield from ((each.solver, each.worker) for each in reversed(job.latest.values()))
