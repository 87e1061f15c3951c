"""Sizes, addresses and periods, as operators write and read them."""

import re
from ipaddress import ip_address

from assay.errors import InputError
from assay_protocol.contacts import Endpoint

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([KMGT])(i?)B?", re.IGNORECASE)
_ENDPOINT = re.compile(r"(?:([0-9.]{7,15})|\[([0-9a-fA-F:.]{2,45})\])(?::([0-9]{1,5}))?")
# Gossip takes the port after it.
_LAST_PORT = 65534


def parse_size(option: str, text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    if found is None:
        raise InputError(f"{option}: {text[:40]!r} is not a size. Write it as 500MB, 16GB or 1.5TiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1))


def parse_endpoint(option: str, text: str, default_port: int) -> Endpoint:
    found = _ENDPOINT.fullmatch(text.strip())
    try:
        if found and int(found[3] or 0) <= _LAST_PORT:
            return Endpoint(ip_address(found[1] or found[2]), int(found[3] or default_port))
    except ValueError:
        pass
    raise InputError(
        f"{option}: {text[:60]!r} is not a numeric address. Write it as 192.0.2.7:4001 or [2001:db8::7]:4001"
    )


def show_period(seconds: float) -> str:
    for name, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{max(seconds, 0):.0f} s"
