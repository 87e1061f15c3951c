"""Finds which kernels must wait for which, from the memory that they read and write. The rest may run side by side."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

Extent = tuple[int, int]
"""The start and the end of some bytes."""


@dataclass
class _Region:
    start: int
    end: int
    writer: int | None = None
    readers: list[int] = field(default_factory=list)


def dependencies(accesses: Iterable[tuple[Iterable[Extent], Iterable[Extent]]]) -> list[list[int]]:
    """For each kernel's reads and writes, the earlier kernels that it must wait for."""
    regions, found = [_Region(0, 1 << 64)], []
    for number, (reads, writes) in enumerate(accesses):
        waits: set[int | None] = set()
        for extent in reads:
            for region in regions[_cut(regions, extent)]:
                waits.add(region.writer)
                region.readers.append(number)
        for extent in writes:
            covered = _cut(regions, extent)
            for region in regions[covered]:
                # Its readers have waited for its writer.
                waits.update(region.readers or [region.writer])
            regions[covered] = [_Region(*extent, writer=number)]
        found.append(sorted(each for each in waits if each is not None and each != number))
    return found


def _cut(regions: list[_Region], extent: Extent) -> slice:
    """Splits regions until some cover just this extent."""
    for edge in extent:
        at = bisect_right(regions, edge, key=lambda each: each.start) - 1
        if (region := regions[at]).start < edge:
            regions.insert(at + 1, replace(region, start=edge, readers=list(region.readers)))
            region.end = edge
    return slice(*(bisect_left(regions, edge, key=lambda each: each.start) for edge in extent))
