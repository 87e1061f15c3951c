import random

import numpy as np
import pytest

from assay_engine.edge_cases import cases
from assay_engine.encoding import (
    decode_bundles,
    decode_instruction,
    decode_program,
    encode_bundles,
    encode_instruction,
    encode_program,
)
from assay_engine.errors import InvalidProgramError, MalformedError
from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, signature_of
from assay_engine.validation import cost_of
from helpers.random_programs import random_program

GATHER = Instruction(
    Op.GATHER,
    DType.I8,
    (3,),
    (
        Operand(OperandSource.INPUT, DType.I8, 1, 2, 4, (5,)),
        Operand(OperandSource.LITERAL, DType.I32, 0, 0, 0xFFFFFFFE, (0,)),
    ),
    extent=6,
    pitch=7,
)
BUNDLES = [[np.array(1.0, np.float32), np.array([[1, 2], [3, 4]], np.int8).T], [np.array([-2], np.int64)]]
CODECS = {
    "instruction": (encode_instruction, decode_instruction, GATHER),
    "bundles": (encode_bundles, decode_bundles, BUNDLES),
    "program": (encode_program, decode_program, next(cases(Op.UPDATE)).program),
}


def test_an_instruction_has_the_documented_bytes():
    assert encode_instruction(GATHER) == bytes.fromhex(
        "01 01 0000000000000003"
        "11 02 00 0000000000000006 0000000000000007"
        "03 01 01 00000002 0000000000000004 0000000000000005"
        "00 02 00 00000000 00000000fffffffe 0000000000000000"
    )


def test_bundles_have_the_documented_bytes():
    assert encode_bundles(BUNDLES) == bytes.fromhex(
        "00000002 00000002 0000 0102 0000000000000002 0000000000000002 00000001 0301 0000000000000001"
        "0000803f 01030204 feffffffffffffff"
    )


@pytest.mark.parametrize("seed", range(20))
def test_programs_and_bundles_round_trip(seed):
    sample = random_program(seed)
    program, decoded = sample.program, decode_program(encode_program(sample.program))
    assert (decoded.state, decoded.inputs) == (program.state, program.inputs)
    assert (decoded.body, decoded.results) == (program.body, program.results)
    assert all(decode_instruction(encode_instruction(each)) == each for each in program.instructions)

    bundles = decode_bundles(encode_bundles(sample.inputs))
    assert signature_of(bundles) == program.inputs
    assert [x.tobytes() for b in bundles for x in b] == [x.tobytes() for b in sample.inputs for x in b]


@pytest.mark.parametrize("kind", CODECS)
def test_truncated_and_padded_bytes_are_malformed(kind):
    encode, decode, value = CODECS[kind]
    data = encode(value)
    for length in range(len(data)):
        with pytest.raises(MalformedError, match="ends too early"):
            decode(data[:length])
    with pytest.raises(MalformedError, match="past its end"):
        decode(data + b"\0")


@pytest.mark.parametrize("kind", CODECS)
def test_any_changed_byte_is_refused_or_decodes_to_exactly_what_it_says(kind):
    encode, decode, value = CODECS[kind]
    data, outcomes = encode(value), set()
    for position, byte in enumerate(data):
        for changed in {0, 1, 9, 0x80, 0xFF, byte ^ 1, byte ^ 2}:
            mutant = data[:position] + bytes([changed]) + data[position + 1 :]
            try:
                assert encode(decode(mutant)) == mutant
                outcomes.add("accepted")
            except (MalformedError, InvalidProgramError):
                outcomes.add("refused")
    assert outcomes == {"accepted", "refused"}


def test_a_mutated_program_that_decodes_also_runs():
    chance, ran = random.Random(0), 0
    for seed in range(20):
        sample = random_program(seed)
        data = encode_program(sample.program)
        for _ in range(60):
            mutant = bytearray(data)
            mutant[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
            try:
                program = decode_program(bytes(mutant))
            except (MalformedError, InvalidProgramError):
                continue
            cost = cost_of(program)
            takes_the_same = (program.state, program.inputs) == (sample.program.state, sample.program.inputs)
            if takes_the_same and max(cost.elements, cost.products) < 10**6:
                results = ReferenceBackend().run(program, sample.state, sample.inputs)
                assert signature_of(results) == program.result_signature
                ran += 1
    assert ran > 30


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("00000010", "the limit is 15"),
        ("00000000 00000000 00000000 00000010", "the limit is 15"),
        (f"00000000 00000000 00100000 0000 00ff00 {'00' * 16}", "255 operands, and the limit is 3"),
    ],
)
def test_a_count_that_no_valid_program_has_is_refused_before_what_it_counts(text, reason):
    with pytest.raises(MalformedError, match=reason):
        decode_program(bytes.fromhex(text))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("ffffffff", "the limit is 65"),
        ("00000001 00010001", "the limit is 65536"),
        ("00000001 00000001 0009", "9 axes"),
        ("00000001 00000001 0400", "4 is not a known DType"),
        ("00000001 00000001 0001 0000000000000000", "1 to 2"),
        ("00000001 00000001 0001 0000010000000001", "1 to 2"),
        ("00000001 00000001 0301 0000010000000000", "ends too early"),  # Eight terabytes, never allocated.
    ],
)
def test_absurd_headers_are_refused_with_their_reason(text, reason):
    with pytest.raises(MalformedError, match=reason):
        decode_bundles(bytes.fromhex(text))
