from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, LlamaConfig

from assay_engine.compiler.causal_lm import Batch, CausalLm
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision
from assay_engine.cpu.backend import CpuBackend
from assay_engine.cpu.target import host_targets
from assay_engine.isa import Op
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import signature_of

ROWS, LENGTH, VOCABULARY = 2, 12, 53
# Large weights, so that attention is far from uniform and a wrong mask shows.
SHARED = {"vocab_size": VOCABULARY, "initializer_range": 0.2, "bos_token_id": 0, "eos_token_id": 0}
CONFIGS = {
    "llama": LlamaConfig(
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        **SHARED,
    ),
    "gpt2": GPT2Config(n_embd=32, n_layer=2, n_head=4, n_positions=LENGTH, **SHARED),
}

TOKENS, TARGETS = np.random.default_rng(0).integers(0, VOCABULARY, (2, ROWS, LENGTH), np.int32)
EVERYTHING = np.ones((ROWS, LENGTH), np.int8)
UNPACKED = np.tile(np.arange(LENGTH, dtype=np.int32), (ROWS, 1))
DOCUMENTS = [(0, 0, 5), (0, 5, 12), (1, 0, 1), (1, 1, 9), (1, 9, 12)]
PACKED = np.concatenate([np.arange(stop - start, dtype=np.int32) for _, start, stop in DOCUMENTS]).reshape(ROWS, LENGTH)

each_model = pytest.mark.parametrize("name", CONFIGS)


@cache
def model(name):
    torch.manual_seed(0)
    return CausalLm(AutoModelForCausalLM.from_config(CONFIGS[name], attn_implementation="eager").eval())


def inputs(name, tokens=TOKENS, targets=TARGETS, loss_mask=EVERYTHING, positions=UNPACKED):
    return [[tokens, targets, loss_mask, positions, *model(name).constant_arrays()], model(name).weight_arrays()]


@cache
def program(name, precision):
    graph = Graph(inputs=signature_of(inputs(name)))
    data, weights = graph.inputs
    loss, gradients = model(name).loss_and_gradients(weights, data[4:], Batch(*data[:4]), precision)
    return graph.finish([[loss, *gradients]])


def ours(name, precision=Precision.PRECISE, backend=None, **batch):
    """The loss, then each gradient."""
    return (backend or ReferenceBackend()).run(program(name, precision), [], inputs(name, **batch))[0]


def autograd(name, documents, loss_mask=EVERYTHING):
    """Runs each document alone, under the model's own causal mask."""
    tokens, targets, counted = (torch.tensor(each).long() for each in (TOKENS, TARGETS, loss_mask != 0))
    loss = 0
    for row, start, stop in documents:
        logits = model(name).module(tokens[None, row, start:stop]).logits[0]
        losses = torch.nn.functional.cross_entropy(logits, targets[row, start:stop], reduction="none")
        loss += (losses * counted[row, start:stop]).sum() / counted.sum()
    return [each.detach().numpy() for each in (loss, *torch.autograd.grad(loss, [*model(name).weights.values()]))]


def worst_error(actual, expected):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(actual, expected, strict=True))


def bits(arrays):
    return [each.tobytes() for each in arrays]


@each_model
@pytest.mark.parametrize(("precision", "bound"), [(Precision.PRECISE, 1e-3), (Precision.FAST, 0.15)])
def test_the_loss_and_every_gradient_are_close_to_autograd(name, precision, bound):
    assert worst_error(ours(name, precision), autograd(name, [(row, 0, LENGTH) for row in range(ROWS)])) < bound


def setups():
    for precision in Precision:
        for target in host_targets():
            is_default = (precision, target) == (Precision.PRECISE, host_targets()[0])
            marks = () if is_default else pytest.mark.full
            yield pytest.param(precision, target, marks=marks, id=f"{precision}-{target.name}")


@each_model
@pytest.mark.parametrize(("precision", "target"), list(setups()))
def test_the_cpu_gives_the_interpreters_bits(name, precision, target, monkeypatch):
    monkeypatch.setattr("assay_engine.cpu.executable.SHARED_WORK", 2000)
    on_cpu = ours(name, precision, CpuBackend(target, threads=2), positions=PACKED)
    assert bits(on_cpu) == bits(ours(name, precision, positions=PACKED))


@each_model
def test_the_loss_alone_has_the_same_bits(name):
    graph = Graph(inputs=signature_of(inputs(name)))
    data, weights = graph.inputs
    alone = graph.finish([[model(name).loss(weights, data[4:], Batch(*data[:4]), Precision.PRECISE)]])
    assert bits(ReferenceBackend().run(alone, [], inputs(name))[0]) == bits(ours(name)[:1])


@each_model
def test_only_counted_targets_matter(name):
    loss_mask = np.resize(np.array([0, 1, 0, -3, 2], np.int8), (ROWS, LENGTH))
    masked = ours(name, loss_mask=loss_mask)

    assert worst_error(masked, autograd(name, [(row, 0, LENGTH) for row in range(ROWS)], loss_mask)) < 1e-3
    other = ours(name, loss_mask=loss_mask, targets=np.where(loss_mask, TARGETS, np.int32(10**6)))
    assert all(map(np.array_equal, other, masked))


@each_model
def test_a_batch_with_nothing_counted_has_zero_loss_and_gradients(name):
    assert not any(each.any() for each in ours(name, loss_mask=0 * EVERYTHING))


@each_model
def test_packed_documents_train_as_if_each_were_alone(name):
    expected = autograd(name, DOCUMENTS)
    assert worst_error(ours(name, positions=PACKED), expected) < 1e-3
    assert worst_error(ours(name, positions=UNPACKED), expected) > 0.5


@each_model
def test_a_short_vocabularys_head_is_precise_in_a_fast_program(name):
    def head_products(precision):
        products = (each for each in program(name, precision).body if each.op is Op.DOT)
        return sum(VOCABULARY in (*each.shape, each.extent) for each in products)

    assert head_products(Precision.FAST) == head_products(Precision.PRECISE) == 9
