import numpy as np
import pytest

from assay_engine.backends import open_backend
from assay_engine.compiler.bit_packing import pack, pack_indices, unpack, unpack_indices
from assay_engine.compiler.top_k import top_slots
from helpers.graph_runs import compiled


@pytest.fixture(scope="module", params=["reference", "cpu"])
def run(request):
    backend = open_backend(request.param)
    return lambda function, *arrays: backend.run(compiled(function, *arrays), [], [arrays])[0]


@pytest.mark.parametrize(("length", "count"), [(1, 1), (64, 64), (67, 5), (4096, 1024)])
def test_the_greatest_magnitudes_are_chosen_and_the_lowest_index_wins_a_tie(run, length, count):
    random = np.random.default_rng(length)
    special = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-45, -3e38])
    rows = [
        random.normal(size=length),
        random.integers(-2, 3, length),
        np.zeros(length),
        random.choice(special, length),
    ]
    rows = np.array(rows, np.float32)
    (slots,) = run(lambda x: [top_slots(x, count)], rows)
    for row, found in zip(rows, slots, strict=True):
        chosen = np.sort(np.argsort(-(row.view(np.int32) & 0x7FFFFFFF), kind="stable")[:count])
        assert (np.flatnonzero(found >= 0) == chosen).all()
        assert (found[chosen] == np.arange(count)).all()


@pytest.mark.parametrize("bits", [1, 2, 4, 7, 8, 12])
def test_numbers_take_their_bits_and_no_more(run, bits):
    numbers = np.random.default_rng(bits).integers(0, 1 << bits, (3, 67)).astype(np.int32)
    *planes, back = run(lambda x: [*pack(x, bits), unpack(iter(pack(x, bits)), bits, x.shape)], numbers)
    assert (back == numbers).all()
    assert sum(each.nbytes - 1 for each in planes) < numbers.size * bits / 8


@pytest.mark.parametrize(("bound", "count"), [(1, 1), (5, 5), (43, 2), (4096, 1), (4096, 128), (4032, 1008)])
def test_indices_survive_packing_in_about_their_entropy(run, bound, count):
    random = np.random.default_rng(bound)
    rows = [np.arange(count), np.arange(bound - count, bound)]
    rows = np.sort([*rows, *(random.choice(bound, count, replace=False) for _ in range(14))]).astype(np.int32)
    *planes, back = run(
        lambda x: [*pack_indices(x, bound), unpack_indices(iter(pack_indices(x, bound)), bound, x.shape)], rows
    )
    assert (back == rows).all()
    assert sum(each.nbytes for each in planes) * 8 <= rows.size * (2.1 + np.log2(bound / count))
