"""What a lease asks for and what a claim asserts, as in contracts/interfaces/IReferee.sol."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, NewType

import eth_abi
from eth_utils.crypto import keccak

from assay_engine.commitments import list_root
from assay_engine.merkle import Root

Address = NewType("Address", str)

_FACT_BITS = (136, 48), (88, 48), (56, 32), (32, 24), (16, 16), (8, 8), (0, 8)


class ClaimId(NamedTuple):
    job: int
    task: int
    attempt: int

    @staticmethod
    def unpack(number: int) -> "ClaimId":
        return ClaimId(number >> 64, (number >> 32) & 0xFFFFFFFF, number & 0xFFFFFFFF)

    @property
    def packed(self) -> int:
        return self.job << 64 | self.task << 32 | self.attempt

    @property
    def is_appeal(self) -> bool:
        return self.attempt >> 16 != 0

    def on_appeal(self, number: int) -> "ClaimId":
        """The same attempt's nth appeal, or with zero the attempt itself."""
        return self._replace(attempt=self.attempt & 0xFFFF | number << 16)


class Subject(NamedTuple):
    """What a dispute is about."""

    claim: ClaimId
    attestation: int = 0
    """Zero for the claim itself, or else the number of one of its attestations."""


@dataclass(frozen=True)
class Assignment:
    recipe: bytes
    inputs: tuple[Root, ...]
    presence: int
    """Bit i is clear where input i is a default."""

    @property
    def hash(self) -> bytes:
        values = [self.recipe, keccak(b"".join(self.inputs)), self.presence]
        return keccak(eth_abi.encode(["bytes", "bytes32", "uint64"], values))[:25]


@dataclass(frozen=True)
class Result:
    checkpoints: tuple[Root, ...]
    outputs: tuple[Root, ...]

    @property
    def boundaries(self) -> tuple[Root, ...]:
        """The root of the state that each segment starts from, and then of the last one's end."""
        return (list_root([]), *self.checkpoints, list_root(self.outputs))


class Facts(NamedTuple):
    """What the market keeps of an attempt's task, and of the moment when it began."""

    work: int = 0
    exposure: int = 0
    roster: int = 0
    sequence: int = 0
    """Its place among its solver's claims in the job, from 1. A lease has none yet."""
    segments: int = 0
    outputs: int = 0
    raises: int = 0

    @staticmethod
    def unpack(word: int) -> "Facts":
        return Facts(*(word >> shift & (1 << bits) - 1 for shift, bits in _FACT_BITS))

    @property
    def packed(self) -> int:
        return sum(value << shift for value, (shift, _) in zip(self, _FACT_BITS, strict=True))


def statement_hash(assignment: Assignment, result: Result) -> bytes:
    values = [assignment.hash, result.checkpoints, result.outputs]
    return keccak(eth_abi.encode(["bytes25", "bytes32[]", "bytes32[]"], values))[:25]


@lru_cache(maxsize=1 << 16)
def seed_of(published: bytes, claim: ClaimId) -> bytes:
    return keccak(published + claim.packed.to_bytes(32))


def seal_digest(owner: Address, subject: Subject, salt: bytes) -> bytes:
    values = [owner, subject.claim.packed, subject.attestation, salt]
    return keccak(eth_abi.encode(["address", "uint256", "uint8", "bytes32"], values))


def witness_seed(audit_seed: bytes, verifier: Address, segment: int) -> bytes:
    return keccak(eth_abi.encode(["bytes32", "address", "uint256"], [audit_seed, verifier, segment]))


def witness_index(seed: bytes, body_size: int) -> int:
    """The body instruction, in a segment's witness step, whose result an attester must commit to."""
    return int.from_bytes(seed, "big") % body_size
