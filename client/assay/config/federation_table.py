"""Defines the job file's `[federation]` table, and what it requires of the other tables."""

import math
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from assay.config.method_defaults import MAX_FAN_IN

_METHODS = ("diloco", "fedavg")

_Names = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]], Field(max_length=MAX_FAN_IN)
]


class FederationTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    cards: _Names = []
    """The path of each lane's card. There are none until the holders have committed their data."""
    allow_unaudited: _Names = []
    clip: float | None = Field(default=None, ge=1e-9, le=1e9)
    quorum: int | None = Field(default=None, ge=1)
    patience_seconds: int = Field(default=3600, ge=60, le=7 * 24 * 3600)

    @property
    def least_lanes(self) -> int:
        return self.quorum or math.ceil(len(self.cards) / 2)

    @model_validator(mode="after")
    def _fits_its_cards(self) -> Self:
        if self.cards and self.least_lanes > len(self.cards):
            raise ValueError(f"quorum is more than the {len(self.cards)} lanes. Lower it")
        for name in self.allow_unaudited:
            if name not in self.cards:
                raise ValueError(f"allow_unaudited has {name!r}, and cards does not. Write it as it is written there")
        return self

    def conflict(self, train: list[str], method: str, lanes: int) -> tuple[str, str] | None:
        """Returns the key of another table that conflicts with this one, and the reason."""
        if train:
            return "data.train", "each holder brings its own, with `assay lane commit`. Leave it out"
        if method not in _METHODS:
            return "training.method", f'federated lanes train by "{_METHODS[0]}" or "{_METHODS[1]}". Choose one'
        if self.cards and lanes != len(self.cards):
            return "training.lanes", f"there is one for each of the {len(self.cards)} cards. Leave it out"
        return None


def with_federation_defaults(tables: dict[str, Any]) -> dict[str, Any]:
    """A federated job is private, names no data, and has a lane for each card. Nothing has been validated yet."""
    federation, data, training = tables.get("federation"), tables.get("data", {}), tables.get("training", {})
    if not all(isinstance(each, dict) for each in (federation, data, training)):
        return tables
    cards = tables["federation"].get("cards")
    lanes = {"lanes": min(len(cards), MAX_FAN_IN)} if isinstance(cards, list) and cards else {}
    return {"privacy": {}} | tables | {"data": data, "training": lanes | training}
