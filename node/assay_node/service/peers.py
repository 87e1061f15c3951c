"""Chooses the peers that a node connects to. The chain names them all, so gossip can only update an address."""

from collections.abc import Container, Iterable, Iterator, Mapping
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from assay_node.decision_inputs import View
from assay_node.gossip.membership import Member
from assay_node.job_fetch import FetchJob
from assay_node.keeper import sources
from assay_node.worker_pool import MAX_FETCHES
from assay_protocol.claims import Address
from assay_protocol.contract_records import NOBODY, Job
from assay_protocol.peer_addresses import NO_KEY, Contact, is_dialable
from assay_protocol.snapshot import Snapshot

MAX_PEERS, _PLACES_FOR_NEW_JOBS = 64, 16
_KEYS_PER_OWNER, _PLACES_FOR_KEEPING = 4, 8


class Peer(NamedTuple):
    owner: Address
    multiaddress: str

    @property
    def id(self) -> str:
        return self.multiaddress.rpartition("/")[2]


def wanted_peers(
    view: View, heard: Mapping[Address, Contact], allows_private: bool, fetching: Container[object] = ()
) -> list[Peer]:
    """Those who have asked for this node's data come first. Jobs then take turns, so that none fills the list.

    The parties to jobs that it is `fetching` come last, and have places of their own.
    """

    def peers(parties: Iterable[tuple[Address, Address]]) -> Iterator[Peer]:
        return peers_among(parties, view.state.accounts.contacts, allows_private, heard, view.worker)

    def in_turns(jobs: list[Job]) -> Iterator[Peer]:
        return filter(None, chain.from_iterable(zip_longest(*(peers(_parties_to(each)) for each in jobs))))

    joined, closed = _jobs_of(view)
    first = dict.fromkeys(chain(peers(_data_requesters(view)), in_turns(joined)))
    others = in_turns([*(job for job in view.shortlist if job.id not in view.joined_jobs), *closed])
    holders = islice(peers(sources(view)), _PLACES_FOR_KEEPING)
    found = dict.fromkeys(chain(islice(first, MAX_PEERS - _PLACES_FOR_NEW_JOBS), holders, others, first))
    new = in_turns([job for job in view.candidates if FetchJob.of(job) in fetching])
    return list(dict.fromkeys(chain(islice(found, MAX_PEERS), islice(new, 2 * MAX_FETCHES))))


def peers_among(
    parties: Iterable[tuple[Address, Address]],
    contacts: Mapping[Address, Mapping[Address, Contact]],
    allows_private: bool,
    heard: Mapping[Address, Contact] = {},
    own_key: Address = NOBODY,
) -> Iterator[Peer]:
    """Each party is an owner, and its worker if that is known."""
    for owner, worker in dict.fromkeys(parties):
        keys = contacts.get(owner, {})
        for key in [worker] if worker in keys else list(keys)[-_KEYS_PER_OWNER:]:
            address = heard.get(key, keys[key]).ipfs
            if key != own_key and "/p2p/" in address and is_dialable(address, allows_private):
                yield Peer(owner, address)


def members_of(state: Snapshot, least_stake: int) -> list[Member]:
    """Returns the workers that may gossip, those with the most stake first."""
    staked = state.accounts.staked
    owners = sorted(
        (each for each in state.accounts.contacts if staked.get(each, 0) >= least_stake), key=staked.__getitem__
    )
    listed = (each for owner in reversed(owners) for each in state.accounts.contacts[owner].items())
    return [Member(worker, contact) for worker, contact in listed if contact.gossip_key != NO_KEY]


def _data_requesters(view: View) -> Iterator[tuple[Address, Address]]:
    state = view.state
    for attempt in (each for each in state.unsettled() if each.was_claimed):
        requesters = [attempt.claim.audit.verifier, *state.jobs[attempt.id.job].seats]
        if attempt.solver == view.me:
            yield from ((each, NOBODY) for each in requesters)
        elif view.me in requesters:
            yield attempt.solver, attempt.worker
    yield from ((each.challenger, NOBODY) for each in state.open_disputes() if each.defender == view.me)


def _jobs_of(view: View) -> tuple[list[Job], list[Job]]:
    """Returns the jobs that this node is in, and those that are over but have claims that it could still challenge."""
    state = view.state
    live = [job for job in state.jobs.values() if job.id in view.running_jobs or job.is_open(state.now)]
    joined = [job for job in live if job.id in view.joined_jobs]
    return joined, [job for job in live if not job.is_open(state.now) and not view.policy.objection(job)]


def _parties_to(job: Job) -> Iterator[tuple[Address, Address]]:
    yield from ((each, NOBODY) for each in (job.builder, *job.seats))
    yield from reversed(job.workers)
