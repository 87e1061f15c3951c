"""Messages that name the true cause, and a remedy that works."""

import dataclasses
import errno
import json
import re
import resource
import subprocess

import peft
import pytest
import torch
import transformers

import assay
from assay.config.job_file import JobFile, load_job, parse_job
from assay.config.unknown_keys import _ADVICE
from assay.util.errors import InputError
from assay.util.memory import is_out_of_memory
from helpers.command_line import User
from helpers.data_jobs import PAIRS, data_job, jsonl
from helpers.tiny_jobs import CONFIG, TEXT, command, write_job

TABLES = {name: JobFile.model_fields[name].annotation for name in ("model", "data", "training")}


def refusal_of(table, key, tmp_path):
    tables = {"model": 'base = "m"\n', "data": 'train = "t.txt"\n', "training": ""}
    tables[table] += f"{key} = 1\n"
    with pytest.raises(InputError) as refusal:
        parse_job("".join(f"[{name}]\n{keys}" for name, keys in tables.items()), tmp_path / "job.toml")
    return str(refusal.value)


@pytest.mark.parametrize(
    ("table", "key", "advice"),
    [
        ("training", "stpes", "Did you mean steps?"),
        ("training", "Batch-Size", "Did you mean batch_size?"),
        ("training", "learningrate", "Did you mean learning_rate?"),
        ("data", "sequence_lenght", "Did you mean sequence_length?"),
        ("training", "save_steps", "Assay has no such setting"),
        ("training", "eval_steps", "Assay has no such setting"),
        ("training", "gradient_accumulation_steps", "Use training.accumulation"),
        ("training", "gradient_checkpointing", "Use training.recompute"),
        ("training", "warmup_ratio", "counts steps"),
        ("training", "max_seq_length", "Use data.sequence_length"),
        ("model", "rank", "Use model.lora_rank"),
        ("training", "train", "Move it under [data]"),
        ("training", "top_p", "The keys here are"),
        ("training", "inner_learning_rate", "The keys here are"),
        ("training", "cooldown_steps", "The keys here are"),
    ],
)
def test_an_unknown_key_gets_advice_that_is_true(tmp_path, table, key, advice):
    assert advice in refusal_of(table, key, tmp_path)


def test_no_key_of_transformers_or_peft_is_taken_for_a_misspelling(tmp_path):
    keys = {x.name for each in (transformers.TrainingArguments, peft.LoraConfig) for x in dataclasses.fields(each)}
    for name, table in TABLES.items():
        for key in keys - table.model_fields.keys():
            assert "Did you mean" not in refusal_of(name, key, tmp_path)


def test_advice_names_only_keys_that_exist():
    named = re.findall(r"\b(model|data|training)\.(\w+)", " ".join(_ADVICE))
    assert named
    assert [key for table, key in named if key not in TABLES[table].model_fields] == []


def test_a_job_is_set_against_the_memory_that_can_be_had(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.training.run_job.task_room_bytes", lambda: 1 << 20)
    user = User(tmp_path)
    for words in (("job", "run"), ("demo",)):
        assert re.search("needs .* GiB .* training.recompute = true", user.refusal(*words, write_job(tmp_path)))
    assert "even with recompute. Lower" in user.refusal("job", "run", write_job(tmp_path, recompute=True))


def allocate_too_much(*_, **__):
    torch.empty(1 << 60, dtype=torch.int8)


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("assay.training.run_job.run_plan", ("job", "run")),
        ("assay.training.objectives.sft.lay_out", ("job", "quote")),
        ("assay_engine.compiler.causal_lm.CausalLm._check_loss", ("job", "check")),
    ],
)
def test_a_failed_allocation_names_recompute_in_every_command(tmp_path, monkeypatch, place, words):
    monkeypatch.setattr(place, allocate_too_much)
    message = User(tmp_path).refusal(*words, write_job(tmp_path))
    assert "memory" in message
    assert "recompute" in message


def test_the_sdk_raises_its_own_error_for_a_failed_allocation(tmp_path, monkeypatch):
    monkeypatch.setattr("assay.training.run_job.run_plan", lambda *_: bytearray(1 << 60))
    with pytest.raises(InputError, match=r"ran out of memory.*recompute"):
        assay.run_job(write_job(tmp_path))


def test_other_errors_are_not_taken_for_a_failed_allocation():
    assert is_out_of_memory(OSError(errno.ENOMEM, "no room"))
    assert not is_out_of_memory(OSError(errno.ENOSPC, "no room"))
    assert not is_out_of_memory(InputError("row 3 says 'out of memory'"))


@pytest.mark.full
def test_a_job_too_big_for_ulimit_is_refused_before_it_trains(tmp_path):
    config = CONFIG | {"max_position_embeddings": 2048, "num_attention_heads": 8}
    path = write_job(tmp_path, config, TEXT * 8, data={"sequence_length": 2048}, batch_size=16)
    done = subprocess.run(
        command("job", "run", path),
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (8 << 30, 8 << 30)),
    )
    assert done.returncode == 2, done.stderr
    assert re.search("a task needs .*recompute", done.stderr)


def quote_of(path):
    with assay.Client() as client:
        return client.quote(path)


def test_a_quote_refuses_rounds_that_no_node_would_take_and_its_advice_works(tmp_path):
    config = CONFIG | {"hidden_size": 256, "intermediate_size": 2048}
    keys = {"method": "lofi", "batch_size": 128, "rounds": 1, "steps": 200_000}
    path = write_job(tmp_path, config, data={"sequence_length": 64}, **keys)
    text = f"{path.read_text()}[hardware]\n"
    path.write_text(f'{text}speed = "cpu"')
    with pytest.raises(InputError, match=r"hardware\.speed: no node would take this job") as refusal:
        quote_of(path)
    for advised in (re.search(r'speed = "[\w-]+"', str(refusal.value))[0], ""):
        path.write_text(text + advised)
        assert quote_of(path).speed > 40


def test_a_quote_refuses_a_job_that_would_publish_a_private_model(tmp_path):
    path = write_job(tmp_path)
    (tmp_path / "model" / "assay.json").write_text('{"is_private": true}')
    with pytest.raises(InputError, match=r"would make it public. Add \[privacy\]"):
        quote_of(path)


def test_with_no_terminal_a_command_asks_for_yes_before_any_work(tmp_path):
    """There is no network, no model and no data, so any work would fail with another message."""
    (path := tmp_path / "job.toml").write_text('[model]\nbase = "./absent"\n[data]\ntrain = "absent.txt"')
    for words in (
        ("job", "submit", path),
        ("crowd", "start", path),
        ("crowd", "pledge", 1, 1, "--job-file", path),
        ("lane", "join", 1, path),
        ("infer", "./absent", "Hello"),
    ):
        assert User(tmp_path).refusal(*words).endswith("Add --yes")


def test_the_datas_warnings_are_in_every_report(tmp_path):
    rows = [{"prompt": prompt, "completion": completion, "colour": "red"} for prompt, completion in PAIRS]
    more = "[training]\nrounds = 1\nsteps = 1\nbatch_size = 1\n"
    path, user = data_job(tmp_path, "rows.jsonl", jsonl(rows), length=40, more=more), User(tmp_path)
    (warning,) = (each for each in assay.check_job(path).warnings if "colour" in each)
    init = "init", tmp_path / "rows.jsonl", "--model", tmp_path / "model", "--out", tmp_path / "new.toml"
    for words in (("quote", path), ("run", path), init):
        done = user.run("job", *words, "--json")
        assert warning in json.loads(done.out)["warnings"]
        assert f"warning: {warning}" in done.err


@pytest.mark.parametrize(
    ("data", "train"),
    [
        (["parts"], ["../parts"]),
        (["parts/*.txt"], ["../parts/*.txt"]),
        (["**/a.txt"], ["../**/a.txt"]),
        (["parts/a.txt", "link.txt"], ["../parts/a.txt", "../link.txt"]),
    ],
)
def test_init_takes_folders_globs_and_links(tmp_path, monkeypatch, data, train):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path / "job")
    (tmp_path / "parts").mkdir()
    for name, text in (("parts/a.txt", TEXT), ("parts/b.txt", TEXT[::-1]), ("blob", TEXT.upper())):
        (tmp_path / name).write_text(text)
    (tmp_path / "link.txt").symlink_to("blob")
    User(tmp_path).report("job", "init", *data, "--model", "job/model", "--out", "job/new.toml")
    assert load_job(tmp_path / "job" / "new.toml").data.train == train


@pytest.mark.full
def test_init_writes_the_commit_that_it_found(tmp_path):
    (tmp_path / "text.txt").write_text(TEXT)
    job = assay.init_job(tmp_path / "text.txt", tmp_path / "job.toml", "distilbert/distilgpt2")
    assert re.fullmatch("[0-9a-f]{40}", load_job(job.path).model.revision)
