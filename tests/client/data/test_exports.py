"""Files as other programs export them give the rows that were meant."""

import csv
import io
import json
import re

import pyarrow
import pyarrow.parquet
import pytest
import tokenizers
import transformers

import assay
from assay.config.job_file import load_job
from assay.data.column_guessing import guess_columns
from assay.data.sources import check_sources, rows_of
from assay.util.errors import InputError
from helpers.data_jobs import checked, data_job, dialogue, jsonl, trained, write_model

PAIR = {"prompt": "Q", "completion": "A"}
QUESTION, ANSWER = dialogue("Q", "A")


def as_parquet(rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), file := io.BytesIO())
    return file.getvalue()


def as_csv(row):
    csv.writer(file := io.StringIO()).writerows([row, row.values(), row.values()])
    return file.getvalue()


def rows_read(folder, name, content, data=""):
    sources = check_sources(load_job(data_job(folder, name, content, data)))
    return [row for _, row in rows_of(sources.files[0], sources.columns)], sources.warnings


def advice_in(error):
    return "\n".join(re.findall(r"columns = \{.*?\}|ignore = \[.*?\]", str(error.value)))


def test_a_parquet_row_of_another_shape_does_not_vanish(tmp_path):
    rows = [{"messages": [QUESTION, ANSWER], "prompt": None, "completion": None}] * 2 + [PAIR]
    with pytest.raises(InputError, match="row 3: it is a prompt and completion row, and those above are messages"):
        rows_read(tmp_path, "a.parquet", as_parquet(rows))


@pytest.mark.parametrize("empty", [None, []])
def test_an_empty_parquet_column_is_as_harmless_as_an_empty_key(tmp_path, empty):
    rows, warnings = rows_read(tmp_path, "a.parquet", as_parquet([PAIR | {"images": empty, "note": empty}]))
    assert (len(rows), warnings) == (1, [])
    sliced = pyarrow.Table.from_pylist([PAIR | {"images": empty}, PAIR | {"images": ["a.png"]}])
    pyarrow.parquet.write_table(sliced[:1], tmp_path / "typed.parquet")
    assert rows_read(tmp_path, "typed.parquet", None)[1] == []
    pyarrow.parquet.write_table(sliced, tmp_path / "filled.parquet", row_group_size=1)
    with pytest.raises(InputError, match="has 'images'"):
        rows_read(tmp_path, "filled.parquet", None)


def test_lists_of_messages_in_cells_are_read_as_messages(tmp_path):
    cells = {"prompt": json.dumps([QUESTION]), "completion": json.dumps([ANSWER])}
    report = assay.check_job(data_job(tmp_path, "a.csv", as_csv(cells)))
    assert report.samples[0].marked_text() == "<|start|>user\nQ<|end|>\n<|start|>assistant\n[[A<|end|>]]\n"
    (row,), _ = rows_read(tmp_path, "a.parquet", as_parquet([{"messages": [json.dumps(QUESTION), json.dumps(ANSWER)]}]))
    assert [turn.text for turn in row.turns] == ["Q", "A"]


def test_one_cell_that_looks_like_messages_stays_text_with_a_warning(tmp_path):
    rows, (warning,) = rows_read(tmp_path, "a.csv", as_csv(PAIR | {"prompt": json.dumps([QUESTION])}))
    assert rows[0].turns[0].text == json.dumps([QUESTION])
    assert "looks like a list of messages" in warning


@pytest.mark.parametrize("row", [{"messages": [QUESTION, ANSWER]}, {"prompt": [QUESTION], "completion": [ANSWER]}])
def test_lists_as_python_prints_them_are_refused_as_that(tmp_path, row):
    with pytest.raises(InputError, match=r"line 2 .* as Python prints it"):
        rows_read(tmp_path, "a.csv", as_csv(row))


def test_nulls_that_stand_for_the_keys_of_other_rows_are_not_trained(tmp_path):
    def calling(properties, arguments):
        tool = {"type": "function", "function": {"name": "f", "parameters": {"properties": properties}}}
        call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
        return {"messages": [QUESTION, {"role": "assistant", "tool_calls": [call]}], "tools": [tool]}

    clean = calling({"city": {"type": "string"}}, {"city": "Oslo"})
    padded = calling({"city": {"type": "string", "enum": None}, "x": None}, {"city": "Oslo", "x": None})
    meant = calling({"city": {"default": None}}, {"city": None})
    rows, _ = rows_read(tmp_path, "a.jsonl", jsonl([clean, padded, meant]))
    found = [(list(row.tools), list(row.turns[1].calls)) for row in rows]
    assert found == [(each["tools"], each["messages"][1]["tool_calls"]) for each in (clean, clean, meant)]


@pytest.mark.parametrize("key", ["kto_tag", "lossMask", "lossWeight", "reasoningContent", "toolCalls", "label_id"])
def test_other_spellings_of_what_bears_on_training_are_refused(tmp_path, key):
    with pytest.raises(InputError, match="may change what should be trained"):
        rows_read(tmp_path, "a.jsonl", jsonl([PAIR | {key: False}]))


@pytest.mark.parametrize("key", ["video_id", "_template_idx", "template_type", "skip_prompt_formatting"])
def test_keys_that_only_say_where_a_row_came_from_are_not_refused(tmp_path, key):
    assert len(rows_read(tmp_path, "a.jsonl", jsonl([PAIR | {key: "7"}]))[0]) == 1


def test_one_piece_of_advice_covers_all_the_refused_keys_of_a_row(tmp_path):
    content = jsonl([PAIR | {"instruct_reward": 1.5, "reward_model": "m"}])
    with pytest.raises(InputError, match="or add to that list") as error:
        rows_read(tmp_path, "a.jsonl", content)
    assert rows_read(tmp_path, "a.jsonl", content, advice_in(error))[1] == []


@pytest.mark.parametrize("tools", [[], [{"type": "function", "function": {"name": "f"}}]])
def test_the_advice_for_openais_preference_files_works(tmp_path, tools):
    answers = {"preferred_output": [ANSWER], "non_preferred_output": [ANSWER | {"content": "B"}]}
    content = jsonl([{"input": {"messages": [QUESTION], "tools": tools}, **answers}])
    with pytest.raises(InputError, match="preference pair") as error:
        rows_read(tmp_path, "a.jsonl", content)
    (row,), warnings = rows_read(tmp_path, "a.jsonl", content, advice_in(error))
    assert ([turn.text for turn in row.turns], list(row.tools), warnings) == (["Q", "A"], tools, [])


def test_no_advice_puts_a_second_answer_in_the_prompt(tmp_path):
    columns = 'columns = {prompt = "q", completion = "answers.0"}'
    _, (warning,) = rows_read(tmp_path, "a.jsonl", jsonl([{"q": "Q", "answers": ["A", "B"]}]), columns)
    assert "'answers.1'" in warning
    assert "columns" not in warning


def test_a_system_message_that_is_also_in_a_field_is_trained_once(tmp_path):
    row = {"system": "S", "messages": [{"role": "system", "content": "S"}, QUESTION, ANSWER]}
    assert [turn.text for turn in rows_read(tmp_path, "a.jsonl", jsonl([row]))[0][0].turns] == ["S", "Q", "A"]


@pytest.mark.parametrize("answer", ["<|start|>assistant\nIt is<|end|>", "It is<|end|>", " is<|end|>"])
def test_a_written_out_template_is_not_applied_again_wherever_the_completion_starts(tmp_path, answer):
    text = "<|start|>user\nQ<|end|>\n<|start|>assistant\nIt is<|end|>"
    report = checked(tmp_path, [{"prompt": text.removesuffix(answer), "completion": answer}])
    assert "".join(each for each, _ in report.samples[0].spans) == text
    assert (trained(report), report.samples[0].spelled) == ([answer], [])


def test_a_written_out_template_is_known_without_a_special_start_or_an_open_tag_for_reasoning(tmp_path):
    template = (
        "{% for m in messages %}{{ '[' + m.role + ']' + m.content + '<|end|>' }}{% endfor %}"
        "{% if add_generation_prompt %}[assistant]<think>{% endif %}"
    )
    write_model(tmp_path, template)
    prompts = ["[user]Q<|end|>[assistant]", "[system]S<|end|>[user]Q<|end|>[assistant]", "[user] means you"]
    report = checked(tmp_path, [PAIR | {"prompt": each} for each in prompts])
    asked = [each.marked_text().removesuffix("[[A<|end|>]]") for each in report.samples]
    assert asked == [*prompts[:2], "[user][user] means you<|end|>[assistant]"]


def test_the_character_that_is_lost_is_named_as_it_was_written(tmp_path):
    write_model(tmp_path, template=None, is_metaspace=True)
    with pytest.raises(InputError, match=r"cannot write 'ż' \(U\+017C\)"):
        checked(tmp_path, [{"text": "a ża"}])


def test_a_long_run_of_spaces_that_the_tokenizer_changes_is_checked(tmp_path):
    """In quadratic time this would take over an hour."""
    inner = write_model(tmp_path).backend_tokenizer
    inner.normalizer = tokenizers.normalizers.Replace(tokenizers.Regex(" +"), " ")
    transformers.PreTrainedTokenizerFast(tokenizer_object=inner, eos_token="<|eos|>").save_pretrained(
        tmp_path / "model"
    )
    report = checked(tmp_path, [{"text": f"a{' ' * 900_000}b"}, {"text": "c d"}])
    assert "changes some spaces" in report.warnings[0]


def test_a_category_among_other_metadata_is_not_taken_for_the_answer(tmp_path):
    def guessed(*keys):
        return guess_columns(load_job(data_job(tmp_path, "a.jsonl", jsonl([dict.fromkeys(keys, "x")]))), print)

    assert guessed("id", "text", "category") == {"prompt": "text", "completion": "category"}
    with pytest.raises(InputError, match="--column text=NAME"):
        guessed("url", "text", "category")
