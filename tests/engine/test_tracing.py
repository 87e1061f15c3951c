import numpy as np
import pytest
import torch
from torch.nn import functional

from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.tracing import trace
from assay_engine.errors import UnsupportedModelError
from graph_runs import computed

X = np.random.default_rng(0).normal(0, 2, (4, 6)).astype(np.float32)
X[0, :4] = 0, 2, -1.5, 2.5
INDICES = np.array([[5], [0], [2], [2]])


def traced(function):
    return computed(lambda *values: trace(lambda xs: [function(*xs)], values, Precision.PRECISE)[0], X, INDICES)


FUNCTIONS = {
    "truncation": lambda x, i: x.to(torch.int32),
    "to bool": lambda x, i: x.bool(),
    "bits of floats": lambda x, i: x.view(torch.int32),
    "floats of bits": lambda x, i: (i.int() + 0x3F800000 * (i.int() > 0).int()).view(torch.float32),
    "views": lambda x, i: x.t()[1::2, -3:].reshape(-1)[None].expand(2, -1),
    "split and cat": lambda x, i: torch.cat([*x.split([1, 0, 5], -1)[::-1], i], -1),
    "select": lambda x, i: x[-1] - x[:, 2].sum(),
    "slice scatter": lambda x, i: x.slice_scatter(x[:, :2] * 2, 1, -3, -1),
    "select scatter": lambda x, i: x.select_scatter(x[:, 0], -1, -2),
    "arange": lambda x, i: x + torch.arange(6) * torch.arange(2.0, -1.0, -0.5),
    "comparisons": lambda x, i: (x <= 0) ^ (x >= i) | ~(x != 2) & (i > 1.5),
    "logic": lambda x, i: torch.logical_or(torch.logical_not(x), torch.logical_and(x > 1, i)) + (x < -1),
    "mixed types": lambda x, i: torch.sub(i / 4, x, alpha=3) + (i * 2 - 3).abs(),
    "extremes": lambda x, i: torch.maximum(x, -x.relu()) + torch.minimum(x, i).clamp(-1, 0.5),
    "powers": lambda x, i: x**2 + x.abs() ** 1.5 + (x * x + 1).rsqrt() + i**3,
    "activations": lambda x, i: functional.gelu(x) + functional.silu(x) + functional.gelu(x, approximate="tanh"),
    "reductions": lambda x, i: x.amax(0) + x.mean() + (x > 0).sum(1, keepdim=True),
    "reductions of a scalar": lambda x, i: x[1, 1].sum(0) + x[1, 2].mean(-1) + x[1, 3].amax(0) + x[2, 0].softmax(0),
    "softmax": lambda x, i: x.softmax(0) + x.log_softmax(-1),
    "layer norm": lambda x, i: functional.layer_norm(x, (6,), x[1], x[2]) + functional.layer_norm(x, (4, 6)),
    "gather": lambda x, i: x.gather(1, i),
    "scatter": lambda x, i: x.scatter(1, i, 9.0) + x.scatter(-1, i, x[:, :1]),
    "scatter from a wider source": lambda x, i: x.scatter(1, i, -x),
    "embedding": lambda x, i: functional.embedding(i, x.t()),
    "index put": lambda x, i: x.t().index_put((i[:, 0] - 3,), x[:, :4], accumulate=True),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_traced_function_computes_what_torch_does(name):
    actual, expected = traced(FUNCTIONS[name]), FUNCTIONS[name](torch.tensor(X), torch.tensor(INDICES)).numpy()
    expected = expected.astype(np.int8) if expected.dtype == bool else expected
    np.testing.assert_allclose(actual, expected, rtol=1e-5 * (expected.dtype == np.float32), atol=3e-6, strict=True)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, i: x.cumsum(0), r"aten\.cumsum"),
        (lambda x, i: torch.rand_like(x), r"aten\.rand"),
        (lambda x, i: x**x, r"aten\.pow\S* with a tensor as its exponent"),
        (lambda x, i: torch.div(i, 2, rounding_mode="floor"), r"aten\.div\S* with a rounding mode"),
        (lambda x, i: x.scatter(1, i, 2.0, reduce="add"), r"aten\.scatter\S* with reduce"),
        (lambda x, i: x.view(torch.int64), r"aten\.view\S* between types of different sizes"),
        (lambda x, i: x[:, :0] @ x[:0], r"aten\.mm\S* on an empty tensor"),
        (lambda x, i: x[:, :0].sum(1), r"aten\.sum\S* on an empty tensor"),
        (lambda x, i: x.double(), r"torch\.float64"),
        (lambda x, i: x + torch.tensor([1.0, 2, 3, 4, 5, 6]), "neither a parameter nor a buffer"),
        (lambda x, i: x if x.sum() > 0 else -x, "cannot be traced into a fixed program"),
    ],
)
def test_what_is_unsupported_is_named(function, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        traced(function)
