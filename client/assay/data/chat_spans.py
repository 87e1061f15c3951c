"""Renders a dialogue with the model's own chat template, and finds each message's span in the result.

The text is the template's own. A second copy is rendered with marks in the messages, which shows where each went.
"""

import json
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Any

from assay.config.row_shapes import REASONING_KEYS
from assay.data.chat_template import Span, Template, TemplateMessage
from assay.data.extra_keys import IN_MESSAGE, ignoring
from assay.data.markers import Marks
from assay.data.messages import Message
from assay.data.rows import Row
from assay.data.text_codec import TextCodec
from assay.util.errors import InputError
from assay.util.sequences import shared_length

OTHER_TEMPLATE = "Name a template that does in data.chat_template, or choose another model"

_OPEN_TAG = re.compile(r"<[^<>\s]*\Z")


@dataclass
class Rendered:
    text: str
    literals: set[int]
    """Where the row itself spells a special token."""
    spans: dict[int, Span] = field(default_factory=dict)
    """The spans of answers and flagged messages, by number. An answer's includes the token that ends its turn."""
    blocks: list[Span] = field(default_factory=list)
    """The template's `{% generation %}` blocks."""
    shortened: set[int] = field(default_factory=set)
    """The answers whose reasoning the template left out."""
    endings: set[str] = field(default_factory=set)
    """The special tokens that end its answers."""

    def parts_of(self, number: int) -> list[Span]:
        """A template that marks its answers decides what belongs to them, but the token that ends one always does."""
        start, end = self.spans[number]
        limit = len(self.text) if number == max(self.spans) else end
        own = [(first, last) for first, last in self.blocks if first < limit and last > start]
        return [*own, (min(own[-1][1], end), end)] if own else [(start, end)]


class _At(Enum):
    """What a mark stands for."""

    START = auto()
    END = auto()
    REASONING_END = auto()
    LITERAL = auto()


class Chat:
    def __init__(self, codec: TextCodec, template: Template, spells_specials: bool) -> None:
        """With `spells_specials`, text that looks like a special token stays text."""
        self.codec, self.template, self.spells_specials = codec, template, spells_specials
        self.next_special = re.compile(rf"\s*({codec.special.pattern})")

    @cached_property
    def endings(self) -> set[str]:
        """The special tokens that may end an answer or a call."""
        find, template = self.codec.special.findall, self.template
        probed = [*find(template.after_answer)[:1], *find(template.after_earlier_answer)[:1]]
        return {*self.codec.stops, *probed, *find(template.after_call)[-1:]}

    @cached_property
    def inner_tokens(self) -> set[str]:
        """The special tokens that may stand inside an answer, so that the model must not stop at them."""
        return set(self.codec.special.findall(self.template.after_reasoning))

    def render(self, row: Row) -> Rendered:
        """Raises `InputError` if the template refuses the row, or leaves out anything but an answer's reasoning."""
        if row.tools and not self.template.prints_tools:
            remedy = OTHER_TEMPLATE
            if not any(turn.calls for turn in row.turns):
                remedy += f". To train without them, set {ignoring('tools', 'functions')}"
            raise row.place.error(f"it has tools, and the model's chat template does not print them. {remedy}")
        return _Rendering(self, row).rendered()


class _Rendering:
    def __init__(self, chat: Chat, row: Row) -> None:
        self._chat, self._row, self._marks = chat, row, Marks()
        messages = [self._message(turn) for turn in row.turns]
        text, blocks = self._render(messages, row.tools)
        self._tools, self._marked = row.tools, [self._with_marks(*each) for each in enumerate(messages)]
        if chat.spells_specials and chat.codec.special.search(str([messages, row.tools])):
            self._tools, self._marked = self._with_literals([self._tools, self._marked])
        unmarked, places = self._marks.removed(self._render(self._marked, self._tools)[0])
        if unmarked != text:
            raise row.place.error(f"the model's chat template rewrites a message. {self._rewriting_remedy(places)}")
        literals = {at - 1 for label, at in places if label is _At.LITERAL}
        self._places = dict(reversed([each for each in places if each[0] is not _At.LITERAL]))
        self._out = Rendered(text, literals, blocks=blocks)

    def rendered(self) -> Rendered:
        for number, turn in enumerate(self._row.turns):
            if turn.text.strip() and (number, _At.END) not in self._places:
                raise self._left_out(turn)
            if turn.role == "assistant" and (turn.text.strip() or turn.reasoning or turn.calls):
                self._find_answer(number, turn)
            elif turn.flag is not None and turn.text.strip():
                end = self._places[number, _At.END]
                self._out.spans[number] = self._places.get((number, _At.START), end - len(turn.text.strip())), end
        return self._out

    def _message(self, turn: Message) -> TemplateMessage:
        message: dict[str, Any] = {"role": turn.role, "content": turn.text}
        if turn.reasoning:
            message[self._chat.template.reasoning_key] = turn.reasoning
        if turn.calls:
            message["tool_calls"] = [self._call(each) for each in turn.calls]
        return message | {key: each for key, each in (("name", turn.name), ("tool_call_id", turn.tool_call_id)) if each}

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        """Its arguments stay as they were written, unless the template prints only the other form properly."""
        template, arguments = self._chat.template, call["function"]["arguments"]
        if not (template.takes_json_arguments or template.takes_object_arguments):
            fault = "it calls a tool, and the model's chat template does not print calls"
            raise self._row.place.error(f"{fault}. {OTHER_TEMPLATE}")
        if isinstance(arguments, str) and not template.takes_json_arguments:
            arguments = json.loads(arguments)
        elif isinstance(arguments, dict) and not template.takes_object_arguments:
            arguments = json.dumps(arguments, ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    def _with_marks(self, number: int, message: TemplateMessage) -> TemplateMessage:
        turn, marks = self._row.turns[number], self._marks
        if turn.role != "assistant" and turn.flag is None:
            return {**message, "content": marks.within(turn.text, (number, _At.END))}
        # A template may look for a tag at the start of an answer, such as <think>.
        start = None if turn.role == "assistant" and turn.text.lstrip().startswith("<") else (number, _At.START)
        marked = {**message, "content": marks.around(turn.text, start, (number, _At.END))}
        if turn.reasoning:
            marked[self._chat.template.reasoning_key] = marks.around(turn.reasoning, None, (number, _At.REASONING_END))
        return marked

    def _with_literals(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._with_literals(key): self._with_literals(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [self._with_literals(each) for each in value]
        if not isinstance(value, str):
            return value
        return self._chat.codec.special.sub(lambda x: x[0][0] + self._marks.new(_At.LITERAL) + x[0][1:], value)

    def _render(
        self, messages: Sequence[TemplateMessage], tools: Sequence[TemplateMessage], asks: bool = False
    ) -> tuple[str, Any]:
        try:
            return self._chat.template.render(messages, tools, asks)
        except Exception as error:  # A template can raise anything.
            fault = f"the model's chat template refuses it: {str(error)[:200]}"
            raise self._row.place.error(f"{fault}. Change its messages to suit") from error

    def _find_answer(self, number: int, turn: Message) -> None:
        out, places = self._out, self._places
        start = places.get((number, _At.START)) if not (turn.reasoning or turn.calls) else None
        if start is None:
            start = min(self._after_prompt(number), places.get((number, _At.START), len(out.text)))
        elif self._chat.template.keeps_spaces:
            start -= len(turn.text) - len(turn.text.lstrip())
        if (turn.reasoning and (number, _At.REASONING_END) not in places) or self._lost_its_start(number, turn):
            out.shortened.add(number)
        at = max(start, places.get((number, _At.REASONING_END), 0))
        later = (places.get((each, _At.END)) for each in range(number + 1, len(self._row.turns)))
        limit = next((each for each in later if each is not None and each > at), len(out.text))
        for call in turn.calls:
            if (at := out.text.find(call["function"]["name"], at, limit) + 1) == 0:
                fault = "the model's chat template does not print every call of a tool"
                raise self._row.place.error(f"{fault}. {OTHER_TEMPLATE}")
        out.spans[number] = start, self._end_of(number, turn, max(at, places.get((number, _At.END), 0)), limit)

    def _after_prompt(self, number: int) -> int:
        """Where the text diverges from the generation prompt, which may print earlier turns differently."""
        asked, places = self._marks.removed(self._render(self._marked[:number], self._tools, asks=True)[0])
        shared = [(at, self._places[label]) for label, at in places if label in self._places]
        there, here = shared[-1] if shared else (0, 0)
        if number - 1 in self._out.spans and self._row.turns[number - 1].role == "assistant":
            stops = (each for each in self._chat.codec.special.finditer(asked) if each[0] in self._out.endings)
            there, here = max((each.end() for each in stops), default=there), self._out.spans[number - 1][1]
        common = asked[there : there + shared_length(asked[there:], self._out.text[here:])]
        # The two may part inside a tag, as <think> and <tool_call> do.
        return here + len(common if there + len(common) == len(asked) else _OPEN_TAG.sub("", common))

    def _lost_its_start(self, number: int, turn: Message) -> bool:
        """Templates for reasoning take an answer apart, and may change the space in it or drop its first part."""
        if (number, _At.START) in self._places or not turn.text.strip():
            return False
        before = (self._places.get((each, _At.END)) for each in reversed(range(number)))
        printed = self._out.text[next((x for x in before if x is not None), 0) : self._places[number, _At.END]]
        remaining = iter(printed)
        return not all(each in remaining for each in "".join(turn.text.split()))

    def _end_of(self, number: int, turn: Message, at: int, limit: int) -> int:
        """`at` is past the answer's text, and inside its last call. The next message's text goes on past `limit`."""
        out, chat = self._out, self._chat
        if turn.text.strip() and not turn.calls and (found := chat.next_special.match(out.text, at)):
            out.endings.add(found[1])
            return found.end()
        for found in chat.codec.special.finditer(out.text, at, limit):
            if found[0] in chat.endings and found.start() not in out.literals:
                out.endings.add(found[0])
                return found.end()
        is_last = number == len(self._row.turns) - 1
        if turn.calls and not is_last:
            fault = "the model's chat template does not end a call of a tool with a token that stops the model"
            raise self._row.place.error(f"{fault}. {OTHER_TEMPLATE}")
        if turn.calls:
            at = len(out.text.rstrip())
        elif chat.template.keeps_spaces:
            at += len(turn.text) - len(turn.text.rstrip())
        if not is_last:
            return at
        # Without one, the model would never learn to stop.
        out.text = out.text[:at] + chat.codec.end_text()
        out.blocks = [(first, min(last, at)) for first, last in out.blocks]
        out.endings.add(chat.codec.end_text())
        return len(out.text)

    def _left_out(self, turn: Message) -> InputError:
        if turn.role == "assistant":
            what = "the text beside a call of a tool" if turn.calls else "an answer"
            return self._row.place.error(f"the model's chat template does not print {what}. {OTHER_TEMPLATE}")
        fault = f"the model's chat template leaves out a {turn.role} message when it is trained"
        return self._row.place.error(
            f"{fault}. Put that text in the user's message, or name another data.chat_template"
        )

    def _rewriting_remedy(self, places: list[tuple[Hashable, int]]) -> str:
        if any(label is _At.LITERAL for label, _ in places):
            return 'If its special tokens are meant as tokens, set special_tokens = "tokens" under [data]'
        return "Name another in data.chat_template, or remove the row"


def reasoning_error(row: Row) -> InputError:
    remedy = f"{OTHER_TEMPLATE}. To train without it, take it out of the answer"
    if any(turn.reasoning for turn in row.turns):
        keys = *REASONING_KEYS, *(IN_MESSAGE + each for each in REASONING_KEYS)
        remedy = f"{OTHER_TEMPLATE}. To train without it, set {ignoring(*keys)}"
    return row.place.error(f"it has reasoning, and the model's chat template does not print that. {remedy}")
