"""Lists the methods that are compared, and the settings that each is tuned over."""

from collections.abc import Sequence
from dataclasses import dataclass

from assay.bench.methods.trial import Settings
from assay.config.method_defaults import UNSPLIT
from assay.util.errors import InputError

BASELINE, DEFAULTS, SPARSEST = "`ddp`", "`sparseloco`, untuned", "`sparseloco`, sparsest"


@dataclass(frozen=True)
class Contender:
    candidates: Sequence[Settings]
    """The settings to try. The one with the least loss is reported."""
    seeds: int = 1


def _tried(method: str, *candidates: Settings, seeds: int = 1, **shared: object) -> Contender:
    return Contender([{"method": method, **shared, **each} for each in candidates], seeds)


def _rates(*rates: float) -> list[Settings]:
    return [{"learning_rate": each} for each in rates]


_RATES, _LOWER_RATES = _rates(1.5e-3, 3e-3, 6e-3), _rates(7.5e-4, 1.5e-3, 3e-3)
_GENTLE = {"outer_learning_rate": 0.8, "outer_momentum": 0.6}


def _outer(other_rate: float) -> list[Settings]:
    return [{"learning_rate": 3e-3}, *({**each, **_GENTLE} for each in _rates(3e-3, other_rate))]


# A 10,000th of the baseline's bytes. docs/comparison.md says on which text each was chosen.
_SPARSEST = {
    "steps": 200,
    "top_k": 340,
    "learning_rate": 3e-3,
    "muon_rate_factor": 2.0,
    "error_decay": 0.4,
    "outer_learning_rate": 1.3,
    "warmup_steps": 5,
    "weight_decay": 0.05,
}

CONTENDERS = {
    BASELINE: _tried("ddp", *_rates(1e-3, 1.5e-3, 2e-3, 3e-3, 6e-3), seeds=3),
    "`ddp`, Muon": _tried("ddp", *_LOWER_RATES, optimiser="muon"),
    "`fedavg`": _tried("fedavg", *_RATES),
    "`lofi`": _tried("lofi", *_LOWER_RATES, steps=500),
    "`diloco`": _tried("diloco", *_outer(1.5e-3)),
    "`diloco`, 8 bits": _tried("diloco", *_outer(6e-3), steps=50, bits=8),
    "`diloco`, Muon, 4 bits": _tried("diloco", *_outer(1.5e-3), steps=80, bits=4, optimiser="muon", seeds=3),
    "`streaming-diloco`": _tried("streaming-diloco", *_outer(1.5e-3)),
    "`async-diloco`, all on time": _tried("async-diloco", *_outer(1.5e-3)),
    "`powersgd`": _tried("powersgd", *_LOWER_RATES),
    "`demo`": _tried("demo", *_LOWER_RATES),
    "`demo`, 1 bit": _tried("demo", *_LOWER_RATES, bits=1),
    "`sparseloco`, AdamW": _tried("sparseloco", *_RATES, steps=10, top_k=256, optimiser="adamw"),
    "`sparseloco`": _tried("sparseloco", *_LOWER_RATES, seeds=3),
    DEFAULTS: _tried("sparseloco", {}),
    SPARSEST: _tried("sparseloco", _SPARSEST, seeds=3),
}


def of_methods(names: Sequence[str] | None) -> dict[str, Contender]:
    """Returns the baseline, and the contenders of these methods or of all."""
    if unknown := [name for name in names or () if name not in UNSPLIT]:
        raise InputError(f"--method: there is no {unknown[0]!r}. The methods are {', '.join(UNSPLIT)}")
    wanted = names or UNSPLIT
    return {name: x for name, x in CONTENDERS.items() if name == BASELINE or x.candidates[0]["method"] in wanted}
