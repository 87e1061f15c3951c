"""Seeded random programs built around products, which reach the planner's rewrites and merges from odd sides."""

import math
from dataclasses import replace

from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import DType, Spec, row_major, signature_of
from helpers.random_programs import Sample, _Writer

F32, I8, I32, I64 = DType
SIDES = (1, 1, 2, 3, 4, 8, 16, 17, 32, 33, 40)
RUNS = (1, 1, 2, 3, 8, 32, 33, 70, 130)
BATCHES = ((), (), (), (1,), (2,), (2, 1), (1, 3))


def random_products(seed):
    """Products that are joined, scaled, summed and read across, with work on their rows both at once and much later."""
    return _ProductWriter(seed).sample()


class _ProductWriter(_Writer):
    def __init__(self, seed):
        super().__init__(seed, large=False)
        choose = self.random.choice
        sides = [choose(SIDES), choose(SIDES)]
        if self.chance(0.25):
            sides = self.random.sample([choose((129, 136)), choose(SIDES[:7])], 2)
        self.theme, self.values = (*choose(BATCHES), *sides), []

    def sample(self):
        self.values.append(self.product())
        moves = [self.product, self.cheap, self.wait, self.stray, *[self.elementwise, self.by_row] * 3]
        for _ in range(self.random.randint(2, 10)):
            self.values.append(self.random.choice(moves)())
        read = {index for instruction in self.body for index in instruction.trace_reads}
        shown = [index for index in range(len(self.body)) if self.chance(0.03 if index in read else 0.9)]
        results = [self.renewed(Spec.of(array), at) for at, array in enumerate(self.state)]
        for index in shown or [len(self.body) - 1]:
            results.append(copy_of(index, self.body[index].spec))
            self.state.append(self.body[index].spec.zeros())
        state, inputs = [self.state], [each for each in self.inputs if each] or [[Spec(I8, ()).zeros()]]
        inputs = [each or inputs[0] for each in self.inputs]
        program = Program(signature_of(state), signature_of(inputs), tuple(self.body), (tuple(results),))
        return Sample(program, state, inputs, self.random.choice([1, 1, 2]))

    def renewed(self, spec, at):
        """The next value of a state's tensor, which can often be written in its place."""
        old = Operand(OperandSource.STATE, spec.dtype, 0, at, 0, row_major(spec.shape))
        alike = [n for n, x in enumerate(self.body) if (x.dtype, x.count) == (spec.dtype, spec.count)]
        new = self.whole(self.random.choice(alike), spec.shape) if alike and self.chance(0.8) else old
        return Instruction(Op.ADD, spec.dtype, spec.shape, (old, new))

    # Values

    def emit(self, op, dtype, shape, *operands, **numbers):
        return self.append(Instruction(op, dtype, shape, operands, **numbers))

    def append(self, instruction):
        self.tensors.append(
            (Operand(OperandSource.TRACE, instruction.dtype, 0, len(self.body), 0, ()), instruction.spec)
        )
        self.body.append(instruction)
        return len(self.body) - 1

    def whole(self, index, shape=None):
        shape = self.body[index].shape if shape is None else shape
        strides = [
            x if size > 1 or self.chance(0.7) else 1 << 40 for size, x in zip(shape, row_major(shape), strict=True)
        ]
        return Operand(OperandSource.TRACE, self.body[index].dtype, 0, index, 0, tuple(strides))

    def converted(self, index, dtype):
        value = self.body[index]
        return index if value.dtype is dtype else self.emit(Op.CONVERT, dtype, value.shape, self.whole(index))

    def pick(self):
        return self.values[-1] if self.chance(0.5) else self.random.choice(self.values)

    def cut(self):
        """The theme, or its elements in other rows."""
        count = math.prod(self.theme)
        width = self.random.choice([size for size in range(1, min(count, 512) + 1) if count % size == 0])
        return self.theme if self.chance(0.7) else self.random.choice([(count // width, width), (*self.theme, 1)])

    # Products

    def product(self):
        """Every term has one form, and its operands lie evenly, unevenly or backwards in their tensors."""
        choose, shape = self.random.choice, self.theme
        terms, parts, dots = choose([1, 1, 1, 2, 3, 5]), choose([1, 1, 2, 3]), choose([1, 1, 1, 2, 3, 4])
        run, slack = choose(RUNS), choose([0, 0, 1, 16]) if terms > 1 else 0
        starts = choose([list(range(terms)), list(range(terms))[::-1], [choose(range(terms)) for _ in range(terms)]])
        sides = [[self.runs(side, run * parts + slack * terms) for side in (0, 1)] for _ in range(dots)]
        if dots > 1 and self.chance(0.5):
            sides[1][0] = sides[0][0]
        types = [choose([F32, F32, F32, I32, I32, I64, I8]) for _ in range(choose([0, 1, 1, 2, 3]))]
        tail = [(choose([Op.ADD, Op.MUL]), self.scale(dtype), choose([1, -1])) for dtype in types]
        joins, total = [choose([Op.ADD, Op.ADD, Op.ADD, Op.MUL]) for _ in sides], None

        def joined(op, first, second):
            if first is None:
                return second
            return self.emit(op, self.body[first].dtype, shape, self.whole(first), self.whole(second))

        for start in starts:
            term = None
            for pair, join in zip(sides, joins, strict=True):
                dot = None
                for part in range(parts):
                    operands = [replace(x, offset=x.offset + start * slack + part * run) for x in pair]
                    dot = joined(Op.ADD, dot, self.emit(Op.DOT, I32, shape, *operands, extent=run))
                term = joined(join, term, dot)
            for op, scale, order in tail:
                term = self.emit(
                    op, scale.dtype, shape, *[self.whole(self.converted(term, scale.dtype)), scale][::order]
                )
            total = joined(Op.ADD, total, self.converted(term, F32) if terms > 1 else term)
        return total

    def runs(self, side, extent):
        batch, across = self.theme[:-2], self.theme[side - 2]
        if self.chance(0.7 if across > 128 else 0.15):
            shape = (*batch, across, extent)
            source = self.view(I8, (*batch, extent, across))
            crossed = replace(source, strides=(*source.strides[:-2], *source.strides[:-3:-1]))
            *strides, down, _ = (x * (size > 1) for size, x in zip(shape, row_major(shape), strict=True))
            strides += [0, down] if side else [down, 0]
            return Operand(OperandSource.TRACE, I8, 0, self.emit(Op.COPY, I8, shape, crossed), 0, tuple(strides))
        return self.run(I8, self.theme, extent, len(self.theme) - 1 - side)

    def scale(self, dtype):
        fixed = self.random.choice([-1, -2]) % len(self.theme)
        operand = self.operand(dtype, tuple(1 if at == fixed else size for at, size in enumerate(self.theme)))
        return replace(operand, strides=tuple(x * (at != fixed) for at, x in enumerate(operand.strides)))

    # What follows them

    def elementwise(self):
        first, shape = self.pick(), self.cut()
        dtype = self.body[first].dtype if self.chance(0.7) else self.random.choice(list(DType))
        operand = self.whole(self.converted(first, dtype), shape)
        if self.chance(0.6):
            other = self.whole(self.converted(self.pick(), dtype), shape)
        elif self.chance(0.5):
            other = replace(self.argument(Spec(dtype, shape)), strides=row_major(shape))
        else:
            other = self.operand(dtype, shape)
        if shape == self.theme and self.chance(0.15):
            operand = replace(operand, strides=(*operand.strides[:-2], 1, shape[-2]))
        return self.emit(self.random.choice([Op.ADD, Op.SUB, Op.MUL]), dtype, shape, operand, other)

    def cheap(self):
        """Worth computing again, as it is wider than what it is made from."""
        return self.converted(self.converted(self.pick(), I8), self.random.choice([F32, I64]))

    def by_row(self):
        shape, op = self.cut(), self.random.choice([Op.SUM, Op.MAX])
        value = self.converted(self.pick(), self.random.choice([I8, I32, I32, I64]))
        operand, dtype = self.whole(value, shape), I64 if op is Op.SUM else self.body[value].dtype
        row = self.emit(op, dtype, shape[:-1], replace(operand, strides=operand.strides[:-1]), extent=shape[-1])
        if self.chance(0.5):
            row = self.emit(Op.ADD, dtype, shape[:-1], self.whole(row), self.operand(dtype, shape[:-1]))
        if self.chance(0.2):
            return value
        spread = replace(self.whole(row), strides=(*row_major(shape[:-1]), 0))
        return self.emit(Op.SUB, dtype, shape, self.whole(self.converted(self.pick(), dtype), shape), spread)

    def wait(self):
        """Reads a value before and after so many instructions that it is made again."""
        value = self.converted(self.random.choice(self.values[:2]), self.random.choice([F32, I64]))
        dtype, shape = self.body[value].dtype, self.body[value].shape
        self.values.append(self.emit(Op.SUB, dtype, shape, self.whole(value), self.operand(dtype, shape)))
        last = self.emit(Op.IOTA, I32, ())
        for _ in range(130):
            self.body.append(Instruction(Op.COPY, I32, (), (self.whole(last),)))
            last += 1
        self.values.append(self.emit(Op.SUB, dtype, shape, self.whole(value), self.operand(dtype, shape)))
        return value

    def stray(self):
        theme = self.theme
        self.append(self.instruction())
        self.theme = theme
        return self.values[-1]
