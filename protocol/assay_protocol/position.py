"""The state of a dispute, as contracts/referee/Referee.sol encodes it."""

from dataclasses import dataclass
from enum import IntEnum

import eth_abi

from assay_engine.merkle import Root

FAN_OUT = 16

_POSITION_ABI = (
    "(uint8,uint256,uint256,bytes32,bytes32[],bytes,(bytes32,bytes32,bytes32),bytes32,(bytes32,uint64)[],"
    "(bool,bytes32,bytes32),uint256,bytes32,uint256[],uint256,bytes,uint256)"
)


class Phase(IntEnum):
    STEPS = 0
    STEP = 1
    LIST = 2
    INSTRUCTIONS = 3
    TENSOR = 4
    CHUNKS = 5
    CHUNK = 6
    ELEMENT = 7


@dataclass(frozen=True)
class Position:
    """The fields that a player needs."""

    phase: Phase
    start: int
    count: int
    children: tuple[Root, ...]
    chunk: bytes
    witness_seed: bytes | None
    """Set if the step in dispute starts here, and its opening must show an attester's witness."""
    index: int
    instruction: bytes

    @staticmethod
    def decode(data: bytes) -> "Position":
        fields = eth_abi.decode([_POSITION_ABI], data)[0]
        phase, start, count, _, children, chunk, _, _, _, witness, witness_step, _, _, index, instruction, _ = fields
        seed = witness[1] if witness[0] and start == witness_step else None
        return Position(Phase(phase), start, count, children, chunk, seed, index, instruction)


def span_of(count: int) -> int:
    """How many of `count` things each child covers."""
    span = 1
    while span * FAN_OUT < count:
        span *= FAN_OUT
    return span
