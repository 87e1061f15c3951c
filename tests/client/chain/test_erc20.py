"""What is shown as a token's symbol."""

import pytest
from eth_abi import encode

from assay.chain.erc20 import parse_symbol


def text(symbol):
    return encode(["string"], [symbol])


@pytest.mark.parametrize(
    ("returned", "symbol"),
    [
        (text("USDC"), "USDC"),
        (text("USDC.e"), "USDC.e"),
        (text("1INCH"), "1INCH"),
        (text("USD₮0"), "USDT0"),
        (b"MKR".ljust(32, b"\0"), "MKR"),
    ],
)
def test_a_plain_symbol_is_kept(returned, symbol):
    assert parse_symbol(returned) == symbol


@pytest.mark.parametrize(
    "returned",
    [
        b"",
        bytes(32),
        b"\xff" * 64,
        (32).to_bytes(32) + b"\xff" * 64,
        encode(["bytes"], [b"\xff\xfe"]),
        *map(text, ("", "<b>USD</b>", "USD\x1b[2J", "USD\nPaid", "000", "USD, or 5 more", "\u202eCDSU", "A" * 100)),
    ],
)
def test_a_missing_or_misleading_symbol_is_not_shown(returned):
    assert parse_symbol(returned) == "tokens"
