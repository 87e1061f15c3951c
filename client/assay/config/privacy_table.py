"""Defines the job file's `[privacy]` table. A job that has one, even an empty one, is private."""

import secrets
from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from assay.config.address_field import AddressText

_MAX_ACCOUNTS = 256
LEAST_SEED = 1 << 56


_Owners = Annotated[list[AddressText], Field(max_length=_MAX_ACCOUNTS)]


class PrivacyTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    solvers: _Owners = []
    verifiers: _Owners = []
    readers: _Owners = []
    bond: float = Field(default=1, ge=1, le=10**9)

    @property
    def bond_units(self) -> int:
        """The bond as an amount, which has 18 decimals whatever the token."""
        return int(Decimal(str(self.bond)) * 10**18)


def seed_problem(seed: int) -> str | None:
    """Roots are public. With the seed, whoever can guess the data could train on the guess and compare them."""
    if seed >= LEAST_SEED:
        return None
    return f"a private job needs a seed that nobody can guess. Set seed = {secret_seed()} under [training]"


def secret_seed() -> int:
    return LEAST_SEED + secrets.randbelow((1 << 63) - LEAST_SEED)
