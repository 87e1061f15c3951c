"""Sums, extremes, norms and matrix products."""

import math
from collections.abc import Sequence
from typing import Any

from assay_engine.compiler import reductions
from assay_engine.compiler.aten.rules import OperatorCall, coordinates, flag, padded, require, rule
from assay_engine.compiler.graph import Value, concatenate
from assay_engine.compiler.matmul import matmul
from assay_engine.tensor import DType, Shape

MAX_RANKED = 64

Axes = Sequence[int] | int | None


def _axes(x: Value, dim: Axes) -> Sequence[int]:
    return [dim] if isinstance(dim, int) else dim or range(x.rank)


def _reversed_order(x: Value) -> Value:
    return -x if x.dtype is DType.F32 else x ^ -1


@rule("sum")
def _sum(call: OperatorCall, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    return reductions.total(call.typed(x), _axes(x, dim))


@rule("mean")
def _mean(call: OperatorCall, x: Value, dim: Axes = None, keepdim: bool = False, **_: Any) -> Value:
    return reductions.mean(call.typed(x), _axes(x, dim))


@rule("var_mean")
def _var_mean(call: OperatorCall, x: Value, dim: Axes = None, correction: float | None = None, **_: Any) -> list[Value]:
    mean = reductions.mean(x, _axes(x, dim))
    squares = reductions.total((x - mean) * (x - mean), _axes(x, dim))
    count = math.prod(x.shape) // math.prod(mean.shape)
    return [squares / max(count - (1 if correction is None else correction), 0), mean]


@rule("var")
def _var(call: OperatorCall, x: Value, dim: Axes = None, **options: Any) -> Value:
    return _var_mean(call, x, dim, **options)[0]


@rule("amax")
def _amax(call: OperatorCall, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return reductions.maximum(x, _axes(x, dim))


@rule("amin")
def _amin(call: OperatorCall, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return _reversed_order(reductions.maximum(_reversed_order(x), _axes(x, dim)))


@rule("any")
def _any(call: OperatorCall, x: Value, dim: Axes = None, keepdim: bool = False) -> Value:
    return reductions.maximum(flag(x), _axes(x, dim))


def first_greatest(x: Value, axis: int, allowed: Value | None = None) -> Value:
    """Where the greatest of the allowed elements is, keeping the axis. The lowest index wins a tie."""
    least = -math.inf if x.dtype is DType.F32 else -(1 << (x.dtype.bits - 1))
    greatest = reductions.maximum(allowed.where(x, least) if allowed else x, [axis])
    is_greatest = x.equals(greatest) | (x.equals(x) ^ 1)
    places = (is_greatest & allowed if allowed else is_greatest).where(-coordinates(x, axis), -x.shape[axis])
    return -reductions.maximum(places.expand(x.shape), [axis])


@rule("topk")
def _topk(
    call: OperatorCall, x: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> list[Value]:
    require(k <= MAX_RANKED, f"to rank more than {MAX_RANKED} elements")
    x = x if x.rank else x.reshape((1,))
    keys = x if largest else _reversed_order(x)
    picks, allowed = [first_greatest(keys, dim)], x.graph.full(1, DType.I8)
    while len(picks) < k:
        allowed = allowed & (coordinates(x, dim).equals(picks[-1]) ^ 1)
        picks.append(first_greatest(keys, dim, allowed))
    indices = concatenate(picks, dim)
    return [x.gather(dim, indices), indices]


@rule("sort")
def _sort(call: OperatorCall, x: Value, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    return _topk(call, x, x.shape[dim] if x.rank else 1, dim, descending)


@rule("max")
def _max(call: OperatorCall, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return _amax(call, x) if dim is None else _topk(call, x, 1, dim)


@rule("min")
def _min(call: OperatorCall, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return _amin(call, x) if dim is None else _topk(call, x, 1, dim, largest=False)


@rule("argmax")
def _argmax(call: OperatorCall, x: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    return first_greatest(x.reshape((math.prod(x.shape),)) if dim is None or not x.rank else x, dim or 0)


@rule("argmin")
def _argmin(call: OperatorCall, x: Value, dim: int | None = None, keepdim: bool = False) -> Any:
    return _argmax(call, _reversed_order(x), dim)


@rule("cumsum")
def _cumsum(call: OperatorCall, x: Value, dim: int, **_: Any) -> Value:
    """Each pass doubles the span that an element has summed."""
    x, span = call.typed(x), 1
    while x.rank and span < x.shape[dim]:
        x, span = x + padded(x, dim, span, -span), 2 * span
    return x


@rule("_softmax")
def _softmax(call: OperatorCall, x: Value, dim: int, _half_to_float: bool) -> Value:
    return reductions.softmax(x, dim)


@rule("_log_softmax")
def _log_softmax(call: OperatorCall, x: Value, dim: int, _half_to_float: bool) -> Value:
    return reductions.log_softmax(x, dim)


@rule("native_layer_norm")
def _layer_norm(
    call: OperatorCall, x: Value, shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    axes = range(-len(shape), 0)
    mean = reductions.mean(x, axes)
    centred = x - mean
    inverse_deviation = 1.0 / (reductions.mean(centred * centred, axes) + eps).sqrt()
    result = centred * inverse_deviation
    result = result * weight if weight else result
    return [result + bias if bias else result, mean, inverse_deviation]


@rule("native_group_norm")
def _group_norm(
    call: OperatorCall, x: Value, weight: Value | None, bias: Value | None, *settings: Any
) -> list[Value | None]:
    batch, channels, area, groups, eps = settings
    rows = x.reshape((batch, groups, channels // groups * area))
    normal, mean, inverse_deviation = _layer_norm(call, rows, rows.shape[-1:], None, None, eps)
    result = normal.reshape((batch, channels, area))
    result = result * weight.unsqueeze(-1) if weight else result
    return [result + bias.unsqueeze(-1) if bias else result, mean, inverse_deviation]


@rule("mm", "bmm")
def _matmul(call: OperatorCall, a: Value, b: Value) -> Value:
    require(call.dtype is DType.F32, "on integers")
    # With nothing to sum, one multiplication is exact. Rotary angles are such a product, and need every bit.
    return a * b if a.shape[-1] == 1 else matmul(a, b, call.precision)


@rule("addmm", "baddbmm")
def _addmm(call: OperatorCall, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    product = call.scaled(_matmul(call, a, b), alpha)
    return product + call.scaled(bias, beta) if beta else product
