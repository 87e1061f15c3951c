"""Tokenises rows and documents, and makes their loss masks."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from assay.config.job_file import JobFile
from assay.config.row_shapes import RowShape
from assay.data.chat_spans import Chat, Rendered, reasoning_error
from assay.data.chat_template import Span, Template, plain_template
from assay.data.corpus import Encoded
from assay.data.extra_keys import IN_MESSAGE, ignoring
from assay.data.records import RowLocation
from assay.data.rows import Row
from assay.data.text_codec import TextCodec
from assay.models.loading import Model
from assay_engine.tensor import Array

_PIECE_CHARACTERS, _CONTEXT_CHARACTERS = 1 << 16, 256
# Tokenizers break before the space that precedes a word, and failing that after a line.
_CUTS = (re.compile(r"(?s).*\S(?= [^\W\d_])"), re.compile(r"(?s).*\S\n(?=\S)"))


class Encoder:
    def __init__(self, job: JobFile, model: Model, has_dialogues: bool) -> None:
        self._job, self._tokenizer, self.codec = job, model.tokenizer, TextCodec(job, model)
        self._has_template, self._trains_all = bool(self._tokenizer.chat_template), job.data.train_on == "all"
        # All of a job's rows take one form, as the model will be asked in one.
        self._is_chat = self._has_template or has_dialogues
        self._spells_text = job.data.special_tokens == "text" or model.reads_bytes
        self._spells_messages = job.data.special_tokens != "tokens"
        self._base_ends = self.codec.stock_ends if job.model.lora_rank is not None and not model.is_scratch else []
        """For adapters, the only tokens that stop them, as stock loaders take those from the base."""
        self._chats, self._endings, self._notes = dict[bool, Chat](), set[str](), dict[str, str]()

    @property
    def warnings(self) -> list[str]:
        """The warnings about the rows so far."""
        return [each for each in (*self._notes.values(), self.codec.changed) if each]

    @property
    def end_tokens(self) -> tuple[int, ...]:
        """The tokens that ended an answer so far, and the one that the model's template ends its turns with."""
        endings = self._endings | self._template_endings
        endings -= {each for chat in self._chats.values() for each in chat.inner_tokens}
        return tuple(sorted(token for text, token in self.codec.special_ids.items() if text in endings))

    def document(self, chunks: Iterable[str], place: RowLocation, spells_specials: bool = False) -> Iterator[Array]:
        """The same tokens as if it were encoded whole, a piece at a time."""
        codec, spells, context = self.codec, spells_specials or self._spells_text, None
        for piece in _pieces(chunks, codec.special):
            if codec.reads_bytes:
                yield np.frombuffer(piece.encode(), np.uint8).astype(np.int32)
                continue
            tokens, known = codec.join(context or "", piece, spells)
            codec.check((context or "") + piece, tokens, place)
            if context is None:
                tokens = self._opened(tokens)
            elif known < len(codec.start(context, spells)):
                # The cut is inside a word of more than 32,768 letters, so the word is split there.
                tokens, known = codec.start(piece, spells), 0
            yield np.array(tokens[known:], np.int32)
            context = piece[-_CONTEXT_CHARACTERS:]

    def row(self, row: Row) -> list[Encoded]:
        """One sequence, and more only where a chat template would hide an earlier answer's reasoning."""
        if row.encoded:
            found = [row.encoded]
        elif row.shape is RowShape.TEXT:
            found = [self._continued(row.place, "", row.turns[0].text, self._spells_text)]
        elif self._is_formatted(row):
            found = [self._continued(row.place, row.turns[0].text, row.turns[1].text, spells=False)]
        elif not self._is_chat:
            self._note_literals(
                row, self._spells_messages and any(self.codec.special.search(x.text) for x in row.turns)
            )
            found = [self._continued(row.place, row.turns[0].text, row.turns[1].text, self._spells_messages)]
        else:
            found = list(self._dialogue(row))
        for each in found:
            # Nothing comes before the first token to predict it from.
            each.loss_mask[:1] = 0
        return found

    def prompt(self, row: Row) -> list[int]:
        """All that comes before the last answer of a dialogue, when that is trained on."""
        rendered = self._chat(has_tools=False).render(row)
        self._endings |= rendered.endings
        tokens, offsets = self.codec.with_offsets(rendered.text, rendered.literals)
        mask = self._mask(tokens, offsets, [rendered.spans[len(row.turns) - 1]])
        return tokens[: int(mask.argmax())]

    def _with_base_end(self, row: Encoded, endings: set[str]) -> Encoded:
        """The base's end token takes the place of the last answer's, and other endings that it lacks go untrained."""
        codec, (tokens, mask) = self.codec, row
        ids = [token for text, token in codec.special_ids.items() if text in endings and token not in self._base_ends]
        places = np.flatnonzero(np.isin(tokens, ids) & (mask != 0))
        if not len(places):
            return row
        mask[places], end = 0, places[-1]
        if codec.decode(tokens[end:][mask[end:] != 0].tolist()).strip():
            return row
        return Encoded(np.append(tokens[:end], np.int32(self._base_ends[0])), np.append(mask[:end], np.int8(1)))

    def _chat(self, has_tools: bool) -> Chat:
        if has_tools not in self._chats:
            if not self._tokenizer.is_fast:
                fault = "dialogues need a tokenizer.json, and it has none. Convert its tokenizer"
                raise self._job.error("model.base", fault)
            if not self._has_template:
                self.codec.end_token()
                self._tokenizer.chat_template = plain_template(bool(self.codec.opening))
            try:
                template = Template(self._tokenizer, has_tools)
            except ValueError as error:
                fault = "none of its chat templates is the default. Save one as a file, for data.chat_template"
                raise self._job.error("model.base", fault) from error
            self._chats[has_tools] = Chat(self.codec, template, self._spells_messages)
        return self._chats[has_tools]

    @cached_property
    def _template(self) -> Template:
        return self._chat(has_tools=False).template

    @cached_property
    def _template_endings(self) -> set[str]:
        """The token that the model's own template ends a last answer with, if there is one."""
        templates = self._tokenizer.chat_template
        if not self._has_template or not self._tokenizer.is_fast:
            return set()
        if isinstance(templates, dict) and "default" not in templates:
            return set()
        return set(self.codec.special.findall(self._template.after_answer)[:1])

    def _is_formatted(self, row: Row) -> bool:
        """Whether a prompt and its completion were written out in the model's own form already."""
        if row.shape is not RowShape.PAIR or self._spells_text or row.is_dialogue:
            return False
        prompt, completion = (turn.text for turn in row.turns)
        opens = bool(self.codec.special.match(prompt.lstrip()))
        if self._has_template:
            if not (opens or prompt.lstrip().startswith(self._template.openings)):
                return False
            # The two may part before the answer's heading, or after its first words.
            return self._template.answer_heading in prompt + completion
        return not self._is_chat and (opens or completion.rstrip().endswith(tuple(self.codec.stops)))

    def _opened(self, tokens: list[int]) -> list[int]:
        return tokens if tokens[:1] == self.codec.opening else [*self.codec.opening, *tokens]

    def _continued(self, place: RowLocation, prompt: str, completion: str, spells: bool) -> Encoded:
        codec = self.codec
        written, given = codec.join(prompt, completion, spells)
        codec.check(prompt + completion, written, place)
        tokens = self._opened(written)
        given += len(tokens) - len(written)
        if spells or not completion.rstrip().endswith(self._text_endings):
            tokens = [*tokens, self._end_of_text(is_answer=bool(prompt))]
        mask = np.arange(len(tokens)) >= (0 if self._trains_all else given)
        return Encoded(np.array(tokens, np.int32), mask.astype(np.int8))

    @cached_property
    def _text_endings(self) -> tuple[str, ...]:
        """Text that ends in one of these needs no end token."""
        if self._base_ends:
            return tuple(text for text, token in self.codec.special_ids.items() if token in self._base_ends)
        return tuple(self.codec.stops | self._template_endings)

    def _end_of_text(self, is_answer: bool) -> int:
        """An answer in a chat template's form ends as its turns do."""
        codec = self.codec
        is_turn = is_answer and self._template_endings
        token = codec.special_ids[max(self._template_endings)] if is_turn else codec.end_token()
        if self._base_ends and token not in self._base_ends:
            return self._base_ends[0]
        if not is_turn:
            self._endings.add(codec.end_text())
        return token

    def _dialogue(self, row: Row) -> Iterator[Encoded]:
        """Templates for reasoning print it only since the last question, as a model sees it when it is asked.

        An earlier answer is then not trained without its reasoning, but in a sequence of its own that ends with it.
        """
        chat, trains_all = self._chat(bool(row.tools)), self._trains_all
        wanted = {number for number, turn in enumerate(row.turns) if turn.is_trained(trains_all)}
        while wanted:
            rendered = chat.render(row)
            if (later := wanted & rendered.shortened) and max(later) == len(row.turns) - 1:
                raise reasoning_error(row)
            self._note(row, rendered)
            tokens, offsets = self.codec.with_offsets(rendered.text, rendered.literals)
            self.codec.check(rendered.text, tokens, row.place)
            # With everything trained, it is the other messages that are picked out.
            picked = [each for each in rendered.spans if (each in wanted - later) != trains_all]
            mask = self._mask(tokens, offsets, [part for each in picked for part in rendered.parts_of(each)])
            encoded = Encoded(np.array(tokens, np.int32), (mask != trains_all).astype(np.int8))
            yield self._with_base_end(encoded, rendered.endings) if self._base_ends else encoded
            if later:
                fault = f"The model's chat template drops the reasoning of earlier answers, as in {row.place}"
                self._notes.setdefault("split", f"{fault}. Each such answer is trained in a sequence of its own")
                row = replace(row, turns=row.turns[: max(later) + 1])
            wanted, trains_all = later, False

    def _mask(self, tokens: list[int], offsets: list[Span], spans: list[Span]) -> Array:
        """Which tokens overlap the spans."""
        first, last = np.array(offsets, np.int64).reshape(-1, 2).T
        mask = np.zeros(len(tokens), bool)
        for start, end in (each for each in spans if each[0] < each[1]):
            at = int(np.searchsorted(last, start, side="right"))
            # A special token may swallow the space that an answer starts with.
            if (
                at < len(tokens)
                and first[at] < start
                and self.codec.decode(tokens[at : at + 1]) in self.codec.special_ids
            ):
                at += 1
            mask[at : np.searchsorted(first, end)] = True
        return mask

    def _note(self, row: Row, rendered: Rendered) -> None:
        self._endings |= rendered.endings
        self._note_literals(row, bool(rendered.literals))
        if any(turn.name and turn.role != "tool" and turn.name not in rendered.text for turn in row.turns):
            fault = f"The model's chat template does not print a message's name, as in {row.place}"
            remedy = f"Put it in the content, or to leave it out, set {ignoring(IN_MESSAGE + 'name')}"
            self._notes.setdefault("name", f"{fault}. {remedy}")

    def _note_literals(self, row: Row, has_some: bool) -> None:
        if has_some and self._job.data.special_tokens is None and not self.codec.reads_bytes:
            fault = f"Some messages spell a special token, which is trained as text. See {row.place}"
            remedy = 'Under [data], set special_tokens = "tokens" to train the token, or "text" if this is meant'
            self._notes.setdefault("literal", f"{fault}. {remedy}")


def _pieces(chunks: Iterable[str], special: re.Pattern[str]) -> Iterator[str]:
    """Where they are cut depends on the text alone, and not on how it arrives. No cut is inside a special token."""
    held = ""
    for chunk in chunks:
        held += chunk
        while len(held) > _PIECE_CHARACTERS + _CONTEXT_CHARACTERS:
            cuts = (cut.match(held, _PIECE_CHARACTERS // 2, _PIECE_CHARACTERS) for cut in _CUTS)
            end = next((found.end() for found in cuts if found), _PIECE_CHARACTERS)
            near = special.finditer(held, end - _CONTEXT_CHARACTERS, end + _CONTEXT_CHARACTERS)
            end = next((found.start() for found in near if found.start() < end < found.end()), end)
            yield held[:end]
            held = held[end:]
    yield held
