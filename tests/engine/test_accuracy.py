"""`precise` against bfloat16 autocast, on pretrained weights. Run with `-s` for the figures."""

from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
import transformers

from assay_engine.backends import open_backend
from assay_engine.compiler.causal_lm import Batch, CausalLm
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision
from assay_engine.tensor import signature_of


def stock_gradient(module, windows, autocast):
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        logits = module(windows[:, :-1]).logits
    loss = torch.nn.functional.cross_entropy(logits.float().flatten(0, 1), windows[:, 1:].flatten())
    return [each.numpy() for each in torch.autograd.grad(loss, list(module.parameters()))]


def exact_gradient(module, windows, precision):
    model, tokens = CausalLm(module), windows.numpy()
    positions = np.broadcast_to(np.arange(tokens.shape[1] - 1), tokens[:, 1:].shape)
    batch = [tokens[:, :-1], tokens[:, 1:], np.ones(positions.shape, np.int8), positions]
    state, inputs = [model.weight_arrays()], [[*model.constant_arrays(), *batch]]
    graph = Graph(signature_of(state), signature_of(inputs))
    constants, batch = graph.inputs[0][:-4], Batch(*graph.inputs[0][-4:])
    _, gradients = model.loss_and_gradients(graph.state[0], constants, batch, precision)
    return open_backend("cpu").run(graph.finish([gradients]), state, inputs)[0]


def error(gradient, truth):
    squares = [
        (np.sum((g - t) ** 2, dtype=float), np.sum(t**2, dtype=float)) for g, t in zip(gradient, truth, strict=True)
    ]
    return np.sqrt(np.divide(*np.sum(squares, axis=0)))


@pytest.mark.full
@pytest.mark.parametrize("name", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_the_whole_gradient_is_as_accurate_as_bfloat16s(name):
    module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    tokens = transformers.AutoTokenizer.from_pretrained(name)(" ".join(topics["objects"].split()))["input_ids"]
    windows = torch.tensor([tokens[:257]])
    truth = stock_gradient(module.eval(), windows, autocast=False)
    bar = error(stock_gradient(module, windows, autocast=True), truth)
    ours = error(exact_gradient(module, windows, Precision.PRECISE), truth)
    print(f"{name}: precise {ours:.4f}, bfloat16 {bar:.4f}")
    assert ours <= bar
