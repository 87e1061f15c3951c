"""Sizes, addresses and periods, as operators write and read them."""

import re
from ipaddress import ip_address

from assay.util.errors import InputError
from assay_node.kubo import Exposure
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_protocol.peer_addresses import HostPort

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([KMGT])(i?)B?", re.IGNORECASE)
_ENDPOINT = re.compile(r"(?:([0-9.]{7,15})|\[([0-9a-fA-F:.]{2,45})\])(?::([0-9]{1,5}))?")
# Gossip takes the port after it.
_LAST_PORT = 65534
_IPFS_PORT = 4001


def parse_size(option: str, text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    if found is None:
        raise InputError(f"{option}: {text[:40]!r} is not a size. Write it as 500MB, 16GB or 1.5TiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1))


def parse_endpoint(option: str, text: str, default_port: int) -> HostPort:
    found = _ENDPOINT.fullmatch(text.strip())
    try:
        if found and int(found[3] or 0) <= _LAST_PORT:
            return HostPort(ip_address(found[1] or found[2]), int(found[3] or default_port))
    except ValueError:
        pass
    raise InputError(
        f"{option}: {text[:60]!r} is not a numeric address. Write it as 192.0.2.7:4001 or [2001:db8::7]:4001"
    )


def parse_exposure(listen: str | None, announce: str | None, allows_private: bool, ipfs: str | None) -> Exposure:
    inside = parse_endpoint("--listen", listen, _IPFS_PORT) if listen else None
    public = parse_endpoint("--announce", announce, 0 if inside else _IPFS_PORT) if announce else None
    if inside is None and public and not ipfs:
        raise InputError("--announce: nothing would be listening there. Give --listen too")
    if inside and ipfs and not (public and public.port):
        raise InputError("--ipfs: your kubo has its own ports. Give its public one with --announce IP:PORT")
    if (outside := public or inside) and (outside.host.is_unspecified or not (outside.is_public or allows_private)):
        remedy = "Give this machine's public address with --announce, or --allow-private on a private network"
        raise InputError(f"strangers would not dial {outside.host}. {remedy}")
    if ipfs:
        try:
            Ipfs(ipfs)
        except UnavailableError as error:
            raise InputError(f"--ipfs: {error}. Write it as /ip4/127.0.0.1/tcp/5001") from error
    return Exposure(inside, public, allows_private)


def show_size(size_bytes: int) -> str:
    for name, unit in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= unit:
            return f"{size_bytes / unit:,.1f} {name}"
    return f"{size_bytes} bytes"


def show_period(seconds: float) -> str:
    for name, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{max(seconds, 0):.0f} s"
