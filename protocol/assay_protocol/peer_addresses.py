"""Parses and checks the addresses that nodes announce. They are untrusted, so none is dialled unchecked."""

import re
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import NamedTuple

NO_KEY = bytes(32)
MOST_ANNOUNCED_SPEED = MOST_ANNOUNCED_BANDWIDTH = (1 << 32) - 1

# A name could resolve to anything, and a relay could lead anywhere.
_MULTIADDRESS = re.compile(r"/(ip[46])/([0-9a-f.:]{2,45})/tcp/([1-9][0-9]{0,4})(?:/p2p/([1-9A-Za-z]{32,64}))?")
# Outside this, an IPv6 address is local or wraps an IPv4 one. So does a 6to4 one, inside it.
_GLOBAL_IPV6, _SIX_TO_FOUR = ip_network("2000::/3"), ip_network("2002::/16")
# Older releases of Python count most of this reserved range as global.
_PROTOCOL_ASSIGNMENTS = ip_network("192.0.0.0/24")


@dataclass(frozen=True)
class Contact:
    gossip_key: bytes = NO_KEY
    ipfs: str = ""
    """A multiaddress that ends in a peer's id. It is empty for a node that only dials out, and so is `gossip`."""
    gossip: str = ""
    speed: int = 0
    """What the node has measured, in units of work a second, or zero."""
    bandwidth: int = 0
    """The same for its link, in Mbit/s."""
    product_percent: int = 0
    """Its `Hardware.product_time`, in hundredths."""
    verifies: bool = False
    """Whether those are a verifier's figures, and not a solver's."""

    @property
    def addresses(self) -> "Contact":
        return Contact(self.gossip_key, self.ipfs, self.gossip)

    @property
    def figures(self) -> tuple[int, int, int, bool]:
        return self.speed, self.bandwidth, self.product_percent, self.verifies


class HostPort(NamedTuple):
    host: IPv4Address | IPv6Address
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}" if self.host.version == 4 else f"[{self.host}]:{self.port}"

    @property
    def multiaddress(self) -> str:
        return f"/ip{self.host.version}/{self.host}/tcp/{self.port}"

    @property
    def is_public(self) -> bool:
        host = self.host
        is_wrapped = host.version == 6 and (host not in _GLOBAL_IPV6 or host in _SIX_TO_FOUR)
        return host.is_global and not host.is_multicast and not is_wrapped and host not in _PROTOCOL_ASSIGNMENTS


def host_port_of(multiaddress: str) -> HostPort | None:
    """None unless it is a numeric address and a TCP port, with at most a peer's id after them."""
    if (found := _MULTIADDRESS.fullmatch(multiaddress)) is None:
        return None
    try:
        host = ip_address(found[2])
    except ValueError:
        return None
    return HostPort(host, int(found[3])) if found[1] == f"ip{host.version}" and int(found[3]) < 1 << 16 else None


def is_dialable(multiaddress: str, allows_private: bool) -> bool:
    address = host_port_of(multiaddress)
    return address is not None and (address.is_public or allows_private)
