"""Tokens as text that only ever grows, unless some of them are taken back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from assay.util.field_types import Amount, Money

if TYPE_CHECKING:
    from assay.inference.generation_plan import GenerationPlan

Stop = Literal["end", "length"]
Assurance = Literal["claimed", "audited", "settled"]

_BROKEN = "\ufffd"
# A character may be spread over tokens, each of which begins the next one too.
_MAX_UNSPELT = 16


@dataclass(frozen=True)
class Purchase:
    job: int
    assurance: Assurance | None
    """The least that holds of every claim behind the text. None until there is one."""
    unaudited_tasks: int
    """Those behind the text that no verifier has vouched for."""
    challengeable_until: str | None
    convictions: int
    money: Money
    royalty: Amount
    """Paid besides, to the holders of the model's shares."""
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
    """All of it so far: the last one's, less `withdrawn`, and then `added`."""
    added: str
    withdrawn: str
    """The end of the last one's text, if that rested on a claim that has fallen."""
    tokens: list[int]
    """With the one that ends the text."""
    prompt_tokens: int
    stop: Stop | None
    is_final: bool
    purchase: Purchase | None
    """None on this machine."""
    warnings: list[str]
    """All that hold so far."""


def ended(script: "GenerationPlan", tokens: Sequence[int]) -> tuple[list[int], Stop | None]:
    """A task cannot stop early, so whatever follows the end of the text is dropped here."""
    for index in (index for index, token in enumerate(tokens) if token in script.ends):
        return list(tokens[: index + 1]), "end"
    return list(tokens), "length" if len(tokens) == script.max_tokens else None


class Detokenizer:
    """A tokenizer may spell the start of a row anew once it has more of it, so each piece is spelt just once."""

    def __init__(self, script: "GenerationPlan", warnings: Sequence[str] = ()) -> None:
        self._script, self._shown, self._warnings = script, "", warnings
        self._restart()

    def _restart(self) -> None:
        self._seen: list[int] = []
        self._text, self._spelt = "", 0
        # Some tokenizers drop the space before a row's first word.
        last = self._script.prompt[-1:]
        self._context = [] if _BROKEN in self._decoded(last) else last

    def note(self, tokens: Sequence[int], is_final: bool = False, purchase: Purchase | None = None) -> Generation:
        tokens, stop = ended(self._script, tokens)
        if tokens[: len(self._seen)] != self._seen:
            self._restart()
        self._seen = tokens
        self._spell(tokens[:-1] if stop == "end" else tokens, is_whole=stop is not None)
        old, self._shown = self._shown, self._text
        kept = len(old) if self._text.startswith(old) else len(os.path.commonprefix([old, self._text]))  # noqa: RUF071
        warnings = [*self._script.warnings, *self._warnings, *(purchase.warnings(is_final) if purchase else ())]
        texts, prompt_tokens = (self._text, self._text[kept:], old[kept:]), len(self._script.prompt)
        return Generation(*texts, [*tokens], prompt_tokens, stop, is_final, purchase, warnings)

    def _spell(self, tokens: list[int], is_whole: bool) -> None:
        while waiting := tokens[self._spelt : self._spelt + _MAX_UNSPELT]:
            for count in range(1, len(waiting) + 1):
                if not (piece := self._after_context(waiting[:count])).endswith(_BROKEN):
                    self._context = waiting[:count] if piece else self._context
                    break
            else:
                if not is_whole and len(waiting) < _MAX_UNSPELT:
                    return
                count, piece, self._context = 1, self._decoded(waiting[:1]), []
            self._text, self._spelt = self._text + piece, self._spelt + count

    def _after_context(self, tokens: list[int]) -> str:
        before, after = self._decoded(self._context), self._decoded(self._context + tokens)
        return after[len(before) :] if after.startswith(before) else self._decoded(tokens)

    def _decoded(self, tokens: list[int]) -> str:
        return str(self._script.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False))
