"""The tile sizes worth trying for a kernel. The first is used where nothing is timed."""

from collections.abc import Iterator

from assay_engine.cuda.groups import GroupWork
from assay_engine.cuda.products import LEAST_DEPTH
from assay_engine.cuda.tiles import Tiling, tile_size
from assay_engine.scheduler.products import is_short

_LEAST_SIDE = 16
# The longest row that a block keeps in its registers.
_MAX_HELD_ROW = 8192


def tilings(work: GroupWork) -> list[Tiling]:
    if work.products:
        found = _for_products(work)
    elif work.crossing:
        found = _for_crossed_rows(work)
    else:
        found = _for_rows(work)
    return list(dict.fromkeys(found))


def smallest_tiling(work: GroupWork) -> Tiling:
    """For a kernel that does not compile or load, such as one that turns wide integers in shared memory."""
    return Tiling(_LEAST_SIDE, _LEAST_SIDE, 4, LEAST_DEPTH) if work.products else _sized(work, 1, 256, 2)


def _sized(work: GroupWork, rows: int, columns: int, each: int) -> Tiling:
    """Cut down to the work, with about `each` elements for a thread."""
    columns = tile_size(work.width, 1, columns)
    rows = tile_size(work.row_axis.size, 1, max(1, rows))
    return Tiling(rows, columns, warps=max(1, min(16, rows * columns // (32 * each))))


def _for_rows(work: GroupWork) -> Iterator[Tiling]:
    widest = _MAX_HELD_ROW if work.is_by_row else 1024
    if work.is_by_row and work.width > widest:
        for columns, each in ((4096, 8), (2048, 8), (8192, 16), (2048, 16)):
            yield _sized(work, 1, columns, each)
        return
    columns = tile_size(work.width, 1, widest)
    if not work.is_by_row and work.width % columns and work.width % 64 == 0:
        columns = min(columns, work.width & -work.width)
    for elements, each in ((2048, 16), (1024, 8), (4096, 32), (512, 4)):
        yield _sized(work, elements // columns, columns, each)


def _for_crossed_rows(work: GroupWork) -> Iterator[Tiling]:
    if not work.is_by_row:
        for rows, columns, each in ((64, 64, 32), (128, 128, 64), (32, 64, 16)):
            yield _sized(work, rows, columns, each)
        return
    whole = tile_size(work.width, 1, _MAX_HELD_ROW)
    if whole <= 2048:
        for elements, each in ((8192, 32), (16384, 64), (16384, 32), (32768, 64), (8192, 64)):
            yield _sized(work, min(64, elements // whole), whole, each)
    for rows, columns, each in ((8, 1024, 16), (4, 2048, 16), (16, 512, 16)):
        yield _sized(work, rows, columns, each)


def _for_products(work: GroupWork) -> Iterator[Tiling]:
    product = max(work.products, key=lambda each: each.extent)
    height, width, run = *product.shape[-2:], product.extent

    def cut(rows: int, columns: int, warps: int, depth: int, stages: int, is_flat: bool = False) -> Tiling:
        fitted = tile_size(height, _LEAST_SIDE, rows), tile_size(width, _LEAST_SIDE, columns)
        depth = tile_size(run, LEAST_DEPTH, depth)
        depth = min(depth, 64) if run % 128 == 64 else depth
        warps = max(min(warps, 4), warps * fitted[0] * fitted[1] // (rows * columns))
        return Tiling(*fitted, warps, depth, stages, is_flat and product.terms > 1 and run > depth)

    if work.is_by_row:
        yield from (cut(64, 32, 4, 64, 2), cut(64, 16, 4, 128, 3))
        whole = tile_size(width, _LEAST_SIDE, _MAX_HELD_ROW)
        yield from (cut(16, whole, warps, depth, 1) for warps in (8, 16) for depth in (128, 32))
    elif all(map(is_short, work.products)):
        yield from (cut(64, 32, 4, 128, 1), cut(64, 64, 4, 128, 1), cut(64, 128, 4, 128, 1), cut(128, 32, 8, 128, 1))
        yield from (cut(32, 64, 4, 128, 1), cut(16, 256, 4, 128, 1))
    elif product.run_strides:
        sides = ((64, 64), (64, 128) if height < width else (128, 64))
        yield from (cut(*each, 4, depth, stages) for each in sides for depth, stages in ((128, 2), (128, 3), (64, 4)))
    elif product.dots > 1:
        yield from (cut(64, 64, 4, 64, 3), cut(64, 64, 4, 128, 3), cut(128, 128, 8, 128, 3), cut(128, 128, 8, 64, 4))
        yield from (
            cut(128, 64, 8, 128, 4),
            cut(128, 64, 8, 128, 4, True),
            cut(128, 64, 8, 256, 2),
            cut(64, 128, 4, 128, 2),
        )
    elif product.is_sum:
        yield from (
            cut(64, 128, 4, 128, 3, True),
            cut(64, 128, 4, 128, 4),
            cut(64, 128, 4, 256, 2),
            cut(64, 64, 4, 128, 3),
        )
        yield from (
            cut(128, 128, 8, 256, 3),
            cut(128, 128, 8, 128, 5, True),
            cut(128, 64, 4, 256, 2),
            cut(64, 64, 4, 256, 3),
        )
    else:
        yield from (
            cut(128, 64, 4, 128, 3),
            cut(128, 128, 4, 128, 3),
            cut(128, 256, 8, 128, 4),
            cut(256, 128, 8, 128, 4),
        )
        yield from (cut(64, 64, 4, 128, 4), cut(128, 128, 8, 128, 3), cut(128, 64, 4, 64, 4))
