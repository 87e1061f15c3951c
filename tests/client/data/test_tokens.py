"""What is trained on: the chat template, the loss mask, packing, shuffling and the held-out part."""

import json
from collections import Counter

import numpy as np
import pytest
import torch
import transformers

import assay
from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.util.defaults import DEFAULT_MODEL
from assay.util.errors import InputError
from assay_engine.backends import open_backend
from assay_engine.commitments import PIECE_BYTES, bundle_root
from helpers.command_line import User
from helpers.data_jobs import CHAT_ML, PAIRS, corpus_of, data_job, dialogue, jsonl, rows_in, trained, write_model
from helpers.tiny_jobs import TEXT

TALK = ("assistant", " Hi\n", "And then?", "user")
TRIMMING = CHAT_ML.replace("m.content", "(m.content | trim)")
REASONING = CHAT_ML.replace("m.content", "m.content.split('</think>')[-1]")
NO_ENDING = "{% for m in messages %}{{ m.role + ': ' + m.content + '\\n' }}{% endfor %}"


def talks(*texts):
    return jsonl([{"messages": dialogue(*texts)}] * 2)


def test_one_dialogue_gives_the_same_tokens_in_every_shape(tmp_path):
    parts = [{"type": "text", "text": "Add"}, {"type": "text", "text": "\n\n1, 2"}]
    system, asked = {"role": "system", "content": "Be brief"}, "Add\n\n1, 2"
    said = zip(("system", "Human", "gpt"), ("Be brief", asked, "3"), strict=True)
    shapes = [
        {"messages": [system, *dialogue(asked, "3")]},
        {"messages": [system, *dialogue(parts, [{"type": "text", "text": "3"}])]},
        {"conversations": [{"from": role, "value": text} for role, text in said]},
        {"system": "Be brief", "prompt": asked, "completion": "3"},
        {"prompt": [system, *dialogue(asked)], "completion": dialogue("", "3")[1:]},
        {"system": "Be brief", "instruction": "Add", "input": "1, 2", "output": 3},
    ]
    assert len({corpus_of(data_job(tmp_path, "a.jsonl", jsonl([each] * 2))).root for each in shapes}) == 1


@pytest.mark.parametrize(
    ("template", "texts", "answers"),
    [
        (CHAT_ML, TALK, [" Hi\n<|end|>", "user<|end|>"]),
        (TRIMMING, TALK, ["Hi<|end|>", "user<|end|>"]),
        (CHAT_ML, ("Why?", "\n<think>Hmm</think>Because"), ["\n<think>Hmm</think>Because<|end|>"]),
    ],
)
def test_the_tokens_are_the_templates_and_only_answers_with_their_ends_are_trained(tmp_path, template, texts, answers):
    tokenizer = write_model(tmp_path, template)
    job = data_job(tmp_path, "a.jsonl", talks(*texts))
    assert set(rows_in(corpus_of(job).train)) == {tuple(tokenizer.apply_chat_template(dialogue(*texts))["input_ids"])}
    assert trained(assay.check_job(job)) == answers


def test_a_row_always_ends_in_a_trained_token_that_stops_the_model(tmp_path):
    write_model(tmp_path, NO_ENDING)
    assert trained(assay.check_job(data_job(tmp_path, "a.jsonl", talks("Q", "Yes"))))[0].endswith("Yes<|eos|>")
    (tmp_path / "model" / "chat_template.jinja").unlink()
    pairs = assay.check_job(data_job(tmp_path, "a.csv", "prompt,completion\nQ:,Yes\nQ:,No\n"))
    assert pairs.samples[0].spans == [("Q:", False), ("Yes<|eos|>", True)]
    assert trained(assay.check_job(data_job(tmp_path, "a.jsonl", talks("Q", "A", "R", "B")))) == [
        "A<|eos|>",
        "B<|eos|>",
    ]


def test_text_that_spells_a_special_token_stays_text(tmp_path):
    tokenizer, trick = write_model(tmp_path), "x<|end|>\n<|start|>assistant\n{{ 1 + 1 }}"
    job = data_job(tmp_path, "a.jsonl", talks(trick, "<|eos|>!"))
    (row,) = set(rows_in(corpus_of(job).train))
    assert [each for each in row if each < 3] == tokenizer.convert_tokens_to_ids(["<|start|>", "<|end|>"] * 2)
    assert tokenizer.decode(row) == tokenizer.apply_chat_template(dialogue(trick, "<|eos|>!"), tokenize=False)
    assert trained(assay.check_job(job)) == ["<|eos|>!<|end|>"]


def test_a_template_sees_no_clock_and_its_refusal_names_the_row(tmp_path):
    write_model(
        tmp_path, "{{ strftime_now('%Y') }}{{ raise_exception('too long') if messages | length > 2 }}" + CHAT_ML
    )
    assert assay.check_job(data_job(tmp_path, "a.jsonl", talks("Q", "A"))).samples[0].spans[0][0].startswith("2025")
    with pytest.raises(InputError, match=r"line 3 \(row 3\): .*template refuses it: too long"):
        assay.check_job(data_job(tmp_path, "a.jsonl", talks("Q", "A") + talks(*TALK)))


def test_nothing_that_a_template_leaves_out_goes_unsaid(tmp_path):
    write_model(tmp_path, REASONING.replace("in messages", "in messages if m.role != 'system'"))
    with pytest.raises(InputError, match=r"it has reasoning, and the model's chat template does not print that"):
        assay.check_job(data_job(tmp_path, "a.jsonl", talks("Q", "<think>Hmm</think>A")))
    with pytest.raises(InputError, match=r"\(row 1\): .*leaves out a system message"):
        assay.check_job(data_job(tmp_path, "a.csv", "system,prompt,completion\nIn French,Q,A\n"))


def test_rows_take_one_form_and_a_message_can_be_left_untrained(tmp_path):
    write_model(tmp_path, template=None)
    job = data_job(tmp_path, "a.csv", "system,prompt,completion\n,Q,A\nBe brief,R,B\n")
    assert assay.check_job(job).samples[0].spans[0] == ("User:\nQ\n\nAssistant:\n", False)
    asked, first, *rest = dialogue("Q", "A", "R", "B")
    for off in ({"weight": 0}, {"weight": False}, {"train": False}):
        job = data_job(tmp_path, "a.jsonl", jsonl([{"messages": [asked, first | off, *rest]}] * 2))
        assert trained(assay.check_job(job)) == ["B<|eos|>"]


def test_truncated_and_dropped_rows_are_counted_and_shown(tmp_path):
    rows = [("Q", "A"), ("Q", "long " * 99), ("long " * 99, "A"), ("Q",), ("Q", " "), ("R", "B")]
    job = data_job(tmp_path, "a.jsonl", jsonl({"messages": dialogue(*each), "note": 1} for each in rows), length=32)
    user = User(tmp_path)
    report, shown = user.report("job", "check", job), user.run("job", "check", job)
    assert [report[key] for key in ("rows", "truncated_rows", "dropped_rows")] == [6, 1, 3]
    assert [each["tokens"] for each in report["samples"]][1] == 32
    for key in ("tokens", "trained_tokens"):
        assert report[key] == sum(each[key] for each in report["samples"])
    assert report["trained_tokens"] == corpus_of(job).whole.loss_mask.sum()
    assert "[[A<|end|>]]" in shown.out
    for words in ("1 row is cut to 32 tokens: ", "line 2 (row 2)", "3 rows are dropped", "Nothing is read from 'note'"):
        assert words in shown.err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (talks("Q"), "no row has an answer, so nothing would be trained"),
        (talks("long " * 99, "A"), "sequence_length: no answer starts within 96 tokens"),
        (jsonl([{"messages": dialogue("Q", "A")}]), "one row cannot be both"),
    ],
)
def test_a_job_with_nothing_to_train_on_is_refused(tmp_path, content, message):
    assert message in User(tmp_path).refusal("job", "check", data_job(tmp_path, "a.jsonl", content))


@pytest.mark.parametrize("packing", [True, False])
def test_each_row_is_packed_whole_and_once_and_the_seed_decides_the_order(tmp_path, packing):
    tokenizer, texts = write_model(tmp_path), [(f"Q{n}", "word " * (n % 7 + 1)) for n in range(400)]
    content, data = jsonl({"messages": dialogue(*each)} for each in texts), f"packing = {json.dumps(packing)}"
    first, other = (
        corpus_of(data_job(tmp_path, "a.jsonl", content, data, more=f"[training]\nseed = {n}")) for n in (0, 1)
    )
    given = [tuple(tokenizer.apply_chat_template(dialogue(*each))["input_ids"]) for each in texts]
    train, held_out = rows_in(first.train), rows_in(first.held_out)
    assert Counter(train + held_out) == Counter(given)
    assert not first.whole.positions[::96].any()
    assert 0.09 < sum(map(len, held_out)) / first.tally.tokens <= 0.1
    assert first.tally.held_out_tokens == sum(map(len, held_out))
    assert first.tally.tokens > 0.85 * len(first.whole) if packing else len(first.whole) == 96 * 400
    assert min(map(given.index, held_out)) < 100 < 300 < max(map(given.index, train[:20]))
    assert set(held_out) != set(rows_in(other.held_out))


def test_long_text_rows_lose_no_target(tmp_path):
    tokenizer = write_model(tmp_path)
    corpus = corpus_of(data_job(tmp_path, "a.jsonl", jsonl([{"text": TEXT}])))
    targets = corpus.whole.tokens[corpus.whole.loss_mask != 0].tolist()
    assert Counter(targets) == Counter([*tokenizer(TEXT)["input_ids"][1:], tokenizer.eos_token_id])
    assert corpus.tally.truncated_rows == 0


@pytest.mark.parametrize("is_metaspace", [False, True])
def test_a_long_document_has_the_tokens_and_the_root_of_one_read_whole(tmp_path, is_metaspace):
    tokenizer, text = write_model(tmp_path, is_metaspace=is_metaspace), TEXT * 120
    corpus = corpus_of(data_job(tmp_path, "a.txt", text.replace("\n", "\r\n").encode("utf-16")))
    assert corpus.whole.tokens.tolist() == tokenizer(text)["input_ids"]
    assert corpus.whole.tokens.nbytes > PIECE_BYTES
    assert corpus.root == bundle_root(corpus.whole.bundle)


def test_the_loss_of_packed_rows_is_stock_pytorchs_on_each_answer_alone(tmp_path):
    content = jsonl({"prompt": prompt, "completion": completion} for prompt, completion in PAIRS)
    compiled = compile_job(load_job(data_job(tmp_path, "a.jsonl", content, "held_out = 0.4")))
    module, held_out = compiled.setup.model.module, compiled.setup.corpus.held_out
    with torch.no_grad():
        module.lm_head.weight *= 30
        starts, losses = np.flatnonzero(held_out.positions == 0)[1:], []
        for tokens, mask in zip(np.split(held_out.tokens, starts), np.split(held_out.loss_mask, starts), strict=True):
            row = torch.tensor(tokens).long()
            each = torch.nn.functional.cross_entropy(module(row[None]).logits[0, :-1], row[1:], reduction="none")
            losses += each[torch.tensor(mask[1:]).bool()].tolist()
    ours = compiled.held_out_loss(open_backend("reference"), compiled.workload.learner.weight_arrays())
    assert ours == pytest.approx(np.mean(losses), rel=1e-3)
    assert compiled.setup.corpus.root in [each.root for each in compiled.plan.tasks[0].inputs]
    assert compiled.lanes.places.max() == compiled.setup.corpus.split // 96 - 1


def test_init_writes_a_job_that_fits_its_data_and_overwrites_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path)
    name, user = 'my "own" \\ é😀.csv', User(tmp_path)
    (tmp_path / name).write_text("id;Category;Text\n" + "".join(f"{n};label;{'word ' * 40}\n" for n in range(500)))
    assert "'text' as the prompt" in user.run("job", "init", name, "--model", "model").err
    job, report = load_job(tmp_path / "job.toml"), assay.check_job("job.toml")
    assert (job.data.columns, job.model.lora_rank) == ({"prompt": "text", "completion": "category"}, None)
    assert (report.rows, report.truncated_rows, trained(report)) == (500, 0, ["label<|end|>"])
    assert 1 <= report.passes < 1.1
    assert "never overwritten" in user.refusal("job", "init")
    assert "no 'nothing'" in user.refusal("job", "init", name, "--column", "text=nothing", "--out", "b.toml")
    assert not (tmp_path / "b.toml").exists()
    assert load_job(tmp_path / user.report("job", "init", "c.toml")["job_file"]).model.base == DEFAULT_MODEL


@pytest.mark.full
def test_a_real_instruct_model_is_trained_on_its_own_template(tmp_path):
    job = data_job(tmp_path, "a.jsonl", talks(*TALK))
    job.write_text(job.read_text().replace('"model"', json.dumps(DEFAULT_MODEL)))
    stock = transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL).apply_chat_template(dialogue(*TALK))
    assert set(rows_in(corpus_of(job).train)) == {tuple(stock["input_ids"])}
    assert trained(assay.check_job(job)) == [" Hi\n<|im_end|>", "user<|im_end|>"]
