"""Every key of a row or a message is used, harmless, warned of with advice that works, or refused."""

import io
import json
import re

import pyarrow
import pyarrow.parquet
import pytest

import assay
from assay.util.errors import InputError
from helpers.command_line import User
from helpers.data_jobs import CHAT_ML, checked, data_job, dialogue, jsonl, trained, write_model

PAIR = {"prompt": "Q", "completion": "A"}


def text_of(report, number=0):
    return "".join(text for text, _ in report.samples[number].spans)


def advice_in(message):
    """The lines of TOML that a message says to set."""
    return re.findall(r"columns = \{.*?\}|ignore = \[.*?\]", str(message))


def flagged(number, **keys):
    messages = dialogue("Q", "Wrong", "Again", "Right")
    return {"messages": [each | keys if at == number else each for at, each in enumerate(messages)]}


ON_FLAGS = ("weight", "loss", "loss_weight", "loss_mask", "train", "Training", "trainable")


def test_each_flag_switches_a_message_off_or_on_however_it_is_spelled(tmp_path):
    off = [{key: value} for key in ON_FLAGS for value in (False, 0, 0.0, "false", "No")] + [{"masked": True}]
    on = [{key: value} for key in ON_FLAGS for value in (True, 1, "1.0", None)] + [{"masked": False}]
    report = checked(tmp_path, [flagged(1, **each) for each in off + on])
    found = [trained(report, number) for number in range(report.rows)]
    assert found == [["Right<|end|>"]] * len(off) + [["Wrong<|end|>", "Right<|end|>"]] * len(on)
    assert not [each for each in report.warnings if "Nothing is read" in each]


def test_a_question_is_trained_if_it_says_so_and_all_text_if_the_job_does(tmp_path):
    assert trained(checked(tmp_path, [flagged(2, train=True)])) == ["Wrong<|end|>", "Again", "Right<|end|>"]
    everything = checked(tmp_path, [flagged(1), flagged(1, weight=0), flagged(2, weight=0)], 'train_on = "all"')
    untrained = [[text for text, is_trained in each.spans if not is_trained] for each in everything.samples]
    assert untrained == [["<|start|>"], ["<|start|>", "Wrong<|end|>"], ["<|start|>", "Again"]]
    write_model(tmp_path, template=None)
    (tmp_path / "model" / "chat_template.jinja").unlink()
    assert trained(checked(tmp_path, [{"prompt": "Q: 1", "completion": "A"}], 'train_on = "all"')) == [": 1A<|eos|>"]


def test_a_flag_switches_a_whole_row_off(tmp_path):
    rows = [PAIR | {"completion": str(number), "weight": number % 2} for number in range(6)]
    report = checked(tmp_path, rows)
    assert [trained(report, each) for each in range(3)] == [["1<|end|>"], ["3<|end|>"], ["5<|end|>"]]
    assert report.dropped_rows == 3


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (flagged(1, weight=0.5), "'weight' of message 2 is neither 0 nor 1"),
        (flagged(1, mask=1), "message 2 has 'mask', which may be a mask"),
        (flagged(1, train_detail=[{"end": 1}]), "may be a mask"),
        (flagged(1, label="bad"), "may be a label"),
        (flagged(1, refusal="No"), "may be a rejected answer"),
        (flagged(0, reasoning_content="Hmm"), "message 1 has 'reasoning_content'"),
        (flagged(1, content=[{"type": "text", "text": "A", "train": False}]), "a part of the content of message 2"),
        (flagged(1, reasoning="Hmm"), "does not print that"),
        (PAIR | {"thinking": "Hmm"}, "does not print that"),
        (PAIR | {"weight": 2}, "'weight' of the row is neither"),
        (PAIR | {"Complex_CoT": "Hmm"}, "may be reasoning"),
        (PAIR | {"reward": -1}, "may be a weight"),
        (PAIR | {"images": ["a.png"]}, "trains only on text"),
        (PAIR | {"chat_template_kwargs": {"a": 1}}, "a chat template's setting"),
        (PAIR | {"label": False}, "good or bad"),
        (PAIR | {"history": "Smokes"}, "not a list of earlier turns"),
        (PAIR | {"tools": [{"name": "lamp"}]}, "does not print them"),
        ({"text": "Fine film", "label": 1}, "for a classifier"),
        ({"text": "Fine film", "loss_mask": [0, 1]}, "neither 0 nor 1"),
        ({"prompt": "Q", "chosen": "A", "rejected": "B"}, "preference pair"),
        ({"instruction": "Q", "output": "C", "chosen": "A", "rejected": "B"}, "preference pair"),
        ({"chosen": dialogue("Q", "A"), "rejected": dialogue("Q", "B")}, "preference pair"),
        ({"question": "Q", "chosen_response": "A", "rejected_response": "B"}, "preference pair"),
        ({"input_ids": [5, 6], "position_ids": [0, 1]}, "several rows packed"),
    ],
)
def test_a_key_that_may_change_what_is_trained_is_refused_with_advice_that_works(tmp_path, row, words):
    with pytest.raises(InputError, match=words) as caught:
        checked(tmp_path, [row])
    advice = advice_in(caught.value)
    assert advice
    for lines in ["\n".join(advice)] if "preference pair" in words else advice:
        assert checked(tmp_path, [row], lines).trained_tokens


def test_flags_that_disagree_and_pairs_with_no_prompt_are_refused(tmp_path):
    with pytest.raises(InputError, match="'weight' says to train on message 2, and 'masked' not to"):
        checked(tmp_path, [flagged(1, weight=1, masked=True)])
    with pytest.raises(InputError, match="preference pair"):
        checked(tmp_path, [{"chosen": "A", "rejected": "B"}], 'columns = {prompt = "chosen", completion = "rejected"}')


@pytest.mark.parametrize(
    ("row", "is_read_by_columns"),
    [
        (PAIR | {"Passage": "Extra"}, True),
        (PAIR | {"system_prompt": "Extra"}, True),
        ({"instruction": "Q", "output": "A", "hint": "Extra"}, True),
        ({"instruction": "Q", "input": "1", "output": "A", "hint": "Extra"}, False),
        ({"messages": dialogue("Q", "A"), "topic": "Extra"}, False),
        ({"text": "Words", 'odd "key"': "Extra"}, False),
        (flagged(1, mood="Extra"), False),
        (flagged(0, name="Extra"), False),
        (flagged(1, content=[{"text": "A", "style": "Extra"}]), False),
    ],
)
def test_any_other_key_is_named_in_a_warning_whose_advice_works(tmp_path, row, is_read_by_columns):
    def about_keys(report):
        return [each for each in report.warnings if "Every row is the same" not in each]

    (warning,) = about_keys(checked(tmp_path, [row]))
    *columns, ignore = advice_in(warning)
    assert about_keys(checked(tmp_path, [row], ignore)) == []
    assert bool(columns) == is_read_by_columns
    for line in columns:
        assert "Extra" in text_of(report := checked(tmp_path, [row], line))
        assert about_keys(report) == []


def test_harmless_and_empty_keys_need_no_warning(tmp_path):
    extra = {"id": 1, "source": "x", "Metadata": {"a": 1}, "label": None, "images": [], "note": " "}
    rows = [flagged(1, id="7", refusal=None, annotations=[], content=str(each)) | extra for each in range(2)]
    assert checked(tmp_path, rows).warnings == []


def test_parquet_columns_that_are_not_text_are_not_passed_over(tmp_path):
    def report_on(rows):
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), data := io.BytesIO())
        return assay.check_job(data_job(tmp_path, "a.parquet", data.getvalue()))

    rows = [PAIR | {"completion": str(each), "train": each > 0, "blob": b"\xff", "reward": None} for each in range(3)]
    report = report_on(rows)
    assert (report.dropped_rows, trained(report)) == (1, ["1<|end|>"])
    assert "Nothing is read from 'blob'" in report.warnings[-1]
    with pytest.raises(InputError, match="preference pair"):
        report_on([{"prompt": "Q", "chosen": "A", "rejected": "B"}])


ASKED = "Add\n\n1, 2"
EARLIER = {"messages": dialogue("Hi", "Hello", ASKED, "3")}


@pytest.mark.parametrize(
    ("row", "data", "meant"),
    [
        ({"instruction": "Add", "input": "1, 2", "output": "3", "history": [["Hi", "Hello"]]}, "", EARLIER),
        ({"prompt": ASKED, "completion": "3", "history": json.dumps([["Hi", "Hello"]])}, "", EARLIER),
        ({"prompt": ASKED, "completion": "3", "history": dialogue("Hi", "Hello")}, "", EARLIER),
        ({"instruction": "Add", "context": "1, 2", "response": "3", "category": "sums"}, "", None),
        ({"instruction": "Add", "instances": [{"input": "1, 2", "output": "3"}]}, "", None),
        ({"messages": dialogue([{"type": "text", "value": ASKED}], [{"type": "text", "value": "3"}])}, "", None),
        ({"q": {"Text": ASKED}, "a": {"all": ["3"]}}, 'columns = {prompt = "q.text", completion = "a.all.0"}', None),
        ({"q.text": ASKED, "a": '[{"t": 3}]'}, 'columns = {prompt = "q.text", completion = "a[0].t"}', None),
        ({"log": {"turns": dialogue(ASKED, "3")}}, 'columns = {messages = "log.turns"}', None),
    ],
)
def test_other_layouts_give_the_dialogue_that_they_mean(tmp_path, row, data, meant):
    expected = checked(tmp_path, [meant or {"messages": dialogue(ASKED, "3")}])
    found = checked(tmp_path, [row], data)
    assert (found.data_root, found.warnings) == (expected.data_root, expected.warnings)


def test_a_path_through_a_list_gives_a_row_for_each_item_and_reads_its_other_keys(tmp_path):
    items = [{"q": "1?", "a": "one", "note": "x"}, {"q": "2?", "a": "two"}]
    data = 'columns = {system = "about", prompt = "pairs.q", completion = "pairs.a"}'
    report = checked(tmp_path, [{"about": "Count", "pairs": items}], data)
    assert [trained(report, each) for each in range(2)] == [["one<|end|>"], ["two<|end|>"]]
    assert "Nothing is read from 'pairs.note'" in report.warnings[-1]
    with pytest.raises(InputError, match=r"'pairs\.weight', which may be a weight"):
        checked(tmp_path, [{"about": "", "pairs": [items[1] | {"weight": 0}]}], data)
    with pytest.raises(InputError, match="both lists"):
        checked(tmp_path, [{"x": items, "y": items}], 'columns = {prompt = "x.q", completion = "y.a"}')


@pytest.mark.parametrize(
    ("row", "mask"),
    [
        ({"input_ids": [7, 8, 9, 10]}, [0, 1, 1, 1]),
        ({"input_ids": [7, 8, 9, 10], "labels": [-100, -100, 9, 10], "text": "other"}, [0, 0, 1, 1]),
        ({"input_ids": "[7, 8, 9, 10]", "completion_mask": [False, False, False, True]}, [0, 0, 0, 1]),
        (
            {"input_ids": [2, 7, 8, 9, 10, 2], "labels": [2, 7, 8, -100, 10, 0], "attention_mask": [0, 1, 1, 1, 1, 0]},
            [0, 1, 0, 1],
        ),
    ],
)
def test_token_ids_are_trained_as_they_are_labelled(tmp_path, row, mask):
    tokenizer, sample = write_model(tmp_path), checked(tmp_path, [row]).samples[0]
    assert sample.ids == [7, 8, 9, 10]
    kept = tokenizer.decode([token for token, flag in zip(sample.ids, mask, strict=True) if flag])
    assert "".join(text for text, is_trained in sample.spans if is_trained) == kept


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"input_ids": [7, 8, 9], "labels": [8, 9, -100]}, "unshifted"),
        ({"input_ids": [7, 8, 9], "labels": [7, 8]}, "3 input_ids, and 2 of labels"),
        ({"input_ids": [7, 8, 9], "attention_mask": [1, 0, 1]}, "has a gap"),
        ({"input_ids": [7, 8, 9], "loss_mask": [1, 2, 1]}, "neither 0 nor 1"),
        ({"input_ids": [[7, 8]]}, "not a list of whole numbers"),
        ({"input_ids": [7, 8.5]}, "not a list of whole numbers"),
        ({"input_ids": [7, 10**30]}, "not a list of whole numbers"),
        ({"input_ids": [7, -1]}, "no token's id"),
        ({"input_ids": [7, 5000]}, "token 5000"),
    ],
)
def test_token_ids_that_could_be_misread_are_refused(tmp_path, row, words):
    with pytest.raises(InputError, match=words):
        checked(tmp_path, [row])


@pytest.mark.parametrize(
    ("keys", "columns"),
    [
        (("completion", "instruction"), {"prompt": "instruction", "completion": "completion"}),
        (("target", "source"), {"prompt": "source", "completion": "target"}),
        (("answer", "source", "id", "question"), {"prompt": "question", "completion": "answer"}),
        (("label", "text"), {"prompt": "text", "completion": "label"}),
        (("category", "answer", "question"), {"prompt": "question", "completion": "answer"}),
        (("answer", "context", "question"), {"instruction": "question", "input": "context", "output": "answer"}),
        (("author", "text"), {}),
        (("response", "instruction"), {}),
        (("en", "fr"), "do not say what to train on"),
        (("question", "notes"), "do not say what to train on"),
        (("body", "question", "answer"), "do not say what to train on"),
        (("question", "answer", "solution"), "do not say what to train on"),
        (("chosen", "rejected"), "preference pair"),
        (("prompt", "chosen", "rejected"), "preference pair"),
    ],
)
def test_init_takes_columns_by_their_names_in_any_order_or_not_at_all(tmp_path, keys, columns):
    write_model(tmp_path)
    for number, order in enumerate((keys, keys[::-1])):
        (data := tmp_path / f"{number}.jsonl").write_text(jsonl({key: f"{key} {n}" for key in order} for n in range(3)))
        arguments = data, tmp_path / f"{number}.toml", str(tmp_path / "model")
        if isinstance(columns, str):
            with pytest.raises(InputError, match=columns):
                assay.init_job(*arguments)
        else:
            assert assay.init_job(*arguments).data.columns == columns


def test_init_says_how_to_follow_advice_that_is_about_the_file_it_has_not_written(tmp_path):
    write_model(tmp_path)
    (tmp_path / "own.jinja").write_text(CHAT_ML.replace("m.content", "(m.thinking or '') + m.content"))
    rows = [{"prompt": str(each), "completion": "A", "reward": 1, "reasoning": "Hmm"} for each in range(3)]
    (tmp_path / "a.jsonl").write_text(jsonl(rows))
    user, command = User(tmp_path), ["job", "init", tmp_path / "a.jsonl", "--model", tmp_path / "model"]
    command += ["--out", tmp_path / "job.toml"]
    assert "that is --ignore KEY" in user.refusal(*command)
    assert "--chat-template FILE" in user.refusal(*command, "--ignore", "reward")
    user.run(*command, "--ignore", "reward", "--chat-template", tmp_path / "own.jinja")
    assert trained(assay.check_job(tmp_path / "job.toml")) == ["HmmA<|end|>"]
