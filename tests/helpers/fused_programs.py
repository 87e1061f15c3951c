"""Small programs in the compiler's idiom, each of which reaches one of the GPU's fusions."""

import numpy as np

from assay_engine.compiler import maths, reductions
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.tensor import signature_of
from helpers.random_programs import Sample


def _sample(build, *shapes, keys=()):
    generator = np.random.default_rng(0)
    inputs = [[*(generator.normal(0, 1, shape).astype("f4") for shape in shapes), *keys]]
    graph = Graph((), signature_of(inputs))
    return Sample(graph.finish([build(*graph.inputs[0])]), [], inputs, 1)


def long_rows(precision):
    """Blocks of 256 with a scale each, and a short last one."""
    return _sample(lambda a, b: [matmul(a, b.swap(0, 1), precision)], (20, 4400), (18, 4400))


def long_batch(precision):
    """A weight's gradient, whose blocks of rows are each a tensor of their own."""
    return _sample(lambda a, b: [matmul(a.swap(0, 1), b, precision)], (5120, 5), (5120, 7))


def many_blocks(precision):
    """More such tensors than one kernel takes."""
    return _sample(lambda a, b: [matmul(a, b, precision)], (3, 35 * 256), (35 * 256, 2))


def joined_runs(precision):
    return _sample(lambda a, b, c: [matmul(a, b.swap(0, 1), precision) + c], (33, 2100), (17, 2100), (33, 17))


def attention(precision, length=136):
    """Its probabilities are read again long after they are made, and are multiplied across as well as along."""

    def build(q, k, v, mask):
        chances = reductions.softmax(matmul(q, k.swap(-1, -2), precision) + mask, -1)
        back = matmul(chances, v, precision)
        for _ in range(5):
            back = maths.sigmoid(back)
        weighted = matmul(back, v.swap(-1, -2), precision) * chances
        scores = weighted - chances * reductions.total(weighted, [-1])
        return [matmul(chances.swap(-1, -2), back, precision), matmul(scores, k, precision)]

    return _sample(build, *[(2, length, 8)] * 3, (length, length))


def vocabulary(_):
    """Rows too long for a tile."""
    return _sample(lambda x: [reductions.log_softmax(x, -1), reductions.total(x, [-1])], (2, 9000))


def columns(_):
    return _sample(lambda x, y: [reductions.total(x * y, [0]), (x + 1.0).swap(0, 1).copy()], (2304, 20), (2304, 20))


def embedding(_):
    keys = np.random.default_rng(1).integers(-1, 12, 2100)
    return _sample(lambda rows, keys: [reductions.add_rows(rows, keys, 11)], (2100, 6), keys=[keys])


FUSED = {
    f"{build.__name__}-{precision}": lambda build=build, precision=precision: build(precision)
    for build in (long_rows, long_batch, many_blocks, joined_runs, attention, vocabulary, columns, embedding)
    for precision in Precision
    if precision is Precision.FAST or build not in (vocabulary, columns, embedding)
}
