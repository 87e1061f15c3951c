"""Encodes text as token ids that decode back to it, with any family of tokenizer."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from functools import cached_property
from typing import Any

import tokenizers

from assay.config.job_file import JobFile
from assay.data.chat_template import Span
from assay.data.records import RowLocation
from assay.models.loading import Model
from assay.util.sequences import shared_length

_EXCERPT = 20
_NOT_LETTERS = ("Zs", "Zl", "Zp", "Cc", "Cf", "Mn")


def _either(texts: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=lambda each: (-len(each), each)))) or "(?!)"


class TextCodec:
    """Wherever a method takes `spells`, that makes text that looks like a special token stay text."""

    def __init__(self, job: JobFile, model: Model) -> None:
        self._job, self._tokenizer, self.reads_bytes = job, model.tokenizer, model.reads_bytes
        self._added = dict(self._tokenizer.added_tokens_decoder)
        stated = model.module.generation_config.eos_token_id
        self.stock_ends = [each for each in (stated if isinstance(stated, list) else [stated]) if type(each) is int]
        """The tokens at which stock `generate` stops."""
        ends = [self._tokenizer.eos_token_id, *self.stock_ends]
        listed = [*self._tokenizer.all_special_ids, *ends]
        self.special_ids = {x.content: token for token, x in self._added.items() if x.special or token in listed}
        self.special = re.compile(_either(self.special_ids))
        self.stops = {text for text, token in self.special_ids.items() if token in ends}
        """The stop tokens as text, with the tokenizer's own end token."""
        bos, probe = self._tokenizer.bos_token_id, self._tokenizer("a")["input_ids"]
        self.opening: list[int] = [bos] if bos is not None and probe[:1] == [bos] else []
        self._end = self._tokenizer.eos_token_id
        self.changed: str | None = None
        """A warning about the first text that the tokenizer did not give back as it was."""

    def end_token(self) -> int:
        if self._end is None:
            raise self._job.error("model.base", "its tokenizer has no token to end a row with. Set its eos_token")
        return int(self._end)

    def end_text(self) -> str:
        return str(self._tokenizer.convert_ids_to_tokens(self.end_token()))

    def decode(self, tokens: list[int]) -> str:
        if self._tokenizer.is_fast:
            return str(self._tokenizer.backend_tokenizer.decode(tokens, skip_special_tokens=False))
        return str(self._tokenizer.decode(tokens, clean_up_tokenization_spaces=False))

    def start(self, text: str, spells: bool) -> list[int]:
        """The tokens of text that nothing comes before."""
        tokens = self._encode(text, spells)
        # SentencePiece takes one space at the start for the one that it would have added, and drops it in decoding.
        if text.startswith(" ") and not self.reads_bytes and _indent(self.decode(tokens)) < _indent(text):
            spaced = self._encode(f" {text}", spells)
            return spaced if _indent(self.decode(spaced)) == _indent(text) else tokens
        return tokens

    def join(self, before: str, text: str, spells: bool) -> tuple[list[int], int]:
        """Returns the tokens of both, and how many belong to `before`.

        Those are the tokens that it has by itself, as when a model is asked it, unless `text` cannot follow them.
        """
        given, whole = self.start(before, spells), self.start(before + text, spells)
        if whole[: len(given)] == given:
            return whole, len(given)
        wanted = self.decode(whole)
        # A tokenizer may take the start of its input for that of a word, so the text is tried behind others too.
        for context in ("", "\n", "0", "~"):
            known, joined = self._encode(context, spells), self._encode(context + text, spells)
            if joined[: len(known)] == known and self.decode(tokens := given + joined[len(known) :]) == wanted:
                return tokens, len(given)
        return whole, shared_length(given, whole)

    def with_offsets(self, text: str, literals: Collection[int]) -> tuple[list[int], list[Span]]:
        """Returns the tokens and the place of each. Special tokens that start at any of `literals` stay text."""
        if not literals:
            found = self._stock(text, spells=False, return_offsets_mapping=True)
            return found["input_ids"], found["offset_mapping"]
        speller, true_ids = self._speller
        aliased = self.special.sub(lambda found: found[0] if found.start() in literals else _alias(found[0]), text)
        encoding = speller.encode(aliased, add_special_tokens=False)
        return [true_ids.get(each, each) for each in encoding.ids], encoding.offsets

    def check(self, text: str, tokens: list[int], place: RowLocation) -> None:
        """Raises `InputError` if the tokens have lost a character, and notes it if they differ in any other way."""
        if self.reads_bytes or (decoded := self.decode(tokens)) == text:
            return
        written, read = self._canonical(text), self._canonical(decoded)
        if written == read:
            return
        wanted, found = _letters(self._normalised(text)), _letters(decoded)
        if wanted != found and _letters(text) != found:
            at = shared_length(wanted, found)
            # A special token's own letters count only if no other is lost, as they may have become that token.
            characters = dict.fromkeys(self.special.sub("", text) + text)
            lost = next(filter(self._is_lost, characters), (wanted[at:] or found[at:])[0])
            fault = f"the model's tokenizer cannot write {lost!r} (U+{ord(lost):04X}), so other text would be trained"
            raise place.error(f"{fault}. Remove that character, or choose another model")
        if self.changed is None:
            at = max(shared_length(written, read) - _EXCERPT // 2, 0)
            change = f"{written[at : at + _EXCERPT]!r} becomes {read[at : at + _EXCERPT]!r}"
            fault = f"The model's tokenizer changes some spaces, cases or forms of letters: in {place}, {change}"
            self.changed = f"{fault}. The model cannot tell those apart. If it must, choose another"

    def _is_lost(self, character: str) -> bool:
        found = _letters(self.decode(self._encode(character, spells=True)))
        return found not in (_letters(character), _letters(self._normalised(character)))

    def _encode(self, text: str, spells: bool) -> list[int]:
        if self.reads_bytes:
            return list(text.encode())
        if spells and self._tokenizer.is_fast and self.special.search(text):
            return list(self._speller[0].encode(text, add_special_tokens=False).ids)
        return list(self._stock(text, spells)["input_ids"])

    def _stock(self, text: str, spells: bool, **options: bool) -> Any:
        options |= {"add_special_tokens": False, "return_attention_mask": False, "verbose": False}
        return self._tokenizer(text, split_special_tokens=spells, **options)

    @cached_property
    def _speller(self) -> tuple[Any, dict[Any, int]]:
        """A copy of the tokenizer that knows each special token only by its alias, and the true id of each alias.

        So a whole text is encoded at once. In parts, each would be taken for the start of a word.
        """
        design = json.loads(self._tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
        _hide(design["model"], self.special_ids)
        # An added token that is not in the vocabulary is numbered anew on loading.
        design["added_tokens"] = []
        speller = tokenizers.Tokenizer.from_str(json.dumps(design))
        added = {}
        for token, each in self._added.items():
            is_special = each.content in self.special_ids
            added[token] = tokenizers.AddedToken(
                _alias(each.content) if is_special else each.content,
                single_word=each.single_word,
                lstrip=each.lstrip,
                rstrip=each.rstrip,
                normalized=each.normalized and not is_special,
            )
        speller.add_tokens(list(added.values()))
        return speller, {speller.token_to_id(each.content): token for token, each in added.items()}

    @cached_property
    def _beside_added(self) -> re.Pattern[str]:
        """A run of spaces is tried only from its start, or a long one would take quadratic time."""
        return re.compile(rf"(?:(?<!\s)\s+)?({_either(each.content for each in self._added.values())})\s*")

    def _canonical(self, text: str) -> str:
        """Without what a tokenizer is meant to decide: the space at the start and beside its own added tokens."""
        parts = self._beside_added.split(unicodedata.normalize("NFC", text))
        return "".join(parts).lstrip()

    def _normalised(self, text: str) -> str:
        normaliser = self._tokenizer.backend_tokenizer.normalizer if self._tokenizer.is_fast else None
        return str(normaliser.normalize_str(text)) if normaliser else text


def _alias(special: str) -> str:
    """It is as long as the token, so offsets hold. No row has a zero byte, so none can spell it."""
    return f"\0{special[1:]}"


def _hide(model: dict[str, Any], specials: Collection[str]) -> None:
    """Special tokens may be in the vocabulary too, where ordinary text would match them."""

    def hidden(piece: str) -> str:
        return f"\0{piece}\0" if piece in specials else piece

    if model["type"] == "Unigram":
        model["vocab"] = [[hidden(piece), score] for piece, score in model["vocab"]]
        return
    model["vocab"] = {hidden(piece): token for piece, token in model["vocab"].items()}
    if model.get("unk_token"):
        model["unk_token"] = hidden(model["unk_token"])
    if "merges" in model:
        model["merges"] = [pair for pair in model["merges"] if not any(x in specials for x in (*pair, "".join(pair)))]


def _indent(text: str) -> int:
    return len(text) - len(text.lstrip(" "))


def _letters(text: str) -> str:
    """What is left of text without its spaces, controls, accents and case. SentencePiece writes a space as U+2581."""
    decomposed = unicodedata.normalize("NFKD", text.replace("\u2581", "")).casefold()
    return "".join(each for each in decomposed if unicodedata.category(each) not in _NOT_LETTERS)
