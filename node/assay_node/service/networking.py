"""Manages a node's networking: its kubo, its connections, its gossip, and its entry in the on-chain directory."""

import hmac
import socket
import time
from collections.abc import Callable, Container
from contextlib import ExitStack
from dataclasses import dataclass, replace
from ipaddress import IPv4Address
from pathlib import Path
from subprocess import SubprocessError

from eth_account.signers.local import LocalAccount

from assay_node.decision_inputs import View
from assay_node.gossip.client import Gossip
from assay_node.gossip.identity import public_key
from assay_node.gossip.membership import PeerStatus
from assay_node.gossip.messages import Solved
from assay_node.kubo import ANY_PORT, Kubo, KuboError, PortSettings
from assay_node.service.kubo_connections import KuboConnections
from assay_node.service.peers import members_of, wanted_peers
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Address
from assay_protocol.ipfs import Ipfs
from assay_protocol.peer_addresses import NO_KEY, Contact, HostPort

# One token, so that filling the list of members is not free.
_LEAST_GOSSIP_STAKE = 10**18
_HUNG_S, _RETRY_S, _RETRY_SHARE = 120, 10, 10


@dataclass(frozen=True)
class NetworkSettings:
    ipfs: Path | str
    """kubo's program, to run one of the node's own, or the multiaddress of the API of one that is running."""
    ports: PortSettings
    """Gossip takes the next port, unless the port is 0 and both are picked."""
    gossips: bool


class Networking:
    def __init__(
        self, network: NetworkSettings, folder: Path, account: LocalAccount, deployment: bytes, stack: ExitStack
    ) -> None:
        self._network, self._folder, self._stack = network, folder, stack
        self._allows_private, self.is_embedded = network.ports.allows_private, isinstance(network.ipfs, Path)
        self._own, other = _split_ports(network.ports)
        self._kubo: Kubo | None = None
        self._failure, self._retry_at, self._started_at = "", 0.0, 0.0
        self.ipfs_address = ANY_PORT if self.is_embedded else str(network.ipfs)
        self._start_kubo()
        if self.ipfs_address == ANY_PORT:
            # Dispute moves need only the disk, so the node starts without kubo, and keeps a port for it.
            self.ipfs_address = _free_ports(HostPort(IPv4Address("127.0.0.1"), 0), 1)[0].multiaddress
        self._ipfs = Ipfs(self.ipfs_address)

        seed = hmac.digest(bytes(account.key), b"assay gossip identity", "sha256")
        gossip_at = other.outside
        self.contact = Contact(
            gossip_key=public_key(seed) if network.gossips else NO_KEY,
            gossip=gossip_at.multiaddress if gossip_at and other.listen and network.gossips else "",
        )
        self.wake: Callable[[], None] = lambda: None
        self.connections = KuboConnections(self._ipfs, lambda: self.wake())
        stack.callback(self.connections.close)
        self.gossip: Gossip | None = None
        if network.gossips:
            worker = Address(account.address)
            self.gossip = Gossip(seed, worker, deployment, other.listen, self._allows_private, lambda: self.wake())
            stack.callback(self.gossip.close)
        self._has_announced = False

    def peer_status(self) -> PeerStatus:
        return self.gossip.peer_status() if self.gossip else PeerStatus()

    @property
    def fault(self) -> str | None:
        return self._failure or self.connections.fault

    def maintain_kubo(self) -> None:
        if (outside := self._own.outside) and not self.contact.ipfs and self.connections.peer_id:
            self.contact = replace(self.contact, ipfs=f"{outside.multiaddress}/p2p/{self.connections.peer_id}")
        if self._kubo is None:
            self._start_kubo()
            return
        if time.monotonic() > max(self.connections.answered_at, self._started_at) + _HUNG_S:
            self._started_at = time.monotonic()
            self._kubo.process.kill()
        self._kubo.restart_if_ended()

    def _start_kubo(self) -> None:
        if not isinstance(self._network.ipfs, Path) or time.monotonic() < self._retry_at:
            return
        started = time.monotonic()
        try:
            self._kubo = Kubo(self._network.ipfs, self._folder, self._own, self.ipfs_address)
        except (KuboError, OSError, ValueError, LookupError, SubprocessError) as error:
            self._failure = f"{str(error)[-400:]}. If that is no full disk or busy port, delete {self._folder}"
            # The loop waits for each try.
            self._retry_at = time.monotonic() + max(_RETRY_S, _RETRY_SHARE * (time.monotonic() - started))
        else:
            self._stack.callback(self._kubo.close)
            self.ipfs_address, self._failure, self._started_at = self._kubo.address, "", time.monotonic()

    def update(self, view: View, peer_status: PeerStatus, solved: Solved | None, fetching: Container[object]) -> None:
        self.connections.want(wanted_peers(view, peer_status.present, self._allows_private, fetching))
        if self.gossip:
            self.gossip.update(self.contact, members_of(view.state, _LEAST_GOSSIP_STAKE), solved)

    def announcement(self, contacts: dict[Address, Contact], owner: Address, worker: Address) -> Call | None:
        """Corrects the node's directory entry only once, so that two nodes with one key do not take turns for ever."""
        if self._own.outside and not self.contact.ipfs:
            return None
        listed = contacts[worker].addresses if worker in contacts else None
        self._has_announced |= (listed or Contact()) == self.contact
        if (listed or Contact()) == self.contact or (listed and self._has_announced):
            return None
        return calls.announce(owner, self.contact)


def _split_ports(ports: PortSettings) -> tuple[PortSettings, PortSettings]:
    """Returns the ports for IPFS, and those for gossip."""
    listen, announce = ports.listen, ports.announce
    first, second = listen, listen and listen._replace(port=listen.port + 1)
    if listen and listen.port == 0:
        first, second = _free_ports(listen, 2)
    if announce and announce.port:
        return replace(ports, listen=first), PortSettings(second, announce._replace(port=announce.port + 1))
    outside = [announce._replace(port=each.port) if announce and each else None for each in (first, second)]
    return replace(ports, listen=first, announce=outside[0]), PortSettings(second, outside[1])


def _free_ports(endpoint: HostPort, count: int) -> list[HostPort]:
    family = socket.AF_INET if endpoint.host.version == 4 else socket.AF_INET6
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((str(endpoint.host), 0), family=family)) for _ in range(count)]
        return [endpoint._replace(port=each.getsockname()[1]) for each in held]
