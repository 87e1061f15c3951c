"""Transpositions: each reads along its source's contiguous axis and writes along the result's, a tile at a time."""

import math
from collections.abc import Container, Sequence
from functools import cache

from assay_engine.cpu.ir import CpuAddress, CpuKernel, Function, Helper, Index, Vector, runs
from assay_engine.cpu.rows import RowWriter
from assay_engine.cpu.target import Target
from assay_engine.cpu.tiles import load_words
from assay_engine.isa import Instruction
from assay_engine.program import Program
from assay_engine.scheduler.fusion import Group, dims_of
from assay_engine.tensor import Dims, ceil_div, row_major

_PARAMETERS = "ptr %source, i64 %step, ptr noalias %result, i64 %pitch"
_STRIP_BYTES = 128


class _Layout:
    """A transposition as a batch of matrices. A result's rows run along the source's contiguous axis."""

    def __init__(self, instruction: Instruction, target: Target) -> None:
        self._target, self._operand = target, instruction.operands[0]
        sizes, reads = zip(*dims_of(instruction, self._operand), strict=True)
        writes, across = row_major(sizes), reads.index(1)
        outer = [axis for axis in range(len(sizes) - 1) if axis != across]
        self.size_bytes, self.height, self.width = instruction.dtype.size_bytes, sizes[across], sizes[-1]
        self.step, self.pitch = reads[-1], writes[across]
        self._batch_reads: Dims = tuple((sizes[axis], reads[axis]) for axis in outer)
        self.batch_writes: Dims = tuple((sizes[axis], writes[axis]) for axis in outer)
        self.strip = _STRIP_BYTES // self.size_bytes
        self.strips = ceil_div(self.height, self.strip)
        self.items = math.prod(sizes[axis] for axis in outer) * self.strips

    def copy_strip(self, f: Function, batch: Index, top: Index, result: str, pitch: int) -> None:
        """Writes the result's rows from `top` on, to the end of their strip, at `result`."""
        size, side = self.size_bytes, self._target.lanes * 4 // self.size_bytes
        source = f.at(
            f.pointer(CpuAddress.read_by(self._operand)), "i8", f.mul(f.offset(batch, self._batch_reads), size)
        )
        bottom = f.at_most(f.add(top, self.strip), self.height)
        for first, last, columns in runs(self.width, side):
            with f.loop(first, last, columns) as left:
                for start, stop, rows in runs(self.height, side):
                    with f.loop(start or top, f.at_most(bottom, stop), rows) as row:
                        read = f.at(source, "i8", f.mul(f.add(f.mul(left, self.step), row), size))
                        written = f.at(result, "i8", f.mul(f.add(f.mul(f.sub(row, top), pitch), left), size))
                        arguments = f"ptr {read}", f"i64 {self.step * size}", f"ptr {written}", f"i64 {pitch * size}"
                        f.invoke((_word_tile if size == 4 else _byte_tile)(self._target, rows, columns), *arguments)


def transpose_kernel(instruction: Instruction, index: int, target: Target) -> CpuKernel:
    f, layout = Function(target), _Layout(instruction, target)
    with f.loop("%begin", "%end") as item:
        batch, strip = f.divmod(item, layout.strips)
        top = f.mul(strip, layout.strip)
        start = f.mul(f.add(f.offset(batch, layout.batch_writes), f.mul(top, layout.pitch)), layout.size_bytes)
        layout.copy_strip(f, batch, top, f.at(f.pointer(CpuAddress.written_by(index)), "i8", start), layout.pitch)
    return f.finish(layout.items, work=2 * instruction.spec.size_bytes)


def transposed_rows_kernel(program: Program, group: Group, stored: Container[int], target: Target) -> CpuKernel:
    """Transposes a strip into scratch, and runs the group on its rows while they are in the cache."""
    (index,) = group.staged
    f, layout = Function(target), _Layout(program.instructions[index], target)
    # The extra line keeps the rows in different sets of the cache.
    pitch = ceil_div(layout.width, 32) * 32 + 16
    scratch = f.scratch(layout.strip * pitch * 4)
    with f.loop("%begin", "%end") as item:
        batch, strip = f.divmod(item, layout.strips)
        top = f.mul(strip, layout.strip)
        layout.copy_strip(f, batch, top, scratch, pitch)
        with f.loop(top, f.at_most(f.add(top, layout.strip), layout.height)) as row:
            staged = {index: f.at(scratch, "i32", f.mul(f.sub(row, top), pitch))}
            RowWriter(f, program, group, stored).write(f.add(f.mul(batch, layout.height), row), staged)
    return f.finish(layout.items, work=group.rows * group.width * (8 + len(group.members)))


def _load_line(f: Function, line: Index, size_bytes: int, ahead: int) -> Vector:
    pointer = f.at("%source", "i8", f.mul("%step", line))
    f.prefetch(f.at(pointer, "i8", f.mul("%step", ahead)))
    return load_words(f, pointer, size_bytes, f.target.lanes)


def _store_line(f: Function, words: Vector, line: Index, size_bytes: int) -> None:
    data = f.cast("bitcast", words, "i8", 4 * words.width)
    f.store(f.shuffle(data, data, range(size_bytes)), f.at("%result", "i8", f.mul("%pitch", line)))


@cache
def _word_tile(target: Target, rows: int, columns: int) -> Helper:
    f = Function(target)
    lines = [_load_line(f, line, 4 * rows, 2 * target.lanes) for line in range(columns)]
    for row, words in enumerate(f.transpose(lines + lines[-1:] * (target.lanes - columns))[:rows]):
        _store_line(f, words, row, 4 * columns)
    return f.define(f"word_tile.{rows}.{columns}", _PARAMETERS)


@cache
def _byte_tile(target: Target, rows: int, columns: int) -> Helper:
    """Transposes the bytes within each four lines, and then the words."""
    f, lanes = Function(target), target.lanes
    between = f.array(4 * lanes * lanes)
    with f.loop(0, lanes) as quad:
        lines = [
            _load_line(f, f.at_most(f.add(f.mul(quad, 4), each), columns - 1), rows, 4 * lanes) for each in range(4)
        ]
        for number, words in enumerate(_transpose_bytes(f, lines)):
            f.store(words, f.at(between, "i32", f.mul(f.add(quad, number * lanes), lanes)))
    with f.loop(0, min(rows, 4)) as byte:
        part = f.at(between, "i32", f.mul(byte, lanes * lanes))
        transposed = f.transpose([f.load(f.at(part, "i32", each * lanes), "i32", lanes) for each in range(lanes)])
        for word, words in enumerate(transposed[: rows // 4]):
            _store_line(f, words, f.add(byte, 4 * word), columns)
        if rows % 4:
            with f.loop(byte, f.at_most(f.add(byte, 1), rows % 4)):
                _store_line(f, transposed[rows // 4], f.add(byte, rows - rows % 4), columns)
    return f.define(f"byte_tile.{rows}.{columns}", _PARAMETERS)


def _transpose_bytes(f: Function, lines: Sequence[Vector]) -> list[Vector]:
    """In each lane, byte j of line i becomes byte i of line j."""
    result = list(lines)
    for bit, mask in ((1, 0x00FF00FF), (2, 0x0000FFFF)):
        for low in (each for each in range(4) if not each & bit):
            a, b = result[low], result[low | bit]
            difference = f.binary("and", f.binary("xor", f.binary("lshr", a, 8 * bit), b), mask)
            result[low] = f.binary("xor", a, f.binary("shl", difference, 8 * bit))
            result[low | bit] = f.binary("xor", b, difference)
    return result
