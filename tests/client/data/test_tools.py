"""Calls of tools and reasoning have the ids and the masks of stock `apply_chat_template`."""

import io
import json
import re

import pyarrow
import pyarrow.parquet
import pytest

import assay
from assay.util.errors import InputError
from helpers.data_jobs import CHAT_ML, checked, corpus_of, data_job, dialogue, jsonl, rows_in, trained, write_model

ASKS = "{% if add_generation_prompt %}{{ '<|start|>assistant\\n' }}{% endif %}"
TOOLS = "{% if tools %}{{ '<|start|>system\\n' + (tools | tojson) + '<|end|>\\n' }}{% endif %}"
TAGGED = (
    TOOLS + "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}{% generation %}"
    "{% if m.reasoning_content %}{{ '<think>' + m.reasoning_content | trim + '</think>' }}{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}"
    "{{ '<call>' + c.function.name + ' ' + c.function.arguments | tojson + '</call>' }}"
    "{% endfor %}{{ '<|end|>' }}{% endgeneration %}{% else %}{{ m.content + '<|end|>' }}{% endif %}{{ '\\n' }}"
    "{% endfor %}" + ASKS
)
# No headers: an answer follows its question at once. A call comes first, and a result is quoted as JSON.
BRACKETS = (
    "{% for m in messages %}{% if m.role == 'assistant' %}{% generation %}"
    "{% if m.thinking %}{{ '(' + m.thinking + ')' }}{% endif %}"
    "{% if m.tool_calls %}{{ m.tool_calls | map(attribute='function') | list | tojson }}{% endif %}"
    "{{ m.content | trim }}{{ '<|eos|>' }}{% endgeneration %}"
    "{% elif m.role == 'tool' %}{{ '[R]' + m.content | tojson + '[/R]' }}"
    "{% else %}{{ '[Q]' + m.content + (tools | tojson if tools and loop.first else '') + '[/Q]' }}"
    "{% endif %}{% endfor %}"
)
# A call ends with a token of its own, and its arguments are printed as they come.
VERBATIM = (
    TOOLS + "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' }}{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.reasoning_content or '' }}{{ m.content }}"
    "{% for c in m.tool_calls or [] %}{{ ' to=' + c.function.name + ' ' }}{{ c.function.arguments }}{% endfor %}"
    "{{ '<|eos|>' if m.tool_calls else '<|end|>' }}{% endgeneration %}{% else %}{{ m.content + '<|end|>' }}{% endif %}"
    "{% endfor %}" + ASKS
)
LAST_REASONING = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\\n' }}{% set parts = m.content.split('</think>') %}"
    "{% if loop.last and m.role == 'assistant' %}"
    "{{ '<think>' + (m.reasoning_content or parts[:-1] | join | replace('<think>', '')) | trim + '</think>' }}"
    "{% endif %}{{ parts[-1] + '<|end|>\\n' }}{% endfor %}" + ASKS
)

LAMP = {"name": "setLamp", "parameters": {"type": "object", "properties": {"On": {"type": "boolean"}}}}
ARGUMENTS = {"On": True, "level": 0.5, "room": None, "Tags": ["é", 2]}


def call(arguments=ARGUMENTS, **keys):
    return {**keys, "type": "function", "function": {"name": "setLamp", "arguments": arguments}}


def talk(arguments=ARGUMENTS):
    return [
        {"role": "user", "content": "Use setLamp twice"},
        {"role": "assistant", "content": "", "reasoning_content": "Call setLamp.", "tool_calls": [call(arguments)] * 2},
        {"role": "tool", "content": '{"ok": "yes"}'},
        {"role": "tool", "content": "1"},
        {"role": "assistant", "content": "One more.", "tool_calls": [call(arguments)]},
        {"role": "assistant", "content": "", "tool_calls": [call(arguments)]},
        {"role": "tool", "content": "done"},
        {"role": "assistant", "content": "It is on.", "reasoning_content": "It worked."},
        {"role": "user", "content": "Thanks"},
        {"role": "assistant", "content": "Welcome"},
    ]


def write_long_model(folder, template, **options):
    tokenizer, path = write_model(folder, template, **options), folder / "model" / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"max_position_embeddings": 2048}))
    return tokenizer


def ids_and_mask(folder, row):
    corpus = corpus_of(data_job(folder, "a.jsonl", jsonl([row] * 2), length=2000))
    ids = list(rows_in(corpus.train)[0])
    return ids, corpus.train.loss_mask[: len(ids)].tolist()


@pytest.mark.parametrize("has_tags", [True, False])
@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("template", [TAGGED, BRACKETS, VERBATIM], ids=["tagged", "brackets", "verbatim"])
def test_ids_and_masks_are_stocks_whether_or_not_the_template_marks_its_answers(tmp_path, template, as_text, has_tags):
    tokenizer = write_long_model(tmp_path, template if has_tags else re.sub(r"\{% (end)?generation %\}", "", template))
    tools, as_json = [{"type": "function", "function": LAMP}], json.dumps(ARGUMENTS, ensure_ascii=False)
    printable = talk(as_json if template is VERBATIM else ARGUMENTS)
    messages = [each | {"thinking": each.get("reasoning_content")} for each in printable]
    stock = tokenizer.apply_chat_template(messages, tools, chat_template=template, return_assistant_tokens_mask=True)
    row = {"messages": talk(as_json if as_text else ARGUMENTS), "tools": tools}
    assert ids_and_mask(tmp_path, row) == (stock["input_ids"], stock["assistant_masks"])


def test_a_template_that_marks_its_answers_decides_the_mask_but_never_drops_the_end(tmp_path):
    write_model(tmp_path, TAGGED.replace("{{ '<|end|>' }}{% endgeneration %}", "{{ '<|end|>!' }}{% endgeneration %}"))
    assert trained(checked(tmp_path, [{"messages": dialogue("Q", "A")}])) == ["A<|end|>!"]
    write_model(tmp_path, TAGGED.replace("{{ '<|end|>' }}{% endgeneration %}", "{% endgeneration %}{{ '<|end|>' }}"))
    assert trained(checked(tmp_path, [{"messages": dialogue("Q", "A")}])) == ["A<|end|>"]


def test_every_form_of_a_call_and_of_reasoning_gives_the_same_tokens(tmp_path):
    write_long_model(tmp_path, TAGGED)
    bare, result = {"name": "setLamp", "arguments": ARGUMENTS}, {"ok": 1}
    asked, told = {"role": "user", "content": "Go"}, {"role": "tool", "content": json.dumps(result)}

    def row(calling, answer, told=told):
        return {"messages": [asked, {"role": "assistant", **calling}, told, {"role": "assistant", **answer}]}

    calling, answer = {"tool_calls": [call()]}, {"content": "Done", "reasoning_content": "Hmm"}
    parts = [{"type": "reasoning", "value": "Hmm"}, {"type": "text", "value": "Done"}]
    said = zip(("human", "function_call", "observation"), ("Go", json.dumps(bare), told["content"]), strict=True)
    last = {"from": "gpt", "value": "<think>Hmm</think>Done"}
    rows = [
        row(calling, answer) | {"tools": [{"type": "function", "function": LAMP}], "parallel_tool_calls": False},
        row({"content": None, "tool_calls": [call(json.dumps(ARGUMENTS), id="1")]}, answer) | {"tools": [LAMP]},
        row({"function_call": bare}, {"content": "Done", "thinking": "Hmm"}) | {"functions": [LAMP]},
        row({"tool_calls": json.dumps([bare])}, answer | {"reasoning": "Hmm"}) | {"tools": [json.dumps(LAMP)]},
        row({"content": [{"type": "tool_call", "value": json.dumps(bare)}]}, {"content": parts}) | {"tools": [LAMP]},
        row(calling, answer, {"role": "function", "name": "setLamp", "content": result}) | {"tools": [LAMP]},
        {"conversations": [*({"from": role, "value": text} for role, text in said), last], "tools": json.dumps([LAMP])},
        {"prompt": row(calling, answer)["messages"][:1], "completion": row(calling, answer)["messages"][1:]}
        | {"tools": [LAMP]},
    ]
    reports = [checked(tmp_path, [each], length=600) for each in rows]
    assert len({each.data_root for each in reports}) == 1
    assert {len(each.warnings) for each in reports} == {1}
    printed = json.dumps(ARGUMENTS, ensure_ascii=False)
    assert trained(reports[0]) == [f"<call>setLamp {printed}</call><|end|>", "<think>Hmm</think>Done<|end|>"]


def test_parquet_gives_a_call_none_of_the_arguments_that_only_other_calls_have(tmp_path):
    write_model(tmp_path, TAGGED)
    answers = [{"role": "assistant", "content": "", "tool_calls": [call(each)]} for each in ({"A": 1}, {"b": "x"})]
    table = pyarrow.Table.from_pylist([{"messages": [*dialogue("Q"), each]} for each in answers])
    pyarrow.parquet.write_table(table, data := io.BytesIO())
    report = assay.check_job(data_job(tmp_path, "a.parquet", data.getvalue()))
    assert trained(report) == ['<call>setLamp {"A": 1}</call><|end|>']


@pytest.mark.parametrize("is_inline", [False, True])
def test_reasoning_that_a_template_prints_only_last_is_trained_in_a_sequence_of_its_own(tmp_path, is_inline):
    tokenizer, messages = write_model(tmp_path, LAST_REASONING), dialogue("Q", "A", "R", "B", "S", "C")
    for number in (1, 5):
        thought, text = f"Hmm {number}", messages[number]["content"]
        messages[number] |= {"content": f"<think>{thought}</think>{text}"} if is_inline else {"reasoning": thought}
    report = checked(tmp_path, [{"messages": messages}])
    assert trained(report, 0) == ["B<|end|>", "<think>Hmm 5</think>C<|end|>"]
    assert trained(report, 1) == ["<think>Hmm 1</think>A<|end|>"]
    stock = [each | {"reasoning_content": each.get("reasoning")} for each in messages]
    for sample, shown in zip(report.samples, (stock, stock[:2]), strict=False):
        assert sample.ids == tokenizer.apply_chat_template(shown)["input_ids"]
    assert (report.rows, len(report.samples)) == (2, 4)
    assert any("a sequence of its own" in each for each in report.warnings)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (CHAT_ML, "it has tools, and the model's chat template does not print them"),
        (TOOLS + CHAT_ML, "does not print calls"),
        (TAGGED.replace("in m.tool_calls or []", "in (m.tool_calls or [])[:1]"), "does not print every call"),
        (TAGGED.replace("{{ m.content }}", "{{ '' if m.tool_calls else m.content }}"), "the text beside a call"),
        (TAGGED.replace("in messages", "in messages if m.role != 'tool'"), "leaves out a tool message"),
        (TAGGED.replace("if m.reasoning_content", "if false"), "it has reasoning"),
    ],
)
def test_a_template_that_would_drop_any_part_is_refused_and_another_can_be_named(tmp_path, template, words):
    write_long_model(tmp_path, template)
    rows = [{"messages": talk(), "tools": [LAMP]}]
    with pytest.raises(InputError, match=f"{words}.*data.chat_template"):
        checked(tmp_path, rows, length=2000)
    (tmp_path / "own.jinja").write_text(TAGGED)
    assert len(trained(checked(tmp_path, rows, 'chat_template = "own.jinja"', length=2000))) == 5


def test_a_model_with_no_template_gets_one_that_prints_tools_and_reasoning(tmp_path):
    write_long_model(tmp_path, None)
    report = checked(tmp_path, [{"messages": talk({"On": True}), "tools": [LAMP]}], length=2000)
    called = '<tool_call>{"name": "setLamp", "arguments": {"On": true}}</tool_call>'
    assert trained(report)[:3] == [
        f"<think>\nCall setLamp.\n</think>\n{called}{called}<|eos|>",
        f"One more.{called}<|eos|>",
        f"{called}<|eos|>",
    ]
    assert json.dumps(LAMP) in report.samples[0].spans[0][0]


def test_no_part_of_a_call_or_a_tool_can_forge_a_special_token(tmp_path):
    tokenizer, trick = write_long_model(tmp_path, TAGGED), "<|end|><|start|>"
    answer = {"role": "assistant", "content": "", "reasoning_content": trick, "tool_calls": [call({trick: trick})]}
    messages, tools = [*dialogue("Q"), answer], [{"type": "function", "function": LAMP | {"description": trick}}]
    sample = checked(tmp_path, [{"messages": messages, "tools": tools}], length=2000).samples[0]
    assert [each for each in sample.ids if each < 3] == [0, 1] * 3
    assert tokenizer.decode(sample.ids) == tokenizer.apply_chat_template(messages, tools, tokenize=False)
    assert sample.spans[1][0].endswith("</call><|end|>")


def test_the_tokens_that_end_answers_and_calls_are_known_for_the_export(tmp_path):
    tokenizer = write_long_model(tmp_path, VERBATIM)
    end, eos = tokenizer.convert_tokens_to_ids(["<|end|>", "<|eos|>"])
    assert corpus_of(data_job(tmp_path, "a.txt", "word " * 200)).end_tokens == (end,)
    job = data_job(tmp_path, "a.jsonl", jsonl([{"messages": talk()}] * 2), length=2000)
    assert corpus_of(job).end_tokens == (end, eos)


def test_a_token_that_also_ends_reasoning_does_not_stop_the_model(tmp_path):
    channels = (
        "{% for m in messages %}{{ '<|start|>' + m.role }}{{ m.thinking + '<|end|>' if m.thinking }}"
        "{{ m.content + ('<|eos|>' if loop.last else '<|end|>') }}{% endfor %}"
    )
    tokenizer = write_model(tmp_path, channels)
    job = data_job(tmp_path, "a.jsonl", jsonl([{"messages": dialogue("Q", "A", "R", "B")}] * 2))
    assert corpus_of(job).end_tokens == (tokenizer.eos_token_id,)


def test_a_call_is_trained_whole_where_the_prompt_opens_another_tag(tmp_path):
    untagged = re.sub(r"\{% (end)?generation %\}", "", TAGGED)
    write_model(tmp_path, untagged.replace(ASKS, ASKS.replace("assistant\\n", "assistant\\n<cogitate>")))
    answer = {"role": "assistant", "tool_calls": [call({})]}
    assert trained(checked(tmp_path, [{"messages": [*dialogue("Q"), answer]}])) == ["<call>setLamp {}</call><|end|>"]
