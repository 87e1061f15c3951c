"""Writes the code for one tile of a product. Tensor cores multiply i8 and add in i32, and lanes past an edge hold 0."""

from collections.abc import Iterable

from assay_engine.cuda import elementwise
from assay_engine.cuda.source import Writer, constant, number
from assay_engine.cuda.tiles import Range, Tile, Tiling, address, span, tile_size
from assay_engine.isa import Op, Operand, OperandSource
from assay_engine.scheduler.products import RolledProduct, spacing
from assay_engine.tensor import DType, ceil_div, coalesce

LEAST_DEPTH = 32


class ProductWriter:
    def __init__(self, w: Writer, product: RolledProduct, tile: Tile, column: Range, tiling: Tiling) -> None:
        self._w, self._product, self._tile, self._column, self._tiling = w, product, tile, column, tiling
        self._depth = tile_size(product.extent, LEAST_DEPTH, tiling.depth)
        self._turns = ceil_div(product.extent, self._depth)
        self._sums = product.accumulators
        self._shape = f"[{number(tiling.rows)}, {number(tiling.columns)}]"
        self._pitches = dict(product.run_strides)
        # Only the right operand of `tl.dot` can be read across quickly, so the two change places if need be.
        self._is_turned = any(x.op is Op.DOT and x.operands[0].index in self._pitches for x in product.steps)
        sides = (tiling.columns, tiling.rows) if self._is_turned else (tiling.rows, tiling.columns)
        self._zeros = f"tl.full([{number(sides[0])}, {number(sides[1])}], 0, tl.int32)"

    def write(self) -> str:
        w, terms = self._w, self._product.terms
        if not self._product.is_sum:
            return self._term("0")
        total = w.variable(f"tl.broadcast_to({self._start_of_sum()}, {self._shape}).to(tl.float32, bitcast=True)")
        if self._tiling.is_flat and self._turns > 1:
            self._add_terms_in_one_loop(total)
        else:
            with w.loop(terms) as term:
                self._add(total, self._term(term))
        return w.let(f"{total}.to(tl.int32, bitcast=True)")

    def _start_of_sum(self) -> str:
        product, row, column = self._product, self._tile.row, self._column
        if not product.has_start:
            # Adding any float to negative zero gives that float.
            return constant(-1 << 31, DType.F32)
        terms = [f"{self._tile.row_number()} * {number(product.shape[-1])}", column.index]
        return self._w.load(self._w.source(product.operands[-1]), terms, row.mask, column.mask)

    def _add(self, total: str, value: str) -> None:
        self._w.line(f"{total} = {total} + {value}.to(tl.float32, bitcast=True)")

    def _term(self, term: str) -> str:
        # The scales are asked for first, so that they arrive while the tensor cores work.
        scales, sums = self._scales(term), self._start()
        with self._w.loop(self._turns) as turn:
            self._multiply(sums, term, turn)
        return self._finish(sums, scales)

    def _add_terms_in_one_loop(self, total: str) -> None:
        """The loads of a term's first turns then start before the term ahead of it ends."""
        w, sums, turns = self._w, self._start(), number(self._turns)
        with w.loop(self._product.terms * self._turns) as count:
            term, turn = w.let(f"{count} // {turns}"), w.let(f"{count} % {turns}")
            scales = self._scales(term)
            self._multiply(sums, term, turn)
            with w.block(f"if {turn} == {turns} - 1"):
                self._add(total, self._finish(sums, scales))
                for each in sums.values():
                    w.line(f"{each} = {self._zeros}")

    def _start(self) -> dict[int, str]:
        return {at: self._w.variable(self._zeros) for at in self._sums}

    def _multiply(self, sums: dict[int, str], term: str, turn: str) -> None:
        for at, dots in self._sums.items():
            for dot in dots:
                operands = self._product.steps[dot].operands
                sides = (1, 0) if self._is_turned else (0, 1)
                a, b = (self._runs(side, operands[side].index, term, turn) for side in sides)
                self._w.line(f"{sums[at]} = tl.dot({a}, {b}, {sums[at]}, out_dtype=tl.int32)")

    def _runs(self, side: int, slot: int, term: str, turn: str) -> str:
        """A part of an operand's runs: as rows for the left of `tl.dot`, and as columns for its right."""
        w, product, axis = self._w, self._product, side ^ self._is_turned
        across, pitch = span(w, axis, *(self._tile.row, self._column)[side].origin), self._pitches.get(slot, 1)
        # The lanes stay even where a stride is zero, as they give the tile its shape.
        down = f"{across.index} * {number(product.operands[slot].strides[side - 2] * (product.shape[side - 2] > 1))}"
        if pitch == 1 or axis == 0:
            along = span(w, 1 - axis, turn, self._depth, product.extent)
            return self._load(slot, term, (down, f"{along.index} * {number(pitch)}"), across.mask, along.mask)
        # A run that is read across goes to shared memory a byte at a time, unless a thread holds its neighbours too.
        # Triton deals the lanes out to threads in turn, so they are loaded in an order that gives each four in a row.
        lanes, depth, apart = w.lanes(0, self._depth), number(self._depth), number(self._depth // 4)
        places, size = (
            w.let(f"{turn} * {depth} + {lanes} % {apart} * 4 + {lanes} // {apart}"),
            number(self._tiling[side]),
        )
        within = w.let(f"{places} < {number(product.extent)}") if product.extent % self._depth else None
        dealt = self._load(slot, term, (down, f"{places} * {number(pitch)}"), across.mask, within)
        return w.let(f"{dealt}.reshape(4, {apart}, {size}).permute(1, 0, 2).reshape({depth}, {size})")

    def _scales(self, term: str) -> dict[int, str]:
        product, found = self._product, {}
        for step in (each for each in product.steps if each.op is not Op.DOT):
            for slot in (x.index for x in step.operands if x.source is OperandSource.INPUT):
                axes = zip(
                    (self._tile.row, self._column), product.shape[-2:], product.operands[slot].strides[-2:], strict=True
                )
                moving = [(lanes, stride) for lanes, size, stride in axes if stride and size > 1]
                steps = [f"{lanes.index} * {number(stride)}" for lanes, stride in moving]
                found[slot] = self._load(slot, term, steps, *(lanes.mask for lanes, _ in moving))
        return found

    def _load(self, slot: int, term: str, steps: Iterable[str], *masks: str | None) -> str:
        w, operands = self._w, self._product.slot(slot)
        pointer, distance = w.source(operands[0]), spacing(operands)
        terms = address(self._tile.line, coalesce(self._product.shape[:-2], operands[0].strides[:-2]))
        if distance is None:
            for at, operand in enumerate(operands[1:], start=1):
                pointer = w.let(f"tl.where({term} == {number(at)}, {w.source(operand)}, {pointer})")
        elif distance:
            terms.append(f"{term} * {number(distance)}")
        return w.load(pointer, [*terms, *steps], *masks)

    def _finish(self, sums: dict[int, str], scales: dict[int, str]) -> str:
        values = {at: self._w.let(f"tl.trans({each})") if self._is_turned else each for at, each in sums.items()}
        steps = self._product.steps
        for at in sums.keys() - {read for step in steps if step.dtype is DType.F32 for read in step.trace_reads}:
            # This changes no sum. It stops Triton from adding what follows in the tensor cores, which saturate.
            values[at] = self._w.let(f"tl.maximum({values[at]}, {number(1 - (1 << 31))})")

        def read(x: Operand) -> str:
            if x.source is OperandSource.LITERAL:
                return elementwise.literal(self._w, x)
            return values[x.index] if x.source is OperandSource.TRACE else scales[x.index]

        for at, step in enumerate(steps):
            is_part_of_a_sum = step.dtype is DType.I32 and not values.keys() >= set(step.trace_reads)
            if at not in sums and step.op is not Op.DOT and not is_part_of_a_sum:
                values[at] = elementwise.apply(self._w, step, list(map(read, step.operands)))
        return values[len(steps) - 1]
