"""The elementwise primitives on LLVM vectors, with every case that LLVM leaves undefined handled."""

import struct
from collections.abc import Sequence

from assay_engine.cpu.ir import ELEMENT, Function, Vector, constant
from assay_engine.isa import Instruction, Op, Operand
from assay_engine.tensor import CANONICAL_NAN, DType

_FLOAT = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv", Op.LESS: "fcmp olt", Op.EQUAL: "fcmp oeq"}
_INTEGER = {
    **{op: op.name.lower() for op in (Op.ADD, Op.SUB, Op.MUL, Op.AND, Op.OR, Op.XOR)},
    Op.LESS: "icmp slt",
    Op.EQUAL: "icmp eq",
    Op.SHIFT_LEFT: "shl",
    Op.SHIFT_RIGHT: "ashr",
}


def literal(f: Function, operand: Operand, width: int) -> Vector:
    bits = constant(f"i{operand.dtype.bits}", width, operand.offset)
    return f.cast("bitcast", bits, ELEMENT[operand.dtype])


def canonical_bits(f: Function, x: Vector) -> Vector:
    """NaNs keep whatever payload the processor gave them until their bits can be seen."""
    nan = constant("i32", x.width, CANONICAL_NAN)
    return f.select(f.binary("fcmp uno", x, x), nan, f.cast("bitcast", x, "i32"))


def resize(f: Function, x: Vector, dtype: DType) -> Vector:
    return f.cast("sext" if int(x.element[1:]) < dtype.bits else "trunc", x, ELEMENT[dtype])


def apply(f: Function, instruction: Instruction, x: Sequence[Vector]) -> Vector:
    op, dtype = instruction.op, instruction.dtype
    is_float = x[0].element == "float"
    match op:
        case Op.COPY:
            return x[0]
        case Op.SQRT:
            return f.intrinsic("sqrt", x[0])
        case Op.SELECT:
            return f.select(f.binary("icmp ne", x[0], 0), x[1], x[2])
        case Op.BITCAST:
            return canonical_bits(f, x[0]) if is_float else f.cast("bitcast", x[0], "float")
        case Op.CONVERT if is_float:
            return _nearest_integer(f, x[0], dtype)
        case Op.CONVERT:
            return f.cast("sitofp", x[0], "float") if dtype is DType.F32 else resize(f, x[0], dtype)
        case Op.DIV if not is_float:
            return _truncating_divide(f, x[0], x[1])
        case Op.SHIFT_LEFT | Op.SHIFT_RIGHT:
            return f.binary(_INTEGER[op], x[0], f.binary("and", x[1], dtype.bits - 1))
        case _:
            result = f.binary((_FLOAT if is_float else _INTEGER)[op], x[0], x[1])
            return f.cast("zext", result, ELEMENT[dtype])


def _float(value: float, width: int) -> Vector:
    return constant("float", width, "0x" + struct.pack(">d", value).hex())


def _nearest_integer(f: Function, x: Vector, dtype: DType) -> Vector:
    element, limit = ELEMENT[dtype], 1 << (dtype.bits - 1)
    if dtype is DType.I32 and x.width == f.target.lanes == 16:
        # This instruction gives the least integer for anything out of range, and zero where it is masked off.
        is_number = "i16 " + f.let(f"bitcast {f.binary('fcmp ord', x, x)} to i16")
        zero = constant("i32", 16, 0)
        converted = Vector(
            "i32", 16, f.call(zero.type, "llvm.x86.avx512.mask.cvtps2dq.512", x, zero, is_number, "i32 4")
        )
        return f.select(f.binary("fcmp oge", x, _float(limit, 16)), constant("i32", 16, limit - 1), converted)
    rounded = f.intrinsic("rint", x)
    result = f.cast("fptosi", rounded, element)
    for comparison, bound, saturated in (("oge", limit, limit - 1), ("ole", -limit, -limit), ("uno", 0, 0)):
        outside = f.binary(f"fcmp {comparison}", rounded, _float(bound, x.width))
        result = f.select(outside, constant(element, x.width, saturated), result)
    return result


def _truncating_divide(f: Function, a: Vector, b: Vector) -> Vector:
    # Dividing by 0 or -1 can trap, and for both the answer is a·b.
    special = f.binary("or", f.binary("icmp eq", b, 0), f.binary("icmp eq", b, -1))
    quotient = f.binary("sdiv", a, f.select(special, constant(b.element, b.width, 1), b))
    return f.select(special, f.binary("mul", a, b), quotient)
