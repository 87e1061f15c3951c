"""How each core ATen operator is written in primitives. Rules take the operator's own arguments."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from assay_engine.compiler import maths, reductions
from assay_engine.compiler.graph import Graph, Operable, Value, concatenate
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import DType, Shape


@dataclass(frozen=True)
class Call:
    """What tracing knows about one use of an operator. The caller reshapes and converts a rule's result."""

    graph: Graph
    precision: Precision
    shape: Shape
    dtype: DType
    is_boolean: bool

    def typed(self, x: Operable, dtype: DType | None = None) -> Value:
        dtype = self.dtype if dtype is None else dtype
        return x.to(dtype) if isinstance(x, Value) else self.graph.full(x, dtype)

    def comparable(self, a: Value, b: Operable) -> tuple[Value, Value]:
        other = b.dtype if isinstance(b, Value) else DType.F32 if isinstance(b, float) else DType.I64
        dtype = DType.F32 if DType.F32 in (a.dtype, other) else max(a.dtype, other)
        return a.to(dtype), self.typed(b, dtype)


Rule = Callable[..., Value | Sequence[Value]]

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def _require(condition: bool, form: str) -> None:
    if not condition:
        raise UnsupportedModelError(form)


def _flag(x: Value) -> Value:
    return x.equals(0) ^ 1


# Views and constants


@rule("alias", "clone", "detach", "lift_fresh_copy", "_unsafe_view", "squeeze", "unsqueeze")
def _same_elements(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x


@rule("view")
def _view(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    """torch gives this name to a change of shape, and to reading the same bits as another type."""
    if call.dtype is x.dtype:
        return x
    _require(call.dtype.bits == x.dtype.bits, "between types of different sizes")
    return x.bitcast()


@rule("_to_copy")
def _convert(call: Call, x: Value, **_: Any) -> Value:
    if call.is_boolean:
        return _flag(x)
    if x.dtype is DType.F32 and call.dtype is not DType.F32:
        # torch truncates where the primitive rounds.
        nearest = x.to(call.dtype)
        overshot = (maths.absolute(x) < maths.absolute(nearest.to(DType.F32))).to(call.dtype)
        return (x < 0.0).where(nearest + overshot, nearest - overshot)
    return x


@rule("permute")
def _permute(call: Call, x: Value, axes: Sequence[int]) -> Value:
    return x.permute(axes)


@rule("expand")
def _expand(call: Call, x: Value, *_: Any, **__: Any) -> Value:
    return x.expand(call.shape)


@rule("slice")
def _slice(
    call: Call, x: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    return x.slice(dim, *slice(start, end, step).indices(x.shape[dim]))


@rule("select")
def _select(call: Call, x: Value, dim: int, index: int) -> Value:
    return x.at(dim, index % x.shape[dim])


@rule("split_with_sizes")
def _split(call: Call, x: Value, sizes: Sequence[int], dim: int = 0) -> list[Value]:
    return [x.slice(dim, sum(sizes[:each]), sum(sizes[: each + 1])) for each in range(len(sizes))]


@rule("cat")
def _cat(call: Call, parts: Sequence[Value], dim: int = 0) -> Value:
    return concatenate([call.typed(part) for part in parts if math.prod(part.shape)], dim)


@rule("slice_scatter")
def _slice_scatter(
    call: Call, x: Value, patch: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    _require(step == 1, "with a step")
    return x.update(dim, slice(start, end).indices(x.shape[dim])[0], patch) if math.prod(patch.shape) else x


@rule("select_scatter")
def _select_scatter(call: Call, x: Value, patch: Value, dim: int, index: int) -> Value:
    return x.update(dim, index % x.shape[dim], patch.unsqueeze(dim))


@rule("full", "full_like")
def _full(call: Call, _like: Any, value: float, **_: Any) -> Value:
    return call.graph.full(value, call.dtype, call.shape)


@rule("scalar_tensor")
def _scalar(call: Call, value: float, **_: Any) -> Value:
    return call.typed(value)


@rule("arange")
def _arange(call: Call, start: float, _end: float, step: float = 1, **_: Any) -> Value:
    return call.typed(call.graph.iota(call.shape[0])) * step + start


# Elementwise


def _register_elementwise() -> None:
    def arithmetic(function: Callable[..., Value]) -> Rule:
        return lambda call, *operands: function(*map(call.typed, operands))

    def comparison(function: Callable[[Value, Value], Value]) -> Rule:
        return lambda call, a, b: function(*call.comparable(a, b))

    def logic(function: Callable[..., Value]) -> Rule:
        return lambda call, *operands: function(*map(_flag, operands))

    functions: dict[str, Callable[..., Value]] = {
        **{name: getattr(maths, name) for name in ("exp", "log", "sigmoid", "tanh", "erf", "sin", "cos")},
        "abs": maths.absolute,
        "neg": operator.neg,
        "mul": operator.mul,
        "sqrt": Value.sqrt,
        "rsqrt": lambda x: 1.0 / x.sqrt(),
        "reciprocal": lambda x: 1.0 / x,
        "relu": lambda x: x.at_least(0),
        "maximum": lambda a, b: b.equals(b).where(a.at_least(b), b),
        "minimum": lambda a, b: b.equals(b).where(a.at_most(b), b),
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
    }
    comparisons: dict[str, Callable[[Value, Value], Value]] = {
        "lt": operator.lt,
        "gt": operator.gt,
        "eq": Value.equals,
        "ne": lambda a, b: a.equals(b) ^ 1,
        "le": lambda a, b: (a < b) | a.equals(b),
        "ge": lambda a, b: (a > b) | a.equals(b),
    }
    RULES.update({name: arithmetic(function) for name, function in functions.items()})
    RULES.update({name: comparison(function) for name, function in comparisons.items()})
    RULES.update(logical_and=logic(operator.and_), logical_or=logic(operator.or_), logical_not=logic(lambda x: x ^ 1))


_register_elementwise()


def _scaled(call: Call, x: Operable, factor: float) -> Value:
    return call.typed(x) if factor == 1 else call.typed(x) * factor


@rule("add")
def _add(call: Call, a: Operable, b: Operable, alpha: float = 1) -> Value:
    result = call.typed(a) + _scaled(call, b, alpha)
    return _flag(result) if call.is_boolean else result


@rule("sub")
def _sub(call: Call, a: Operable, b: Operable, alpha: float = 1) -> Value:
    return call.typed(a) - _scaled(call, b, alpha)


@rule("div")
def _div(call: Call, a: Operable, b: Operable, rounding_mode: str | None = None) -> Value:
    _require(rounding_mode is None, "with a rounding mode")
    return call.typed(a) / call.typed(b)


@rule("pow")
def _pow(call: Call, x: Operable, exponent: Operable) -> Value:
    if isinstance(exponent, Value):
        raise UnsupportedModelError("with a tensor as its exponent")
    return maths.power(call.typed(x), exponent)


@rule("bitwise_not")
def _not(call: Call, x: Value) -> Value:
    return x ^ (1 if call.is_boolean else -1)


@rule("where")
def _where(call: Call, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return condition.where(call.typed(chosen), call.typed(otherwise))


@rule("clamp")
def _clamp(call: Call, x: Value, min: "Operable | None" = None, max: "Operable | None" = None) -> Value:
    x = call.typed(x) if min is None else call.typed(x).at_least(call.typed(min))
    return x if max is None else x.at_most(call.typed(max))


# Reductions and products


@rule("sum")
def _sum(call: Call, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> Value:
    return reductions.total(call.typed(x), dim or range(x.rank))


@rule("mean")
def _mean(call: Call, x: Value, dim: Sequence[int] | None = None, keepdim: bool = False, **_: Any) -> Value:
    return reductions.mean(call.typed(x), dim or range(x.rank))


@rule("amax")
def _amax(call: Call, x: Value, dim: Sequence[int] = (), keepdim: bool = False) -> Value:
    return reductions.maximum(x, dim or range(x.rank))


@rule("_softmax")
def _softmax(call: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return reductions.softmax(x, dim)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Value, dim: int, _half_to_float: bool) -> Value:
    return reductions.log_softmax(x, dim)


@rule("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: Shape, weight: Value | None, bias: Value | None, eps: float
) -> list[Value]:
    axes = range(-len(shape), 0)
    mean = reductions.mean(x, axes)
    centred = x - mean
    inverse_deviation = 1.0 / (reductions.mean(centred * centred, axes) + eps).sqrt()
    result = centred * inverse_deviation
    result = result * weight if weight else result
    return [result + bias if bias else result, mean, inverse_deviation]


@rule("mm", "bmm")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return matmul(a, b, call.precision)


@rule("addmm")
def _addmm(call: Call, bias: Value, a: Value, b: Value, beta: float = 1, alpha: float = 1) -> Value:
    return _scaled(call, matmul(a, b, call.precision), alpha) + _scaled(call, bias, beta)


# Indexing


@rule("embedding")
def _embedding(call: Call, table: Value, indices: Value, *_: Any, **__: Any) -> Value:
    return table.take(indices)


@rule("gather")
def _gather(call: Call, x: Value, dim: int, indices: Value, **_: Any) -> Value:
    return x.gather(dim, indices)


@rule("scatter")
def _scatter(call: Call, x: Value, dim: int, indices: Value, value: Operable) -> Value:
    one_each = indices.shape == tuple(1 if axis == dim % x.rank else size for axis, size in enumerate(x.shape))
    _require(one_each, "with other than one index for each row")
    if isinstance(value, Value):
        # The source may be larger than the indices, and only its leading corner counts.
        value = value.strided(indices.shape, value.view.strides)
    along_dim = (x.shape[dim],) + (1,) * (x.rank - 1 - dim % x.rank)
    positions = call.graph.iota(x.shape[dim], indices.dtype).reshape(along_dim)
    return positions.equals(indices).where(call.typed(value), x)


@rule("index_put")
def _index_put(call: Call, x: Value, indices: Sequence[Value | None], rows: Value, accumulate: bool = False) -> Value:
    keys = indices[0]
    if not accumulate or len(indices) > 1 or keys is None or keys.dtype is DType.I8 or x.dtype is not DType.F32:
        raise UnsupportedModelError("other than to add rows of floats")
    count, width = math.prod(keys.shape), math.prod(x.shape[1:])
    matrix = rows.expand(keys.shape + x.shape[1:]).reshape((count, width))
    keys = (keys < 0).where(keys + x.shape[0], keys).reshape((count,))
    return x + reductions.add_rows(matrix, keys, x.shape[0]).reshape(x.shape)
