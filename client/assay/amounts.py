"""Amounts of the token and of the gas coin, as people write them. Both have 18 decimals, and nothing is rounded."""

import re

from assay.errors import InputError

DECIMALS = 18
TOKEN: int = 10**DECIMALS

# No commas: 1,500 is a thousand times more to some readers than to others.
_AMOUNT = re.compile(r"([0-9]{0,40})(?:\.([0-9]{0,60}))?")


def parse_tokens(text: str) -> int:
    found = _AMOUNT.fullmatch(text.strip().replace("_", ""))
    if found is None or not (found[1] or found[2]):
        raise InputError(f"{text[:50]!r} is not an amount. Write digits and at most one point, such as 1500 or 0.25")
    fraction = (found[2] or "").rstrip("0")
    if len(fraction) > DECIMALS:
        raise InputError(f"{text[:50]!r} has over {DECIMALS} decimals. Round it")
    return int(found[1] or 0) * TOKEN + int(fraction.ljust(DECIMALS, "0"))


def show_tokens(amount: int) -> str:
    whole, fraction = divmod(abs(amount), TOKEN)
    return f"{'-' * (amount < 0)}{whole}.{fraction:0{DECIMALS}}".rstrip("0").rstrip(".")
