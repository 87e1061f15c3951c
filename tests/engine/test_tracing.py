import numpy as np
import pytest
import torch
from torch.nn import functional

from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.tracing import trace
from assay_engine.errors import UnsupportedModelError
from helpers.graph_runs import computed

X = np.random.default_rng(0).normal(0, 2, (4, 6)).astype(np.float32)
X[0, :4] = 0, 2, -1.5, 2.5
OUTSIDE = torch.ones(1000)
INDICES = np.array([[5], [0], [2], [2]])


def traced(function):
    return computed(lambda *values: trace(lambda xs: [function(*xs)], values, Precision.PRECISE)[0], X, INDICES)


def written(x):
    y = x.clone()
    row, turned, apart = y[1], y.t(), y.t().reshape(-1)
    y[:, ::2] *= 2
    turned[1:3].relu_()
    y.view(2, 12)[1].add_(1)
    y[y > 3] = -1
    y.split(2)[1].zero_()[0, 0] = 7
    constant = torch.tensor(2.0)
    constant += 1
    return y + row + apart.view(4, 6) * constant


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
    "pad": lambda x, i: functional.pad(x, (2, -1, 0, 3), value=0.5),
    "repeat and flip": lambda x, i: x.repeat(2, 1, 3).flip(0, -1).roll(2, 1).repeat_interleave(2, 1),
    "stepped slice scatter": lambda x, i: x.slice_scatter(-x[:, :2], 1, 1, 5, 3),
    "cumsum": lambda x, i: x.cumsum(1) + (x > 0).cumsum(0),
    "rounding": lambda x, i: torch.stack([x.floor(), x.ceil(), x.round(), x.trunc(), x.sign(), (x * 1e9).floor()]),
    "integer division": lambda x, i: torch.stack([(i - 3) // 2, (i - 3) % -4, (i - 3).div(2, rounding_mode="trunc")]),
    "near zero": lambda x, i: torch.stack([(x * 1e-6).log1p() * 1e6, (x * 1e-6).expm1() * 1e6, x.abs().log1p()]),
    "tensor powers": lambda x, i: x**i + 2.0**x + x.abs() ** x.abs(),
    "more activations": lambda x, i: functional.softplus(x) + functional.elu(x) + functional.hardswish(x),
    "variance": lambda x, i: x.var(0) + x.std(1, correction=0, keepdim=True) + x.norm(),
    "any and all": lambda x, i: (x > 2).any(0) ^ (x > -2).all(1, keepdim=True) ^ x.isnan(),
    "greatest and least": lambda x, i: x.max(1).values + x.min() + x.amin(1) + x.argmax(1) + x.argmin(),
    "top k": lambda x, i: x.topk(3).values + x.topk(3, largest=False).indices,
    "ties": lambda x, i: x.round().clamp(-1, 1).sort(stable=True).indices + x.round().argmax(0),
    "triangles": lambda x, i: x.tril() + x.triu(2) + torch.eye(4, 6),
    "two indices": lambda x, i: x[torch.arange(4)[:, None], i - 3] + x[:, i[:, 0]],
    "indices apart": lambda x, i: x.reshape(2, 2, 3, 2)[:, i % 2, :, i.t() % 2],
    "index select": lambda x, i: x.index_select(1, i[:, 0]).index_add(1, i[:, 0] % 4, x[:, :4]),
    "scatter add": lambda x, i: x.scatter_add(1, torch.cat([i, i, 5 - i], 1), x),
    "small constants": lambda x, i: x + torch.tensor([1.0, 2, 3, 4, 5, 6]),
    "a branch on shapes": lambda x, i: x * int(torch.arange(x.shape[1]).max()),
    "an unused operator with no form": lambda x, i: (x.lgamma().double(), x)[1],
    "writes through views": lambda x, i: written(x),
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
        (lambda x, i: x.lgamma(), r"aten\.lgamma"),
        (lambda x, i: torch.rand_like(x), r"aten\.rand\S* outside training"),
        (lambda x, i: x[x > 0], "a shape that depends on the data"),
        (lambda x, i: (x + 1).diagonal().zero_()._base, r"aten\.diagonal"),
        (lambda x, i: (x + 1).fill_diagonal_(0), r"aten\.as_strided"),
        (lambda x, i: x.add_(1), "changes a parameter or a buffer"),
        (lambda x, i: (x + 1)[:1].expand(1, 6).add_(1)._base, r"aten\.expand\S* to write through"),
        (lambda x, i: x.scatter(1, i, 2.0, reduce="add"), r"aten\.scatter\S* with reduce"),
        (lambda x, i: x.view(torch.int64), r"aten\.view\S* between types of different sizes"),
        (lambda x, i: x[:, :0] @ x[:0], r"aten\.mm\S* on an empty tensor"),
        (lambda x, i: x[:, :0].sum(1), r"aten\.sum\S* on an empty tensor"),
        (lambda x, i: x.double(), r"torch\.float64"),
        (lambda x, i: x.sum() + OUTSIDE, "neither a parameter nor a buffer"),
        (lambda x, i: x if x.sum() > 0 else -x, "cannot be traced into a fixed program"),
    ],
)
def test_what_is_unsupported_is_named(function, reason):
    with pytest.raises(UnsupportedModelError, match=reason):
        traced(function)


def test_libraries_are_told_of_compiling_only_while_a_trace_runs():
    kept = []

    def function(x, i):
        kept.append(torch.compiler.is_compiling)
        return x if torch.compiler.is_compiling() else -x

    np.testing.assert_array_equal(traced(function), X)
    assert not torch.compiler.is_compiling()
    assert not kept[0]()
