"""Parses account addresses that users type."""

import re

from eth_utils.address import to_checksum_address

from assay.util.errors import InputError
from assay_protocol.claims import Address


def parse_address(text: str) -> Address:
    """The error does not repeat the text, which may be a private key pasted by mistake."""
    if not re.fullmatch("0x[0-9a-fA-F]{40}", text := text.strip()) or not int(text, 16):
        raise InputError("that is not an address. Give 0x and 40 hex digits, not all zero")
    address = Address(to_checksum_address(text))
    if text[2:] not in (address[2:], text[2:].lower(), text[2:].upper()):
        raise InputError(f"{text} fails its checksum, so it has a typing mistake. Copy it again")
    return address
