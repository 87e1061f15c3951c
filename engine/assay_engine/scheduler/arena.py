"""Allocates offsets in one block of memory, for values that come and go."""

from bisect import bisect


def rounded_up(size_bytes: int, alignment: int) -> int:
    return -(-size_bytes // alignment) * alignment


class Arena:
    """First fit: the lowest free addresses are the likeliest to be in the cache."""

    def __init__(self, alignment: int, limit_bytes: int = 1 << 62) -> None:
        self._alignment, self._holes = alignment, [(0, limit_bytes)]
        self.size_bytes = 0
        """The end of the highest place that it has given."""

    def take(self, size_bytes: int) -> int | None:
        """The offset of a free place, if there is one."""
        needed = rounded_up(size_bytes, self._alignment)
        for at, (start, end) in enumerate(self._holes):
            if end - start >= needed:
                self._holes[at : at + 1] = [(start + needed, end)] if start + needed < end else []
                self.size_bytes = max(self.size_bytes, start + needed)
                return start
        return None

    def release(self, offset: int, size_bytes: int) -> None:
        holes, block = self._holes, (offset, offset + rounded_up(size_bytes, self._alignment))
        at = bisect(holes, block)
        holes.insert(at, block)
        for first in (at, at - 1):
            if first >= 0 and first + 1 < len(holes) and holes[first][1] == holes[first + 1][0]:
                holes[first : first + 2] = [(holes[first][0], holes[first + 1][1])]
