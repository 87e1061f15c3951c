"""Lays a job's tokens out for training: documents end to end, or rows packed into sequences."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain, islice

import numpy as np

from assay.config.job_file import JobFile
from assay.config.row_shapes import RowShape
from assay.data.corpus import Corpus, Encoded, Stream, Tally
from assay.data.encoder import Encoder
from assay.data.held_out import held_out_digests, is_repeated
from assay.data.open_files import Format
from assay.data.preview import sample_of
from assay.data.records import RowLocation
from assay.data.rows import Row
from assay.data.sources import Sources, rows_of
from assay.data.spool import Shuffler, Spool, digest_of
from assay.models.loading import Model, check_vocabulary
from assay_engine.tensor import Array

MAX_TOKENS = 1 << 28
SHOWN_ROWS = 3

_HELD_OUT_SHARE, _MAX_HELD_OUT_TOKENS = 0.1, 1 << 15
_OPEN_SEQUENCES = 32
_NOTED_PLACES = 3
_SHOWN_DOCUMENT_TOKENS = 64


def lay_out(job: JobFile, model: Model, sources: Sources, shown: int = SHOWN_ROWS) -> Corpus:
    with ExitStack() as stack:
        layout, spool = _Layout(job, model, sources, shown), Spool(stack)
        split = layout.pack(spool, Shuffler(job.training.seed, stack)) if sources.shapes else layout.join(spool)
        is_packed = job.data.packing if sources.shapes else len(sources.files) > 1
        stride = job.data.sequence_length if sources.shapes else 1
        stream, tally, encoder = Stream(*spool.mapped()), layout.tally, layout.encoder
        tally.warnings += encoder.warnings
        if not sources.shapes and is_repeated(stream.tokens[split:], spool.token_blocks(split)):
            fault = "The held-out end of the text repeats an earlier part, so its loss will look better than it is"
            tally.warnings.append(f"{fault}. Remove the repeats, or save the text as rows")
        return Corpus(stream, split, stride, is_packed, spool.root(), tally, encoder.end_tokens)


class _Layout:
    def __init__(self, job: JobFile, model: Model, sources: Sources, shown: int) -> None:
        self._job, self._model, self._sources, self._shown = job, model, sources, shown
        self.encoder, self._length = Encoder(job, model, sources.has_dialogues), job.data.sequence_length
        self._vocabulary = model.module.get_input_embeddings().num_embeddings
        self.tally = Tally()

    def join(self, spool: Spool) -> int:
        """Returns where the held-out tokens begin."""
        for file in self._sources.files:
            start = spool.length
            for tokens in self._document(RowLocation(file.path, 1), file.text()):
                positions = np.arange(len(tokens)) + (spool.length - start)
                spool.write(tokens, positions > 0, positions)
        self.tally.held_out_tokens = max(self._held_out(spool.length), 2)
        split = spool.length - self.tally.held_out_tokens
        if split <= self._length:
            shortage = f"{spool.length:,} tokens cannot fill one sequence and a held-out part"
            raise self._job.error("data.train", f"{shortage}. Add text, or lower sequence_length")
        self.tally.sequences = split // self._length
        return split

    def pack(self, spool: Spool, shuffler: Shuffler) -> int:
        if self._length < 2:
            raise self._job.error("data.sequence_length", "a row needs two tokens at least. Raise it")
        for piece, digest in self._pieces():
            shuffler.add(piece, digest)
            self._check_size(0 if self._job.data.packing else shuffler.count * self._length)
        self._check_enough(shuffler.count)
        held_out = held_out_digests(shuffler, self._held_out(shuffler.tokens))
        trained_tokens = self._write_sequences(shuffler.rows(lambda digest: digest not in held_out), spool)
        split, self.tally.sequences = spool.length, spool.length // self._length
        self.tally.held_out_tokens = shuffler.tokens - trained_tokens
        if held_out:
            self._write_sequences(shuffler.rows(held_out.__contains__), spool)
        else:
            # Programs expect a held-out part, so it is one sequence with nothing to count.
            self._write_sequence(self._length - 1, [_as_text(np.zeros(1, np.int32))], spool)
            self.tally.warnings.append(
                "Every row is the same, so none is held out, and no loss is reported. Add others"
            )
        return split

    def _held_out(self, tokens: int) -> int:
        share = self._job.data.held_out
        return int(tokens * share) if share else min(int(tokens * _HELD_OUT_SHARE), _MAX_HELD_OUT_TOKENS)

    def _check_enough(self, count: int) -> None:
        if count == 0 and self.tally.longest > self._length:
            fault = f"no answer starts within {self._length:,} tokens, so nothing would be trained"
            raise self._job.error(
                "data.sequence_length", f"{fault}. Raise it: the longest row has {self.tally.longest:,}"
            )
        if count == 0:
            fault = f"no row has an answer, so nothing would be trained. See {self.tally.dropped_at[0]}"
            raise self._job.error("data.train", fault)
        if count == 1:
            raise self._job.error("data.train", "one row cannot be both trained on and held out. Add more")

    def _pieces(self) -> Iterator[tuple[Encoded, bytes]]:
        """Each with the digest that it shares with its copies."""
        for file in self._sources.files:
            if file.format is Format.TEXT:
                pieces = self._cut(self._document(RowLocation(file.path, 1), file.text()))
                yield from ((each, digest_of(each)) for each in pieces)
            else:
                for _, row in rows_of(file, self._sources.columns):
                    yield from self._row(row)

    def _row(self, row: Row) -> Iterator[tuple[Encoded, bytes]]:
        tally, is_text = self.tally, row.shape is RowShape.TEXT
        whole = self.encoder.row(row) if self._has_target(row) else []
        longest = max((len(each.tokens) for each in whole), default=0)
        tally.rows, tally.longest = tally.rows + 1, max(tally.longest, longest)
        kept = whole if is_text else [Encoded(*(part[: self._length] for part in each)) for each in whole]
        if not (kept := [each for each in kept if each.loss_mask.any()]):
            tally.dropped_rows += 1
            _note_place(tally.dropped_at, row.place)
            return
        if longest > self._length and not is_text:
            tally.truncated_rows += 1
            _note_place(tally.truncated_at, row.place)
        for each in kept:
            self._count(each.tokens, int(np.count_nonzero(each.loss_mask)))
            self._show(row.place, each)
        if is_text:
            yield from ((each, digest_of(each)) for each in self._cut([kept[0].tokens]))
        else:
            # The sequences of one dialogue share its text, so they stay on one side.
            digest = digest_of(kept[0])
            yield from ((each, digest) for each in kept)

    def _has_target(self, row: Row) -> bool:
        if not row.is_on or row.encoded:
            return row.is_on
        said = (turn for turn in row.turns if turn.text.strip() or turn.reasoning or turn.calls)
        return any(turn.is_trained(self._job.data.train_on == "all") for turn in said)

    def _document(self, place: RowLocation, chunks: Iterable[str]) -> Iterator[Array]:
        parts = (each for each in self.encoder.document(chunks, place) if len(each))
        head = np.concatenate([np.zeros(0, np.int32), *islice(parts, 2)])
        self.tally.rows, self.tally.trained_tokens = self.tally.rows + 1, self.tally.trained_tokens - bool(len(head))
        self._show(place, _as_text(head[:_SHOWN_DOCUMENT_TOKENS]))
        for tokens in chain([head], parts):
            self._count(tokens, len(tokens))
            yield tokens

    def _cut(self, parts: Iterable[Array]) -> Iterator[Encoded]:
        """Text that is too long goes on in another sequence, which repeats one token so that no target is lost."""
        held = np.zeros(0, np.int32)
        for part in parts:
            held = np.concatenate([held, part])
            while len(held) > self._length:
                yield _as_text(held[: self._length])
                held = held[self._length - 1 :]
        if len(held) > 1:
            yield _as_text(held)

    def _count(self, tokens: Array, trained: int) -> None:
        self.tally.tokens += len(tokens)
        self.tally.trained_tokens += trained
        self._check_size(self.tally.tokens)
        if (highest := int(tokens.max(initial=0))) >= self._vocabulary:
            check_vocabulary(self._job, self._model, highest)

    def _check_size(self, tokens: int) -> None:
        if tokens > MAX_TOKENS:
            raise self._job.error("data.train", f"a job may have {MAX_TOKENS:,} tokens, padding included. Use less")

    def _show(self, place: RowLocation, row: Encoded) -> None:
        if len(self.tally.samples) < self._shown:
            self.tally.samples.append(sample_of(self.encoder.codec, place, row))

    def _write_sequences(self, rows: Iterable[Encoded], spool: Spool) -> int:
        """Each row goes whole into the fullest open sequence that has room for it. Returns the rows' tokens."""
        waiting: list[tuple[int, list[Encoded]]] = []
        tokens = 0
        for row in rows:
            tokens += len(row.tokens)
            fits = (at for at, (room, _) in enumerate(waiting) if room >= len(row.tokens))
            room, held = (self._length, []) if (at := next(fits, None)) is None else waiting.pop(at)
            waiting.append((room - len(row.tokens), [*held, row]))
            waiting.sort(key=lambda each: each[0])
            if len(waiting) > (_OPEN_SEQUENCES if self._job.data.packing else 0):
                self._write_sequence(*waiting.pop(0), spool)
        for room, held in waiting:
            self._write_sequence(room, held, spool)
        return tokens

    def _write_sequence(self, room: int, rows: list[Encoded], spool: Spool) -> None:
        columns = zip(*((*row, np.arange(len(row.tokens))) for row in rows), strict=True)
        spool.write(*(np.concatenate([*each, np.zeros(room, np.int8)]) for each in columns))
        self._check_size(spool.length)


def _note_place(places: list[str], place: RowLocation) -> None:
    if len(places) < _NOTED_PLACES:
        places.append(str(place))


def _as_text(tokens: Array) -> Encoded:
    return Encoded(tokens, (np.arange(len(tokens)) > 0).astype(np.int8))
