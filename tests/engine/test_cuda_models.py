"""A real model's loss and gradients, on both back ends for GPUs."""

from functools import cache

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from assay_engine.compiler.causal_lm import Batch, CausalLm
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision
from assay_engine.cuda.compiler import compile_for
from assay_engine.cuda.ptx import uses_int8_tensor_cores
from assay_engine.eager.backend import TorchBackend
from assay_engine.eager.floats import EMULATED, NATIVE
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import signature_of
from helpers.random_programs import Sample
from helpers.simulated_driver import SimulatedDriver

pytestmark = pytest.mark.full


@cache
def llama():
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=53, hidden_size=32, intermediate_size=48, num_hidden_layers=1, num_attention_heads=2
    )
    model = CausalLm(AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval())
    tokens, targets = np.random.default_rng(0).integers(0, 53, (2, 2, 12), np.int32)
    batch = [tokens, targets, np.ones((2, 12), np.int8), np.tile(np.arange(12, dtype=np.int32), (2, 1))]
    inputs = [[*batch, *model.constant_arrays()], model.weight_arrays()]
    graph = Graph(inputs=signature_of(inputs))
    data, weights = graph.inputs
    loss, gradients = model.loss_and_gradients(weights, data[4:], Batch(*data[:4]), Precision.PRECISE)
    return Sample(graph.finish([[loss, *gradients]]), [], inputs, 1)


@pytest.mark.parametrize("floats", [NATIVE, EMULATED], ids=lambda floats: floats.name)
def test_torch_gives_the_same_gradients(floats):
    assert llama().run(TorchBackend(torch.device("cpu"), floats)) == llama().run(ReferenceBackend())


def test_kernels_give_the_same_gradients_and_compile_without_hazards(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    simulated = SimulatedDriver()
    assert llama().run(simulated.backend(monkeypatch)) == llama().run(ReferenceBackend())
    for kernel in simulated.compiled:
        assert uses_int8_tensor_cores(compile_for(kernel, 90).asm["ptx"]) == ("tl.dot" in kernel.source)
