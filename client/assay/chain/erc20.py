"""Reads what an ERC-20 says of itself, and refuses one that the vault could not count."""

import re
from contextlib import suppress
from typing import NamedTuple

from eth_abi.abi import decode
from eth_abi.exceptions import DecodingError
from eth_utils.abi import function_signature_to_4byte_selector

from assay.util.errors import InputError
from assay_protocol.claims import Address
from assay_protocol.deployment import DECIMALS, NO_SYMBOL, SYMBOL_PATTERN
from assay_protocol.errors import RefusalError
from assay_protocol.rpc import Rpc, bytes_of


class TokenMetadata(NamedTuple):
    symbol: str
    decimals: int


OWN_TOKEN = TokenMetadata("ASY", DECIMALS)
"""As in contracts/Token.sol."""


def read_metadata(rpc: Rpc, token: Address | None) -> TokenMetadata:
    """Returns the symbol and decimals of `token`, or of the deployment's own if that is None."""
    if token is None:
        return OWN_TOKEN
    _read_number(rpc, token, "balanceOf(address)")
    _read_number(rpc, token, "allowance(address,address)")
    if (decimals := _read_number(rpc, token, "decimals()")) > DECIMALS:
        raise InputError(f"--token: it has {decimals} decimals, and amounts here have {DECIMALS}. Use another")
    return TokenMetadata(parse_symbol(_call(rpc, token, "symbol()")), decimals)


def read_supply(rpc: Rpc, token: Address, decimals: int) -> int:
    """Returns the supply as an amount, with 18 decimals. Raises InputError if the vault could not hold all of it."""
    supply: int = _read_number(rpc, token, "totalSupply()") * 10 ** (DECIMALS - decimals)
    if supply >= 1 << 128:
        raise InputError("--token: the vault counts up to 3.4e20 tokens, and its supply is more. Use another")
    return supply


def parse_symbol(returned: bytes) -> str:
    """Decodes a string or, from an older token, a bytes32. What is not a plain symbol counts as none."""
    try:
        raw = returned.rstrip(b"\0") if len(returned) == 32 else decode(["bytes"], returned)[0]
    except (DecodingError, OverflowError):
        return NO_SYMBOL
    # Tether writes its T as a currency sign on some chains.
    symbol = raw.decode(errors="replace").replace("₮", "T").strip()
    return symbol if re.fullmatch(SYMBOL_PATTERN, symbol) else NO_SYMBOL


def _read_number(rpc: Rpc, token: Address, signature: str) -> int:
    if len(word := _call(rpc, token, signature)) != 32:
        function = signature.partition("(")[0]
        raise InputError(f"--token: {token} does not answer {function}, so it is no ERC-20 here. Check its chain")
    return int.from_bytes(word)


def _call(rpc: Rpc, token: Address, signature: str) -> bytes:
    """Passes the token's own address for each argument. A call that reverts returns nothing."""
    arguments = token[2:].rjust(64, "0") * signature.count("address")
    request = {"to": token, "data": f"0x{function_signature_to_4byte_selector(signature).hex()}{arguments}"}
    with suppress(RefusalError):
        return rpc.ask(bytes_of, "eth_call", request, "latest")
    return b""
