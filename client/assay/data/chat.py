"""A dialogue through the model's own chat template, with the answers found in what comes out."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from assay.data.rows import Row, Turn

Span = tuple[int, int]

_PLAIN_TEMPLATE = (
    "{% for message in messages %}{{ (message.role | capitalize) + ':\\n' + message.content }}"
    "{{ (eos_token if message.role == 'assistant' else '') + '\\n\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ 'Assistant:\\n' }}{% endif %}"
)
# Some templates print today's date, which would give a job other tokens tomorrow.
_TODAY, _CLOCK = datetime(2025, 1, 1), re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
# A template may respace an answer's reasoning, and keep it all.
_KEPT_SHARE = 0.9
# No row holds a zero byte, so none can forge a mark.
_MARK = re.compile("\0([<>=])([0-9]+)\0")


def plain_template(opening: str) -> str:
    """For a model that has none. It is exported, so that the model is asked as it was trained."""
    return "{{ bos_token }}" * bool(opening) + _PLAIN_TEMPLATE


@dataclass
class Rendered:
    text: str = ""
    answers: list[Span] = field(default_factory=list)
    """Each with the token that ends its turn."""
    literals: list[Span] = field(default_factory=list)
    """Where the row itself spells a special token."""
    is_shortened: bool = False


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        specials = {each.content for each in tokenizer.added_tokens_decoder.values() if each.special}
        self._specials = sorted(specials | set(tokenizer.all_special_tokens), key=lambda each: (-len(each), each))
        either = "|".join(map(re.escape, self._specials)) or "(?!)"
        self.special, self._ending = re.compile(either), re.compile(rf"\s*(?:{either})")
        self._template = _CLOCK.sub(lambda call: json.dumps(_TODAY.strftime(call[2])), tokenizer.get_chat_template())
        self._trims: bool | None = None

    def render(self, row: Row) -> Rendered:
        try:
            if self._trims is None:
                self._trims = "\t \0" not in self._applied([Turn("user", "?"), Turn("assistant", "\t \0")])
            marked = self._applied([self._marked(number, turn) for number, turn in enumerate(row.turns)])
            rendered, starts, ends = self._unmarked(marked)
            for number in ends.keys() - starts.keys():
                # Templates for reasoning take an answer apart, and may lose its start.
                asked = self._applied(row.turns[:number], add_generation_prompt=True)
                starts[number] = len(os.path.commonprefix([asked, rendered.text]))  # noqa: RUF071
                rendered.is_shortened |= ends[number] - starts[number] < len(row.turns[number].text) * _KEPT_SHARE
        except Exception as error:  # A template can raise anything.
            fault = f"the model's chat template refuses it: {str(error)[:200]}"
            raise row.place.error(f"{fault}. Change its messages to suit") from error
        if len(ends) < sum(turn.is_answer for turn in row.turns):
            raise row.place.error("the model's chat template leaves out or rewrites an answer. Choose another model")
        for turn in (each for each in row.turns if each.role != "assistant" and each.text.strip() not in rendered.text):
            fault = f"the model's chat template leaves out a {turn.role} message when it is trained"
            raise row.place.error(f"{fault}. Put that text in the user's message, or choose another model")
        for number, end in ends.items():
            if ending := self._ending.match(rendered.text, end):
                end = ending.end()
            elif number == len(row.turns) - 1:
                # Without one, the model would never learn to stop.
                rendered.text = rendered.text[:end] + (self._tokenizer.eos_token or "")
                end = len(rendered.text)
            rendered.answers.append((starts[number], end))
        return rendered

    def _applied(self, turns: Sequence[Turn], **options: bool) -> str:
        messages = [{"role": turn.role, "content": turn.text} for turn in turns]
        return str(
            self._tokenizer.apply_chat_template(messages, tokenize=False, chat_template=self._template, **options)
        )

    def _marked(self, number: int, turn: Turn) -> Turn:
        text = self.special.sub(lambda found: f"\0={self._specials.index(found[0])}\0", turn.text)
        if turn.is_answer:
            # Some templates strip only an answer's first newlines, which a mark before them would prevent.
            answer = text.strip() if self._trims else text.lstrip("\n")
            lead = "" if self._trims else text[: len(text) - len(answer)]
            text = f"{lead}\0<{number}\0{answer}\0>{number}\0"
        return turn._replace(text=text)

    def _unmarked(self, marked: str) -> tuple[Rendered, dict[int, int], dict[int, int]]:
        parts = _MARK.split(marked)
        rendered, starts, ends = Rendered(parts[0]), dict[int, int](), dict[int, int]()
        pieces, length = [parts[0]], len(parts[0])
        for kind, number, after in zip(parts[1::3], map(int, parts[2::3]), parts[3::3], strict=True):
            literal = self._specials[number] if kind == "=" else ""
            if literal:
                rendered.literals.append((length, length + len(literal)))
            else:
                (starts if kind == "<" else ends)[number] = length
            pieces += [literal, after]
            length += len(literal) + len(after)
        rendered.text = "".join(pieces)
        return rendered, starts, ends
