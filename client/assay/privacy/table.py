"""The job file's [privacy] table. With one, even an empty one, the job is private."""

import secrets
from decimal import Decimal
from hashlib import sha256
from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from assay.errors import InputError

MAX_GUESTS = 256
LEAST_SEED = 1 << 56


def _address(text: str) -> str:
    from assay.keys import parse_address

    try:
        return parse_address(text)
    except InputError as error:
        raise ValueError(str(error)) from None


_Owners = Annotated[list[Annotated[str, AfterValidator(_address)]], Field(max_length=MAX_GUESTS)]


class PrivacyTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    solvers: _Owners = []
    verifiers: _Owners = []
    readers: _Owners = []
    bond: float = Field(default=1, ge=1, le=10**9)

    @property
    def bond_units(self) -> int:
        """In the token's smallest units."""
        return int(Decimal(str(self.bond)) * 10**18)


def seed_fault(seed: int) -> str | None:
    """Roots are public. With the seed, whoever can guess the data could train on the guess and compare them."""
    if seed >= LEAST_SEED:
        return None
    return f"a private job needs a seed that nobody can guess. Set seed = {secret_seed()} under [training]"


def secret_seed() -> int:
    return LEAST_SEED + secrets.randbelow((1 << 63) - LEAST_SEED)


def salt_of(seed: int) -> bytes:
    """For the data's bundle, so that its root confirms no guess."""
    return sha256(b"assay data salt" + seed.to_bytes(8)).digest()
