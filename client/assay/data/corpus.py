"""A job's data as one stream of tokens."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from assay_engine.merkle import Root
from assay_engine.tensor import Array, Bundle


class Encoded(NamedTuple):
    """One row's tokens, and which of them are trained."""

    tokens: Array
    loss_mask: Array


@dataclass(frozen=True)
class Stream:
    """Documents end to end. Each array has one entry for each token."""

    tokens: Array
    loss_mask: Array
    """Nonzero where predicting the token counts towards the loss."""
    positions: Array
    """The token's place in its document."""

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, part: slice) -> "Stream":
        return Stream(self.tokens[part], self.loss_mask[part], self.positions[part])

    @property
    def bundle(self) -> Bundle:
        return [self.tokens, self.loss_mask, self.positions]

    def counts(self, starts: Array, length: int) -> Array:
        """How many targets count towards the loss in each of these windows."""
        totals = np.cumsum(self.loss_mask, dtype=np.int64)
        counts: Array = totals.take(starts + length, mode="clip") - totals.take(starts, mode="clip")
        return counts

    def counted(self, starts: Array, length: int) -> int:
        return int(self.counts(starts, length).sum())


@dataclass(frozen=True)
class Sample:
    place: str
    tokens: int
    trained_tokens: int
    spans: list[tuple[str, bool]]
    """Runs of its text, each with whether it is trained."""
    ids: list[int]
    spelled: list[tuple[int, int]]
    """Where its text looks like a special token, and is only letters."""

    def marked_text(self) -> str:
        """With trained text in double square brackets, and a note after each special token that is only spelled out."""
        notes, at, parts = [end for _, end in self.spelled], 0, []
        for text, is_trained in self.spans:
            cuts = [0, *(end - at for end in notes if at < end <= at + len(text)), len(text)]
            noted = "{as text}".join(text[a:b] for a, b in pairwise(cuts))
            parts.append(f"[[{noted}]]" if is_trained else noted)
            at += len(text)
        return "".join(parts)


@dataclass
class Tally:
    """The counts include the held-out data."""

    rows: int = 0
    tokens: int = 0
    trained_tokens: int = 0
    held_out_tokens: int = 0
    sequences: int = 0
    """In one pass over the training data."""
    longest: int = 0
    """The tokens of the longest row, before it was cut."""
    truncated_rows: int = 0
    dropped_rows: int = 0
    truncated_at: list[str] = field(default_factory=list)
    dropped_at: list[str] = field(default_factory=list)
    """The first few of each."""
    warnings: list[str] = field(default_factory=list)
    samples: list[Sample] = field(default_factory=list)


@dataclass(frozen=True)
class Corpus:
    whole: Stream
    split: int
    """Where the held-out tokens begin."""
    stride: int
    """A sequence starts at a multiple of this: anywhere in a document, and never inside a row."""
    is_packed: bool
    """Whether one sequence may hold several documents or rows."""
    root: Root
    tally: Tally
    end_tokens: tuple[int, ...] = ()
    """The tokens that end an answer, so generation must stop at them."""

    @property
    def train(self) -> Stream:
        return self.whole[: self.split]

    @property
    def held_out(self) -> Stream:
        return self.whole[self.split :]
