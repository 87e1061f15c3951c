"""A model's chat template: rendering with it, and what it can print."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

from assay.config.row_shapes import REASONING_KEYS

Span = tuple[int, int]
TemplateMessage = Mapping[str, Any]

_PLAIN_TEMPLATE = (
    "{% if tools %}{{ 'Tools:\\n' }}{% for tool in tools %}"
    "{{ (tool | tojson) + '\\n' }}{% endfor %}{{ '\\n' }}{% endif %}"
    "{% for message in messages %}{{ (message.role | capitalize) + ':\\n' }}"
    "{% if message.reasoning_content %}{{ '<think>\\n' + message.reasoning_content + '\\n</think>\\n' }}{% endif %}"
    "{{ message.content or '' }}"
    "{% for call in message.tool_calls or [] %}"
    "{{ '<tool_call>' + (call.function | tojson) + '</tool_call>' }}{% endfor %}"
    "{{ (eos_token if message.role == 'assistant' else '') + '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
# Some templates print today's date, which would give a job other tokens tomorrow.
_TODAY, _CLOCK = datetime(2025, 1, 1), re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_THINK_TAG = re.compile(r"</?think>")
_GENERATION_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")

_PROBE = "probe7391"
_QUESTION = {"role": "user", "content": "?"}
_PARAMETERS = {"type": "object", "properties": {"key": {"type": "string", "description": "?"}}, "required": ["key"]}
_TOOL = {"type": "function", "function": {"name": "tool7391", "description": "?", "parameters": _PARAMETERS}}


def plain_template(has_opening: bool) -> str:
    """For a model that has none. It is exported, so that the model is asked as it was trained."""
    return ("{{ bos_token }}" if has_opening else "") + _PLAIN_TEMPLATE


class Template:
    """Templates do not declare what they print, so each property finds that out by rendering a short dialogue."""

    def __init__(self, tokenizer: Any, has_tools: bool) -> None:
        """A tokenizer may have another template for dialogues with tools."""
        self._tools = [_TOOL] if has_tools else []
        source = tokenizer.get_chat_template(tools=self._tools or None)
        self._source = _CLOCK.sub(lambda call: json.dumps(_TODAY.strftime(call[2])), source)
        self._variables = tokenizer.special_tokens_map
        self._marks_answers = bool(_GENERATION_TAG.search(source))

    def render(
        self, messages: Sequence[TemplateMessage], tools: Sequence[TemplateMessage], asks: bool = False
    ) -> tuple[str, list[Span]]:
        """Returns the text, and its `{% generation %}` blocks. With `asks`, the text ends in the generation prompt."""
        rendered: Any = render_jinja_template(
            [list(map(dict, messages))],
            tools=list(map(dict, tools)) or None,
            chat_template=self._source,
            return_assistant_tokens_mask=self._marks_answers,
            add_generation_prompt=asks,
            **self._variables,
        )
        (text,), blocks = rendered
        return text, blocks[0] if blocks else []

    @cached_property
    def keeps_spaces(self) -> bool:
        return f"\n\t {_PROBE} \t\n" in self._probe(content=f"\n\t {_PROBE} \t\n")

    @cached_property
    def prints_tools(self) -> bool:
        return "tool7391" in self._probe(content="!")

    @cached_property
    def reasoning_key(self) -> str:
        printed = (key for key in REASONING_KEYS if _PROBE in self._probe(content="!", **{key: _PROBE}))
        return next(printed, REASONING_KEYS[0])

    @cached_property
    def takes_json_arguments(self) -> bool:
        """Whether a call's arguments may be JSON text. Many templates would quote that a second time."""
        return (arguments := json.dumps({"key": _PROBE})) in self._probe_call(arguments)

    @cached_property
    def takes_object_arguments(self) -> bool:
        """Whether they may be an object. Some templates would print that as Python does."""
        printed = self._probe_call({"key": _PROBE})
        return _PROBE in printed and str({"key": _PROBE}) not in printed

    @cached_property
    def after_answer(self) -> str:
        """All that follows the text of a dialogue's last answer."""
        return self._probe(content=_PROBE).partition(_PROBE)[2]

    @cached_property
    def after_earlier_answer(self) -> str:
        answers = [{"role": "assistant", "content": each} for each in (_PROBE, "!")]
        return self._tried([_QUESTION, answers[0], _QUESTION, answers[1]]).partition(_PROBE)[2]

    @cached_property
    def after_reasoning(self) -> str:
        """What stands between an answer's reasoning and its text."""
        parts = self._probe(content=_PROBE, **{self.reasoning_key: _PROBE}).split(_PROBE)
        return parts[1] if len(parts) > 2 else ""

    @cached_property
    def after_call(self) -> str:
        arguments = {"key": _PROBE}
        printed = self._probe_call(arguments if self.takes_object_arguments else json.dumps(arguments))
        return printed.partition(_PROBE)[2]

    @cached_property
    def openings(self) -> tuple[str, ...]:
        """What a dialogue starts with, up to its first message's text and without the start token."""
        firsts = ([{"role": "user", "content": _PROBE}], [{"role": "system", "content": _PROBE}, _QUESTION])
        heads = (text.partition(_PROBE)[0] for each in firsts if _PROBE in (text := self._tried(each, asks=True)))
        return tuple(filter(None, (each.removeprefix(self._variables.get("bos_token", "")).strip() for each in heads)))

    @cached_property
    def answer_heading(self) -> str:
        """What stands between a question and its answer, up to any tag for reasoning, which rows may lack."""
        asked = self._tried([{"role": "user", "content": _PROBE}], asks=True).partition(_PROBE)[2]
        return (_THINK_TAG.split(asked)[0].strip() or asked).strip()

    def _probe_call(self, arguments: Any) -> str:
        call = {"id": "a1b2c3d4e", "type": "function", "function": {"name": "tool7391", "arguments": arguments}}
        return self._probe(content="", tool_calls=[call])

    def _probe(self, **answer: Any) -> str:
        return self._tried([_QUESTION, {"role": "assistant", **answer}])

    def _tried(self, messages: Sequence[TemplateMessage], asks: bool = False) -> str:
        # A few templates insist on a system message.
        for opening in ([], [{"role": "system", "content": "?"}]):
            try:
                return self.render([*opening, *messages], self._tools, asks)[0]
            except Exception:
                continue
        return ""
