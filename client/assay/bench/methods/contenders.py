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


_RATES = _rates(1.5e-3, 3e-3, 6e-3)
_GENTLE = {"outer_learning_rate": 0.8, "outer_momentum": 0.6}
_OUTER: list[Settings] = [{"learning_rate": 3e-3}, *({**each, **_GENTLE} for each in _rates(3e-3, 6e-3))]
# Three ways to spend the same bytes.
_SPARSEST = [{"steps": steps, "top_k": kept} for steps, kept in ((20, 18), (100, 128), (500, 1024))]

CONTENDERS = {
    BASELINE: _tried("ddp", *_RATES, seeds=3),
    "`ddp`, Muon": _tried("ddp", *_RATES, optimiser="muon"),
    "`fedavg`": _tried("fedavg", *_RATES),
    "`lofi`": _tried("lofi", *_RATES, steps=500),
    "`diloco`": _tried("diloco", *_OUTER),
    "`diloco`, 8 bits": _tried("diloco", *_OUTER, steps=50, bits=8),
    "`diloco`, Muon, 4 bits": _tried("diloco", *_OUTER, steps=80, bits=4, optimiser="muon", seeds=3),
    "`streaming-diloco`": _tried("streaming-diloco", *_OUTER),
    "`async-diloco`, all on time": _tried("async-diloco", *_OUTER),
    "`powersgd`": _tried("powersgd", *_RATES),
    "`demo`": _tried("demo", *_RATES),
    "`demo`, 1 bit": _tried("demo", *_RATES, bits=1),
    "`sparseloco`, AdamW": _tried("sparseloco", *_RATES, steps=10, top_k=256, optimiser="adamw"),
    DEFAULTS: _tried("sparseloco", *_RATES, seeds=3),
    "`sparseloco`, sparsest": _tried("sparseloco", *_SPARSEST, learning_rate=3e-3),
}


def of_methods(names: Sequence[str] | None) -> dict[str, Contender]:
    """The baseline, and the contenders of these methods or of all."""
    for name in set(names or ()) - METHODS.keys():
        raise InputError(f"--method: there is no {name!r}. The methods are {', '.join(METHODS)}")
    wanted = names or METHODS
    return {name: x for name, x in CONTENDERS.items() if name == BASELINE or x.candidates[0]["method"] in wanted}
