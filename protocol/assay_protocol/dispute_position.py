"""The state of a dispute, as contracts/referee/Referee.sol encodes it."""

from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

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


class Witness(NamedTuple):
    """The opening of this step must show an attester's witness."""

    step: int
    seed: bytes


@dataclass(frozen=True)
class DisputePosition:
    """The fields that a player needs."""

    phase: Phase
    start: int
    count: int
    children: tuple[Root, ...]
    chunk: bytes
    result: Root
    """The state that the steps in dispute are claimed to end in."""
    witness: Witness | None
    index: int
    instruction: bytes

    @staticmethod
    def decode(data: bytes) -> "DisputePosition":
        fields = eth_abi.decode([_POSITION_ABI], data)[0]
        phase, start, count, _, children, chunk, _, result, _, (exists, seed, _), step, _, _, index, code, _ = fields
        witness = Witness(step, seed) if exists and start <= step < start + count else None
        return DisputePosition(Phase(phase), start, count, children, chunk, result, witness, index, code)


def span_of(count: int) -> int:
    """How many of `count` things each child covers."""
    span = 1
    while span * FAN_OUT < count:
        span *= FAN_OUT
    return span
