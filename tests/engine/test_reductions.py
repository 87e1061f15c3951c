import numpy as np
import pytest

from assay_engine.compiler import reductions
from helpers.graph_runs import computed

# Plain additions, one run, a run and a bit, a prime, an even split, and a tree of three levels.
LENGTHS = [1, 4, 5, 1024, 1025, 4099, 6000, 600_001]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize("length", LENGTHS)
def test_float_sums_are_close_to_f64_at_any_scale(length):
    x = normal(3, length) * np.array([[1e-20], [1], [1e30]], np.float32)
    exact = x.sum(axis=1, keepdims=True, dtype=np.float64)
    error = np.abs(computed(lambda x: reductions.total(x, [1]), x) - exact)
    # Each term is rounded to 2^-30 of the greatest, and the sum once to f32.
    rounding = 2.0**-30 * length if length > 4 else 2.0**-21
    assert (error <= np.abs(x).max(axis=1, keepdims=True) * rounding + np.abs(exact) * 2.0**-24).all()


def test_a_long_float_sum_does_not_depend_on_order():
    x = normal(5000) ** 5
    sums = {computed(reductions.total_of_all, each).tobytes() for each in (x, x[::-1], np.sort(x))}
    assert len(sums) == 1


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64])
def test_integer_sums_and_maxima_are_exact(length, dtype):
    x = np.random.default_rng(length).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, length), dtype)
    x[0, -1] = np.iinfo(dtype).max
    assert np.array_equal(computed(lambda x: reductions.total(x, [-1]), x)[:, 0], x.sum(axis=1, dtype=np.int64))
    assert np.array_equal(computed(lambda x: reductions.maximum(x, [-1]), x)[:, 0], x.max(axis=1))


@pytest.mark.parametrize("axes", [(0,), (1,), (-1,), (0, 2), (2, 1, 0)])
def test_any_axes_can_be_reduced(axes):
    x = normal(6, 3, 7) - 2
    assert np.array_equal(computed(lambda x: reductions.maximum(x, axes), x), x.max(axis=axes, keepdims=True))
    mean = computed(lambda x: reductions.mean(x, axes), x)
    np.testing.assert_allclose(mean, x.mean(axis=axes, keepdims=True, dtype=np.float64), rtol=1e-6)


def test_a_value_that_is_not_finite_spoils_its_own_row_only():
    x = np.ones((4, 9), np.float32)
    x[:3, 4] = np.inf, -np.inf, -np.nan
    np.testing.assert_array_equal(computed(lambda x: reductions.total(x, [1]), x)[:, 0], [np.nan] * 3 + [9])
    np.testing.assert_array_equal(computed(lambda x: reductions.maximum(x, [1]), x)[:, 0], [np.inf, 1, np.nan, 1])


@pytest.mark.parametrize("length", [2, 100, 50_257])
def test_softmax_is_close_to_f64(length):
    x = normal(3, length) * 3 + np.array([[0], [1e4], [-1e4]], np.float32)
    shifted = x.astype(np.float64) - x.max(axis=1, keepdims=True)
    exact = shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True))

    np.testing.assert_allclose(computed(lambda x: reductions.log_softmax(x, 1), x), exact, atol=1e-5)
    np.testing.assert_allclose(computed(lambda x: reductions.softmax(x, 1), x), np.exp(exact), rtol=1e-5)


def test_softmax_gives_masked_scores_no_weight():
    x = np.array([3, -np.inf, 3, np.finfo(np.float32).min], np.float32)
    assert computed(lambda x: reductions.softmax(x, 0), x).tolist() == [0.5, 0, 0.5, 0]


@pytest.mark.parametrize(("count", "width"), [(1, 1), (7, 1), (1, 5), (2500, 5)])
def test_rows_add_into_their_bins_and_bad_keys_add_nothing(count, width):
    rows = normal(count, width)
    keys = np.resize(np.array([2, 0, 2, -1, 4, 2**32 + 1, 3]), count)
    exact = [rows[keys == key].sum(axis=0, dtype=np.float64) for key in range(4)]
    np.testing.assert_allclose(computed(lambda r, k: reductions.add_rows(r, k, 4), rows, keys), exact, atol=1e-5)
