from dataclasses import replace

import numpy as np
import pytest

from assay_engine import validation
from assay_engine.errors import InvalidProgramError
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, copy_of
from assay_engine.tensor import DType, Spec
from assay_engine.validation import Cost, check_arguments, cost_of, validate

F32, I8, I32, I64 = DType
SIZE = 2048
ONE = Spec(F32, (1,))


def view(dtype, *strides, **fields):
    """Input tensor `dtype` has that type."""
    return replace(Operand(OperandSource.INPUT, dtype, 0, int(dtype), 0, strides), **fields)


def literal(dtype, *strides, **fields):
    return replace(Operand(OperandSource.LITERAL, dtype, 0, 0, 0, strides), **fields)


def program(instruction, **fields):
    inputs = (tuple(Spec(dtype, (SIZE,)) for dtype in DType),)
    result = Instruction(Op.IOTA, I32, (1,), ())
    return replace(Program((), inputs, (instruction,), ((result,),)), **fields)


def reading(instruction, position=0, operand=None, **fields):
    operands = list(instruction.operands)
    operands[position] = operand or replace(operands[position], **fields)
    return replace(instruction, operands=tuple(operands))


COPY = Instruction(Op.COPY, F32, (4,), (view(F32, 1),))
SUM = Instruction(Op.SUM, I64, (2,), (view(I32, 1024),), extent=1024)
WIDE_MAX = Instruction(Op.MAX, I64, (2,), (view(I64, 1),), extent=512)
GATHER = Instruction(Op.GATHER, F32, (2,), (view(F32, 1), view(I32, 1)), extent=1024, pitch=2)
UPDATE = Instruction(Op.UPDATE, F32, (4,), (view(F32, 1), view(F32, 1), view(I32, 0)), extent=SIZE)
DOT = Instruction(Op.DOT, I32, (2, 2), (view(I8, 1, 0), view(I8, 0, 1)), extent=1024)
SCATTER = Instruction(Op.SCATTER_ADD, I64, (3, 2), (view(I32, 0, 1), view(I32, 0, 0)), extent=1024)
VAST_GATHER = Instruction(Op.GATHER, F32, (1 << 20,), (view(F32, 0), view(I32, 0)), extent=(1 << 40) - 1)
FILL = reading(COPY, operand=literal(F32, 0, offset=2**32 - 1))

AT_THE_LIMITS = [
    *map(program, (COPY, SUM, WIDE_MAX, GATHER, UPDATE, DOT, SCATTER, VAST_GATHER, FILL)),
    program(reading(COPY, offset=SIZE - 4)),
    program(Instruction(Op.IOTA, I32, (32,) * 8, ())),
    program(COPY, state=((ONE,),) * 15, results=((COPY,),) * 15),
    program(FILL, inputs=((ONE,),) * 65),
    program(FILL, inputs=((ONE,) * 65536,)),
]

BROKEN_PROGRAMS = [
    ("the body is empty", {"body": ()}),
    ("more than 1048576 instructions", {"body": (COPY,) * validation.MAX_INSTRUCTIONS}),
    ("there are no results", {"results": ()}),
    ("more than 15 state bundles", {"state": ((ONE,),) * 16}),
    ("more than 65 input bundles", {"inputs": ((ONE,),) * 66}),
    ("more than 15 result bundles", {"results": ((COPY,),) * 16}),
    ("state bundles hold 1 to", {"state": ((),)}),
    ("input bundles hold 1 to", {"inputs": ((ONE,) * 65537,)}),
    ("result bundles hold 1 to", {"results": ((),)}),
    ("more than 8 axes", {"state": ((Spec(F32, (1,) * 9),),)}),
    ("an empty axis", {"state": ((Spec(F32, (-1, -1)),),)}),
    ("more than 2^40 elements", {"state": ((Spec(I8, (2**40 + 1,)),),)}),
    ("instruction 2 (COPY): operand 0 names no earlier", {"results": ((COPY, copy_of(1, COPY.spec)),)}),
    ("operand 0 names no earlier", {"results": ((reading(copy_of(0, COPY.spec), bundle=1),),)}),
]

BROKEN_INSTRUCTIONS = [
    ("more than 8 axes", Instruction(Op.IOTA, I32, (1,) * 9, ())),
    ("an empty axis", replace(COPY, shape=(0,))),
    ("more than 2^40 elements", replace(FILL, shape=(2**40 + 1,))),
    ("does not take these types", replace(COPY, dtype=I32)),
    ("does not take these types", replace(COPY, op=Op.ADD)),
    ("does not take these types", replace(COPY, op=Op.CONVERT)),
    ("does not take these types", reading(SUM, operand=view(F32, 1))),
    ("differ in rank", reading(COPY, strides=(1, 1))),
    ("extent may be at most 0", replace(COPY, extent=1)),
    ("extent may be at most 1024", replace(DOT, extent=1025)),
    ("extent may be at most 1024", replace(SCATTER, extent=1025)),
    ("extent may be at most 512", replace(WIDE_MAX, extent=513)),
    (f"extent may be at most {2**40}", replace(GATHER, extent=2**40 + 1)),
    *(("extent is too small", replace(each, extent=0)) for each in (SUM, GATHER, UPDATE, DOT)),
    ("pitch is out of range", replace(SUM, pitch=1)),
    ("pitch is out of range", replace(GATHER, pitch=-1)),
    ("pitch is out of range", replace(GATHER, extent=1, pitch=2**40 + 1)),
    *(("axis is out of range", replace(each, axis=1)) for each in (COPY, DOT, UPDATE)),
    ("axis is out of range", replace(SCATTER, axis=-1)),
    ("rows with rows", reading(DOT, 0, strides=(1, 1))),
    ("rows with rows", reading(DOT, 1, strides=(1, 1))),
    ("rows with rows", replace(DOT, shape=(2,), operands=(view(I8, 0),) * 2)),
    *(("a run varies along its axis", reading(SCATTER, at, strides=(1, 1))) for at in (0, 1)),
    ("its start is not one number", reading(UPDATE, 2, strides=(1,))),
    ("operand 0 must be a tensor", reading(SUM, operand=literal(I32, 0))),
    ("operand 0 must be a tensor", reading(GATHER, operand=literal(F32, 0))),
    ("operand 1 must be a tensor", reading(UPDATE, 1, literal(F32, 0))),
    ("operand 1 must be a tensor", reading(DOT, 1, literal(I8, 0, 0))),
    *(("does not fit its type", reading(FILL, offset=bits)) for bits in (-1, 2**32)),
    *(("has an address", reading(FILL, **field)) for field in ({"bundle": 1}, {"index": 1}, {"strides": (1,)})),
    *(("names no earlier", reading(COPY, source=source)) for source in (OperandSource.TRACE, OperandSource.STATE)),
    *(("names no earlier", reading(COPY, **field)) for field in ({"bundle": 1}, {"index": 4}, {"index": -4})),
    ("mistakes its tensor's type", reading(COPY, index=2)),
    ("stride is out of range", reading(COPY, offset=8, strides=(-1,))),
    ("stride is out of range", reading(COPY, offset=-1)),
    ("stride is out of range", reading(replace(COPY, shape=(1,)), strides=(2**40 + 1,))),
    ("spans too many elements", replace(VAST_GATHER, extent=1 << 40)),
    ("operand 0 reads past the end", reading(COPY, offset=SIZE - 3)),
    ("operand 0 reads past the end", reading(SUM, offset=1)),
    ("operand 0 reads past the end", reading(GATHER, offset=1)),
    ("operand 1 reads past the end", reading(UPDATE, 1, offset=1)),
    ("operand 1 reads past the end", reading(DOT, 1, offset=1024)),
]


@pytest.mark.parametrize("valid", AT_THE_LIMITS)
def test_a_program_at_a_limit_is_accepted(valid):
    assert validate(valid) is None


@pytest.mark.parametrize(("reason", "fields"), BROKEN_PROGRAMS)
def test_a_broken_program_is_rejected_with_its_reason(reason, fields):
    with pytest.raises(InvalidProgramError) as error:
        validate(program(COPY, **fields))
    assert reason in str(error.value)


@pytest.mark.parametrize(("reason", "instruction"), BROKEN_INSTRUCTIONS)
def test_a_broken_instruction_is_rejected_with_its_place_and_reason(reason, instruction):
    with pytest.raises(InvalidProgramError, match=rf"^instruction 0 \({instruction.op.name}\)") as error:
        validate(program(instruction))
    assert reason in str(error.value)


@pytest.mark.parametrize("wrong", [[], [[]], *([[np.zeros(*each)]] for each in ((2, "f4"), (1, "f8"), (1, ">f4")))])
def test_arguments_must_have_the_programs_types_and_shapes(wrong):
    taking_one, right = program(FILL, state=((ONE,),), inputs=((ONE,),)), [[ONE.zeros()]]
    check_arguments(taking_one, right, right)
    with pytest.raises(InvalidProgramError, match="the state does not"):
        check_arguments(taking_one, wrong, right)
    with pytest.raises(InvalidProgramError, match="the inputs do not"):
        check_arguments(taking_one, right, wrong)


def test_cost_counts_products_elements_and_the_peak():
    costed = program(DOT, body=(DOT, SUM, SCATTER, COPY), results=((copy_of(0, DOT.spec),),))
    arguments = SIZE * (4 + 1 + 4 + 8)
    # Only the product outlives its instruction, and the scatter-add has the largest result.
    assert cost_of(costed) == Cost(4 * 1024, 2 * 1024 + (6 + 2 * 1024) + 4 + 4, arguments + 16 + 48)
