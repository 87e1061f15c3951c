"""Real libp2p processes, on loopback."""

import select
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace
from ipaddress import ip_address
from random import Random

import psutil
import pytest

from assay_node.gossip.client import Gossip
from assay_node.gossip.identity import public_key
from assay_node.gossip.membership import Member, PeerStatus
from assay_node.gossip.messages import (
    HEARTBEAT_S,
    SILENCE_S,
    GossipMessage,
    MessageKind,
    Solved,
    network_id,
    sign,
)
from assay_protocol.claims import ClaimId
from assay_protocol.peer_addresses import Contact, HostPort
from helpers.waiting import wait_until

NETWORK = b"a deployment"
SOLVED = Solved(ClaimId(1, 2, 3), (b"\x01" * 32, b"\xfe" * 32), "b" + "a" * 58)


def free_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return endpoint_of_server(server)


def endpoint_of_server(server):
    return HostPort(ip_address("127.0.0.1"), server.getsockname()[1])


def has_caller(server):
    return bool(select.select([server], [], [], 0)[0])


class Node:
    def __init__(self, number, listen, allows_private):
        self.seed, self.worker = bytes([number]) * 32, f"0x{number:040x}"
        self.listen = listen
        self.contact = Contact(public_key(self.seed), "", listen.multiaddress if listen else "")
        self.member = Member(self.worker, self.contact)
        self.members, self.solved, self.woken = None, None, threading.Event()
        self.gossip = Gossip(self.seed, self.worker, NETWORK, listen, allows_private, self.woken.set)

    @property
    def process(self):
        return psutil.Process(self.gossip._child.process.pid)

    @property
    def links(self):
        """The port at the far end of each."""
        return [each.raddr.port for each in self.process.net_connections() if each.status == "ESTABLISHED"]

    def hears(self, *others):
        return all(other.worker in self.gossip.peer_status().present for other in others)

    def misses(self, other):
        return other.worker in self.gossip.peer_status().absent


class Cluster:
    def __init__(self):
        self.nodes, self.others, self.paused = [], [], []

    def add(self, listen=None, allows_private=True):
        self.nodes.append(Node(len(self.nodes) + 1, listen, allows_private))
        return self.nodes[-1]

    def tend(self):
        everyone = [*self.others, *(node.member for node in self.nodes)]
        for node in self.nodes:
            if node not in self.paused:
                node.gossip.update(node.contact, node.members or everyone, node.solved)

    def until(self, condition):
        def holds():
            self.tend()
            return condition()

        wait_until(holds, 120, 0.02, lambda: [(node.gossip.fault, node.gossip.dropped) for node in self.nodes])

    def run_for(self, seconds):
        end = time.monotonic() + seconds
        self.until(lambda: time.monotonic() > end)


@pytest.fixture
def cluster():
    cluster = Cluster()
    yield cluster
    for node in cluster.nodes:
        node.gossip.close()


def test_two_nodes_with_no_port_hear_each_other_through_a_third(cluster):
    left, right, hub = cluster.add(), cluster.add(), cluster.add(free_endpoint())
    cluster.until(lambda: left.hears(right, hub) and right.hears(left, hub))
    assert left.gossip.peer_status().present == {right.worker: right.contact, hub.worker: hub.contact}
    assert "LISTEN" not in [each.status for each in left.process.net_connections()]
    assert not right.woken.is_set()

    left.solved = SOLVED
    cluster.until(right.woken.is_set)
    assert right.gossip.peer_status().solved == {left.worker: SOLVED}

    # Silence wakes nobody, so this is the goodbye.
    right.woken.clear()
    left.gossip.close()
    cluster.until(right.woken.is_set)
    assert right.misses(left)
    assert not right.hears(left)


@pytest.mark.full
def test_a_killed_node_falls_silent_and_is_heard_again_when_it_restarts(cluster):
    left, right, hub = cluster.add(), cluster.add(), cluster.add(free_endpoint())
    cluster.until(lambda: left.hears(right, hub))
    for victim in (right, hub):
        cluster.paused = [victim]
        victim.process.kill()
        cluster.until(lambda victim=victim: left.misses(victim))
        assert not left.woken.is_set()
        # Tending it again is all that it takes.
        cluster.paused = []
        cluster.until(lambda: left.hears(right, hub))


@pytest.mark.full
def test_a_late_joiner_gets_the_state_once_the_others_have_seen_its_stake(cluster):
    hub = cluster.add(free_endpoint())
    early = cluster.add()
    early.solved, hub.members = SOLVED, [hub.member, early.member]
    cluster.until(hub.woken.is_set)
    late = cluster.add()
    cluster.until(lambda: hub.gossip.dropped.get("non-member link", 0) > 1)
    assert late.gossip.peer_status() == PeerStatus()
    assert not early.hears(late)

    hub.members = None
    cluster.until(lambda: late.hears(early) and early.hears(late))
    assert late.gossip.peer_status().solved == {early.worker: SOLVED}


@pytest.mark.full
def test_nodes_that_all_listen_find_each_other_with_one_link_for_each_pair(cluster):
    nodes = [cluster.add(free_endpoint()) for _ in range(3)]
    cluster.until(lambda: all(len(node.gossip.peer_status().present) == 2 == len(node.links) for node in nodes))


@pytest.mark.full
def test_an_address_from_a_heartbeat_is_dialled(cluster):
    hub, moved, leaf = cluster.add(free_endpoint()), cluster.add(free_endpoint()), cluster.add()
    moved.member = Member(moved.worker, replace(moved.contact, gossip=""))
    cluster.until(lambda: set(leaf.links) == {hub.listen.port, moved.listen.port})


@pytest.mark.full
def test_a_loopback_address_is_not_dialled_unless_the_operator_allows_it(cluster):
    with socket.create_server(("127.0.0.1", 0)) as trap:
        address = endpoint_of_server(trap).multiaddress
        wary, relay, far = (
            cluster.add(free_endpoint(), allows_private=False),
            cluster.add(free_endpoint()),
            cluster.add(),
        )
        # Both the chain and the far node's heartbeats give the address. The relay is linked to it already.
        far.contact = replace(far.contact, gossip=address)
        wary.members = [relay.member, Member(far.worker, far.contact)]
        far.members = [relay.member]
        cluster.until(lambda: wary.hears(far))
        cluster.run_for(2 * HEARTBEAT_S)
        assert wary.gossip.peer_status().present[far.worker].gossip == ""
        assert not has_caller(trap)

        cluster.add().members = wary.members[1:]
        cluster.until(lambda: has_caller(trap))


@pytest.mark.full
@pytest.mark.parametrize(("security", "is_accepted"), [(b"/plaintext/2.0.0", False), (b"/noise", True)])
def test_only_noise_is_accepted(cluster, security, is_accepted):
    node = cluster.add(free_endpoint())
    cluster.until(lambda: any(each.status == "LISTEN" for each in node.process.net_connections()))
    greeting, offer = (bytes([len(name) + 1]) + name + b"\n" for name in (b"/multistream/1.0.0", security))
    expected = greeting + (offer if is_accepted else b"\x03na\n")
    with (
        socket.create_connection(("127.0.0.1", node.listen.port), timeout=60) as caller,
        caller.makefile("rb") as reply,
    ):
        caller.sendall(greeting + offer)
        assert reply.read(len(expected)) == expected


@pytest.mark.full
def test_a_member_cannot_get_bad_packets_believed_or_passed_on(cluster):
    import trio

    from assay_node.gossip.address_book import AddressBook
    from assay_node.gossip.connections import PeerConnections
    from assay_node.gossip.topic import joined

    hub, leaf, rogue = cluster.add(free_endpoint()), cluster.add(), Node(9, None, True)
    cluster.others = [rogue.member]
    cluster.until(lambda: leaf.hears(hub))
    pid = hub.process.pid

    def packet(sequence, seed=rogue.seed, **changes):
        fields = {"network": network_id(NETWORK), "worker": rogue.worker, "kind": MessageKind.HEARTBEAT, "solved": None}
        fields |= {"ipfs": "", "gossip": "", "sequence": sequence, "time_ms": time.time_ns() // 10**6}
        return sign(GossipMessage(**fields | changes), seed)

    async def misbehave():
        book = AddressBook(rogue.contact.gossip_key, True, Random(0))
        book.allow([hub.member])
        async with joined(rogue.seed, NETWORK, lambda _: False) as (swarm, topic), trio.open_nursery() as tasks:
            tasks.start_soon(PeerConnections(swarm, topic, book, lambda _: True, lambda _: None).dial)
            while not any(topic.router.mesh.values()):
                await trio.sleep(0.05)
            (peer,) = topic.peers
            stream = await topic.host.new_stream(peer, topic.protocols)
            await stream.write(b"\x03\xff\xff\xff")
            for data in [
                packet(2),
                packet(1),
                packet(3, worker=leaf.worker, kind=MessageKind.GOODBYE),
                packet(4, seed=b"\x08" * 32),
                packet(5, network=network_id(b"another")),
                packet(6, time_ms=0),
                packet(7) + bytes(5000),
                packet(8, solved=SOLVED),
            ]:
                await topic.broadcast(data)
                await trio.sleep(0.05)
            await trio.to_thread.run_sync(cluster.until, lambda: leaf.woken.is_set() and len(hub.gossip.dropped) >= 6)
            tasks.cancel_scope.cancel()

    trio.run(misbehave)
    assert set(hub.gossip.dropped) >= {"replayed", "forged", "non-member", "other network", "stale", "oversized"}
    assert set(leaf.gossip.dropped) <= {"stale"}
    assert leaf.gossip.peer_status().solved == {rogue.worker: SOLVED}
    assert hub.process.pid == pid


@pytest.mark.full
def test_a_node_whose_port_is_in_use_says_so_dials_out_and_takes_it_later(cluster):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as holder:
        node, hub = cluster.add(endpoint_of_server(holder)), cluster.add(free_endpoint())
        node.member = Member(node.worker, replace(node.contact, gossip=""))
        cluster.until(lambda: node.gossip.fault and hub.hears(node))
        assert node.gossip.fault.endswith("the port is in use")
    cluster.until(lambda: node.gossip.fault is None)


@pytest.mark.full
def test_a_frozen_child_neither_blocks_its_daemon_nor_makes_the_others_seem_absent(cluster):
    node, hub = cluster.add(), cluster.add(free_endpoint())
    cluster.until(lambda: node.hears(hub))
    child = node.process
    child.suspend()
    # Far more than a pipe holds, with text that no encoding takes.
    for count in range(1000, 1020):
        node.members = [hub.member, *(Member(f"0x{n:039x}f", Contact(b"\x07" * 32, "\udc80")) for n in range(count))]
        cluster.run_for((SILENCE_S + 1) / 20)
    assert node.gossip.peer_status() == PeerStatus()
    node.gossip.close()
    assert not child.is_running()


@pytest.mark.full
def test_the_daemons_process_does_not_import_libp2p():
    check = "import sys, assay_node.gossip.client; sys.exit('libp2p' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check], check=False).returncode == 0
