"""Spans of time, as people write them."""

import re
from datetime import UTC, datetime

from assay.util.errors import InputError

_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_S = 365 * 86400


def parse_duration(text: str) -> int:
    """In seconds, from 1 to a year. A bare number is refused, as its writer may well mean days."""
    compact = text.strip().lower()
    found = re.fullmatch(r"(?:([0-9]{1,9})d *)?(?:([0-9]{1,9})h *)?(?:([0-9]{1,9})m *)?(?:([0-9]{1,9})s)?", compact)
    seconds = sum(int(n) * unit for n, unit in zip(found.groups("0"), _UNITS_S.values(), strict=True)) if found else 0
    if not 1 <= seconds <= _MAX_S:
        raise InputError(f"{text[:50]!r} is not a duration from 1s to 365d. Write it like 90s, 10m, 1h30m or 2d")
    return seconds


def show_duration(seconds: int) -> str:
    parts = []
    for name, unit in _UNITS_S.items():
        count, seconds = divmod(seconds, unit)
        parts += [f"{count}{name}"] if count else []
    return "".join(parts) or "0s"


def show_time(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
