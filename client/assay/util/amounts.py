"""Parses and prints amounts of the token and of the gas coin. Parsing never rounds.

Both are counted with 18 decimals, however few the token itself has.
"""

import re
from decimal import Context, Decimal

from assay.util.errors import InputError

DECIMALS = 18
TOKEN: int = 10**DECIMALS
PROCESSOR_WORK_AN_HOUR = 500 * 3600
_WHOLE = 10_000

# No commas: 1,500 is a thousand times more to some readers than to others.
_AMOUNT = re.compile(r"([0-9]{0,40})(?:\.([0-9]{0,60}))?")
_EXPONENT = re.compile(r"[0-9]{1,20}(\.[0-9]{1,20})?[eE][+-]?[0-9]{1,2}")


def parse_tokens(text: str) -> int:
    found = _AMOUNT.fullmatch(text.strip().replace("_", ""))
    if found is None or not (found[1] or found[2]):
        raise InputError(f"{text[:50]!r} is not an amount. Write digits and at most one point, such as 1500 or 0.25")
    fraction = (found[2] or "").rstrip("0")
    if len(fraction) > DECIMALS:
        raise InputError(f"{text[:50]!r} has over {DECIMALS} decimals. Round it")
    return int(found[1] or 0) * TOKEN + int(fraction.ljust(DECIMALS, "0"))


def show_tokens(amount: int, symbol: str = "") -> str:
    """Prints every digit, and then the symbol if one is given."""
    whole, fraction = divmod(abs(amount), TOKEN)
    sign = "-" if amount < 0 else ""
    digits = f"{sign}{whole}.{fraction:0{DECIMALS}}".rstrip("0").rstrip(".")
    return f"{digits} {symbol}".rstrip()


def parse_price(option: str, price: str | float | Decimal, may_be_zero: bool = False) -> int:
    """Parses an amount that may also have an exponent, such as 1e-6, as in a job file."""
    text = str(price).strip()
    try:
        amount = parse_tokens(f"{Decimal(text):f}" if _EXPONENT.fullmatch(text) else text)
    except InputError as error:
        raise InputError(f"{option}: {error}") from error
    if not amount and not may_be_zero:
        raise InputError(f"{option}: it cannot be zero. Give more")
    return amount


def as_amount(amount: int) -> Decimal:
    return Decimal(show_tokens(amount))


def round_tokens(amount: int | Decimal, symbol: str = "") -> str:
    """Rounds for display, to whole tokens or to four figures if that shows more. An int has 18 decimals."""
    exact = as_amount(amount) if isinstance(amount, int) else amount
    digits = f"{exact:,.0f}" if abs(exact) >= 1000 else f"{exact.normalize(Context(prec=4)):f}"
    return f"{digits} {symbol}".rstrip()


def show_price(price: int | Decimal, symbol: str) -> str:
    """Shows the price of a unit of work, and what it comes to in terms that people can judge."""
    hourly = round_tokens(price * PROCESSOR_WORK_AN_HOUR, symbol)
    return f"{round_tokens(price, symbol)} a unit, or about {hourly} for an hour of a processor"


def parse_part(option: str, part: str | float | Decimal) -> int:
    """Parses a fraction, written as 0.25 or 25%, into basis points."""
    text = str(part).strip()
    try:
        points, rest = divmod(parse_tokens(text.removesuffix("%")) * (100 if text.endswith("%") else _WHOLE), TOKEN)
    except InputError:
        points, rest = 0, 1
    if rest or points > _WHOLE:
        raise InputError(f"{option}: it is a part of a whole. Give 0 to 1 in steps of 0.0001, such as 0.25 or 25%")
    return points


def show_part(part: float) -> str:
    return f"{100 * part:.6g}%"
