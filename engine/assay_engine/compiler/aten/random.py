"""Operators that draw random numbers."""

from typing import Any

from assay_engine.compiler.aten.rules import OperatorCall, require, rule
from assay_engine.compiler.graph import Operable, Value
from assay_engine.compiler.random_numbers import Noise


def _noise(call: OperatorCall, generator: object = None) -> Noise:
    require(call.noise is not None, "outside training")
    require(generator is None, "with a generator of its own")
    assert call.noise
    return call.noise


@rule("rand", "rand_like")
def _rand(call: OperatorCall, _like: Any, generator: object = None, **_: Any) -> Value:
    return _noise(call, generator).uniform(call.shape)


@rule("bernoulli")
def _bernoulli(call: OperatorCall, x: Value, p: "Operable | None" = None, generator: object = None) -> Value:
    chance, noise = x if p is None else p, _noise(call, generator)
    return noise.uniform(call.shape) < chance if isinstance(chance, Value) else noise.events(call.shape, chance)


@rule("native_dropout")
def _dropout(call: OperatorCall, x: Value, p: float, train: bool | None) -> list[Value]:
    if train is False or not p:
        return [x, call.graph.full(1, call.dtype, call.shape)]
    kept = _noise(call).events(call.shape, 1 - p)
    return [kept.where(x * (1 / (1 - p) if p < 1 else 0), 0.0), kept]


@rule("native_dropout_backward")
def _dropout_backward(call: OperatorCall, gradient: Value, kept: Value, scale: float) -> Value:
    return kept.where(gradient * scale, 0.0)
