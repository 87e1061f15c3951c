"""Each method's keys and defaults. It imports nothing heavy, as every command reads job files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

MAX_UNSETTLED_ROUNDS = 8
MAX_FAN_IN = 59
"""Of a task's 64 inputs, a merge needs one for its terms and up to four for its state."""

_INNER = frozenset({"optimiser", "muon_rate_factor"})
_NESTEROV = _INNER | {"bits", "outer_learning_rate", "outer_momentum"}
_SPARSE = frozenset({"top_k", "error_decay"})
_WHOLE_BITS = (32, 8, 4)
# Decay scales with the learning rate, and at this one it would outweigh the gradient.
_SGD = {"learning_rate": 0.1, "weight_decay": 0.0}


@dataclass(frozen=True)
class Method:
    keys: frozenset[str]
    """Those of `[training]` that it reads and some other method does not."""
    defaults: Mapping[str, Any] = field(default_factory=dict)
    bits: tuple[int, ...] = (32,)
    tasks: Callable[[int, int], int] = lambda steps, fragments: 1
    """Of one lane in one round."""


_OUTER = {"outer_learning_rate": 0.7, "outer_momentum": 0.9}

METHODS = {
    "ddp": Method(_INNER, tasks=lambda steps, _: steps),
    "fedavg": Method(_INNER | {"bits"}, bits=_WHOLE_BITS),
    "lofi": Method(_INNER | {"bits"}, {"lanes": 1}, _WHOLE_BITS),
    "diloco": Method(_NESTEROV, _OUTER, _WHOLE_BITS),
    "streaming-diloco": Method(
        _NESTEROV | {"fragments", "mixing"},
        _OUTER | {"bits": 4, "steps": 40},
        _WHOLE_BITS,
        lambda _, fragments: fragments,
    ),
    "async-diloco": Method(_NESTEROV | {"speeds", "grace_seconds"}, _OUTER, _WHOLE_BITS),
    "powersgd": Method(_INNER | {"rank"}, tasks=lambda steps, _: 2 * steps),
    "demo": Method(_SPARSE | {"bits"}, {"top_k": 32, "error_decay": 0.999}, (32, 1), lambda steps, _: steps),
    "sparseloco": Method(
        _INNER | _SPARSE | {"bits", "outer_learning_rate"}, {"bits": 2, "top_k": 512, "optimiser": "muon"}, (2,)
    ),
}
OWN_KEYS = {key for method in METHODS.values() for key in method.keys}


def defaults_for(method: str, given: Mapping[str, Any]) -> dict[str, Any]:
    defaults = dict(METHODS[method].defaults)
    if given.get("optimiser") == "sgd":
        defaults |= _SGD
    if "fragments" in METHODS[method].keys and given.get("steps") in (1, 2, 3):
        defaults["fragments"] = 2
    return defaults
