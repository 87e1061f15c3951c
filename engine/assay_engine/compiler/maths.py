"""Elementary functions as fixed sequences of exact primitives: good to a few units in the last place."""

import math
from collections.abc import Sequence

from assay_engine.compiler.graph import Value
from assay_engine.tensor import DType

# The high parts have few bits, so their products with small integers are exact.
_LN2 = (0.693359375, math.log(2) - 0.693359375)
_HALF_PI = (1.5703125, 0.0004837512969970703, math.pi / 2 - 1.5703125 - 0.0004837512969970703)

_MANTISSA_BITS, _BIAS = 23, 127
ABS_MASK = 0x7FFFFFFF


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """By Horner's rule, from the constant term up."""
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result * x + coefficient
    return result


def absolute(x: Value) -> Value:
    return (x.bitcast() & ABS_MASK).bitcast() if x.dtype is DType.F32 else (x < 0).where(-x, x)


def exp(x: Value) -> Value:
    """Results under 2^-124 are zero, which keeps slow subnormals out of every softmax."""
    bounded = x.at_least(-86.0).at_most(89.0)
    n = (bounded * math.log2(math.e)).to(DType.I32)
    whole = n.to(DType.F32)
    rest = bounded - whole * _LN2[0] - whole * _LN2[1]
    # Twice the series times 2^(n-1), as 2^128 has no f32.
    doubled = _polynomial(rest, [2 / math.factorial(k) for k in range(7)])
    return (x < -86.0).where(0.0, doubled * ((n + (_BIAS - 1)) << _MANTISSA_BITS).bitcast())


def log(x: Value) -> Value:
    is_subnormal = x < 2.0**-126
    bits = is_subnormal.where(x * 2.0**24, x).bitcast()
    # Splits x into 2^n · m with m in [√½, √2).
    n = (bits - 0x3F3504F3) >> _MANTISSA_BITS
    m = (bits - (n << _MANTISSA_BITS)).bitcast()
    whole = is_subnormal.where(n - 24, n).to(DType.F32)
    s = (m - 1.0) / (m + 1.0)
    result = s * _polynomial(s * s, [2 / k for k in (1, 3, 5, 7, 9)]) + whole * _LN2[1] + whole * _LN2[0]
    special = x.equals(0.0).where(-math.inf, (x > 0.0).where(x, math.nan))
    return ((x > 0.0) & (x < math.inf)).where(result, special)


def sigmoid(x: Value) -> Value:
    return 1.0 / (exp(-x) + 1.0)


def tanh(x: Value) -> Value:
    near_zero = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return (absolute(x) < 0.25).where(near_zero, 1.0 - 2.0 / (exp(x * 2.0) + 1.0))


def erf(x: Value) -> Value:
    """Abramowitz and Stegun 7.1.26: the error is absolute, under 1e-6."""
    t = 1.0 / (absolute(x) * 0.3275911 + 1.0)
    tail = _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * t * exp(-x * x)
    return (x < 0.0).where(tail - 1.0, 1.0 - tail)


def _sine(x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns · π/2). The absolute error grows past |x| of about 10^5."""
    n = (x * (2 / math.pi)).to(DType.I32)
    whole = n.to(DType.F32)
    rest = x - whole * _HALF_PI[0] - whole * _HALF_PI[1] - whole * _HALF_PI[2]
    # Turns an infinity into NaN, and changes nothing else.
    rest = rest + x * 0.0
    sine = rest * _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)])
    cosine = _polynomial(rest * rest, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    quadrant = n + quarter_turns
    result = (quadrant & 1).equals(0).where(sine, cosine)
    return (quadrant & 2).equals(0).where(result, -result)


def sin(x: Value) -> Value:
    return _sine(x, 0)


def cos(x: Value) -> Value:
    return _sine(x, 1)


def power(x: Value, exponent: float) -> Value:
    if exponent < 0:
        return 1.0 / power(x, -exponent)
    if exponent == 0.5:
        return x.sqrt()
    if exponent != int(exponent):
        return exp(log(x) * exponent)
    if exponent < 2:
        return x if exponent else x.graph.full(1, x.dtype, x.shape)
    half = power(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half
