"""Rolls the instructions of a float matrix product back into one, which a GPU keeps in its accumulators.

The compiler spells a product out as int8 products, their scaling, and a sum over the blocks of a long row. Here the
same operations run in the same order, so no bit changes.
"""

from collections import Counter
from dataclasses import dataclass, replace

from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, with_operands
from assay_engine.scheduler.fusion import reads_in_step
from assay_engine.tensor import DType, Shape, row_major

_MAX_DOTS, _MAX_STEPS = 3, 12
# Terms that do not lie at even distances each bring their own pointers.
_MAX_TERMS, _MAX_UNEVEN_TERMS = 1024, 32
_SHORT_RUN = 128
# A product with no more rows or columns than this reads its other operand once.
_NARROW = 128


@dataclass(frozen=True, slots=True)
class RolledProduct(Instruction):
    """The sum, in order, of terms that each take the same steps on their own share of the operands.

    In a step, the trace is the earlier steps, and input i is the term's i-th operand. Each DOT has the same extent.
    """

    steps: tuple[Instruction, ...] = ()
    terms: int = 1
    has_start: bool = False
    """Whether the sum starts from one more operand, which comes last."""
    run_strides: tuple[tuple[int, int], ...] = ()
    """The operands whose runs are not dense, each with the distance between its elements."""

    @staticmethod
    def of(dot: Instruction) -> "RolledProduct":
        if isinstance(dot, RolledProduct):
            return dot
        step = with_operands(dot, [_slot(operand, at) for at, operand in enumerate(dot.operands)])
        return RolledProduct(Op.DOT, dot.dtype, dot.shape, dot.operands, extent=dot.extent, steps=(step,))

    @property
    def dots(self) -> int:
        return sum(step.op is Op.DOT for step in self.steps)

    @property
    def slots(self) -> int:
        return (len(self.operands) - self.has_start) // self.terms

    @property
    def is_sum(self) -> bool:
        return self.terms > 1 or self.has_start

    @property
    def accumulators(self) -> dict[int, list[int]]:
        """The DOTs behind each step that is only their sum. They share its registers."""
        sums = {at: [at] for at, step in enumerate(self.steps) if step.op is Op.DOT}
        uses = Counter(read for step in self.steps for read in step.trace_reads)
        for at, step in enumerate(self.steps):
            reads = step.trace_reads
            if step.op is Op.ADD and len(reads) == 2 and all(read in sums and uses[read] == 1 for read in reads):
                sums[at] = sums.pop(reads[0]) + sums.pop(reads[1])
        return sums

    def slot(self, number: int) -> tuple[Operand, ...]:
        """What each term has as its operand of this number."""
        return self.operands[number : self.slots * self.terms : self.slots]


def is_short(instruction: Instruction) -> bool:
    """Whether making it takes less time than writing it to memory."""
    product = RolledProduct.of(instruction)
    return product.extent * product.terms <= _SHORT_RUN and not product.has_start


def spacing(operands: tuple[Operand, ...]) -> int | None:
    """The distance from each to the next, if they lie evenly in one tensor."""
    first, distance = operands[0], operands[1].offset - operands[0].offset if operands[1:] else 0
    places = [(each.source, each.bundle, each.index, each.offset - at * distance) for at, each in enumerate(operands)]
    return distance if places.count((first.source, first.bundle, first.index, first.offset)) == len(places) else None


def roll_products(program: Program) -> Program:
    body = list(program.body)
    uses = Counter(read for instruction in program.instructions for read in instruction.trace_reads)
    for index, instruction in enumerate(body):
        if instruction.op is Op.DOT:
            body[index] = RolledProduct.of(instruction)
        elif instruction.op in (Op.ADD, Op.MUL, Op.CONVERT):
            parts = {
                at: part
                for at, x in enumerate(instruction.operands)
                if x.source is OperandSource.TRACE
                and uses[x.index] == 1
                and isinstance(part := body[x.index], RolledProduct)
                if part.shape == instruction.shape and reads_in_step(program, instruction, at, repeats=1)
            }
            if parts and (rolled := _chained(instruction, parts) or _extended(instruction, parts)):
                body[index] = rolled
                # What it has taken in is dead now, and each part of a long sum would hold all the operands before it.
                for read in {instruction.operands[at].index for at in parts}.difference(rolled.trace_reads[-1:]):
                    body[read] = program.body[read]
    return replace(program, body=tuple(body)).pruned()[0]


def fold_transposes(program: Program) -> Program:
    """Has a narrow product read its large operand across, in place of a transposed copy that nothing else needs."""
    body = list(program.body)
    uses = Counter(read for instruction in program.instructions for read in instruction.trace_reads)
    for index, product in enumerate(body):
        if not isinstance(product, RolledProduct) or product.is_sum:
            continue
        operands, run_strides = list(product.operands), {}
        for side, at in {
            (side, x.index) for step in product.steps if step.op is Op.DOT for side, x in enumerate(step.operands)
        }:
            operand = product.operands[at]
            if (
                operand.source is OperandSource.TRACE
                and uses[operand.index] == 1
                and product.shape[-1 - side] <= _NARROW
            ):
                found = _behind_copy(product, side, operand, body[operand.index])
                if found and product.shape[side - 2] > _NARROW:
                    operands[at], run_strides[at] = found
        body[index] = replace(product, operands=tuple(operands), run_strides=tuple(sorted(run_strides.items())))
    return replace(program, body=tuple(body)).pruned()[0]


def _behind_copy(product: RolledProduct, side: int, operand: Operand, copy: Instruction) -> tuple[Operand, int] | None:
    """The same operand in the tensor that was copied, and the stride of its run, if it reads the whole copy."""

    def strides_in(matrices: Shape) -> Shape:
        *batch, across, _ = (stride * (size > 1) for size, stride in zip(copy.shape, matrices, strict=True))
        return (*batch, 0, across) if side else (*batch, across, 0)

    shape = (*product.shape[:-2], product.shape[side - 2], product.extent)
    if copy.op is not Op.COPY or copy.shape != shape or (source := copy.operands[0]).source is OperandSource.LITERAL:
        return None
    if operand.offset or operand.strides != strides_in(row_major(shape)):
        return None
    return replace(source, strides=strides_in(source.strides)), source.strides[-1] * (product.extent > 1)


def _chained(add: Instruction, parts: dict[int, RolledProduct]) -> RolledProduct | None:
    """A float sum with one more term."""
    if add.op is not Op.ADD or add.dtype is not DType.F32 or len(parts) < 2:
        return None
    earlier, term = parts[0], parts[1]
    if term.is_sum or term.steps != earlier.steps:
        return None
    end = earlier.slots * earlier.terms
    chain = replace(
        earlier, operands=(*earlier.operands[:end], *term.operands, *earlier.operands[end:]), terms=earlier.terms + 1
    )
    # One that has passed the limit is even so far, and only its new end is in doubt.
    checked = -3 if earlier.terms > _MAX_UNEVEN_TERMS else 0
    is_even = all(spacing(chain.slot(at)[checked:]) is not None for at in range(term.slots))
    if chain.terms <= (_MAX_TERMS if is_even else _MAX_UNEVEN_TERMS):
        return chain
    start = replace(add.operands[0], strides=row_major(add.shape))
    return replace(term, operands=(*term.operands, start), has_start=True)


def _extended(instruction: Instruction, parts: dict[int, RolledProduct]) -> RolledProduct | None:
    """One term with one more step, if all else that the step reads is a scale for each row or each column."""
    products = list(parts.values())
    others = [operand for at, operand in enumerate(instruction.operands) if at not in parts]
    if any(each.is_sum or each.extent != products[0].extent for each in products):
        return None
    if sum(each.dots for each in products) > _MAX_DOTS or sum(len(each.steps) for each in products) >= _MAX_STEPS:
        return None
    if any(all(each.strides[-2:]) for each in others):
        return None
    steps: list[Instruction] = []
    operands: list[Operand] = []

    def slot_for(operand: Operand) -> Operand:
        if operand.source is OperandSource.LITERAL:
            return operand
        if operand not in operands:
            operands.append(operand)
        return _slot(operand, operands.index(operand))

    def include(part: RolledProduct) -> Operand:
        first = len(steps)

        def moved(x: Operand) -> Operand:
            if x.source is OperandSource.INPUT:
                return slot_for(part.operands[x.index])
            return replace(x, index=first + x.index) if x.source is OperandSource.TRACE else x

        steps.extend([with_operands(step, list(map(moved, step.operands))) for step in part.steps])
        return Operand(OperandSource.TRACE, part.dtype, 0, len(steps) - 1, 0, row_major(part.shape))

    reads = [include(parts[at]) if at in parts else slot_for(x) for at, x in enumerate(instruction.operands)]
    steps.append(with_operands(instruction, reads))
    return replace(products[0], dtype=instruction.dtype, operands=tuple(operands), steps=tuple(steps))


def _slot(operand: Operand, number: int) -> Operand:
    return Operand(OperandSource.INPUT, operand.dtype, 0, number, 0, operand.strides)
