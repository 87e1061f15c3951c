"""Describes a dispute's bisection in words, from a range of steps to the one number that the contract recomputes."""

from contextlib import suppress
from dataclasses import dataclass

import eth_abi
import numpy as np

from assay_engine.encoding import decode_instruction
from assay_engine.errors import MalformedError
from assay_engine.isa import Instruction
from assay_protocol.contract_records import Dispute
from assay_protocol.dispute_position import DisputePosition, Phase


@dataclass(frozen=True)
class Recomputed:
    claimed: str
    computed: str


def path_of(dispute: Dispute) -> list[str]:
    """Only for Assay's own referee. Every second position follows a challenger's pick."""
    return list(map(subject_of, dispute.positions[::2]))


def subject_of(encoded: bytes) -> str:
    position = DisputePosition.decode(encoded)
    start, count = position.start, position.count
    match position.phase:
        case Phase.STEPS:
            return f"steps {start} to {start + count - 1}"
        case Phase.STEP:
            return f"step {start}"
        case Phase.LIST | Phase.INSTRUCTIONS:
            return f"instructions {start:,} to {start + count - 1:,}"
        case Phase.TENSOR:
            return f"instruction {position.index:,}"
        case Phase.CHUNKS:
            return f"chunks {start:,} to {start + count - 1:,} of its result"
        case Phase.CHUNK:
            return f"chunk {start:,} of its result"
    # A builder can post a program that no node would run, and dispute it with itself.
    with suppress(MalformedError):
        instruction = decode_instruction(position.instruction)
        shape = " x ".join(map(str, instruction.shape)) or "1"
        return f"element {start:,} of {shape}, one {instruction.dtype.name.lower()} {instruction.op.name.lower()}"
    return f"element {start:,}"


def recomputed(dispute: Dispute) -> Recomputed | None:
    """None unless the referee gave a verdict."""
    if not dispute.finding:
        return None
    both = eth_abi.decode(["uint256"] * 2, dispute.finding)
    with suppress(MalformedError, OverflowError):
        instruction = decode_instruction(DisputePosition.decode(dispute.positions[-1]).instruction)
        return Recomputed(*(_number(bits, instruction) for bits in both))
    return Recomputed(*map(hex, both))


def _number(bits: int, instruction: Instruction) -> str:
    size = instruction.dtype.size_bytes
    return f"{np.frombuffer(bits.to_bytes(size, 'little'), instruction.dtype.numpy)[0]!s} (0x{bits:0{2 * size}x})"
