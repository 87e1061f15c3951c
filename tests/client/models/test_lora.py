import json

import numpy as np
import peft
import pytest
import torch
import transformers

from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.training.run_job import run_job
from assay.util.errors import InputError
from assay_engine.isa import OperandSource
from assay_engine.tensor import DType
from helpers.tiny_jobs import CONFIG, TEXT, write_job

GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 16}
RANK = {"lora_rank": 2}


def held_out_loss(model, tokens, length):
    tokens = tokens[-(len(tokens) // 10) :]
    windows = [tokens[start : start + length + 1] for start in range(0, len(tokens) - 1, length)]
    losses = (torch.nn.functional.cross_entropy(model(w[None, :-1]).logits[0], w[1:], reduction="sum") for w in windows)
    return sum(each.item() for each in losses) / (len(tokens) - 1)


@pytest.mark.parametrize(("config", "layers", "is_pretrained"), [(CONFIG, 7, False), (GPT2, 4, True)])
def test_stock_peft_loads_the_export_and_finds_the_reported_loss(tmp_path, config, layers, is_pretrained):
    job = write_job(tmp_path, config, model=RANK, method="lofi", steps=8)
    if is_pretrained:
        base = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
        base.save_pretrained(tmp_path / "model")
    out = tmp_path / "out"
    out.mkdir()
    for earlier in ("assay.json", "config.json", "model.safetensors"):
        (out / earlier).touch()
    report = run_job(load_job(job), out, backend="reference")

    model = peft.AutoPeftModelForCausalLM.from_pretrained(out)
    assert report.eval_loss_end == pytest.approx(held_out_loss(model, torch.tensor(list(TEXT.encode())), 16), abs=1e-3)
    assert report.eval_loss_end < report.eval_loss_start - 0.02
    assert sum("lora_A" in name for name, _ in model.named_parameters()) == layers
    assert json.loads((out / "adapter_config.json").read_text())["lora_alpha"] == 4
    assert not (out / "config.json").exists()
    assert not (out / "model.safetensors").exists()


@pytest.mark.full
@pytest.mark.parametrize("base", ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M"])
def test_a_hub_model_learns_and_its_adapters_load(tmp_path, base):
    options = {"method": "lofi", "rounds": 1, "steps": 8, "learning_rate": 2e-3, "recompute": True}
    job = load_job(write_job(tmp_path, model={"base": base, "lora_rank": 8}, data={"sequence_length": 64}, **options))
    report = run_job(job, tmp_path / "out")
    assert report.eval_loss_end < report.eval_loss_start - 0.05

    model = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "out", dtype=torch.float32)
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(tmp_path / "out")(TEXT)["input_ids"])
    assert report.eval_loss_end == pytest.approx(held_out_loss(model, tokens, 64), abs=1e-2)


def test_solvers_get_frozen_weights_quantised_and_nothing_that_they_do_not_read(tmp_path):
    compiled = compile_job(load_job(write_job(tmp_path, model=RANK)))
    step = compiled.lanes.recipe.stages[1][0]
    frozen = compiled.plan_builder.constants[compiled.plan.tasks[0].inputs[4].root]
    read = {
        o.index for each in step.instructions for o in each.operands if (o.source, o.bundle) == (OperandSource.INPUT, 4)
    }
    assert read == set(range(len(frozen)))
    assert [each.shape for each in frozen if each.dtype == np.float32 and each.size >= 32 * 32] == [(256, 32)]

    gradients = [step.body[index] for index in compiled.lanes.gradient_indices]
    assert [(each.dtype, each.count) for each in gradients] == [(DType.F32, w.size) for w in compiled.first_weights]


def test_first_adapters_follow_the_jobs_seed_and_not_torchs(tmp_path):
    def first(seed):
        return compile_job(load_job(write_job(tmp_path, model=RANK, seed=seed))).lanes.first_weights.root

    assert first(0) == first(0) != first(1)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"lora_alpha": 4}, "lora_alpha does nothing without lora_rank"),
        ({"lora_rank": 0}, "model.lora_rank: it must be greater"),
        ({"lora_rank": 10**9}, "model.lora_rank: no layer of this model has a rank above 32"),
        ({"lora_rank": 1, "lora_dropout": 1}, "model.lora_dropout: it must be less than 1"),
    ],
)
def test_bad_adapter_settings_are_refused(tmp_path, model, message):
    with pytest.raises(InputError, match=message):
        compile_job(load_job(write_job(tmp_path, model=model)))
