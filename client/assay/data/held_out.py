"""Which rows are held out. All copies of a row lie on one side, so that the held-out loss is of unseen rows."""

from collections import Counter
from collections.abc import Iterable

from assay.data.spool import Shuffler
from assay_engine.tensor import Array

_COMPARED_TOKENS = 256


def held_out_digests(rows: Shuffler, budget_tokens: int) -> set[bytes]:
    """The last rows of the shuffled order that fit the budget with their copies. At least one, unless all are alike."""
    candidates = _last_distinct(rows.lengths(backwards=True), budget_tokens)
    if len(candidates) < 2:
        return set()
    totals = Counter[bytes]()
    for digest, length in rows.lengths():
        if digest in candidates:
            totals[digest] += length
    chosen, room = set[bytes](), budget_tokens
    for digest, length in candidates.items():
        if totals[digest] <= room:
            chosen.add(digest)
            room -= totals[digest]
        elif totals[digest] == length:
            return chosen or {digest}
    return chosen or {min(candidates, key=totals.__getitem__)}


def _last_distinct(lengths: Iterable[tuple[bytes, int]], budget_tokens: int) -> dict[bytes, int]:
    found, total = dict[bytes, int](), 0
    for digest, length in lengths:
        if digest not in found:
            found[digest], total = length, total + length
        if total > budget_tokens and len(found) > 1:
            break
    return found


def is_repeated(held_out: Array, trained: Iterable[bytes]) -> bool:
    """Whether a long passage from the middle of a stream's held-out end is also in the blocks that are trained on."""
    if len(held_out) < _COMPARED_TOKENS:
        return False
    start = (len(held_out) - _COMPARED_TOKENS) // 2
    passage, tail = held_out[start : start + _COMPARED_TOKENS].tobytes(), b""
    for block in trained:
        if passage in (joined := tail + block):
            return True
        tail = joined[-len(passage) :]
    return False
