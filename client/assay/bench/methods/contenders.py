"""What is compared, and the settings that each is tuned over."""

from collections.abc import Sequence
from dataclasses import dataclass

from assay.bench.methods.trial import Settings
from assay.errors import InputError
from assay.methods.catalogue import METHODS

BASELINE, DEFAULTS = "`ddp`", "`sparseloco`, defaults"


@dataclass(frozen=True)
class Contender:
    candidates: Sequence[Settings]
    """The one with the least loss stands for it."""
    seeds: int = 1


def _tried(method: str, *candidates: Settings, seeds: int = 1, **shared: object) -> Contender:
    return Contender([{"method": method, **shared, **each} for each in candidates], seeds)


def _rates(*rates: float) -> list[Settings]:
    return [{"learning_rate": each} for each in rates]


CONTENDERS = {
    BASELINE: _tried("ddp", *_rates(3e-3, 6e-3)),
    **{f"`{name}`": _tried(name, *_rates(3e-3, 6e-3)) for name in METHODS if name != "ddp"},
}


def of_methods(names: Sequence[str] | None) -> dict[str, Contender]:
    """The baseline, and the contenders of these methods or of all."""
    for name in set(names or ()) - METHODS.keys():
        raise InputError(f"--method: there is no {name!r}. The methods are {', '.join(METHODS)}")
    wanted = names or METHODS
    return {name: x for name, x in CONTENDERS.items() if name == BASELINE or x.candidates[0]["method"] in wanted}
