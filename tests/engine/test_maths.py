import math

import numpy as np
import pytest

from assay_engine.compiler import maths
from helpers.graph_runs import computed

INF, NAN = math.inf, math.nan
# Evenly spread over the bit patterns, so over every exponent, subnormals included.
POSITIVE = np.arange(1, 0x7F800000, 10_007, dtype=np.int32).view(np.float32)


def between(low, high):
    spread = np.concatenate([POSITIVE, -POSITIVE, np.linspace(low, high, 100_001, dtype=np.float32)])
    return spread[(spread >= low) & (spread <= high)]


def last_places(actual, exact):
    return np.abs(actual - exact) / np.spacing(np.abs(exact).astype(np.float32))


@pytest.mark.parametrize(
    ("function", "exact", "low", "high", "bound"),
    [
        (maths.exp, np.exp, -86, 88.72, 4),
        (maths.log, np.log, 1e-45, 3e38, 4),
        (maths.sigmoid, lambda x: 1 / (1 + np.exp(-x)), -86, 1e38, 6),
        (maths.tanh, np.tanh, -1e38, 1e38, 12),
        (lambda x: maths.power(x, 3), lambda x: x**3, -1e12, 1e12, 2),
        (lambda x: maths.power(x, -2), lambda x: x**-2, 1e-18, 1e18, 2),
        (lambda x: maths.power(x, -0.5), lambda x: x**-0.5, 1e-45, 3e38, 2),
        (lambda x: maths.power(x, 1.7), lambda x: x**1.7, 1e-2, 1e2, 20),
    ],
    ids=["exp", "log", "sigmoid", "tanh", "cube", "inverse square", "inverse root", "fractional power"],
)
def test_the_error_is_a_few_units_in_the_last_place(function, exact, low, high, bound):
    x = between(low, high)
    assert last_places(computed(function, x), exact(x.astype(np.float64))).max() <= bound


@pytest.mark.parametrize(
    ("function", "exact", "limit", "bound"),
    [
        (maths.erf, np.vectorize(math.erf), 1e38, 1e-6),
        (maths.erf, np.vectorize(math.erf), 5, 1e-6),
        (maths.sin, np.sin, 1e4, 2e-7),
        (maths.cos, np.cos, 1e4, 2e-7),
        (maths.sin, np.sin, 1e5, 2e-6),
    ],
)
def test_the_absolute_error_is_small(function, exact, limit, bound):
    x = between(-limit, limit)
    assert np.abs(computed(function, x) - exact(x.astype(np.float64))).max() <= bound


@pytest.mark.parametrize(
    ("function", "pairs"),
    [
        (maths.exp, {0: 1, -87: 0, -INF: 0, 88.73: INF, 1e30: INF, INF: INF}),
        (maths.log, {1: 0, 0: -INF, -1e-45: NAN, -1: NAN, -INF: NAN, INF: INF}),
        (maths.sigmoid, {0: 0.5, -INF: 0, INF: 1}),
        (maths.tanh, {0: 0, -INF: -1, INF: 1}),
        (maths.erf, {-INF: -1, INF: 1}),
        (maths.sin, {0: 0, INF: NAN, -INF: NAN}),
        (maths.cos, {0: 1, INF: NAN, -INF: NAN}),
        (maths.absolute, {-2: 2, -INF: INF}),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_special_values_are_exact_and_nan_stays_nan(function, pairs):
    actual = computed(function, np.array([*pairs, NAN], np.float32))
    np.testing.assert_array_equal(actual, [*pairs.values(), NAN])
