"""Types for the fields of stored files and reports. They are apart from their parsers, as pydantic is slow to load."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

from assay.util.format_version import format_fault


def _known(found: object) -> object:
    if fault := format_fault(found):
        raise ValueError(fault)
    return found


Format = Annotated[int, BeforeValidator(_known)]
"""Make it a model's first field, so that its fault is the first that is told."""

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
