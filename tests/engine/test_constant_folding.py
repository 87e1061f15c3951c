import numpy as np
import pytest

from assay_engine.compiler.constant_folding import fold_constants
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, signature_of

X, W, V = np.random.default_rng(0).normal(0, 1, (3, 6, 6)).astype(np.float32)

# Each with the constants that stay as they are. A bundle that would be empty keeps one.
CASES = {
    "products": (lambda x, w, v: [matmul(x, v, Precision.PRECISE), matmul(x, v.swap(0, 1), Precision.FAST)], (0,)),
    "read both ways": (lambda x, w, v: [x * v + (v * v).to(DType.I8).to(DType.F32)], (1,)),
    "a result of constants": (lambda x, w, v: [x + 1, w * v, v], (1,)),
    "larger than its origin": (lambda x, w, v: [x.at(0, 0) * (w.unsqueeze(0) * v.unsqueeze(1))], (0, 1)),
    "only constants": (lambda x, w, v: [w * v], (0, 1)),
    "constants and a copy": (lambda x, w, v: [w * v, x], (0, 1)),
    "no constants": (lambda x, w, v: [x * x], (0,)),
}


@pytest.mark.parametrize("name", CASES)
def test_folding_keeps_the_bits_and_only_what_is_read(name, monkeypatch):
    monkeypatch.setattr("assay_engine.compiler.constant_folding._LEAST_PART_BYTES", 1)
    (function, kept), backend = CASES[name], ReferenceBackend()
    graph = Graph(inputs=signature_of([[X], [W, V]]))
    program = graph.finish([function(*graph.inputs[0], *graph.inputs[1])])
    folding, _ = fold_constants(program, 1)
    folded = backend.run(folding.program, [], [[X], folding.bundle([W, V], backend)])[0]
    assert [each.tobytes() for each in folded] == [
        each.tobytes() for each in backend.run(program, [], [[X], [W, V]])[0]
    ]
    assert folding.kept == kept
