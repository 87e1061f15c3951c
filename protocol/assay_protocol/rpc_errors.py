"""Classifies an endpoint's errors. Clients and providers agree on few codes, so most are known by their words."""

import re
from collections.abc import Mapping
from typing import Any

Failure = Mapping[str, Any]
"""A reply's `error`."""

_NO_METHOD, _VM_ERROR = -32601, -32015


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_BATCH = _words(r"\bbatch")
_RATE = _words(
    "rate.?(limit|exceeded)", "too many requests", "request (rate|limit|count)", "per second", "credits limited"
)
_SIZE = _words(r"\brange\b", "too (large|big|many logs)")
_UNSEEN = _words(
    "(header|block).* not found",
    "could not be found",
    "unknown block",
    "beyond (the )?current head",
    "block is out of range",
    "OutOfRange",
)
_INDEXING = _words("indexing is in progress")

# Answers to a transaction.
KNOWN = _words("already ?(known|imported|exists)", r"\bknown transaction", "existing txn? with same hash")
SPENT = _words("nonce.*too low", "oldnonce", "nonce has already")
NONCE_TAKEN = _words("replace", "compete")
BELOW_BASE = _words("(less than|below).*base ?fee")
OUTBID = _words("underpriced", "(fee|price).*too ?low", "price below", NONCE_TAKEN.pattern, BELOW_BASE.pattern)
TOO_MUCH_GAS = _words(
    "gas ?(limit )?too ?high", "exceeds (the )?(block gas limit|transaction gas cap)", "GasLimitExceeded"
)
ENDPOINT_CAP = _words(r"exceeds the configured cap \((\d+\.\d+) ether")
"""The most that an endpoint lets a transaction offer in all."""
IN_DOUBT = _words("timed? ?out", "deadline exceeded", "internal (server )?error", "bad gateway", "unavailable")
"""The server gave up, or lost the server behind it. The transaction may be in a pool all the same."""


def is_revert(failure: Failure) -> bool:
    # Older Nethermind says so only in the data.
    is_in_data = failure.get("code") == _VM_ERROR and str(failure.get("data")).lower().startswith(("revert", "0x"))
    return failure.get("code") == 3 or is_in_data or "revert" in _text(failure).lower()


def revert_data(failure: Failure) -> str:
    data = str(failure.get("data")).removeprefix("Reverted ")
    return data if data.startswith("0x") else "0x"


def refuses_batch(failure: Failure) -> bool:
    return not is_revert(failure) and bool(_BATCH.search(_text(failure)))


def limits_rate(failure: Failure) -> bool:
    return failure.get("code") == 429 or (not is_revert(failure) and bool(_RATE.search(_text(failure))))


def blames_request(failure: Failure) -> bool:
    """Whether the request was at fault, so that the endpoint is not down, whatever its HTTP status."""
    is_too_much = refuses_batch(failure) or bool(_SIZE.search(_text(failure)))
    return is_too_much or is_revert(failure) or failure.get("code") == _NO_METHOD


def lacks_block(failure: Failure) -> bool:
    return bool(_UNSEEN.search(_text(failure)))


def is_indexing(failure: Failure) -> bool:
    """While geth indexes old blocks, it gives this in place of null for a transaction that it cannot find."""
    return bool(_INDEXING.search(_text(failure)))


def _text(failure: Failure) -> str:
    return str(failure.get("message"))
