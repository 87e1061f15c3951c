"""Validates an account address in a job file."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from assay.util.errors import InputError


def _is_quoted(value: object) -> object:
    """TOML reads a bare 0x… as a number. The error does not repeat it, as it may be a key pasted by mistake."""
    if isinstance(value, int):
        raise ValueError('an address is text. Put it in quotes, as "0x…"')
    return value


def _address(text: str) -> str:
    from assay.util.addresses import parse_address

    try:
        return parse_address(text)
    except InputError as error:
        raise ValueError(str(error)) from None


AddressText = Annotated[str, BeforeValidator(_is_quoted), AfterValidator(_address)]
