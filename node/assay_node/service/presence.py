"""A node among its peers: its kubo, its connections, its gossip, and its entry in the directory."""

import hmac
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from eth_account.signers.local import LocalAccount

from assay_node.gossip.client import Gossip, Hearsay
from assay_node.gossip.identity import public_key
from assay_node.gossip.messages import Solved
from assay_node.kubo import Exposure, Kubo
from assay_node.service.links import Links
from assay_node.service.peers import members_of, wanted_peers
from assay_node.view import View
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contacts import NO_KEY, Contact, Endpoint
from assay_protocol.ipfs import Ipfs
from assay_protocol.statements import Address

# A token, so that filling the roll of members is not free.
_LEAST_GOSSIP_STAKE = 10**18
_HUNG_S = 120


@dataclass(frozen=True)
class Network:
    ipfs: Path | str
    """kubo's program, to run one of the node's own, or the multiaddress of the API of one that is running."""
    exposure: Exposure
    """Gossip takes the next port, unless the port is 0 and both are picked."""
    gossips: bool


class Presence:
    def __init__(
        self, network: Network, folder: Path, account: LocalAccount, deployment: bytes, stack: ExitStack
    ) -> None:
        self._allows_private = network.exposure.allows_private
        own, other = _ports(network.exposure)
        self._kubo = Kubo(network.ipfs, folder, own) if isinstance(network.ipfs, Path) else None
        if self._kubo:
            stack.callback(self._kubo.close)
        self.ipfs_address = self._kubo.address if self._kubo else str(network.ipfs)
        self.is_embedded = self._kubo is not None
        self._ipfs = Ipfs(self.ipfs_address)

        seed = hmac.digest(bytes(account.key), b"assay gossip identity", "sha256")
        ipfs_at, gossip_at = (each.announce or each.listen for each in (own, other))
        self.contact = Contact(
            gossip_key=public_key(seed) if network.gossips else NO_KEY,
            ipfs=f"{ipfs_at.multiaddress}/p2p/{self._ipfs.peer_id()}" if ipfs_at else "",
            gossip=gossip_at.multiaddress if gossip_at and other.listen and network.gossips else "",
        )
        self.wake: Callable[[], None] = lambda: None
        self.links = Links(self._ipfs, lambda: self.wake())
        stack.callback(self.links.close)
        self.gossip: Gossip | None = None
        if network.gossips:
            worker = Address(account.address)
            self.gossip = Gossip(seed, worker, deployment, other.listen, self._allows_private, lambda: self.wake())
            stack.callback(self.gossip.close)
        self._has_announced = False

    def hearsay(self) -> Hearsay:
        return self.gossip.hearsay() if self.gossip else Hearsay()

    def tend_kubo(self) -> None:
        if self._kubo is None:
            return
        if time.monotonic() > self.links.answered_at + _HUNG_S:
            self.links.answered_at = time.monotonic()
            self._kubo.process.kill()
        self._kubo.tend()

    def tend(self, view: View, hearsay: Hearsay, solved: Solved | None) -> None:
        self.links.want(wanted_peers(view, hearsay.present, self._allows_private))
        if self.gossip:
            self.gossip.tend(self.contact, members_of(view.state, _LEAST_GOSSIP_STAKE), solved)

    def announcement(self, contacts: dict[Address, Contact], owner: Address, worker: Address) -> Call | None:
        """It corrects its entry once, so that two nodes with one key do not take turns at it for ever."""
        listed = contacts.get(worker)
        self._has_announced |= (listed or Contact()) == self.contact
        if (listed or Contact()) == self.contact or (listed and self._has_announced):
            return None
        return calls.announce(owner, self.contact)


def _ports(exposure: Exposure) -> tuple[Exposure, Exposure]:
    """For IPFS, and for gossip."""
    listen, announce = exposure.listen, exposure.announce
    if listen and listen.port == 0:
        first, second = _free(listen, 2)
    else:
        first, second = listen, listen and listen._replace(port=listen.port + 1)
    if announce and announce.port:
        return replace(exposure, listen=first), Exposure(second, announce._replace(port=announce.port + 1))
    outside = [announce._replace(port=each.port) if announce and each else None for each in (first, second)]
    return replace(exposure, listen=first, announce=outside[0]), Exposure(second, outside[1])


def _free(endpoint: Endpoint, count: int) -> list[Endpoint | None]:
    family = socket.AF_INET if endpoint.host.version == 4 else socket.AF_INET6
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((str(endpoint.host), 0), family=family)) for _ in range(count)]
        return [endpoint._replace(port=each.getsockname()[1]) for each in held]
