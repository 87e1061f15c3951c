"""Real libp2p processes, on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from ipaddress import ip_address

import psutil
import pytest

from assay_node.gossip.client import Gossip, Hearsay, Member
from assay_node.gossip.identity import public_key
from assay_node.gossip.messages import Solved
from assay_protocol.contacts import Contact, Endpoint
from assay_protocol.statements import ClaimId

NETWORK = b"a deployment"
SOLVED = Solved(ClaimId(1, 2, 3), (b"\x01" * 32, b"\xfe" * 32), "b" + "a" * 58)


def free_endpoint():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return endpoint_of_server(server)


def endpoint_of_server(server):
    return Endpoint(ip_address("127.0.0.1"), server.getsockname()[1])


class Node:
    def __init__(self, number, listen, allows_private):
        self.seed, self.worker = bytes([number]) * 32, f"0x{number:040x}"
        self.listen, self._allows_private = listen, allows_private
        self.contact = Contact(public_key(self.seed), "", listen.multiaddress if listen else "")
        self.member = Member(self.worker, self.contact)
        self.members, self.solved, self.woken = None, None, threading.Event()
        self.start()

    def start(self):
        self.gossip = Gossip(self.seed, self.worker, NETWORK, self.listen, self._allows_private, self.woken.set)

    @property
    def process(self):
        return psutil.Process(self.gossip._child.process.pid)

    def hears(self, *others):
        return all(other.worker in self.gossip.hearsay().present for other in others)

    def misses(self, other):
        return other.worker in self.gossip.hearsay().absent


class Cluster:
    def __init__(self):
        self.nodes, self.others = [], []

    def add(self, listen=None, allows_private=True):
        self.nodes.append(Node(len(self.nodes) + 1, listen, allows_private))
        return self.nodes[-1]

    def tend(self):
        everyone = [*self.others, *(node.member for node in self.nodes)]
        for node in self.nodes:
            node.gossip.tend(node.contact, node.members or everyone, node.solved)

    def until(self, condition):
        deadline = time.monotonic() + 120
        while self.tend() or not condition():
            assert time.monotonic() < deadline, [(node.gossip.fault, node.gossip.dropped) for node in self.nodes]
            time.sleep(0.02)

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
    assert left.gossip.hearsay().present == {right.worker: right.contact, hub.worker: hub.contact}
    assert [each.status for each in left.process.net_connections()] == ["ESTABLISHED"]
    assert not right.woken.is_set()

    left.solved = SOLVED
    cluster.until(right.woken.is_set)
    assert right.gossip.hearsay().solved == {left.worker: SOLVED}

    # Silence wakes nobody, so this is the goodbye.
    right.woken.clear()
    left.gossip.close()
    cluster.until(right.woken.is_set)
    assert right.misses(left)
    assert not right.hears(left)
