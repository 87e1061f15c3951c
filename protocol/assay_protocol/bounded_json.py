"""Parses untrusted JSON. A value takes a few bytes to write and up to 200 in memory, so values are counted first."""

from pydantic_core import from_json

from assay_engine.errors import MalformedError


def parse_json(data: bytes, max_values: int) -> object:
    """Validate this result with pydantic. If pydantic parses the bytes, it copies its input into every error."""
    # Each value but the first follows one of these. Any within a string count too.
    if 1 + sum(map(data.count, (b",", b"[", b"{"))) > max_values:
        raise MalformedError(f"it has over {max_values:,} values")
    try:
        return from_json(data, allow_inf_nan=False)
    except ValueError as error:
        raise MalformedError(f"it is not JSON: {error}") from None
