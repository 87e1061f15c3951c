"""IEEE-754 single precision from integer operations, for devices that flush subnormals or round loosely.

Floats come and go as their bits. A finite one is worked on as `significand * 2^exponent`, both in i64.
"""

import torch
from torch import Tensor

from assay_engine.tensor import CANONICAL_NAN

_INFINITY = 0x7F800000
_SIGN = -(1 << 31)
_LEAST_EXPONENT = -149


def magnitude(x: Tensor) -> Tensor:
    return x & 0x7FFFFFFF


def is_nan(x: Tensor) -> Tensor:
    return magnitude(x) > _INFINITY


def add(a: Tensor, b: Tensor) -> Tensor:
    swap = magnitude(a) < magnitude(b)
    large, small = torch.where(swap, b, a), torch.where(swap, a, b)
    (high, exponent), (low, low_exponent) = _unpack(large), _unpack(small)
    # With 30 spare bits, an addend that loses any is too small to reach the rounding of the sum.
    low = (low << 30) >> (exponent - low_exponent).clamp(max=62)
    opposed = (a ^ b) < 0
    total = (high << 30) + torch.where(opposed, -low, low)
    result = _signed(_round(total, exponent - 30), torch.where(total == 0, a & b, large))
    result = torch.where(magnitude(large) >= _INFINITY, large, result)
    return result.masked_fill(opposed & (magnitude(small) == _INFINITY), CANONICAL_NAN)


def subtract(a: Tensor, b: Tensor) -> Tensor:
    return add(a, b ^ _SIGN)


def multiply(a: Tensor, b: Tensor) -> Tensor:
    (x, x_exponent), (y, y_exponent) = _unpack(a), _unpack(b)
    infinite = (magnitude(a) == _INFINITY) | (magnitude(b) == _INFINITY)
    result = _signed(_round(x * y, x_exponent + y_exponent).masked_fill(infinite, _INFINITY), a ^ b)
    return result.masked_fill(is_nan(a) | is_nan(b) | (infinite & (x * y == 0)), CANONICAL_NAN)


def divide(a: Tensor, b: Tensor) -> Tensor:
    (x, x_exponent), (y, y_exponent) = _normalised(a), _normalised(b)
    dividend, divisor = x << 30, y.clamp(min=1)
    quotient = torch.div(dividend, divisor, rounding_mode="trunc")
    result = _round(quotient | (quotient * divisor != dividend), x_exponent - y_exponent - 30)
    infinite, vanishing = (magnitude(a) == _INFINITY) | (y == 0), (magnitude(b) == _INFINITY) | (x == 0)
    result = _signed(result.masked_fill(infinite, _INFINITY).masked_fill(vanishing, 0), a ^ b)
    return result.masked_fill(is_nan(a) | is_nan(b) | (infinite & vanishing), CANONICAL_NAN)


def square_root(a: Tensor) -> Tensor:
    """The device's own root is only a first guess, of which 16 good bits are enough."""
    x, exponent = _normalised(a)
    shift = 25 + (~exponent & 1)
    square = x.clamp(min=1 << 23) << shift
    root = square.float().sqrt().long()
    # Newton's step lands on the whole root or one above it.
    root = (root + torch.div(square, root, rounding_mode="trunc")) >> 1
    root = root - (root * root > square).long()
    # The root has 25 bits and is never a tie, so its last bit decides the rounding.
    result = ((((exponent - shift) >> 1) + 1 - _LEAST_EXPONENT) << 23) + ((root + 1) >> 1)
    result = torch.where((x == 0) | (a == _INFINITY), a, result.int())
    return result.masked_fill(is_nan(a) | ((a < 0) & (x != 0)), CANONICAL_NAN)


def less(a: Tensor, b: Tensor) -> Tensor:
    return (_rank(a) < _rank(b)) & ~is_nan(a) & ~is_nan(b)


def equal(a: Tensor, b: Tensor) -> Tensor:
    return (_rank(a) == _rank(b)) & ~is_nan(a)


def from_integer(n: Tensor) -> Tensor:
    n = n.long()
    # A large value gives up eight bits, keeping whether any was set, so that the least one can be negated.
    shift = ((n >= 1 << 40) | (n <= -(1 << 40))).long() * 8
    kept = n >> shift
    kept = kept | ((kept << shift) != n)
    return _signed(_round(kept.abs(), shift), (n >> 32).int())


def to_integer(a: Tensor, dtype: torch.dtype) -> Tensor:
    limits = torch.iinfo(dtype)
    x, exponent = _unpack(a)
    # From 2^63 up, this is only ever replaced.
    whole = _shift_to_nearest(x << exponent.clamp(0, 39), (-exponent).clamp(0, 62))
    beyond = (exponent > 39) | (whole > limits.max)
    result = torch.where(a < 0, -whole, whole).masked_fill(beyond, limits.max).masked_fill(beyond & (a < 0), limits.min)
    return result.masked_fill(is_nan(a), 0).to(dtype)


def _rank(x: Tensor) -> Tensor:
    """Integers in the order of the floats, with one for both zeros."""
    return torch.where(x < 0, -magnitude(x), x)


def _signed(size: Tensor, sign_of: Tensor) -> Tensor:
    return size | (sign_of & _SIGN)


def _unpack(x: Tensor) -> tuple[Tensor, Tensor]:
    bits = magnitude(x).long()
    steps = ((bits >> 23) - 1).clamp(min=0)
    return bits - (steps << 23), steps + _LEAST_EXPONENT


def _normalised(x: Tensor) -> tuple[Tensor, Tensor]:
    """As `_unpack`, with 24 bits in the significand of a subnormal too."""
    significand, exponent = _unpack(x)
    shift = 24 - _bit_length(significand)
    return significand << shift, exponent - shift


def _bit_length(n: Tensor) -> Tensor:
    # However a conversion rounds, its exponent is right or one too high.
    guess = ((n.float().view(torch.int32) >> 23).long() - 127).clamp(min=0)
    return guess + ((n >> guess) != 0)


def _shift_to_nearest(n: Tensor, shift: Tensor) -> Tensor:
    kept = n >> shift
    twice_lost = (n - (kept << shift)) << 1
    return kept + (twice_lost + (kept & 1) > (torch.ones_like(shift) << shift))


def _round(significand: Tensor, exponent: Tensor) -> Tensor:
    """The bits of the float nearest to `significand * 2^exponent`, for a significand from 0 to 2^60."""
    last_place = (exponent + _bit_length(significand) - 24).clamp(min=_LEAST_EXPONENT)
    shift = last_place - exponent
    kept = _shift_to_nearest(significand << (-shift).clamp(0, 24), shift.clamp(0, 62))
    # The leading bit, and a carry out of it, add themselves to the exponent's field.
    bits = ((last_place - _LEAST_EXPONENT) << 23) + kept
    return bits.clamp(max=_INFINITY).masked_fill(significand == 0, 0).int()
