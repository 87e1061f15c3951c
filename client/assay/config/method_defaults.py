"""Lists each training method's keys and defaults. It imports nothing heavy, as every command reads job files."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_FAN_IN = 59
"""The most updates in one merge. A task has 64 inputs, and a merge needs some for its terms and its state."""
MAX_LEVELS, MAX_PATHS, MAX_EXPERTS, MAX_PREFIX = 8, 256, MAX_FAN_IN, 1024
MIXTURES = ("dipaco", "dmoe")

_INNER = frozenset({"optimiser", "muon_rate_factor"})
_NESTEROV = _INNER | {"bits", "outer_learning_rate", "outer_momentum"}
_SPARSE = frozenset({"top_k", "error_decay"})
_WHOLE_BITS = (32, 8, 4)
# Decay scales with the learning rate, and at this one it would outweigh the gradient.
_SGD = {"learning_rate": 0.1, "weight_decay": 0.0}


@dataclass(frozen=True)
class MethodSpec:
    keys: frozenset[str]
    """The keys of `[training]` that this method reads and some other method does not."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    bits: tuple[int, ...] = (32,)
    tasks: Callable[[Any], int] = lambda training: 1
    """How many tasks one lane has in one round."""
    splits: bool = False
    """Whether a task holds only a part of the model."""


_OUTER = {"outer_learning_rate": 0.7, "outer_momentum": 0.9}

METHODS = {
    "ddp": MethodSpec(_INNER, tasks=lambda x: x.steps),
    "fedavg": MethodSpec(_INNER | {"bits"}, bits=_WHOLE_BITS),
    "lofi": MethodSpec(_INNER | {"bits"}, {"lanes": 1}, _WHOLE_BITS),
    "diloco": MethodSpec(_NESTEROV, _OUTER, _WHOLE_BITS),
    "streaming-diloco": MethodSpec(
        _NESTEROV | {"fragments", "mixing"},
        _OUTER | {"bits": 4, "steps": 40},
        _WHOLE_BITS,
        lambda x: x.fragments,
    ),
    "async-diloco": MethodSpec(_NESTEROV | {"speeds", "grace_seconds"}, _OUTER, _WHOLE_BITS),
    "powersgd": MethodSpec(_INNER | {"rank"}, tasks=lambda x: 2 * x.steps),
    "demo": MethodSpec(_SPARSE | {"bits"}, {"top_k": 32, "error_decay": 0.999}, (32, 1), lambda x: x.steps),
    "sparseloco": MethodSpec(
        _INNER | _SPARSE | {"bits", "outer_learning_rate"}, {"bits": 2, "top_k": 512, "optimiser": "muon"}, (2,)
    ),
    "swarm": MethodSpec(
        _NESTEROV | _SPARSE | {"merge", "stages", "cuts", "waves", "activation_bits", "grace_seconds"},
        {"lanes": 1, "accumulation": 8, "steps": 5},
        tasks=lambda x: x.steps * (x.waves * (2 * x.stages + 1) + x.stages),
        splits=True,
    ),
    "dipaco": MethodSpec(_NESTEROV | {"modules", "cuts", "prefix"}, _OUTER | {"lanes": 4}, _WHOLE_BITS, splits=True),
    "dmoe": MethodSpec(
        _INNER | {"top_k", "prefix", "retrain", "grace_seconds"},
        {"lanes": 4, "top_k": 2, "grace_seconds": 24 * 3600},
        splits=True,
    ),
}
UNSPLIT = [name for name, method in METHODS.items() if not method.splits]
PIPELINE_MERGES = ("diloco", "sparseloco", "demo")
MERGE_KEYS = _NESTEROV | _SPARSE
"""The keys that a pipeline takes from the method that its `merge` names."""
OUTER_KEYS = MERGE_KEYS - _INNER | {"merge"}
OWN_KEYS = {key for method in METHODS.values() for key in method.keys}


def defaults_for(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults = dict(METHODS[method].defaults)
    if given.get("optimiser") == "sgd":
        defaults |= _SGD
    if "fragments" in METHODS[method].keys and given.get("steps") in (1, 2, 3):
        defaults["fragments"] = 2
    if method == "swarm":
        if given.get("lanes", 1) != 1 and (merge := given.get("merge", PIPELINE_MERGES[0])) in PIPELINE_MERGES:
            defaults = {**METHODS[merge].defaults, **defaults}
        defaults |= {"stages": len(cuts) + 1} if isinstance(cuts := given.get("cuts"), list) and cuts else {}
    if method == "dipaco":
        defaults |= _grid(given.get("modules"), given.get("lanes", defaults["lanes"]))
    return defaults


def _grid(modules: Any, lanes: Any) -> dict[str, Any]:
    """Derives DiPaCo's `lanes` from its `modules`, or the reverse. Neither has been validated yet."""
    if isinstance(modules, list) and all(type(each) is int for each in modules):
        return {"lanes": min(max(math.prod(modules[:MAX_LEVELS]), 1), MAX_PATHS)}
    if type(lanes) is int and 1 <= lanes <= MAX_PATHS:
        first = max(each for each in range(1, math.isqrt(lanes) + 1) if lanes % each == 0)
        return {"modules": [first, lanes // first]}
    return {}
