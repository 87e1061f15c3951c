"""Seeded random programs in the compiler's own idiom, which reach the fusions that random instructions seldom do."""

import random

import numpy as np

from assay_engine.compiler import maths, reductions
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.tensor import DType, Spec, signature_of
from helpers.random_programs import Sample, random_array

SIZES = (1, 2, 5, 8, 16, 17, 33, 48, 64, 70, 129, 200)
LONG_SIZES = (1025, 1536, 2050, 4097, 4400)


def random_graph(seed):
    """Two layers and their gradients, with random shapes, extras and updates of the state."""
    choose, generator = random.Random(seed), np.random.default_rng(seed)
    sizes = [choose.choice(SIZES) for _ in range(3)]
    if seed % 3 == 0:
        sizes = [*(min(size, 33) for size in sizes[:2]), choose.choice(LONG_SIZES)]
        choose.shuffle(sizes)
    rows, inner, outer = sizes
    batch, precision = choose.choice([(), (), (2,), (3, 1)]), choose.choice(list(Precision))

    def array(*shape):
        is_wild = choose.random() < 0.1
        return (
            random_array(generator, Spec(DType.F32, shape)) if is_wild else generator.normal(0, 1, shape).astype("f4")
        )

    def extra(x, y):
        return choose.choice(
            [
                lambda: x,
                lambda: x * maths.sigmoid(x),
                lambda: x * y + 1.0,
                lambda: reductions.softmax(x, -1),
                lambda: x / (reductions.mean(x * x, [-1]) + 1.0).sqrt(),
                lambda: x - reductions.maximum(y, [-2]),
                lambda: x.update(-1, 0, y.slice(-1, x.shape[-1] // 2, x.shape[-1])),
            ]
        )()

    state = [[array(*batch, outer, inner), array(*batch, inner, outer), array(*batch, rows, inner)]]
    inputs = [[array(*batch, rows, outer)]]
    graph = Graph(signature_of(state), signature_of(inputs))
    (first, second, x), (bias,) = graph.state[0], graph.inputs[0]
    before = matmul(x, first.swap(-1, -2), precision)
    hidden = extra(extra(before, bias), before)
    error = extra(matmul(hidden, second.swap(-1, -2), precision) + x, x)
    back = extra(matmul(error, second, precision) * maths.sigmoid(before), hidden)
    updates = [matmul(back.swap(-1, -2), x, precision), matmul(error.swap(-1, -2), hidden, precision), error]
    results = [extra(old - update * 0.01, old) for old, update in zip(graph.state[0], updates, strict=True)]
    return Sample(graph.finish([results]), state, inputs, steps=1 + seed % 3)
