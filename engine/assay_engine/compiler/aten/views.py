"""Operators that make, move or convert elements, and compute nothing."""

import math
from collections.abc import Sequence
from typing import Any

from assay_engine.compiler import maths
from assay_engine.compiler.aten.rules import OperatorCall, coordinates, flag, padded, require, rule, spread
from assay_engine.compiler.graph import Operable, Value, concatenate
from assay_engine.tensor import DType


@rule("alias", "clone", "detach", "lift_fresh", "lift_fresh_copy", "_unsafe_view", "squeeze", "unsqueeze")
def _same_elements(call: OperatorCall, x: Value, *_: Any, **__: Any) -> Value:
    return x


@rule("view")
def _view(call: OperatorCall, x: Value, *_: Any, **__: Any) -> Value:
    """torch gives this name to a change of shape, and to reading the same bits as another type."""
    if call.dtype is x.dtype:
        return x
    require(call.dtype.bits == x.dtype.bits, "between types of different sizes")
    return x.bitcast()


@rule("_to_copy")
def _convert(call: OperatorCall, x: Value, **_: Any) -> Value:
    if call.is_boolean:
        return flag(x)
    if x.dtype is DType.F32 and call.dtype is not DType.F32:
        # torch truncates where the primitive rounds.
        nearest = x.to(call.dtype)
        overshot = (maths.absolute(x) < maths.absolute(nearest.to(DType.F32))).to(call.dtype)
        return (x < 0.0).where(nearest + overshot, nearest - overshot)
    return x


@rule("copy", "fill")
def _copy(call: OperatorCall, _like: Value, source: Operable, non_blocking: bool = False) -> Value:
    converted = _convert(call, source) if isinstance(source, Value) else _full(call, None, source)
    return converted.expand(call.shape)


@rule("permute")
def _permute(call: OperatorCall, x: Value, axes: Sequence[int]) -> Value:
    return x.permute(axes)


@rule("t", "transpose")
def _transpose(call: OperatorCall, x: Value, first: int = 0, second: int = -1) -> Value:
    return x.swap(first, second) if x.rank else x


@rule("expand")
def _expand(call: OperatorCall, x: Value, *_: Any, **__: Any) -> Value:
    return x.expand(call.shape)


@rule("repeat")
def _repeat(call: OperatorCall, x: Value, counts: Sequence[int]) -> Value:
    x = x.reshape((1,) * (len(counts) - x.rank) + x.shape)
    for axis, count in enumerate(counts):
        tiles = x.unsqueeze(axis).expand((*x.shape[:axis], count, *x.shape[axis:]))
        x = tiles.reshape((*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :]))
    return x


@rule("flip")
def _flip(call: OperatorCall, x: Value, dims: Sequence[int]) -> Value:
    for dim in dims if x.rank else ():
        x = x.gather(dim, (x.shape[dim] - 1 - coordinates(x, dim)).expand(x.shape))
    return x


@rule("slice")
def _slice(
    call: OperatorCall, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return x.slice(dim, *slice(start, end, step).indices(x.shape[dim]))


@rule("select")
def _select(call: OperatorCall, x: Value, dim: int, index: int) -> Value:
    return x.at(dim, index % x.shape[dim])


@rule("cat")
def _cat(call: OperatorCall, parts: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([call.typed(part) for part in parts if math.prod(part.shape)], dim)


@rule("constant_pad_nd")
def _pad(call: OperatorCall, x: Value, margins: Sequence[int], value: float = 0) -> Value:
    for back, (before, after) in enumerate(zip(margins[::2], margins[1::2], strict=True), start=1):
        x = padded(x, -back, before, after, value)
    return x


@rule("slice_scatter")
def _slice_scatter(
    call: OperatorCall,
    x: Value,
    patch: Value,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Value:
    if patch.shape == x.shape or not math.prod(patch.shape):
        return patch if math.prod(patch.shape) else x
    first, last, _ = slice(start, end).indices(x.shape[dim])
    if step == 1:
        return x.update(dim, first, patch)
    places = coordinates(x, dim) - first
    is_patched = (places > -1) & (places < last - first) & (places / step * step).equals(places)
    wide = spread(patch, dim, step)
    return is_patched.where(padded(wide, dim, first, x.shape[dim] - first - wide.shape[dim]), x)


@rule("select_scatter")
def _select_scatter(call: OperatorCall, x: Value, patch: Value, dim: int, index: int) -> Value:
    return x.update(dim, index % x.shape[dim], patch.unsqueeze(dim))


@rule("full", "full_like")
def _full(call: OperatorCall, _like: Any, value: float, **_: Any) -> Value:
    return call.graph.full(bool(value) if call.is_boolean else value, call.dtype, call.shape)


@rule("zero", "zeros", "zeros_like", "new_zeros")
@rule("empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided")
def _zeros(call: OperatorCall, *_: Any, **__: Any) -> Value:
    return call.graph.full(0, call.dtype, call.shape)


@rule("scalar_tensor")
def _scalar(call: OperatorCall, value: float, **_: Any) -> Value:
    return call.typed(value)


@rule("eye")
def _eye(call: OperatorCall, *_: Any, **__: Any) -> Value:
    grid = call.graph.full(0, call.dtype, call.shape)
    return coordinates(grid, 0).equals(coordinates(grid, 1))


@rule("arange")
def _arange(call: OperatorCall, start: float, end: float | None = None, step: float = 1, **_: Any) -> Value:
    counted = call.scaled(call.graph.iota(call.shape[0]), step)
    return counted + start if end is not None and start else counted
