"""Model families against stock autograd. The compiler has no code for any of them."""

import numpy as np
import pytest
import torch
import transformers

from assay_engine.compiler.causal_lm import CausalLm, PackingError
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.matmul import Precision
from assay_engine.errors import UnsupportedModelError
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import signature_of
from helpers.families import LENGTH, MAIN, OTHERS, VOCABULARY, build, quick_among
from helpers.gpus import GPU_BACKENDS, opened
from helpers.random_programs import Sample

ROWS = 3
# These pass no positions to their masks.
UNPACKABLE = ("bloom", "mpt")
if transformers.__version__.startswith("5.17."):
    UNPACKABLE += ("opt", "falcon")

TOKENS, TARGETS = np.random.default_rng(0).integers(0, VOCABULARY, (2, ROWS, LENGTH), np.int32)
WHOLE = [(row, 0, LENGTH) for row in range(ROWS)]
DOCUMENTS = [(0, 0, 2), (0, 2, 13), (1, 0, 1), (1, 1, 9), (1, 9, 13), (2, 0, 13)]


def with_lora(module):
    import peft

    # Random on both sides, as a zero B would hide every fault in A's gradient.
    config = peft.LoraConfig(r=3, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    return peft.get_peft_model(module, config).eval()


def program_and_inputs(model, documents, key=()):
    positions = np.concatenate([np.arange(stop - start, dtype=np.int32) for _, start, stop in documents])
    batch = [TOKENS, TARGETS, np.ones((ROWS, LENGTH), np.int8), positions.reshape(ROWS, LENGTH)]
    inputs = [[*batch, *model.constant_arrays()], [*model.weight_arrays(), *key]]
    graph = Graph(inputs=signature_of(inputs))
    (data, weights), count = graph.inputs, len(model.weights)
    loss, gradients = model.loss_and_gradients(weights[:count], data[4:], data[:4], Precision.PRECISE, *weights[count:])
    return graph.finish([[loss, *gradients]]), inputs


def error_against_autograd(model, documents, key=()):
    """Stock runs each document alone. Returns the worst tensor's relative error."""
    model.check(LENGTH)
    program, inputs = program_and_inputs(model, documents, key)
    ours = ReferenceBackend().run(program, [], inputs)[0]
    tokens, targets, loss = torch.tensor(TOKENS).long(), torch.tensor(TARGETS).long(), 0
    for row, start, stop in documents:
        logits = model.module(tokens[None, row, start:stop]).logits[0]
        loss += torch.nn.functional.cross_entropy(logits, targets[row, start:stop], reduction="sum") / TOKENS.size
    stock = [each.detach().numpy() for each in (loss, *torch.autograd.grad(loss, [*model.weights.values()]))]
    # A key's bias has a gradient of zero, and so no relative error.
    floor = 1e-2 * np.median([np.linalg.norm(each) for each in stock])
    return max(np.linalg.norm(a - b) / max(np.linalg.norm(b), floor) for a, b in zip(ours, stock, strict=True))


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("adapted", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("name", MAIN)
def test_the_main_families_match_autograd(name, adapted):
    module = with_lora(build(name)) if adapted else build(name)
    assert error_against_autograd(CausalLm(module), DOCUMENTS) < 3e-3


@pytest.mark.parametrize("name", quick_among(OTHERS))
def test_other_families_match_autograd_or_refuse_to_pack(name):
    if name in UNPACKABLE:
        with pytest.raises(PackingError):
            CausalLm(build(name)).check(LENGTH)
    else:
        assert error_against_autograd(CausalLm(build(name)), DOCUMENTS) < 3e-3


@pytest.mark.parametrize("name", quick_among([*MAIN, *OTHERS]))
def test_training_mode_without_dropout_matches_autograd_on_whole_rows(name):
    module = build(name)
    module = build(name, **{key: 0.0 for key in module.config.to_dict() if key.endswith(("dropout", "pdrop"))})
    assert error_against_autograd(CausalLm(module, is_packed=False), WHOLE, key=[np.zeros(2, np.int32)]) < 3e-3
    assert not any(each.training for each in module.modules())


def test_a_loss_with_more_in_it_than_cross_entropy_is_refused():
    with pytest.raises(UnsupportedModelError, match="more than cross-entropy"):
        CausalLm(build("mixtral", output_router_logits=True)).check(LENGTH)


def test_a_model_that_rounds_to_bfloat16_is_refused():
    with pytest.raises(UnsupportedModelError, match=r"transformer \(FalconModel\) uses .* in torch\.bfloat16"):
        program_and_inputs(CausalLm(build("falcon", alibi=True), is_packed=False), WHOLE)


def test_layers_that_are_dropped_at_random_are_refused():
    with pytest.raises(UnsupportedModelError, match=r"\(OPTDecoder\) cannot be traced"):
        program_and_inputs(CausalLm(build("opt", layerdrop=0.1)), WHOLE, key=[np.zeros(2, np.int32)])


def test_frequencies_that_follow_packed_positions_are_refused():
    model = CausalLm(build("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0}))
    with pytest.raises(UnsupportedModelError, match=r"model\.rotary_emb \(LlamaRotaryEmbedding\) cannot be traced"):
        program_and_inputs(model, DOCUMENTS)


@pytest.mark.full
@pytest.mark.parametrize("backend", GPU_BACKENDS)
@pytest.mark.parametrize("name", [*MAIN, "gemma2", "bloom", "mixtral"])
def test_a_gpu_gives_the_same_gradients(name, backend):
    program, inputs = program_and_inputs(CausalLm(build(name)), WHOLE)
    sample = Sample(program, [], inputs, 1)
    assert sample.run(opened(backend)) == sample.run(ReferenceBackend())
