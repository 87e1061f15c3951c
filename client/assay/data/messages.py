"""The messages of a dialogue, in OpenAI's form or ShareGPT's, with their reasoning and their calls of tools."""

import json
import re
from typing import Any, NamedTuple

from assay.config.row_shapes import REASONING_KEYS, key_of
from assay.data.extra_keys import IN_MESSAGE, ExtraKeys
from assay.data.json_rows import parsed
from assay.data.records import RowLocation, is_blank, is_empty, json_of, keyed, text_of

MAX_MESSAGES = 512

_CALLING_ROLES = ("function_call", "tool_call")
_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "model", *_CALLING_ROLES), "assistant"),
    **dict.fromkeys(("tool", "observation", "function", "function_response", "tool_response", "ipython"), "tool"),
}
_PART_KINDS: dict[str | None, str] = {
    None: "text",
    **dict.fromkeys(("text", "input_text", "output_text"), "text"),
    **dict.fromkeys(("reasoning", "thinking"), "reasoning"),
    "tool_call": "call",
}
_LISTED_MESSAGES = re.compile(r"""\s*\[\s*\{\s*["'](role|from|content)["']\s*:""", re.IGNORECASE)


class Message(NamedTuple):
    role: str
    text: str
    is_answer: bool = False
    flag: bool | None = None
    """Whether the message itself says that it is to be trained, or not to be."""
    reasoning: str = ""
    calls: tuple[dict[str, Any], ...] = ()
    """Each in OpenAI's form, with its arguments as an object or as JSON text."""
    name: str = ""
    tool_call_id: str = ""

    @property
    def is_plain(self) -> bool:
        return self.flag is None and not (self.reasoning or self.calls or self.name)

    def is_trained(self, trains_all: bool) -> bool:
        return (self.is_answer or trains_all) if self.flag is None else self.flag


def turn_of(role: str, text: str) -> Message:
    return Message(role, text, is_answer=role == "assistant" and not is_blank(text))


def is_message(value: Any) -> bool:
    return isinstance(value, dict) and any(key_of(each) in ("role", "from") for each in value)


def spells_messages(value: Any) -> bool:
    """Whether it is a list of messages that was saved as text, as in a CSV cell."""
    return isinstance(value, str) and bool(_LISTED_MESSAGES.match(value)) and bool(re.search("(?i)role|from", value))


def without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return list(map(without_nulls, value)) if isinstance(value, list) else value


def has_null_property(schema: Any) -> bool:
    """No JSON Schema has one. `datasets` writes one for each key that only other rows have."""
    if not isinstance(schema, dict):
        return False
    properties = schema.get("properties")
    return (isinstance(properties, dict) and None in properties.values()) or any(
        map(has_null_property, schema.values())
    )


class MessageReader:
    """Reads the messages of one row."""

    def __init__(self, place: RowLocation, extras: ExtraKeys) -> None:
        self._place, self._extras = place, extras

    def check_count(self, messages: int) -> None:
        if messages > MAX_MESSAGES:
            raise self._place.error(f"a row may have {MAX_MESSAGES} messages at most. Split it")

    def turns(self, listed: list[Any]) -> list[Message]:
        self.check_count(len(listed))
        return [self._message(f"message {number}", each) for number, each in enumerate(listed, start=1)]

    def text(self, content: Any, name: str) -> str:
        """A string, or a list of text parts."""
        if not isinstance(content, list):
            return text_of(content, name, self._place)
        parts = self._parts(content, name)
        if parts["reasoning"] or parts["call"]:
            raise self._place.error(f"{name} has a part that is not text. Put it in an assistant's message")
        return "".join(text_of(each, name, self._place) for each in parts["text"])

    def tools(self, value: Any, name: str) -> tuple[dict[str, Any], ...]:
        """In OpenAI's form. ShareGPT lists bare functions, as JSON text."""
        tools = [json_of(parsed(each, self._place), name, self._place) for each in self._listed(value)]
        if not all(isinstance(each, dict) for each in tools):
            raise self._place.error(f'{name} is not a list of tools. Write [{{"name": "...", "parameters": {{}}}}]')
        is_bare = [("type" not in each and "function" not in each) for each in tools]
        return tuple(_function(each) if bare else each for each, bare in zip(tools, is_bare, strict=True))

    def _message(self, name: str, message: Any) -> Message:
        if not isinstance(message := parsed(message, self._place), dict):
            raise self._place.error(f"{name} is not an object. Give it a role and a content")
        left = self._extras.message_fields(keyed(message.items()))
        given, content = _take(left, "role", "from"), _take(left, "content", "value")
        if not isinstance(given, str) or (role := _ROLES.get(key_of(given))) is None:
            found = f"the unknown role {given[:40]!r}" if isinstance(given, str) else "no single role"
            raise self._place.error(f"{name} has {found}. Use system, user, assistant or tool (or human and gpt)")
        if role == "assistant":
            turn = self._answer(name, content, left, key_of(given) in _CALLING_ROLES)
        elif role == "tool" and _is_result(content):
            turn = Message(role, json.dumps(json_of(content, name, self._place), ensure_ascii=False))
        else:
            turn = Message(role, self.text(content, f"the content of {name}"))
        if not left:
            return turn
        speaker, call_id = (text_of(_take(left, key) or "", name, self._place) for key in ("name", "tool_call_id"))
        return turn._replace(name=speaker, tool_call_id=call_id, flag=self._extras.flag(left, name, IN_MESSAGE))

    def _answer(self, name: str, content: Any, left: dict[str, Any], is_call: bool) -> Message:
        """Takes its reasoning and its calls out of `left`."""
        of_content = f"the content of {name}"
        if isinstance(content, list) and not is_call:
            parts = self._parts(content, of_content)
        else:
            parts = {"text": [], "reasoning": [], "call": []} | {"call" if is_call else "text": [content]}
        # Servers that return reasoning often give it under two names.
        given = [left.pop(key) for key in REASONING_KEYS if key in left]
        thoughts = {self.text(each, f"the reasoning of {name}") for each in given if not is_empty(each)}
        if parts["reasoning"]:
            thoughts.add("".join(text_of(each, of_content, self._place) for each in parts["reasoning"]))
        if len(thoughts) > 1:
            raise self._place.error(f"{name} has its reasoning twice, and the two differ. Keep one")
        listed = [*parts["call"], _take(left, "tool_calls", "function_call")]
        calls = tuple(self._call(call, name) for each in listed for call in self._listed(each))
        texts = [] if content is None and (calls or thoughts) else parts["text"]
        text = "".join(text_of(each, of_content, self._place) for each in texts)
        reasoning = "".join(each for each in thoughts if not is_blank(each))
        return Message("assistant", text, bool(text.strip() or reasoning or calls), reasoning=reasoning, calls=calls)

    def _parts(self, content: list[Any], name: str) -> dict[str, list[Any]]:
        found: dict[str, list[Any]] = {"text": [], "reasoning": [], "call": []}
        for part in content:
            if not isinstance(part, dict):
                remedy = 'Join its items, or in data.columns pick one by its number, as in "answers.0"'
                raise self._place.error(f"{name} is a list, and not text. {remedy}")
            left = self._extras.message_fields(keyed(part.items()))
            given = left.pop("type", None)
            kind = _PART_KINDS.get(given) if isinstance(given, str | None) else None
            if kind is None or (value := _take(left, "text", "value", "content", str(given))) is None:
                remedy = 'Use only {"type": "text", "text": "..."}'
                raise self._place.error(f"{name} has a part that is not text. {remedy}")
            self._extras.check(left, f"a part of {name}", IN_MESSAGE)
            found[kind].append(value)
        return found

    def _listed(self, value: Any) -> list[Any]:
        value = parsed(value, self._place)
        if is_empty(value):
            return []
        return value if isinstance(value, list) else [value]

    def _call(self, value: Any, name: str) -> dict[str, Any]:
        call = json_of(parsed(value, self._place), name, self._place)
        if isinstance(call, dict) and "function" not in call:
            own = {key: call.pop(key) for key in ("id", "type") if key in call}
            call = own | _function(call)
        function = call["function"] if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"]:
            remedy = 'Write {"name": "...", "arguments": {}}'
            raise self._place.error(f"{name} has a call that does not name its tool. {remedy}")
        if "arguments" not in function and "parameters" in function:
            function["arguments"] = function.pop("parameters")
        if is_blank(function.get("arguments")):
            function["arguments"] = {}
        if not isinstance(parsed(function["arguments"], self._place), dict):
            raise self._place.error(f"{name} has a call whose arguments are not a JSON object. Correct them")
        for fields, known in ((call, ("type", "function")), (function, ("name", "arguments"))):
            left = self._extras.message_fields(keyed(each for each in fields.items() if each[0] not in known))
            self._extras.check(left, f"a call in {name}", IN_MESSAGE)
        return dict(call)


def _function(fields: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": fields}


def _is_result(content: Any) -> bool:
    """Whether a tool's message holds a JSON value, in place of text or typed parts."""
    if isinstance(content, list):
        return not content or not all(isinstance(each, dict) and each.get("type") == "text" for each in content)
    return isinstance(content, dict)


def _take(fields: dict[str, Any], *keys: str) -> Any:
    """Removes and returns the first of these that has a value."""
    for key in keys:
        if fields.get(key) is not None:
            return fields.pop(key)
    return None
