"""The version that each of Assay's own JSON and TOML files carries. docs/compatibility.md lists them."""

from typing import Annotated

from pydantic import BeforeValidator

FORMAT = 1


def format_fault(found: object) -> str | None:
    if type(found) is int and found == FORMAT:
        return None
    if type(found) is int and FORMAT < found < 1 << 32:
        return f"it has format {found}, and this Assay reads {FORMAT}. Use a later release"
    return f"it names no known format. Set that to {FORMAT}"


def _known(found: object) -> object:
    if fault := format_fault(found):
        raise ValueError(fault)
    return found


Format = Annotated[int, BeforeValidator(_known)]
"""Make it a model's first field, so that its fault is the first that is told."""
