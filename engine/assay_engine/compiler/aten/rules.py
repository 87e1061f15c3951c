"""The table of rules. A rule takes its operator's own arguments, and serves every overload of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from assay_engine.compiler.graph import Graph, Operable, Value
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.random_numbers import Noise
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import DType, Shape


@dataclass(frozen=True)
class OperatorCall:
    """What tracing knows about one use of an operator. The caller reshapes and converts a rule's results."""

    graph: Graph
    precision: Precision
    noise: Noise | None
    shape: Shape
    """Of the first result, like the two fields below."""
    dtype: DType
    is_boolean: bool

    def typed(self, x: Operable, dtype: DType | None = None) -> Value:
        dtype = self.dtype if dtype is None else dtype
        return x.to(dtype) if isinstance(x, Value) else self.graph.full(x, dtype)

    def comparable(self, a: Value, b: Operable) -> tuple[Value, Value]:
        other = b.dtype if isinstance(b, Value) else DType.F32 if isinstance(b, float) else DType.I64
        dtype = DType.F32 if DType.F32 in (a.dtype, other) else max(a.dtype, other)
        return a.to(dtype), self.typed(b, dtype)

    def scaled(self, x: Operable, factor: float) -> Value:
        return self.typed(x) if factor == 1 else self.typed(x) * factor


Rule = Callable[..., Value | Sequence[Value | None]]

R = TypeVar("R", bound=Rule)

RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[R], R]:
    def register(function: R) -> R:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def require(condition: bool, form: str) -> None:
    """`form` ends a sentence that starts with the operator's name."""
    if not condition:
        raise UnsupportedModelError(form)


def flag(x: Value) -> Value:
    return x.equals(0) ^ 1


def coordinates(x: Value, axis: int, dtype: DType = DType.I32) -> Value:
    """The position along one of x's axes, in a shape that broadcasts with x."""
    return x.graph.iota(x.shape[axis], dtype).reshape((x.shape[axis],) + (1,) * (x.rank - 1 - axis % x.rank))


def padded(x: Value, axis: int, before: int, after: int, fill: float = 0) -> Value:
    """A negative margin crops."""
    shape = list(x.shape)
    shape[axis] += before + after
    x = x.slice(axis, max(-before, 0), x.shape[axis] - max(-after, 0))
    if x.shape[axis] == shape[axis]:
        return x
    base = x.graph.full(fill, x.dtype, tuple(shape))
    return base.update(axis, max(before, 0), x) if x.shape[axis] else base


def spread(x: Value, axis: int, step: int) -> Value:
    """Puts `step - 1` zeros after each element along an axis."""
    axis %= x.rank
    if step == 1:
        return x
    wide = padded(x.unsqueeze(axis + 1), axis + 1, 0, step - 1)
    return wide.reshape((*x.shape[:axis], x.shape[axis] * step, *x.shape[axis + 1 :]))
