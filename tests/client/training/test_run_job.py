import copy
import json

import numpy as np
import pytest
import torch
import transformers

from assay.config.job_file import load_job
from assay.models.loading import load_model
from assay.training.compile_job import compile_job
from assay.training.job_compiler import check_memory
from assay.training.learning_rate_schedule import learning_rates
from assay.training.plans.local_runner import run_plan
from assay.training.run_job import run_job
from assay.util.errors import InputError
from helpers.in_process_market import honest
from helpers.tiny_jobs import CONFIG, TEXT, write_job

BLOOM = {"model_type": "bloom", "vocab_size": 256, "hidden_size": 16, "n_layer": 1, "n_head": 2}


def stock_adamw(module):
    groups = [
        {"params": [each for each in module.parameters() if (each.ndim > 1) == decays], "weight_decay": 0.1 * decays}
        for decays in (True, False)
    ]
    return torch.optim.AdamW(groups, betas=(0.9, 0.95))


def stock_task(compiled, task, module, optimiser):
    round_, lane = compiled.plan_builder.places[task]
    starts, rates = compiled.lanes.places[round_, :, lane], compiled.lanes.rates[round_]
    for batch, rate in zip(starts.reshape(len(rates), -1), rates, strict=True):
        windows = torch.from_numpy(compiled.setup.corpus.train.tokens[batch[:, None] + np.arange(17)]).long()
        for group in optimiser.param_groups:
            group["lr"] = float(rate)
        optimiser.zero_grad()
        module(windows, labels=windows).loss.backward()
        torch.nn.utils.clip_grad_norm_(module.parameters(), 1.0)
        optimiser.step()


def distance_from(compiled, module):
    """How far the plan's model is from this one, as a share of how far it has moved."""
    ours = run_plan(compiled.plan_builder, honest(), compiled.outcome.model).bundle
    flat = [np.concatenate([each.ravel() for each in b]) for b in (ours, compiled.first_weights)]
    theirs = torch.nn.utils.parameters_to_vector(module.parameters()).detach().numpy()
    return np.linalg.norm(flat[0] - theirs) / np.linalg.norm(theirs - flat[1])


@pytest.mark.parametrize("accumulation", [1, 3])
def test_lofi_is_stock_adamw(tmp_path, accumulation):
    compiled = compile_job(load_job(write_job(tmp_path, method="lofi", accumulation=accumulation)))
    module = copy.deepcopy(compiled.setup.model.module)
    optimiser = stock_adamw(module)
    for task in range(2):
        stock_task(compiled, task, module, optimiser)
    assert distance_from(compiled, module) < 0.02


def test_diloco_is_stock_adamw_inside_and_stock_nesterov_outside(tmp_path):
    compiled = compile_job(load_job(write_job(tmp_path, outer_learning_rate=0.7, outer_momentum=0.9)))
    shared, *lanes = (copy.deepcopy(compiled.setup.model.module) for _ in range(3))
    outer, inner = torch.optim.SGD(shared.parameters(), 0.7, 0.9, nesterov=True), list(map(stock_adamw, lanes))
    for round_ in range(2):
        for number, lane in enumerate(lanes):
            lane.load_state_dict(shared.state_dict())
            stock_task(compiled, 3 * round_ + number, lane, inner[number])
        for weight, first, second in zip(*(each.parameters() for each in (shared, *lanes)), strict=True):
            weight.grad = (weight - (first + second) / 2).detach()
        outer.step()
    assert distance_from(compiled, shared) < 0.02


def test_the_exported_model_has_the_reported_loss_in_stock_transformers(tmp_path):
    report = run_job(load_job(write_job(tmp_path)), tmp_path / "out")
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "out")
    assert tokenizer("é <0x41>\n")["input_ids"] == list("é <0x41>\n".encode())
    assert tokenizer.decode(list("é a\n".encode())) == "é a\n"

    held_out = torch.tensor(list(TEXT.encode()))[-(len(TEXT.encode()) // 10) :]
    windows = [held_out[None, start : start + 17] for start in range(0, len(held_out) - 1, 16)]
    total = sum(model(each, labels=each).loss.item() * (each.numel() - 1) for each in windows)
    assert report.eval_loss_end == pytest.approx(total / (len(held_out) - 1), abs=1e-3)
    assert report.eval_loss_end < report.eval_loss_start - 1
    assert report.tokens_trained == 2 * 2 * 3 * 2 * 16
    assert report.update_bytes == pytest.approx(2 * 2 * 4 * model.num_parameters(), rel=0.01)

    again = run_job(load_job(write_job(tmp_path / "next", model={"base": "../out"})), backend="reference")
    assert again.eval_loss_start == report.eval_loss_end


def test_the_learning_rate_warms_up_and_decays_along_a_cosine(tmp_path):
    rates = learning_rates(load_job(write_job(tmp_path, rounds=4, steps=25, learning_rate=1)).training)
    cosine = 0.1 + 0.45 * (1 + np.cos(np.pi * np.arange(90) / 90))
    np.testing.assert_allclose(rates, [*np.arange(1, 11) / 10, *cosine], rtol=1e-6)


def test_documents_are_packed_without_learning_across_them(tmp_path):
    job = write_job(tmp_path, text="a" * 30, data={"train": ["text.txt", "more.txt"]})
    (tmp_path / "more.txt").write_text("b\n\n" * 10)
    train = compile_job(load_job(job)).setup.corpus.train
    assert bytes(train.tokens.tolist()) == b"a" * 30 + b"b\n\n" * 8
    assert np.flatnonzero(train.loss_mask == 0).tolist() == np.flatnonzero(train.positions == 0).tolist() == [0, 30]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"text": " \n"}, "data.train: .*has no text"),
        ({"text": "short"}, "data.train: 5 tokens cannot fill"),
        ({"data": {"train": "lost.txt"}}, "lost.txt: No such file"),
        ({"data": {"train": "job.toml"}}, "does not say its format"),
        ({"data": {"sequence_length": 65}}, "data.sequence_length: the model reads 64"),
        ({"model": {"base": "./lost"}}, "model.base: there is no"),
        ({"config": CONFIG | {"vocab_size": 100}}, "vocab_size of 256"),
        ({"config": CONFIG | {"model_type": "unheard-of"}}, "does not load"),
        ({"config": CONFIG | {"num_attention_heads": 0}}, "does not load"),
        ({"config": CONFIG | {"num_attention_heads": 3}}, "not a multiple"),
        ({"data": {"train": "~$text.txt"}}, "No such file"),
        ({"data": {"train": "~nobody-at-all/x.txt"}}, "No such file"),
        ({"data": {"train": "a\0.txt"}}, "data.train.0: .*zero byte"),
        ({"data": {"train": []}}, "data.train: the list is empty"),
        ({"model": {"base": "x" * 300}}, "model.base: .*255"),
        ({"warmup_steps": 7}, "warmup_steps is more than the job's 6 steps"),
        ({"batch_size": 65536}, "training.batch_size: .*131,072 tokens"),
        ({"config": BLOOM, "data": {"train": ["text.txt"] * 2}}, "data.train: .*keep documents apart"),
        ({"config": {"model_type": "x", "auto_map": {"AutoConfig": "own.Config"}}}, "code of its own"),
    ],
)
def test_a_job_that_cannot_run_is_refused_with_its_cause(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compile_job(load_job(write_job(tmp_path, **options)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"num_hidden_layers": 2}, "lack 9 of .* such as model.layers.1"),
        ({"intermediate_size": 40}, r"is \[32, 48\] in"),
    ],
)
def test_weights_that_do_not_fit_the_configuration_are_not_replaced_by_random_ones(tmp_path, change, message):
    load_model(load_job(write_job(tmp_path))).module.save_pretrained(tmp_path / "model")
    with pytest.raises(InputError, match=message):
        load_model(load_job(write_job(tmp_path, CONFIG | change)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_may_start_with_a_byte_order_mark(tmp_path, encoding):
    job, config = load_job(write_job(tmp_path)), tmp_path / "model" / "config.json"
    load_model(job).module.save_pretrained(config.parent)
    config.write_text(config.read_text(), encoding)
    assert load_model(job).module.config.intermediate_size == 48


def test_pickled_weights_are_neither_loaded_nor_passed_over(tmp_path):
    job = write_job(tmp_path)
    (tmp_path / "model" / "pytorch_model.bin").write_bytes(b"")
    with pytest.raises(InputError, match="only safetensors"):
        compile_job(load_job(job))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("adapter_config.json", {"base_model_name_or_path": "private"}, "could name any other model"),
        ("model.safetensors.index.json", {"weight_map": {"a": "x.bin"}}, "only safetensors in its own folder"),
        ("model.safetensors.index.json", {"weight_map": {"a": "../x.safetensors"}}, "in its own folder"),
        ("config.json", CONFIG | {"transformers_weights": "adapter_model.bin"}, "transformers_weights"),
    ],
)
def test_a_models_files_cannot_send_its_loader_elsewhere(tmp_path, name, content, message):
    job = load_job(write_job(tmp_path))
    load_model(job).module.save_pretrained(tmp_path / "model")
    (tmp_path / "model" / name).write_text(json.dumps(content))
    with pytest.raises(InputError, match=message):
        load_model(job)


def test_a_job_too_big_for_this_machine_is_refused(tmp_path):
    compiled = compile_job(load_job(write_job(tmp_path, lanes=40, batch_size=1)))
    with pytest.raises(InputError, match=r"batch_size: a task needs .* GiB of memory"):
        check_memory(compiled, 1000)
    with pytest.raises(InputError, match=r"lanes: a merge needs .* GiB of memory"):
        check_memory(compiled, compiled.lanes.recipe.demand.memory_bytes)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("model", "starts from"),
        ("other", "did not write"),
        ("text.txt/x", "not a folder"),
        ("dangling", "not a folder"),
        ("loop", "not a folder"),
    ],
)
def test_no_model_is_overwritten_and_no_training_is_wasted(tmp_path, out, message):
    write_job(tmp_path / "elsewhere")
    (tmp_path / "dangling").symlink_to("nowhere")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "elsewhere" / "model").rename(tmp_path / "other")
    with pytest.raises(InputError, match=message):
        run_job(load_job(write_job(tmp_path)), tmp_path / out, say=pytest.fail)
