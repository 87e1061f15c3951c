"""Packed updates: their size, and what a merge makes of bytes that no honest lane would send."""

import numpy as np
import pytest

from assay.training.methods.parts.dense_codec import QuantisedCodec, decoded
from assay.training.methods.parts.outlier_guard import CLIP_FACTOR, NormLimits, clip_factors
from assay.training.methods.parts.sparse_codec import SparseCodec
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.methods.parts.tiles import Tiles
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import total_of_all
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, Spec, signature_of

SPECS = [Spec(DType.F32, shape) for shape in ((64, 128), (64, 128), (128,))]
CODECS = {
    "8 bits": (QuantisedCodec(SPECS, 8), 8.125),
    "4 bits": (QuantisedCodec(SPECS, 4), 4.125),
    "top 128 in 2 bits": (SparseCodec(Tiles(SPECS), lambda size: size // 32, 2), 9 / 32),
    "top 1,024 in 2 bits": (SparseCodec(Tiles(SPECS), lambda size: size // 4, 2), 6 / 4),
    "32 frequencies": (SparseCodec(Tiles(SPECS, with_dct=True), lambda size: max(size // 128, 1), 32), 41 / 128),
    "their signs": (SparseCodec(Tiles(SPECS, with_dct=True), lambda size: max(size // 128, 1), 1), 10 / 128),
}
each_codec = pytest.mark.parametrize(("codec", "bits"), CODECS.values(), ids=CODECS)


def run(function, *bundles):
    graph = Graph((), signature_of(bundles))
    return ReferenceBackend().run(graph.finish([function(*graph.inputs)]), [], bundles)[0]


def update(seed=0):
    return [np.random.default_rng([seed, n]).normal(size=x.shape).astype(np.float32) for n, x in enumerate(SPECS)]


def encoded(codec, tensors):
    return run(
        lambda x: codec.encode(codec.tiles.cut(x)).wire if isinstance(codec, SparseCodec) else codec.encode(x), tensors
    )


def norms(codec, wire):
    """The one that the guard sees, and the true one."""
    stated, *tensors = run(lambda x: [codec.norm(x), *decoded(codec, x)], wire)
    return stated, np.sqrt(sum(np.square(each, dtype=np.float64).sum() for each in tensors))


@each_codec
def test_an_update_has_the_bits_that_its_format_promises(codec, bits):
    wire = encoded(codec, update())
    assert sum(each.nbytes for each in wire) == pytest.approx(bits / 8 * sum(x.count for x in SPECS), abs=60)
    assert np.divide(*norms(codec, wire)) == pytest.approx(1, abs=1e-3)


@each_codec
def test_no_bytes_add_more_than_the_norm_that_the_guard_sees(codec, bits):
    wire, random = encoded(codec, update()), np.random.default_rng(0)
    for fill in (lambda n: random.integers(-128, 128, n), np.zeros, lambda n: np.full(n, -1), lambda n: np.full(n, 15)):
        forged = [fill(len(each)).astype(np.int8) if each.dtype == np.int8 else each for each in wire]
        stated, true = norms(codec, forged)
        assert true <= stated * 1.001


@each_codec
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_update_that_diverged_shows_it_and_can_be_left_out(codec, bits, value):
    broken = update(1)
    broken[1][3, 5] = value
    good, bad = encoded(codec, update()), encoded(codec, broken)
    assert not np.isfinite(norms(codec, bad)[0])
    both = run(lambda a, b, x: codec.mean(codec.sum([a, b], x[0]), x[0].at(0, 1)), bad, good, [np.float32([0, 1])])
    for ours, alone in zip(both, run(lambda x: decoded(codec, x), good), strict=True):
        np.testing.assert_array_equal(ours, alone)


@each_codec
def test_zeros_stay_zeros(codec, bits):
    assert norms(codec, encoded(codec, [spec.zeros() for spec in SPECS])) == (0, 0)


@each_codec
def test_a_tile_of_zeros_beside_others_stays_zeros(codec, bits):
    tensors = update()
    tensors[0][:, :64] = 0
    first, *_ = run(lambda x: decoded(codec, x), encoded(codec, tensors))
    assert (first[:, :64].any(), first[:, 64:].any()) == (False, True)


TILES, KEPT = 16, 512
SPARSE = SparseCodec(Tiles([Spec(DType.F32, (64, 64 * TILES))]), lambda _: KEPT, 32)


def signs(lane):
    """An honest lane's tiles. No lane sends the first KEPT entries of any, so a false one has those to itself."""
    random = np.random.default_rng(lane)
    tiles = np.zeros((1, TILES, 4096), np.float32)
    for tile in tiles[0]:
        tile[KEPT + random.choice(4096 - KEPT, KEPT, replace=False)] = random.choice([-1, 1], KEPT)
    return tiles


def merged(lanes, presence=None):
    """Guards and merges these lanes' tiles as a merge task does, and returns the mean's tiles."""

    def merge(limits, flags, *tiled):
        wires = [SPARSE.encode(each).wire for each in tiled]
        sizes = concatenated([SPARSE.norm(each).reshape((1,)) for each in wires], 0)
        factors, counts = clip_factors(sizes, flags[0], limits)
        return SPARSE.tiles.cut(SPARSE.mean(SPARSE.sum(wires, factors), total_of_all(counts)))

    flags = [np.int8(presence or [1] * len(lanes))]
    return run(merge, NormLimits(0).bundle(range(len(lanes))), flags, *([each] for each in lanes))[0][0]


@pytest.mark.parametrize("lanes", [3, 4, 16, pytest.param(59, marks=pytest.mark.full)])
@pytest.mark.parametrize("entries", [1, KEPT])
def test_a_false_sparse_update_moves_no_entry_by_more_than_twice_an_honest_value(lanes, entries):
    false = np.zeros((1, TILES, 4096), np.float32)
    false[0, 0, :entries] = 1e6
    moved = merged([false, *map(signs, range(1, lanes))])[0, :entries]
    # The norm's clip alone lets one entry move by 181, and each of 512 by 8.
    dilution = max(1, lanes * KEPT / 4096 / 2)
    np.testing.assert_allclose(moved, CLIP_FACTOR / dilution, rtol=1e-5)


def test_a_false_tile_is_cut_to_twice_the_honest_norm_though_each_value_is_in_range():
    honest = [signs(lane) / 100 for lane in (1, 2)]
    for each in honest:
        each[0, :, -1] = 1
    false = np.zeros((1, TILES, 4096), np.float32)
    false[0, 0, :KEPT] = 1
    moved = merged([false, *honest])[0, :KEPT]
    assert np.linalg.norm(moved) == pytest.approx(CLIP_FACTOR * np.linalg.norm(honest[0][0, 0]), rel=1e-3)


@pytest.mark.parametrize("others", ["have no gradient there", "are absent"])
def test_an_honest_tile_that_only_one_lane_sends_is_kept(others):
    lanes = [signs(lane) for lane in range(3)]
    for each in lanes[1:]:
        each[0, 0] = 0
    moved = merged(lanes, [1, 0, 0] if others == "are absent" else None)[0]
    assert np.array_equal(np.sign(moved), lanes[0][0, 0])
    assert np.abs(moved).max() == 1
