"""Rows and documents as tokens. Text that looks like a special token stays text."""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from assay.data.chat import Chat, Rendered, plain_template
from assay.data.records import Place
from assay.data.rows import Row
from assay.data.shapes import Shape
from assay.jobfile import JobFile
from assay.models import Model
from assay_engine.tensor import Array

_PIECE_CHARACTERS, _CONTEXT_CHARACTERS = 1 << 16, 256
# Tokenizers break before the space that precedes a word, and failing that after a line.
_CUTS = (re.compile(r"(?s).*\S(?= [^\W\d_])"), re.compile(r"(?s).*\S\n(?=\S)"))


class Encoded(NamedTuple):
    tokens: Array
    loss_mask: Array


class Encoder:
    def __init__(self, job: JobFile, model: Model, has_dialogues: bool) -> None:
        self._job, self._tokenizer, self._reads_bytes = job, model.tokenizer, model.reads_bytes
        self._has_template = bool(self._tokenizer.chat_template)
        # All of a job's rows take one form, as the model will be asked in one.
        self._is_chat = self._has_template or has_dialogues
        self._specials = {token for token, each in self._tokenizer.added_tokens_decoder.items() if each.special}
        self.shortened_at: Place | None = None
        """The first row in which the template left out the start of an answer."""
        bos, probe = self._tokenizer.bos_token_id, self._tokenizer("a")["input_ids"]
        self._opening: list[int] = [bos] if bos is not None and probe[:1] == [bos] else []

    def document(self, chunks: Iterable[str]) -> Iterator[Array]:
        """The same tokens as if it were encoded whole, a piece at a time."""
        yield np.array(self._opening, np.int32)
        context = ""
        for piece in _pieces(chunks):
            if self._reads_bytes:
                yield np.frombuffer(piece.encode(), np.uint8).astype(np.int32)
                continue
            # A tokenizer may treat the start of its input as the start of a word.
            known, joined = self._plain(context), self._plain(context + piece)
            yield np.array(joined[len(known) :] if joined[: len(known)] == known else self._plain(piece), np.int32)
            context = piece[-_CONTEXT_CHARACTERS:]

    def row(self, row: Row) -> Encoded:
        if row.shape is Shape.TEXT:
            encoded = self._continued("", row.turns[0].text)
        elif not self._is_chat:
            encoded = self._continued(row.turns[0].text, row.turns[1].text)
        else:
            encoded = self._dialogue(rendered := self._chat.render(row))
            self.shortened_at = self.shortened_at or (row.place if rendered.is_shortened else None)
        # Nothing comes before the first token to predict it from.
        encoded.loss_mask[:1] = 0
        return encoded

    def spans(self, encoded: Encoded) -> list[tuple[str, bool]]:
        """Runs of text, each with whether it is trained."""
        runs = groupby(zip(encoded.tokens.tolist(), encoded.loss_mask.tolist(), strict=True), lambda each: each[1])
        return [(self._tokenizer.decode([token for token, _ in run]), bool(flag)) for flag, run in runs]

    @cached_property
    def _chat(self) -> Chat:
        if not self._tokenizer.is_fast:
            raise self._job.error(
                "model.base", "dialogues need a tokenizer.json, and it has none. Convert its tokenizer"
            )
        if not self._has_template:
            self._end_token()
            self._tokenizer.chat_template = plain_template(self._tokenizer.decode(self._opening))
        return Chat(self._tokenizer)

    def _end_token(self) -> int:
        if self._tokenizer.eos_token_id is None:
            raise self._job.error("model.base", "its tokenizer has no token to end a row with. Set its eos_token")
        return int(self._tokenizer.eos_token_id)

    def _plain(self, text: str) -> list[int]:
        return list(text.encode()) if self._reads_bytes else list(self._encoding(text, is_literal=True)["input_ids"])

    def _encoding(self, text: str, is_literal: bool, **options: bool) -> Any:
        return self._tokenizer(
            text, add_special_tokens=False, split_special_tokens=is_literal, verbose=False, **options
        )

    def _continued(self, prompt: str, completion: str) -> Encoded:
        """The prompt has the tokens that it will have when the model is asked it."""
        given = self._plain(prompt)
        joined = self._plain(prompt + completion)
        rest = joined[len(given) :] if joined[: len(given)] == given else self._plain(completion)
        tokens = np.array([*self._opening, *given, *rest, self._end_token()], np.int32)
        return Encoded(tokens, (np.arange(len(tokens)) >= len(self._opening) + len(given)).astype(np.int8))

    def _dialogue(self, rendered: Rendered) -> Encoded:
        tokens: list[int] = []
        offsets = []
        for start, end, is_literal in self._stretches(rendered):
            encoding = self._encoding(rendered.text[start:end], is_literal, return_offsets_mapping=True)
            tokens += encoding["input_ids"]
            offsets.append(np.array(encoding["offset_mapping"], np.int64).reshape(-1, 2) + start)
        first, last = np.concatenate(offsets).T
        mask = np.zeros(len(tokens), np.int8)
        for start, end in rendered.answers:
            at = int(np.searchsorted(last, start, side="right"))
            # A special token may swallow the space that an answer starts with.
            at += at < len(tokens) and first[at] < start and tokens[at] in self._specials
            mask[at : np.searchsorted(first, end)] = 1
        return Encoded(np.array(tokens, np.int32), mask)

    def _stretches(self, rendered: Rendered) -> Iterator[tuple[int, int, bool]]:
        """Most rows are one stretch, encoded just as the tokenizer would for a conversation."""
        if not rendered.literals:
            yield 0, len(rendered.text), False
            return
        at, literals = 0, set(rendered.literals)
        for special in (each for each in self._chat.special.finditer(rendered.text) if each.span() not in literals):
            yield from ((at, special.start(), True), (*special.span(), False))
            at = special.end()
        yield at, len(rendered.text), True


def _pieces(chunks: Iterable[str]) -> Iterator[str]:
    """Where they are cut depends on the text alone, and not on how it arrives."""
    held = ""
    for chunk in chunks:
        held += chunk
        while len(held) > _PIECE_CHARACTERS:
            cuts = (cut.match(held, _PIECE_CHARACTERS // 2, _PIECE_CHARACTERS) for cut in _CUTS)
            end = next((found.end() for found in cuts if found), _PIECE_CHARACTERS)
            yield held[:end]
            held = held[end:]
    yield held
