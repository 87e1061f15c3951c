"""Field types and helpers for validating JSON with pydantic. They have their own file, as it is slow to load."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, TypeAdapter, ValidationError

from assay.util.format_version import format_fault

# It bounds nesting. A dependency lifts the limit on recursion, so `json` would overflow the stack.
JSON_OBJECT = TypeAdapter(dict[str, Any])


def _known(found: object) -> object:
    if fault := format_fault(found):
        raise ValueError(fault)
    return found


Format = Annotated[int, BeforeValidator(_known)]
"""Make it a model's first field, so that a wrong format is the error that is reported."""

Amount = Annotated[Decimal, PlainSerializer(lambda amount: f"{amount:f}", return_type=str, when_used="json")]
"""In whole tokens or coins. JSON has it as a string, as its numbers would round it."""


@dataclass(frozen=True)
class Money:
    """What was funded is the sum of the rest."""

    funded: Amount
    spent: Amount
    reserved: Amount
    left: Amount
    refunded: Amount


def first_fault(error: ValidationError) -> str:
    """Names the key or the line, and what is wrong there. It never shows the value, which may be a secret."""
    first = error.errors()[0]
    is_hex = first["type"] == "string_pattern_mismatch"
    fault = "it is not the right hex digits" if is_hex else first["msg"].removeprefix("Value error, ")
    return ": ".join(filter(None, [".".join(map(str, first["loc"]))[:80], fault]))
