import random

import numpy as np
import pytest

from assay_engine.compiler.graph import concatenate
from assay_engine.isa import Op
from helpers.graph_runs import compiled, computed

X = np.arange(120, dtype=np.int32).reshape(4, 5, 6)


def rearranged(chance, value, array):
    """The same random change of view, made to a value and to an array."""
    axis = chance.randrange(array.ndim)
    size = array.shape[axis]
    match chance.randrange(5):
        case 0:
            axes = chance.sample(range(array.ndim), array.ndim)
            return value.permute(axes), array.transpose(axes)
        case 1:
            start, step = chance.randrange(size), chance.randint(1, 2)
            return value.slice(axis, start, size, step), array.take(range(start, size, step), axis)
        case 2:
            first = chance.choice([each for each in range(1, array.size + 1) if array.size % each == 0])
            return value.reshape((first, array.size // first)), array.reshape(first, -1)
        case 3:
            shape = (*array.shape[:axis], 2, *array.shape[axis:])
            return value.unsqueeze(axis).expand(shape), np.broadcast_to(np.expand_dims(array, axis), shape)
    return concatenate([value, value + 1], axis), np.concatenate([array, array + 1], axis)


@pytest.mark.parametrize("seed", range(60))
def test_chains_of_views_agree_with_numpy(seed):
    chance, expected = random.Random(seed), X

    def chain(value):
        nonlocal expected
        for _ in range(5):
            value, expected = rearranged(chance, value, expected)
        return value

    actual = computed(chain, X)
    assert np.array_equal(actual, expected)


@pytest.mark.parametrize("size", [1, 2])
def test_an_update_reads_the_right_part_of_a_patch_longer_than_its_base(size):
    base, patch = np.zeros(size, np.int8), np.array([5, 6, 7, 8], np.int8)
    assert computed(lambda base, patch: base.update(0, -2, patch), base, patch).tolist() == [7, 8][:size]


def test_gather_and_take_index_as_numpy_does():
    indices = np.array([[3, 0], [1, 3]])
    assert np.array_equal(computed(lambda x, at: x.take(at), X, indices), X[indices])
    along = X[:, :2] % 5
    assert np.array_equal(computed(lambda x, at: x.gather(1, at), X, along), np.take_along_axis(X, along, 1))


def test_repeated_work_is_shared_and_unused_work_dropped():
    program = compiled(lambda x: [(x * 3) + (x * 3), x - 1][:1], X)
    assert [each.op for each in program.body] == [Op.MUL, Op.ADD]
