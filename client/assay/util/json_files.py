"""What the readers of keystores and deployment files share."""

from typing import Any

from pydantic import TypeAdapter, ValidationError

# It bounds nesting. A dependency lifts the limit on recursion, so `json` would overflow the stack.
JSON_OBJECT = TypeAdapter(dict[str, Any])


def first_fault(error: ValidationError) -> str:
    """The key or the line, and what is wrong there. Never the value, which may be a secret."""
    first = error.errors()[0]
    is_hex = first["type"] == "string_pattern_mismatch"
    fault = "it is not the right hex digits" if is_hex else first["msg"].removeprefix("Value error, ")
    return ": ".join(filter(None, [".".join(map(str, first["loc"]))[:80], fault]))
