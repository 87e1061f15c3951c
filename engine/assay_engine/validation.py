"""Checks that an untrusted program is safe to run and possible to referee, and counts what it costs."""

import math
from dataclasses import dataclass
from weakref import WeakSet

from assay_engine.errors import InvalidProgramError
from assay_engine.isa import MAX_ELEMENTS, MAX_RANK, REDUCTIONS, Instruction, Op, Operand, OperandSource, max_run
from assay_engine.program import Program
from assay_engine.tensor import Bundles, DType, RemoteBundle, Shape, Signature, Spec

MAX_INSTRUCTIONS = 1 << 20
MAX_RESULT_BUNDLES = 15  # With the trace, the sixteen children that one dispute move opens.
MAX_INPUT_BUNDLES = 65  # A task's 64 inputs and its presence bits.
MAX_BUNDLE_TENSORS = 1 << 16
MAX_OPERANDS = 3

_F32, _I8, _I32, _I64 = DType
_INTEGERS = (_I8, _I32, _I64)
_INDICES = (_I32, _I64)

TYPINGS: dict[Op, list[tuple[DType, ...]]] = {
    Op.COPY: [(t, t) for t in DType],
    Op.IOTA: [(t,) for t in _INDICES],
    **{op: [(t, t, t) for t in DType] for op in (Op.ADD, Op.SUB, Op.MUL, Op.DIV)},
    Op.SQRT: [(_F32, _F32)],
    **{op: [(_I8, t, t) for t in DType] for op in (Op.LESS, Op.EQUAL)},
    Op.SELECT: [(t, _I8, t, t) for t in DType],
    Op.CONVERT: [(t, u) for t in DType for u in DType if t != u],
    Op.BITCAST: [(_F32, _I32), (_I32, _F32)],
    **{op: [(t, t, t) for t in _INTEGERS] for op in (Op.SHIFT_LEFT, Op.SHIFT_RIGHT, Op.AND, Op.OR, Op.XOR)},
    Op.GATHER: [(t, t, index) for t in DType for index in _INDICES],
    Op.UPDATE: [(t, t, t, index) for t in DType for index in _INDICES],
    Op.SUM: [(_I64, t) for t in _INTEGERS],
    Op.MAX: [(t, t) for t in _INTEGERS],
    Op.DOT: [(_I32, _I8, _I8)],
    Op.SCATTER_ADD: [(_I64, _I32, _I32)],
}
"""For each primitive, the types that it takes: the result's, then each operand's."""

# A program never changes, and the decoder, the node and the back end each ask about it.
_valid: WeakSet[Program] = WeakSet()


def validate(program: Program) -> None:
    """Raises InvalidProgramError unless every read is in bounds and every element can be refereed."""
    if program in _valid:
        return
    _require(len(program.body) > 0, "the body is empty")
    _require(len(program.instructions) <= MAX_INSTRUCTIONS, f"more than {MAX_INSTRUCTIONS} instructions")
    _require(len(program.results) > 0, "there are no results")
    _check_signature("state", program.state, MAX_RESULT_BUNDLES)
    _check_signature("input", program.inputs, MAX_INPUT_BUNDLES)
    _check_signature("result", program.result_signature, MAX_RESULT_BUNDLES)
    passed: set[object] = set()
    for index, instruction in enumerate(program.instructions):
        try:
            readable = min(index, len(program.body))
            # Layers repeat one another, so most instructions have the form of one that has passed.
            form = _form(program, instruction, readable)
            if form in passed:
                continue
            _check_instruction(instruction)
            for position in range(len(instruction.operands)):
                _check_operand(program, instruction, position, readable)
            passed.add(form)
        except InvalidProgramError as error:
            raise InvalidProgramError(f"instruction {index} ({instruction.op.name}): {error}") from None
    _valid.add(program)


def _form(program: Program, instruction: Instruction, readable: int) -> tuple[object, ...]:
    """All that the checks look at: the instruction, with a type and shape in place of each earlier value's index."""
    x = instruction
    form: list[object] = [x.op, x.dtype, x.shape, x.axis, x.extent, x.pitch]
    for each in x.operands:
        origin: object = each.index
        if each.source is OperandSource.TRACE and 0 <= each.index < readable:
            origin = program.body[each.index].dtype, program.body[each.index].shape
        form += each.source, each.dtype, each.bundle, origin, each.offset, each.strides
    return tuple(form)


def check_arguments(program: Program, state: Bundles, inputs: Bundles, steps: int = 1) -> None:
    _require(steps > 0, "a run takes at least one step")
    _require(steps == 1 or program.result_signature == program.state, "its results cannot be its next state")
    _require(_fits(state, program.state), "the state does not have the program's types and shapes")
    _require(_fits(inputs, program.inputs), "the inputs do not have the program's types and shapes")


def _fits(bundles: Bundles, signature: Signature) -> bool:
    """Compares NumPy's types, as an argument may have one that programs lack."""
    given = [
        _forms(bundle.specs) if isinstance(bundle, RemoteBundle) else [(array.dtype, array.shape) for array in bundle]
        for bundle in bundles
    ]
    return given == list(map(_forms, signature))


def _forms(specs: tuple[Spec, ...]) -> list[tuple[object, Shape]]:
    return [(spec.dtype.numpy, spec.shape) for spec in specs]


@dataclass(frozen=True)
class Cost:
    """What one run of a program takes, known before it runs."""

    products: int
    """The int8 multiplications in its matrix products."""
    elements: int
    """The elements that all other instructions write or reduce."""
    peak_bytes: int
    """The most memory that its tensors hold at once, unfused, arguments included."""


def cost_of(program: Program) -> Cost:
    live = peak = signature_bytes(program.state) + signature_bytes(program.inputs)
    products = elements = 0
    widths = [each.size_bytes for each in DType]
    counts = [math.prod(each.shape) for each in program.instructions]
    sizes = [count * widths[each.dtype] for count, each in zip(counts, program.instructions, strict=True)]
    for instruction, count, size_bytes, freed in zip(
        program.instructions, counts, sizes, program.last_reads, strict=True
    ):
        if instruction.op is Op.DOT:
            products += count * instruction.extent
        elif instruction.op is Op.SCATTER_ADD:
            runs = count // instruction.shape[instruction.axis]
            elements += count + runs * instruction.extent
        else:
            elements += count * (instruction.extent if instruction.op in REDUCTIONS else 1)
        live += size_bytes
        peak = max(peak, live)
        live -= sum([sizes[index] for index in freed])
    return Cost(products, elements, peak)


def signature_bytes(signature: Signature) -> int:
    return sum(spec.size_bytes for bundle in signature for spec in bundle)


def _require(condition: bool, otherwise: str) -> None:
    if not condition:
        raise InvalidProgramError(otherwise)


def _check_signature(name: str, signature: Signature, max_bundles: int) -> None:
    _require(len(signature) <= max_bundles, f"more than {max_bundles} {name} bundles")
    for bundle in signature:
        _require(0 < len(bundle) <= MAX_BUNDLE_TENSORS, f"{name} bundles hold 1 to {MAX_BUNDLE_TENSORS} tensors")
        for spec in bundle:
            _check_spec(spec)


def _check_spec(spec: Spec) -> None:
    _require(len(spec.shape) <= MAX_RANK, f"a tensor has more than {MAX_RANK} axes")
    _require(all(size > 0 for size in spec.shape), "a tensor has an empty axis")
    _require(spec.count <= MAX_ELEMENTS, "a tensor has more than 2^40 elements")


def _check_instruction(instruction: Instruction) -> None:
    op, operands, rank = instruction.op, instruction.operands, len(instruction.shape)
    _check_spec(instruction.spec)
    typing = (instruction.dtype, *(operand.dtype for operand in operands))
    _require(typing in TYPINGS[op], "it does not take these types")
    _require(all(len(operand.strides) == rank for operand in operands), "strides and shape differ in rank")

    max_extent = MAX_ELEMENTS if op in (Op.GATHER, Op.UPDATE) else 0
    if op in REDUCTIONS:
        max_extent = max_run(operands[0].dtype)
    _require(instruction.extent <= max_extent, f"its extent may be at most {max_extent}")
    _require(instruction.extent >= min(1, max_extent), "its extent is too small")
    _require(0 <= instruction.pitch <= (MAX_ELEMENTS if op is Op.GATHER else 0), "its pitch is out of range")
    axes = rank if op in (Op.UPDATE, Op.SCATTER_ADD) else 1
    _require(0 <= instruction.axis < axes, "its axis is out of range")

    if op is Op.DOT:
        is_product = rank >= 2 and operands[0].strides[-1] == operands[1].strides[-2] == 0
        _require(is_product, "it is not a product of rows with rows")
    if op is Op.SCATTER_ADD:
        _require(not any(each.strides[instruction.axis] for each in operands), "a run varies along its axis")
    if op is Op.UPDATE:
        _require(not any(operands[2].strides), "its start is not one number")


def _check_operand(program: Program, instruction: Instruction, position: int, readable: int) -> None:
    operand = instruction.operands[position]
    if operand.source is OperandSource.LITERAL:
        addressed = instruction.op in REDUCTIONS or (instruction.op, position) in ((Op.GATHER, 0), (Op.UPDATE, 1))
        _require(not addressed, f"operand {position} must be a tensor")
        _require(0 <= operand.offset < 1 << operand.dtype.bits, "a literal does not fit its type")
        _require(not any((operand.bundle, operand.index, *operand.strides)), "a literal has an address")
        return
    _require(_exists(program, operand, readable), f"operand {position} names no earlier tensor")
    spec = program.spec_behind(operand)
    _require(spec.dtype is operand.dtype, f"operand {position} mistakes its tensor's type")
    shape, strides = instruction.window(position)
    _require(all(0 <= each <= MAX_ELEMENTS for each in (operand.offset, *strides)), "a stride is out of range")
    _require(math.prod(shape) < 1 << 60, f"operand {position} spans too many elements")
    last = operand.offset + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    _require(last < spec.count, f"operand {position} reads past the end of its tensor")


def _exists(program: Program, operand: Operand, readable: int) -> bool:
    if operand.source is OperandSource.TRACE:
        return operand.bundle == 0 and 0 <= operand.index < readable
    signature = program.state if operand.source is OperandSource.STATE else program.inputs
    return 0 <= operand.bundle < len(signature) and 0 <= operand.index < len(signature[operand.bundle])
