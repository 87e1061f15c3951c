import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from assay_engine.compiler.graph import Graph
from assay_engine.compiler.learner import Learner
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.random_numbers import Noise
from assay_engine.errors import UnsupportedModelError
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import signature_of
from assay_engine.validation import cost_of
from helpers.graph_runs import compiled, computed

IMAGES = np.random.default_rng(0).normal(0, 1, (3, 4, 9, 7)).astype(np.float32)
TOKENS = torch.tensor([[8, 2, 0], [0, 5, 0]], dtype=torch.int32)
KEY = np.array([1, 2], np.int32)


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def uneven_loss(module, x):
    y = module(x).flatten()
    return (y * torch.arange(len(y)).sin()).sum()


def ours(module, loss=uneven_loss, x=IMAGES, key=KEY):
    learner = Learner(module, loss)
    inputs = [learner.weight_arrays(), [x, key, *learner.constant_arrays()]]
    graph = Graph(inputs=signature_of(inputs))
    weights, (batch, key, *constants) = graph.inputs
    value, gradients = learner.loss_and_gradients(weights, constants, [batch], Precision.PRECISE, key)
    return ReferenceBackend().run(graph.finish([[value, *gradients]]), [], inputs)[0]


LAYERS = {
    "convolution": lambda: nn.Conv2d(4, 5, 3, padding=1),
    "strided groups": lambda: nn.Conv2d(4, 6, (3, 2), stride=(2, 3), padding=(0, 2), dilation=(2, 1), groups=2),
    "same padding": lambda: nn.Conv2d(4, 4, 3, padding="same", groups=4, bias=False),
    "one axis": lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(4, 3, 5, stride=3), nn.MaxPool1d(2), nn.AvgPool1d(3)),
    "three axes": lambda: nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv3d(1, 2, 2), nn.MaxPool3d(2, 1)),
    "max pool": lambda: nn.MaxPool2d(3, 2, 1),
    "ragged max pool": lambda: nn.MaxPool2d(2, dilation=2, ceil_mode=True),
    "average pool": lambda: nn.AvgPool2d(3, 2, 1),
    "average of the inside": lambda: nn.AvgPool2d(3, 2, 1, count_include_pad=False),
    "ragged average": lambda: nn.AvgPool2d(2, ceil_mode=True),
    "adaptive pool": lambda: nn.Sequential(nn.AdaptiveAvgPool2d((4, 3)), nn.AdaptiveAvgPool2d(1)),
    "in place": lambda: nn.Sequential(nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.SiLU(inplace=True)),
    "in place on a view": lambda: Apply(lambda x: x[:, 1:3].mul_(2).sum() + x),
    "group norm": lambda: nn.GroupNorm(2, 4),
    "rms norm": lambda: nn.RMSNorm(7),
    "adaptive pool on one axis": lambda: nn.Sequential(nn.Flatten(2), nn.AdaptiveAvgPool1d(5)),
    "average on three axes": lambda: nn.AvgPool3d(2, 1),
    "batch norm": lambda: nn.BatchNorm2d(4, track_running_stats=False),
    "embedding": lambda: Apply(lambda x: functional.embedding(TOKENS, x[0, 0], padding_idx=2)),
    "attention": lambda: nn.Sequential(nn.Flatten(0, 1), nn.TransformerEncoderLayer(7, 1, 5, 0.0, "gelu")),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_and_its_gradients_match_autograd(name):
    torch.manual_seed(0)
    # The first layer's gradient tests the gradient of the second's input.
    module = nn.Sequential(nn.Linear(7, 7), LAYERS[name]())
    loss = uneven_loss(module, torch.tensor(IMAGES))
    stock = [each.detach().numpy() for each in (loss, *torch.autograd.grad(loss, list(module.parameters())))]
    for actual, expected in zip(ours(module), stock, strict=True):
        np.testing.assert_allclose(actual, expected, atol=2e-3 * max(np.abs(expected).max(), 1))


class Lgamma(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x * 2)
    backward = staticmethod(lambda context, gradient: gradient.lgamma())


class Averager(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("mean", torch.zeros(()))

    def forward(self, x):
        self.mean = 0.9 * self.mean + 0.1 * x.mean().detach()
        return x - self.mean


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        (Apply(torch.lgamma), r"^1\.0 \(Apply\) uses aten\.lgamma\.default, which has no exact form"),
        (Apply(Lgamma.apply), r"^the gradient of 1\.0 \(Apply\) uses aten\.lgamma"),
        (Apply(lambda x: functional.embedding(TOKENS, x[0, 0], scale_grad_by_freq=True)), "embedding_dense_backward"),
        (Apply(lambda x: x if x.sum() > 0 else -x), r"^1\.0 \(Apply\) cannot be traced .* branches on"),
        (nn.ConvTranspose2d(4, 4, 2), r"^1\.0 \(ConvTranspose2d\) uses aten\.convolution\.default transposed"),
        (Apply(lambda x: x + torch.randn_like(x)), r"^1\.0 \(Apply\) uses aten\.randn_like"),
        (nn.BatchNorm2d(4), r"^1\.0 \(BatchNorm2d\) changes a parameter or a buffer"),
        (nn.InstanceNorm2d(4, track_running_stats=True), r"^1\.0 \(InstanceNorm2d\) changes a parameter or a buffer"),
        (Averager(), r"^1\.0\.mean is replaced"),
        (nn.Linear(7, 7).double(), r"^1\.0\.weight holds 49 of torch\.float64"),
    ],
)
def test_a_refusal_names_the_module(layer, message):
    with pytest.raises(UnsupportedModelError, match=message):
        ours(nn.Sequential(nn.Linear(7, 7), nn.Sequential(layer), nn.Tanh()))


@pytest.mark.parametrize(
    "loss", [lambda m, x: Lgamma.apply(m(x)).sum(), lambda m, x: m[1](Lgamma.apply(m[0](x))).sum()]
)
def test_a_gradient_is_not_blamed_on_the_module_before_or_after_it(loss):
    with pytest.raises(UnsupportedModelError, match=r"^the gradient of the loss uses aten\.lgamma"):
        ours(nn.Sequential(nn.Linear(7, 7), nn.Tanh()), loss)


def test_statistics_that_an_operator_updates_unseen_are_refused():
    module = nn.Linear(7, 7)
    module.register_buffer("statistics", torch.ones(2, 4))
    with pytest.raises(UnsupportedModelError, match="changes a parameter or a buffer"):
        ours(module, lambda m, x: functional.batch_norm(m(x), m.statistics[0], m.statistics[1], training=True).sum())


def masks(key, chance=0.5, shape=(512, 512)):
    def two_sites(key):
        noise = Noise(key)
        return [noise.events(shape, chance), noise.events(shape, chance)]

    key = np.array(key, np.int32)
    return ReferenceBackend().run(compiled(two_sites, key), [], [[key]])[0]


@pytest.mark.parametrize("chance", [0.01, 0.5, 0.9])
def test_events_have_their_chance_and_are_independent(chance):
    (first, second), (next_step, _) = masks([7, 9], chance), masks([8, 10], chance)
    first, *others = ((each - chance) / np.sqrt(chance * (1 - chance)) for each in (first, second, next_step))
    shifted = [np.roll(first, shift, (0, 1)) for shift in [(0, 1), (1, 0), (1, 1), (0, 256), (256, 0)]]
    corners = shifted[0] * shifted[1] * shifted[2] if chance == 0.5 else 1
    for other in (1, first.T * (1 - np.eye(512)), corners, *others, *shifted):
        assert abs((first * other).mean()) < 4.5 / 512
    for axis in (0, 1):
        assert first.sum(axis).var() / 512 == pytest.approx(1, abs=0.25)


def test_uniform_numbers_fill_the_unit_interval():
    values = computed(lambda key: Noise(key).uniform((100, 1000)), KEY)
    assert 0 <= values.min() <= values.max() < 1
    np.testing.assert_allclose(np.histogram(values, 10, (0, 1))[0], 10_000, rtol=0.04)


def test_an_element_costs_a_few_operations():
    assert cost_of(compiled(lambda key: [Noise(key).events((512, 512), 0.5)], KEY)).elements < 7.2 * 512 * 512


@pytest.mark.parametrize("dropout", [nn.Dropout(0.25), nn.Dropout(0.25, inplace=True), nn.Dropout2d(0.25)])
def test_dropout_scales_what_it_keeps_and_its_gradient_has_the_same_mask(dropout):
    module, x = nn.Sequential(dropout), np.ones((40, 50, 2, 2), np.float32)
    module.scale = nn.Parameter(torch.ones(x.shape))
    loss, gradient = ours(module, lambda m, x: m(x * m.scale).sum(), x)
    assert np.unique(gradient).tolist() == [0, np.float32(4 / 3)]
    assert gradient.mean() == pytest.approx(1, abs=0.05)
    assert loss == pytest.approx(gradient.sum(), rel=1e-5)
