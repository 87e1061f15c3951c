"""Binary SHA-256 Merkle trees, as in contracts/libraries/Merkle.sol.

A node with no right sibling moves up unchanged. The number of leaves therefore fixes the tree's shape,
and there is no padding to forge.
"""

from collections.abc import Sequence
from hashlib import sha256
from typing import NewType

Root = NewType("Root", bytes)

CHUNK_BYTES = 1024
LEAF_TAG, NODE_TAG = b"\x00", b"\x01"


def leaf_hash(data: bytes | memoryview) -> Root:
    return Root(sha256(LEAF_TAG + data).digest())


def _parents(level: Sequence[Root]) -> list[Root]:
    pairs = zip(level[::2], level[1::2], strict=False)
    parents = [Root(sha256(NODE_TAG + left + right).digest()) for left, right in pairs]
    return [*parents, level[-1]] if len(level) % 2 else parents


def fold(leaves: Sequence[Root]) -> Root:
    """The top of the tree over these leaves."""
    if not leaves:
        return Root(sha256().digest())
    while len(leaves) > 1:
        leaves = _parents(leaves)
    return leaves[0]


class Tree:
    """A tree that keeps its levels, to prove parts of it."""

    def __init__(self, leaves: Sequence[Root]) -> None:
        self._levels = [leaves]
        while len(self._levels[-1]) > 1:
            self._levels.append(_parents(self._levels[-1]))

    @property
    def top(self) -> Root:
        return fold(self._levels[-1])

    def subtrees(self, start: int, count: int, span: int) -> list[Root]:
        """The tops of the subtrees of `span` leaves, a power of two, that cover `count` leaves from `start`."""
        level = self._levels[min(span.bit_length(), len(self._levels)) - 1]
        return list(level[start // span : -(-(start + count) // span)])

    def proof(self, first: int, count: int = 1) -> list[Root]:
        """The siblings of a range of leaves, level by level from the bottom, left before right."""
        last = first + count - 1
        siblings = []
        for level in self._levels[:-1]:
            if first % 2:
                siblings.append(level[first - 1])
            if last % 2 == 0 and last + 1 < len(level):
                siblings.append(level[last + 1])
            first, last = first // 2, last // 2
        return siblings
