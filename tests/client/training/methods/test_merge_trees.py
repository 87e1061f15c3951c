"""A tree's layout, and its compressed means against a plain model of their arithmetic."""

from functools import cache

import numpy as np
import pytest

from assay.config.method_defaults import MAX_FAN_IN
from assay.training.methods.parts.dense_codec import BLOCK, QuantisedCodec
from assay.training.methods.parts.merge_layout import LANES_PER_MERGE, MergeLayout, layout_for
from assay.training.methods.parts.merge_shards import Shards
from assay.training.methods.parts.outlier_guard import CLIP_FACTOR, NormLimits, clip_factors
from assay.training.methods.parts.sparse_codec import SparseCodec
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.methods.parts.ternary_codec import TERNARY_BITS, TERNARY_BLOCK, encode_ternary, ternary_mean
from assay.training.methods.parts.tiles import Tiles
from assay.util.defaults import MAX_LANES
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.reductions import total_of_all
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, Spec, signature_of, specs_of
from assay_protocol.plan import MAX_OUTPUTS

# Five tiles, which three shards cut in the middle and cannot share evenly.
TILES, KEPT, GROUP, SHARDS = 5, 512, 3, 3
SPECS = [Spec(DType.F32, (64 * TILES, 64))]
SPARSE = SparseCodec(Tiles(SPECS), lambda _: KEPT, 32)
ABSENT = None


def run(function, *bundles):
    graph = Graph((), signature_of(bundles))
    return ReferenceBackend().run(graph.finish(function(*graph.inputs)), [], bundles)


def encoded(codec, update):
    def encode(x):
        return [codec.encode(codec.tiles.cut(x)).wire if codec is SPARSE else codec.encode(x)]

    return run(encode, [update.reshape(SPECS[0].shape)])[0]


def tree(codec, updates):
    """Runs each level as its own task does. Returns the mean, its weight, and the bytes of the step."""
    wires = [encoded(codec, SPECS[0].zeros() if each is ABSENT else each) for each in updates]
    shards = Shards(codec, specs_of(wires[0]), SHARDS)

    def group(limits, flags, *members):
        norms = concatenated([codec.norm(each).reshape((1,)) for each in members], 0)
        factors, counts = clip_factors(norms, flags[0], limits)
        return shards.cut(codec.sum(members, factors), total_of_all(counts))

    def join(*step):
        mean, weight = shards.join(step)
        return [[*mean, weight]]

    limits, flags = NormLimits(0).bundle(range(GROUP)), np.int8([each is not ABSENT for each in updates])
    means = [run(group, limits, [flags[at:][:GROUP]], *wires[at:][:GROUP]) for at in range(0, len(wires), GROUP)]
    step = [run(lambda *x: [shards.merge(x)], *each)[0] for each in zip(*means, strict=True)]
    ((mean, weight),) = run(join, *step)
    return mean.ravel(), weight, sum(x.nbytes for each in step for x in each)


@cache
def sparse(lane):
    """An honest lane's update. No lane sends the first KEPT entries of a tile, so a false one has those to itself."""
    random, tiles = np.random.default_rng(lane), np.zeros((TILES, 4096), np.float32)
    for tile in tiles:
        places = KEPT + random.choice(4096 - KEPT, KEPT, replace=False)
        tile[places] = random.choice([-1, 1], KEPT) * random.uniform(1, 1.5, KEPT)
    return tiles.ravel()


def plain_ternary(vector):
    result = np.zeros(vector.shape).reshape(-1, TERNARY_BLOCK)
    for block, out in zip(vector.reshape(result.shape), result, strict=True):
        if block.any():
            is_kept = np.abs(block) > np.abs(block[block != 0]).mean() / 2
            out[is_kept] = np.sign(block[is_kept]) * np.abs(block[is_kept]).mean()
    return result.ravel()


def over_senders(vectors):
    return np.sum(vectors, 0) / np.maximum(np.count_nonzero(vectors, 0), 1)


def plain_quantised(vector, bits):
    blocks = vector.reshape(-1, BLOCK)
    steps = np.abs(blocks).max(1, keepdims=True) / (2 ** (bits - 1) - 1)
    return (np.rint(blocks / steps) * steps).ravel()


def groups_of(updates):
    groups = ([x for x in updates[at : at + GROUP] if x is not ABSENT] for at in range(0, len(updates), GROUP))
    return [each for each in groups if each]


ABSENCES = pytest.mark.parametrize("absent", [(), (0, 4), (0, 1, 2, 8)], ids=str)


def test_ternary_blocks_hold_every_digit_in_every_place():
    blocks = np.random.default_rng(0).choice(np.float32([-3, -2, -0.5, 0, 2, 3]), (8, TERNARY_BLOCK))
    blocks[0] = 0
    (wire,) = run(lambda x: [encode_ternary(x[0])], [blocks])
    assert 8 * sum(each.nbytes for each in wire) == TERNARY_BITS * blocks.size
    ((decoded,),) = run(lambda x, one: [[ternary_mean([x], one[0])]], wire, [np.float32([1])])
    np.testing.assert_allclose(decoded.ravel(), plain_ternary(blocks), rtol=1e-6)


@ABSENCES
def test_a_tree_of_sparse_updates_takes_the_ternary_mean_of_its_groups_ternary_means(absent):
    updates = [ABSENT if lane in absent else sparse(lane) for lane in range(9)]
    mean, weight, size_bytes = tree(SPARSE, updates)
    expected = plain_ternary(over_senders([plain_ternary(over_senders(each)) for each in groups_of(updates)]))
    np.testing.assert_allclose(mean, expected, rtol=1e-5)
    assert weight == 9 - len(absent)
    assert 8 * size_bytes < 1.75 * mean.size
    single = over_senders([each for each in updates if each is not ABSENT])
    assert mean @ single > 0.95 * np.linalg.norm(mean) * np.linalg.norm(single)


@ABSENCES
@pytest.mark.parametrize("bits", [8, 4])
def test_a_tree_of_quantised_updates_rounds_each_mean_to_their_bits(bits, absent):
    draws = np.random.default_rng(0).normal(size=(9, SPECS[0].count)).astype(np.float32)
    updates = [ABSENT if lane in absent else each for lane, each in enumerate(draws)]
    mean, weight, size_bytes = tree(QuantisedCodec(SPECS, bits), updates)
    groups = [[plain_quantised(x, bits) for x in each] for each in groups_of(updates)]
    means = [plain_quantised(np.mean(each, 0), bits) for each in groups]
    expected = plain_quantised(np.average(means, 0, list(map(len, groups))), bits)
    # A tie may round either way.
    assert np.isclose(mean, expected, atol=1e-5).mean() > 0.99
    assert weight == 9 - len(absent)
    assert 8 * size_bytes < (bits + 0.25) * mean.size


@pytest.mark.parametrize("codec", [SPARSE, QuantisedCodec(SPECS, 4)], ids=["sparse", "quantised"])
def test_with_no_update_a_step_is_zeros_of_no_weight(codec):
    mean, weight, _ = tree(codec, [ABSENT, np.full(SPECS[0].count, np.nan, np.float32), *[ABSENT] * 7])
    assert (mean.any(), weight) == (False, 0)


@pytest.mark.parametrize("entries", [1, KEPT])
@pytest.mark.parametrize("false_lanes", [1, GROUP], ids=["one lane", "a whole group"])
def test_false_sparse_updates_cannot_fill_the_step(false_lanes, entries):
    false = np.zeros((TILES, 4096), np.float32)
    false[0, :entries] = 1e6
    honest = [sparse(lane) for lane in range(false_lanes, 9)]
    mean, clean = (tree(SPARSE, [each] * false_lanes + honest)[0] for each in (false.ravel(), ABSENT))
    assert np.abs(mean).max() <= CLIP_FACTOR * 1.5
    assert mean @ clean > 0.9 * np.linalg.norm(mean) * np.linalg.norm(clean)


@pytest.mark.parametrize(("lanes", "update_bytes"), [(2, 4e10), (31, 4e10), (MAX_FAN_IN, 1e6)])
def test_few_lanes_or_small_updates_have_one_merge(lanes, update_bytes):
    assert layout_for(lanes, update_bytes, update_bytes) == MergeLayout(lanes)


@pytest.mark.parametrize(("update_bytes", "step_bytes"), [(1, 1), (2e7, 2e8), (4e9, 4e9)])
def test_every_layout_fits_the_markets_tasks_and_adds_few(update_bytes, step_bytes):
    for lanes in (*range(1, 130), 500, MAX_LANES):
        layout = layout_for(lanes, update_bytes, step_bytes)
        members = layout.members or [range(lanes)]
        assert [lane for each in members for lane in each] == list(range(lanes))
        assert max(layout.groups, *map(len, members)) <= MAX_FAN_IN
        assert layout.shards <= min(MAX_OUTPUTS, layout.groups)
        assert layout.tasks <= max(lanes // LANES_PER_MERGE, 1)


def test_what_a_lane_receives_does_not_grow_with_the_lanes():
    fetched = [layout_for(lanes, 2e7, 2e8).fetched_bytes(2e7, 2e8) for lanes in (64, 256, 1024)]
    assert [each[-1] for each in fetched] == [2e8] * 3
    assert max(fetched[-1]) < 6e8
