"""Parses and prints sizes, durations and times."""

import re
from datetime import UTC, datetime

from assay.util.errors import InputError

_SIZE = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([KMGT])(i?)B?", re.IGNORECASE)
_UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_MAX_S = 365 * 86400


def parse_size(option: str, text: str) -> int:
    found = _SIZE.fullmatch(text.strip())
    if found is None:
        raise InputError(f"{option}: {text[:40]!r} is not a size. Write it as 500MB, 16GB or 1.5TiB")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("KMGT".index(found[2].upper()) + 1))


def show_size(size_bytes: int) -> str:
    for name, unit in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size_bytes >= unit:
            return f"{size_bytes / unit:,.1f} {name}"
    return f"{size_bytes} bytes"


def show_period(seconds: float) -> str:
    """Rounds to one unit, such as `3 h`."""
    for name, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{max(seconds, 0):.0f} s"


def parse_duration(text: str) -> int:
    """In seconds, from 1 to a year. A bare number is refused, as its writer may well mean days."""
    compact = text.strip().lower()
    found = re.fullmatch(r"(?:([0-9]{1,9})d *)?(?:([0-9]{1,9})h *)?(?:([0-9]{1,9})m *)?(?:([0-9]{1,9})s)?", compact)
    seconds = sum(int(n) * unit for n, unit in zip(found.groups("0"), _UNITS_S.values(), strict=True)) if found else 0
    if not 1 <= seconds <= _MAX_S:
        raise InputError(f"{text[:50]!r} is not a duration from 1s to 365d. Write it like 90s, 10m, 1h30m or 2d")
    return seconds


def show_duration(seconds: int) -> str:
    """Exact, and in the form that `parse_duration` reads, such as `1h30m`."""
    parts = []
    for name, unit in _UNITS_S.items():
        count, seconds = divmod(seconds, unit)
        parts += [f"{count}{name}"] if count else []
    return "".join(parts) or "0s"


def show_time(timestamp: int) -> str:
    return datetime.fromtimestamp(timestamp, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
