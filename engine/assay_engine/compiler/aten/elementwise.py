"""Operators that compute each element on its own."""

import math
import operator
from collections.abc import Callable

from assay_engine.compiler import maths
from assay_engine.compiler.aten.rules import RULES, OperatorCall, Rule, flag, require, rule
from assay_engine.compiler.graph import Operable, Value
from assay_engine.tensor import DType


def _round(x: Value) -> Value:
    """Ties go to even. A float of 2^23 or more is whole already."""
    if x.dtype is not DType.F32:
        return x
    return (maths.absolute(x) < 2.0**23).where(x.to(DType.I32).to(DType.F32), x)


def _floor(x: Value) -> Value:
    return (_round(x) > x).where(_round(x) - 1, _round(x))


def _trunc(x: Value) -> Value:
    return (x < 0).where(-_floor(-x), _floor(x))


def _floor_divide(a: Value, b: Value) -> Value:
    if a.dtype is DType.F32:
        return _floor(a / b)
    quotient = a / b
    return (((a ^ b) < 0) & flag(a - quotient * b)).where(quotient - 1, quotient)


def _log1p(x: Value) -> Value:
    """Corrects for the bits of x that the sum has lost."""
    whole = x + 1.0
    correction = (whole < math.inf).where(x / (whole - 1.0), 1.0)
    return whole.equals(1.0).where(x, maths.log(whole) * correction)


def _expm1(x: Value) -> Value:
    half = maths.tanh(x * 0.5)
    return (maths.absolute(x) < 0.5).where(half * 2.0 / (1.0 - half), maths.exp(x) - 1.0)


def _register() -> None:
    def arithmetic(function: Callable[..., Value]) -> Rule:
        return lambda call, *operands: function(*map(call.typed, operands))

    def comparison(function: Callable[[Value, Value], Value]) -> Rule:
        return lambda call, a, b: function(*call.comparable(a, b))

    def logic(function: Callable[..., Value]) -> Rule:
        return lambda call, *operands: function(*map(flag, operands))

    functions: dict[str, Callable[..., Value]] = {
        **{name: getattr(maths, name) for name in ("exp", "log", "sigmoid", "tanh", "erf", "sin", "cos")},
        "abs": maths.absolute,
        "neg": operator.neg,
        "mul": operator.mul,
        "sqrt": Value.sqrt,
        "rsqrt": lambda x: 1.0 / x.sqrt(),
        "reciprocal": lambda x: 1.0 / x,
        "log1p": _log1p,
        "expm1": _expm1,
        "round": _round,
        "floor": _floor,
        "ceil": lambda x: -_floor(-x),
        "trunc": _trunc,
        "sign": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
        "floor_divide": _floor_divide,
        "remainder": lambda a, b: a - _floor_divide(a, b) * b,
        "fmod": lambda a, b: a - _trunc(a / b) * b,
        "relu": lambda x: x.at_least(0),
        "maximum": lambda a, b: b.equals(b).where(a.at_least(b), b),
        "minimum": lambda a, b: b.equals(b).where(a.at_most(b), b),
        "bitwise_and": operator.and_,
        "bitwise_or": operator.or_,
        "bitwise_xor": operator.xor,
    }
    comparisons: dict[str, Callable[[Value, Value], Value]] = {
        "gt": operator.gt,
        "eq": Value.equals,
        "ne": lambda a, b: a.equals(b) ^ 1,
        "le": lambda a, b: (a < b) | a.equals(b),
        "ge": lambda a, b: (a > b) | a.equals(b),
    }
    RULES.update({name: arithmetic(function) for name, function in functions.items()})
    RULES.update({name: comparison(function) for name, function in comparisons.items()})
    RULES.update(logical_and=logic(operator.and_), logical_or=logic(operator.or_), logical_not=logic(lambda x: x ^ 1))


_register()


@rule("lt")
def _less(call: OperatorCall, a: Value, b: Operable) -> Value:
    # A model may branch on a random event of chance zero, as those with LayerDrop turned off do.
    if call.noise and call.noise.drew(a) and not isinstance(b, Value) and b <= 0:
        return call.graph.full(0, DType.I8, call.shape)
    left, right = call.comparable(a, b)
    return left < right


@rule("add")
def _add(call: OperatorCall, a: Operable, b: Operable, alpha: float = 1) -> Value:
    result = call.typed(a) + call.scaled(b, alpha)
    return flag(result) if call.is_boolean else result


@rule("sub")
def _sub(call: OperatorCall, a: Operable, b: Operable, alpha: float = 1) -> Value:
    return call.typed(a) - call.scaled(b, alpha)


@rule("div")
def _div(call: OperatorCall, a: Operable, b: Operable, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "floor":
        return _floor_divide(call.typed(a), call.typed(b))
    quotient = call.typed(a) / call.typed(b)
    return _trunc(quotient) if rounding_mode else quotient


@rule("pow")
def _pow(call: OperatorCall, x: Operable, exponent: Operable) -> Value:
    if not isinstance(exponent, Value):
        return maths.power(call.typed(x), exponent)
    base, power = call.typed(x, DType.F32), exponent.to(DType.F32)
    size = power.equals(0.0).where(1.0, maths.exp(maths.log(maths.absolute(base)) * power))
    is_whole, is_even = _round(power).equals(power), (_round(power * 0.5) * 2.0).equals(power)
    require(call.dtype is DType.F32, "with a tensor as the exponent of an integer")
    return (base < 0.0).where(is_whole.where(is_even.where(size, -size), math.nan), size)


@rule("bitwise_not")
def _not(call: OperatorCall, x: Value) -> Value:
    return x ^ (1 if call.is_boolean else -1)


@rule("where")
def _where(call: OperatorCall, condition: Value, chosen: Value, otherwise: Value) -> Value:
    return condition.where(call.typed(chosen), call.typed(otherwise))


@rule("masked_fill")
def _masked_fill(call: OperatorCall, x: Value, mask: Value, value: Operable) -> Value:
    return mask.where(call.typed(value), x)


@rule("clamp")
def _clamp(call: OperatorCall, x: Value, min: "Operable | None" = None, max: "Operable | None" = None) -> Value:
    x = call.typed(x) if min is None else call.typed(x).at_least(call.typed(min))
    return x if max is None else x.at_most(call.typed(max))
