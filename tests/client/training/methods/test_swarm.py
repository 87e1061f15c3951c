"""A model cut into stages, against the same steps in a lane that holds all of it."""

import numpy as np
import pytest
import torch
from torch import nn

import assay
from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.training.plans.local_runner import run_plan
from assay.training.workload import frozen_bundle
from assay.util.errors import InputError
from assay_engine.reference import ReferenceBackend
from assay_engine.validation import signature_bytes
from assay_protocol.computation import ExactMachine
from helpers.tiny_jobs import CONFIG, write_job

REFERENCE = ExactMachine(ReferenceBackend())
LLAMA = CONFIG | {"num_hidden_layers": 3}
GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 16}
SHORT = {"rounds": 2, "steps": 2, "accumulation": 2, "lanes": 1}
DATA = [torch.rand(64, 6, generator=torch.Generator().manual_seed(0))]


def compiled(folder, config=LLAMA, **options):
    return compile_job(load_job(write_job(folder, config, **SHORT | options)))


def root_of(job):
    return run_plan(job.plan_builder, REFERENCE, job.outcome.model).root


def chain():
    """Its gradients are long enough to be clipped."""
    torch.manual_seed(0)
    layers = nn.Linear(6, 40), nn.ReLU(), nn.Dropout(0.2), nn.Linear(40, 40), nn.Tanh(), nn.Linear(40, 6)
    return nn.Sequential(*layers)


def module_job(module=None, **options):
    training = assay.Training(**SHORT | {"learning_rate": 0.02} | options)
    return assay.compile_module(module or chain(), lambda net, x: 30 * (net(x) - x).square().mean(), DATA, training)


@pytest.mark.parametrize(
    ("shared", "own"),
    [
        ({}, {"stages": 3}),
        ({"accumulation": 1}, {"cuts": [2]}),
        ({"accumulation": 6, "precision": "fast"}, {"stages": 3, "waves": 3}),
        ({"optimiser": "muon"}, {"stages": 3}),
        ({"optimiser": "sgd"}, {}),
        ({"lanes": 2, "steps": 3}, {"stages": 3, "waves": 2}),
        ({"lanes": 3, "steps": 1, "bits": 4}, {}),
    ],
)
def test_cutting_a_module_changes_no_bit(shared, own):
    unsplit = module_job(method="diloco" if "lanes" in shared else "lofi", **shared).run("reference")
    assert module_job(method="swarm", **shared, **own).run("reference").model_root == unsplit.model_root


@pytest.mark.parametrize(
    ("merge", "shared"),
    [
        ("sparseloco", {"lanes": 3, "rounds": 5}),
        ("sparseloco", {"lanes": 2, "steps": 1, "top_k": 64, "optimiser": "adamw", "error_decay": 0.5}),
        ("demo", {"lanes": 3, "rounds": 4}),
        ("demo", {"lanes": 2, "bits": 1, "top_k": 8}),
    ],
)
def test_a_pipeline_that_merges_by_a_sparse_method_gives_that_methods_bits(merge, shared):
    unsplit = module_job(method=merge, **shared).run("reference")
    assert module_job(method="swarm", merge=merge, stages=3, **shared).run("reference").model_root == unsplit.model_root


@pytest.mark.parametrize(
    ("config", "shared"),
    [
        (LLAMA, {"precision": "fast"}),
        pytest.param(GPT2, {}, id="tied, with dropout"),
        pytest.param(LLAMA, {"model": {"lora_rank": 2, "lora_dropout": 0.1}}, marks=pytest.mark.full),
        pytest.param(LLAMA | {"tie_word_embeddings": True}, {"model": {"lora_rank": 2}}, marks=pytest.mark.full),
        pytest.param(
            LLAMA | {"model_type": "qwen3", "num_key_value_heads": 1, "head_dim": 16, "tie_word_embeddings": True},
            {},
            marks=pytest.mark.full,
        ),
    ],
)
def test_cutting_a_language_model_changes_no_bit(tmp_path, config, shared):
    shared = shared | {"rounds": 1}
    split = compiled(tmp_path, config, method="swarm", stages=3, **shared)
    unsplit = compiled(tmp_path, config, method="lofi", **shared)
    assert (root_of(split), split.tokens_trained) == (root_of(unsplit), unsplit.tokens_trained)


def test_activations_in_8_bits_are_a_quarter_of_the_traffic_and_train_as_well():
    options = {"method": "swarm", "stages": 3, "batch_size": 32, "steps": 8}
    exact, packed = (module_job(**options, activation_bits=bits) for bits in (32, 8))
    sent = [
        signature_bytes((job.plan_builder.specs_of(assay.training.plans.plan_builder.Output(0, 0)),))
        for job in (exact, packed)
    ]
    assert sent[1] == sent[0] * (1 + 4 / 256) / 4
    runs = [each.run("reference") for each in (exact, packed)]
    assert runs[0].model_root != runs[1].model_root
    assert runs[1].losses[-1] < runs[1].losses[0] / 3
    assert np.allclose(runs[0].losses, runs[1].losses, rtol=0.05)


def test_no_task_reads_much_more_than_its_share_of_a_frozen_model(tmp_path):
    config = CONFIG | {"num_hidden_layers": 6, "hidden_size": 64, "intermediate_size": 256}
    job = compiled(tmp_path, config, method="swarm", stages=3, model={"lora_rank": 2})
    # In `precise` a frozen weight has two bytes along each axis, so it is as large as it was.
    frozen = sum(each.nbytes for each in frozen_bundle(job.workload.learner))
    largest = max(signature_bytes(each.inputs[4:5]) for each in job.plan_builder.programs.values())
    assert 0.3 * frozen < largest < 0.4 * frozen


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(nn.Linear(6, 6) for _ in range(3))

    def forward(self, x):
        first = self.blocks[0](x)
        return self.blocks[2](self.blocks[1](first)) + first


class Looping(Skipping):
    def forward(self, x):
        return self.blocks[1](self.blocks[1](self.blocks[0](x)))


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (chain, {"stages": 4}, "4 stages are too many, as this model's 3 blocks make 3 at most"),
        (chain, {"cuts": [3]}, "cannot be cut after 3 blocks. Choose cuts from 1 to 2"),
        (lambda: nn.Linear(6, 6), {}, "too many"),
        (Skipping, {"stages": 3}, "would share a weight or an activation"),
        (Looping, {}, "do not each run once"),
    ],
)
def test_a_model_that_cannot_be_cut_so_is_refused(module, options, message):
    with pytest.raises(assay.AssayError, match=message):
        module_job(module(), method="swarm", **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stages": 3, "cuts": [1]}, "3 stages need 2 cuts"),
        ({"cuts": [2, 1]}, "in rising order"),
        ({"cuts": []}, "2 stages need 1 cut"),
        ({"waves": 3}, "3 waves cannot share 2 batches"),
        ({"bits": 8}, "bits does nothing with one lane"),
        ({"merge": "sparseloco"}, "merge does nothing with one lane"),
        ({"lanes": 2, "top_k": 64}, 'top_k does nothing with merge = "diloco"'),
        ({"lanes": 2, "merge": "sparseloco", "outer_momentum": 0.5}, 'does nothing with merge = "sparseloco"'),
        ({"lanes": 2, "merge": "sparseloco", "bits": 8}, 'in "sparseloco", bits must be 2'),
        ({"lanes": 2, "merge": "demo", "optimiser": "muon"}, 'optimiser does nothing with merge = "demo"'),
        ({"lanes": 2, "merge": "ddp"}, "training.merge: it must be 'diloco', 'sparseloco' or 'demo'"),
        ({"lanes": 2, "merge": ["demo"]}, "training.merge: it must be"),
        ({"method": "diloco", "merge": "demo"}, 'merge does nothing in "diloco"'),
        ({"recompute": True}, "always recompute"),
        ({"activation_bits": 4}, "32 or 8"),
        ({"method": "diloco", "stages": 3}, 'stages does nothing in "diloco"'),
    ],
)
def test_a_key_that_does_not_fit_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        load_job(write_job(tmp_path, **SHORT | {"method": "swarm"} | options))
