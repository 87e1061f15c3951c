"""The job file's `[federation]` table."""

import math
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from assay.config.method_defaults import MAX_FAN_IN

METHODS = ("diloco", "fedavg")

_Names = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=255, pattern=r"^[^\x00]*$")]], Field(max_length=MAX_FAN_IN)
]


class FederationTable(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    cards: _Names = []
    """One for each lane. There are none until the holders have committed."""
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
        for name in (each for each in self.allow_unaudited if each not in self.cards):
            raise ValueError(f"allow_unaudited has {name!r}, and cards does not. Write it as it is written there")
        return self


def with_defaults(tables: dict[str, Any]) -> dict[str, Any]:
    """A federated job is private, names no data, and has a lane for each card. Nothing has been validated yet."""
    federation, data, training = tables.get("federation"), tables.get("data", {}), tables.get("training", {})
    if not all(isinstance(each, dict) for each in (federation, data, training)):
        return tables
    cards = tables["federation"].get("cards")
    lanes = {"lanes": min(len(cards), MAX_FAN_IN)} if isinstance(cards, list) and cards else {}
    return {"privacy": {}} | tables | {"data": data, "training": lanes | training}


def misfit(table: FederationTable | None, train: list[str], method: str, lanes: int) -> tuple[str, str] | None:
    """The key of another table that does not go with this one, and why."""
    if table is None:
        return None if train else ("data.train", "it is required. Add it")
    if train:
        return "data.train", "each holder brings its own, with `assay lane commit`. Leave it out"
    if method not in METHODS:
        return "training.method", f'federated lanes train by "{METHODS[0]}" or "{METHODS[1]}". Choose one'
    if table.cards and lanes != len(table.cards):
        return "training.lanes", f"there is one for each of the {len(table.cards)} cards. Leave it out"
    return None
