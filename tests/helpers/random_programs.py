"""Seeded random programs that are valid by construction, with arguments full of edge values."""

import math
import random
from dataclasses import dataclass, replace

import numpy as np

from assay_engine.edge_cases import edge_values
from assay_engine.isa import Instruction, Op, Operand, OperandSource, max_run
from assay_engine.program import Program, copy_of
from assay_engine.tensor import DType, Spec, row_major, signature_of
from assay_engine.validation import TYPINGS

# On both sides of every register width and tile size.
SIZES = (1, 1, 2, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 48, 64, 65)
LONG_SIZES = (100, 127, 128, 129, 255, 511, 512, 1000, 1023, 1024, 4097, 4099, 8200)
OPS = (*Op, *[Op.COPY, Op.COPY, Op.COPY, Op.ADD, Op.MUL, Op.CONVERT, Op.CONVERT, Op.SUM, Op.MAX, Op.UPDATE])


@dataclass(frozen=True)
class Sample:
    program: Program
    state: list
    inputs: list
    steps: int

    def run(self, backend):
        """The results in a form that compares equal only if every bit is."""
        results = backend.run(self.program, self.state, self.inputs, self.steps)
        return [[(Spec.of(array), array.tobytes()) for array in bundle] for bundle in results]


def random_program(seed, large=False):
    """With `large`, most tensors are big enough for threads to share."""
    return _Writer(seed, large).sample()


def random_array(generator, spec):
    """Mostly tame values, so that long chains do not all end in NaN; some edge values and raw bits."""
    if spec.dtype is DType.F32:
        tame = generator.normal(0, generator.choice([1, 1, 100, 1e9, 1e-38]), spec.count).astype(np.float32)
    else:
        bound = generator.choice([2, 6, 40, 128])
        tame = generator.integers(-bound // 2, bound, spec.count).astype(spec.dtype.numpy)
    raw = np.frombuffer(generator.bytes(spec.size_bytes), spec.dtype.numpy)
    edges = generator.choice(edge_values(spec.dtype), spec.count)
    kinds = generator.random(spec.count) / generator.choice([0.02, 0.2, 0.2, 1])
    return np.where(kinds < 0.5, edges, np.where(kinds < 1, raw, tame)).reshape(spec.shape)


def _span(shape, strides):
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


class _Writer:
    def __init__(self, seed, large):
        self.random, self.generator = random.Random(seed), np.random.default_rng(seed)
        self.large = large
        self.body, self.state, self.inputs = [], [], [[], []]
        self.tensors = []
        self.theme = self.new_shape()

    def chance(self, probability):
        return self.random.random() < probability

    def sample(self):
        for _ in range(self.random.randint(1, 24)):
            instruction = self.instruction()
            self.tensors.append(
                (Operand(OperandSource.TRACE, instruction.dtype, 0, len(self.body), 0, ()), instruction.spec)
            )
            self.body.append(instruction)
        computed = [self.instruction() for _ in range(self.random.randint(0, 2))]
        read = {index for instruction in self.body + computed for index in instruction.trace_reads}
        # Showing a value forces it into memory, so most that are read stay hidden. A few are left dead.
        shown = [index for index in range(len(self.body)) if self.chance(0.1 if index in read else 0.97)]
        copies = [copy_of(index, self.body[index].spec) for index in shown or [len(self.body) - 1]]
        results = [copies, computed] if computed else [copies]
        steps = self.random.choice([1, 1, 1, 2, 3])
        if steps > 1:
            results = self.next_state(copies + computed)
        self.inputs[1] += [np.zeros(1, np.int8)]
        state, inputs = [self.state] if self.state else [], [self.inputs[0] or self.inputs[1], self.inputs[1]]
        program = Program(signature_of(state), signature_of(inputs), tuple(self.body), tuple(map(tuple, results)))
        return Sample(program, state, inputs, steps)

    def next_state(self, shown):
        """Results that feed back into the state, which grows to hold the values that are shown."""
        specs = [Spec.of(array) for array in self.state]
        fed_back = [
            Instruction(Op.COPY, s.dtype, s.shape, (self.operand(s.dtype, s.shape, grow=False),)) for s in specs
        ]
        self.state += [each.spec.zeros() for each in shown]
        return [fed_back + shown]

    # Shapes

    def new_shape(self):
        low, high = (20_000, 150_000) if self.large else (1, 9000)
        while True:
            shape = [self.random.choice(SIZES) for _ in range(self.random.choice([0, 1, 1, 2, 2, 2, 3, 3, 4]))]
            if shape and self.chance(0.25):
                shape[self.random.choice([0, -1, -1])] = self.random.choice(LONG_SIZES)
            if self.chance(0.05):
                shape = [self.random.choice([1, 2, 2, 3]) for _ in range(8)]
            if low <= math.prod(shape) <= high:
                return tuple(shape)

    def shape(self):
        """Usually the program's theme or a relative of it, so that instructions fuse."""
        if self.chance(0.06):
            self.theme = self.new_shape()
        theme = self.theme
        relatives = [
            theme[:-1],
            (*theme[:-1], 1),
            (math.prod(theme),),
            (math.prod(theme[:-1]), *theme[-1:]),
            tuple(self.random.sample(theme, len(theme))),
            self.new_shape(),
        ]
        return theme if self.chance(0.6) else self.random.choice(relatives)

    def strides(self, shape, dense_last):
        """Row-major strides, with axes at times reordered, repeated, padded or overlapping."""
        order = list(range(len(shape)))
        if self.chance(0.4):
            self.random.shuffle(order)
        if dense_last:
            order.sort(key=lambda axis: axis == len(shape) - 1)
        strides, step = [0] * len(shape), 1 if dense_last else self.random.choice([1, 1, 1, 1, 2, 3])
        for axis in reversed(order):
            is_run = dense_last and axis == len(shape) - 1
            if shape[axis] == 1 and not is_run and self.chance(0.3):
                strides[axis] = self.random.choice([0, 7, 1 << 40])
            elif is_run or self.chance(0.8):
                strides[axis] = step
                step = self.random.choice([step * shape[axis]] * 6 + [step * shape[axis] + 3, step, step + 1])
        return tuple(strides)

    # Operands

    def view(self, dtype, window, dense_last=False, grow=True):
        """A view of a tensor, a recent one if any fits. Without `grow`, None if none does."""
        fitting = [(place, spec) for place, spec in self.tensors if spec.dtype is dtype]
        if self.chance(0.2):
            self.random.shuffle(fitting)
        in_step, by_row = row_major(window), (*row_major(window[:-1]), 0)[: len(window)]
        for place, spec in reversed(fitting):
            for strides in (in_step,) if dense_last else (in_step, by_row):
                if spec.count == _span(window, strides) and self.chance(0.65):
                    return replace(place, strides=strides)
        strides = self.strides(window, dense_last)
        span = _span(window, strides)
        for place, spec in reversed(fitting):
            if spec.count >= span and self.chance(0.6):
                return replace(place, strides=strides, offset=self.offset(spec.count - span))
        if not grow:
            return None
        slack = self.random.choice([0, 0, 1, 5, 70])
        return replace(self.argument(Spec(dtype, (span + slack,))), strides=strides, offset=self.offset(slack))

    def offset(self, slack):
        return self.random.choice([0, slack, self.random.randint(0, slack)])

    def argument(self, spec):
        source, bundle = self.random.choice(
            [(OperandSource.STATE, 0), (OperandSource.INPUT, 0), (OperandSource.INPUT, 1)]
        )
        arrays = self.state if source is OperandSource.STATE else self.inputs[bundle]
        place = Operand(source, spec.dtype, bundle, len(arrays), 0, ())
        arrays.append(random_array(self.generator, spec))
        self.tensors.append((place, spec))
        return place

    def literal(self, value, rank):
        return Operand(
            OperandSource.LITERAL, DType.of(value), 0, 0, int.from_bytes(value.tobytes(), "little"), (0,) * rank
        )

    def operand(self, dtype, shape, grow=True):
        view = None if self.chance(0.15) else self.view(dtype, shape, grow=grow)
        if view:
            return view
        plain = np.array(self.random.choice([-1, 1, 2, 3, 8]), dtype.numpy)
        values = [plain, self.generator.choice(edge_values(dtype)), random_array(self.generator, Spec(dtype, ()))]
        return self.literal(self.random.choice(values), len(shape))

    def run(self, dtype, shape, extent, constant_along=None):
        window = tuple(1 if axis == constant_along else size for axis, size in enumerate(shape))
        view = self.view(dtype, (*window, extent), dense_last=True)
        return replace(view, strides=tuple(s * (axis != constant_along) for axis, s in enumerate(view.strides[:-1])))

    # Instructions

    def instruction(self):
        op = self.random.choice(OPS)
        # Reading the latest result's type makes chains.
        chained = [each for each in TYPINGS[op] if self.body and self.body[-1].dtype in each[1:]]
        dtype, *types = self.random.choice(chained if chained and self.chance(0.7) else TYPINGS[op])
        shape = self.shape()
        if op in (Op.SUM, Op.MAX):
            shape, extent = shape[:-1], min(shape[-1] if shape else 1, max_run(types[0]))
            return Instruction(op, dtype, shape, (self.run(types[0], shape, extent),), extent=extent)
        if op is Op.COPY and self.chance(0.6):
            return self.transpose(dtype, shape)
        if op is Op.GATHER:
            return self.gather(dtype, types[1], shape)
        if op is Op.UPDATE:
            return self.update(dtype, types[2], shape or (1,))
        if op is Op.DOT:
            return self.dot((1, 1, *shape)[-max(2, len(shape)) :])
        if op is Op.SCATTER_ADD:
            return self.scatter_add(shape or (1,))
        return Instruction(op, dtype, shape, tuple(self.operand(each, shape) for each in types))

    def extent(self, runs):
        """A run's length, short enough to keep its tensor small."""
        return self.random.choice([size for size in SIZES + LONG_SIZES if size <= min(1024, max(3, 300_000 // runs))])

    def transpose(self, dtype, shape):
        source = self.view(dtype, shape)
        axes = self.random.sample(range(len(shape)), len(shape)) if self.chance(0.5) else range(len(shape))[::-1]
        operand = replace(source, strides=tuple(source.strides[axis] for axis in axes))
        return Instruction(Op.COPY, dtype, tuple(shape[axis] for axis in axes), (operand,))

    def gather(self, dtype, index_type, shape):
        extent = self.extent(math.prod(shape))
        source = self.view(dtype, (extent, *shape))
        pitch, *strides = source.strides
        operands = (replace(source, strides=tuple(strides)), self.operand(index_type, shape))
        return Instruction(Op.GATHER, dtype, shape, operands, extent=extent, pitch=pitch)

    def update(self, dtype, index_type, shape):
        axis = self.random.randrange(len(shape))
        extent = self.random.randint(1, shape[axis] + 2)
        patch = self.view(dtype, (*shape[:axis], extent, *shape[axis + 1 :]))
        start = replace(self.operand(index_type, ()), strides=(0,) * len(shape))
        if self.chance(0.4):
            start = self.literal(np.array(self.random.randint(-extent, shape[axis]), index_type.numpy), len(shape))
        return Instruction(Op.UPDATE, dtype, shape, (self.operand(dtype, shape), patch, start), axis, extent)

    def dot(self, shape):
        extent = self.extent(math.prod(shape) // min(shape[-2:]))
        operands = tuple(self.run(DType.I8, shape, extent, len(shape) - back) for back in (1, 2))
        return Instruction(Op.DOT, DType.I32, shape, operands, extent=extent)

    def scatter_add(self, shape):
        axis = self.random.randrange(len(shape))
        extent = self.extent(math.prod(shape) // shape[axis])
        operands = tuple(self.run(DType.I32, shape, extent, axis) for _ in range(2))
        return Instruction(Op.SCATTER_ADD, DType.I64, shape, operands, axis, extent)
