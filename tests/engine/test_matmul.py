import numpy as np
import pytest

from assay_engine.compiler.matmul import Precision, matmul
from helpers.graph_runs import computed


def product(a, b, precision):
    return computed(lambda a, b: matmul(a, b, precision), a, b)


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("precision", "bound"), [(Precision.PRECISE, 1.5e-4), (Precision.FAST, 2e-2)])
@pytest.mark.parametrize(
    ("left", "right"),
    [((9, 1), (1, 5)), ((1, 33), (33, 40)), ((7, 1024), (1024, 9)), ((7, 2500), (2500, 9)), ((2, 1, 5, 8), (3, 8, 4))],
)
def test_the_product_is_close_to_f64(precision, bound, left, right):
    a, b = normal(*left), normal(*right)
    actual, exact = product(a, b, precision), a.astype(np.float64) @ b
    assert actual.shape == exact.shape
    assert np.linalg.norm(actual - exact) < bound * np.linalg.norm(exact)


@pytest.mark.parametrize("precision", Precision)
def test_each_row_and_column_has_its_own_scale(precision):
    a, b = normal(3, 70), normal(70, 3)
    scales = np.array([2.0**-40, 1, 2.0**40], np.float32)
    expected = product(a, b, precision) * scales[:, None] * scales
    assert np.array_equal(product(a * scales[:, None], b * scales, precision), expected)


@pytest.mark.parametrize("precision", Precision)
def test_zeros_stay_zero_and_a_value_that_is_not_finite_spoils_its_row(precision):
    a = np.ones((4, 8), np.float32)
    a[0], a[1, 2], a[2, 2] = 0, np.inf, np.nan
    np.testing.assert_allclose(product(a, -np.ones((8, 1), np.float32), precision)[:, 0], [0, np.nan, np.nan, -8], 1e-6)
