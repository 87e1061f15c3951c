"""Decodes a stream of tokens into text that only grows, unless a false claim's tokens are withdrawn."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from assay.util.sequences import shared_length
from assay.util.validation import Amount, Money

if TYPE_CHECKING:
    from assay.inference.generation_plan import GenerationPlan

Stop = Literal["end", "length"]
Assurance = Literal["claimed", "audited", "settled"]

_BROKEN = "\ufffd"
# A character may be spread over tokens, each of which begins the next one too.
_MAX_PENDING = 16


@dataclass(frozen=True)
class Purchase:
    job: int
    assurance: Assurance | None
    """The weakest assurance among the claims behind the text. None until there is one."""
    unaudited_tasks: int
    """How many tasks behind the text no verifier has vouched for."""
    challengeable_until: str | None
    convictions: int
    money: Money
    royalty: Amount
    """Paid on top of the job's price, to the holders of the model's shares."""
    delay: str | None
    """Why nothing has happened for a while."""

    def warnings(self, is_final: bool) -> list[str]:
        found = []
        if self.convictions:
            claims = "a false claim" if self.convictions == 1 else f"{self.convictions:,} false claims"
            found.append(f"This job has had {claims}, for which a solver was convicted")
        if is_final and self.unaudited_tasks:
            found.append(f"No verifier has vouched for {self.unaudited_tasks:,} of the tasks behind the text")
        return found


@dataclass(frozen=True)
class Generation:
    text: str
    """The whole text so far: the previous text, less `withdrawn`, and then `added`."""
    added: str
    withdrawn: str
    """The end of the previous text, if that rested on a claim that has been overturned."""
    tokens: list[int]
    """The generated tokens, including any end token."""
    prompt_tokens: int
    stop: Stop | None
    is_final: bool
    purchase: Purchase | None
    """None in a local run."""
    warnings: list[str]
    """Every warning so far."""


def trim_at_end(planned: "GenerationPlan", tokens: Sequence[int]) -> tuple[list[int], Stop | None]:
    """A task cannot stop early, so whatever follows the end of the text is dropped here."""
    for index, token in enumerate(tokens):
        if token in planned.ends:
            return list(tokens[: index + 1]), "end"
    return list(tokens), "length" if len(tokens) == planned.max_tokens else None


class Detokenizer:
    """Decodes each piece just once, as a tokenizer may decode earlier tokens differently once it has more."""

    def __init__(self, planned: "GenerationPlan", warnings: Sequence[str] = ()) -> None:
        self._planned, self._shown, self._warnings = planned, "", warnings
        self._restart()

    def _restart(self) -> None:
        self._seen: list[int] = []
        self._text, self._consumed = "", 0
        # Some tokenizers drop the space before a row's first word.
        last = self._planned.prompt[-1:]
        self._context = [] if _BROKEN in self._decoded(last) else last

    def note(self, tokens: Sequence[int], is_final: bool = False, purchase: Purchase | None = None) -> Generation:
        tokens, stop = trim_at_end(self._planned, tokens)
        if tokens[: len(self._seen)] != self._seen:
            self._restart()
        self._seen = tokens
        self._extend_text(tokens[:-1] if stop == "end" else tokens, is_whole=stop is not None)
        old, self._shown = self._shown, self._text
        kept = len(old) if self._text.startswith(old) else shared_length(old, self._text)
        warnings = [*self._planned.warnings, *self._warnings, *(purchase.warnings(is_final) if purchase else ())]
        texts, prompt_tokens = (self._text, self._text[kept:], old[kept:]), len(self._planned.prompt)
        return Generation(*texts, [*tokens], prompt_tokens, stop, is_final, purchase, warnings)

    def _extend_text(self, tokens: list[int], is_whole: bool) -> None:
        while waiting := tokens[self._consumed : self._consumed + _MAX_PENDING]:
            for count in range(1, len(waiting) + 1):
                if not (piece := self._after_context(waiting[:count])).endswith(_BROKEN):
                    self._context = waiting[:count] if piece else self._context
                    break
            else:
                if not is_whole and len(waiting) < _MAX_PENDING:
                    return
                count, piece, self._context = 1, self._decoded(waiting[:1]), []
            self._text, self._consumed = self._text + piece, self._consumed + count

    def _after_context(self, tokens: list[int]) -> str:
        before, after = self._decoded(self._context), self._decoded(self._context + tokens)
        return after[len(before) :] if after.startswith(before) else self._decoded(tokens)

    def _decoded(self, tokens: list[int]) -> str:
        return str(self._planned.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))
