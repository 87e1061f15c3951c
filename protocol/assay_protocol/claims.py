"""What a lease asks for and what a claim asserts, as in contracts/interfaces/IReferee.sol."""

from dataclasses import dataclass
from typing import NamedTuple, NewType

import eth_abi
from eth_utils.crypto import keccak

from assay_engine.commitments import list_root
from assay_engine.merkle import Root

Address = NewType("Address", str)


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
        return keccak(eth_abi.encode(["bytes", "bytes32", "uint64"], values))[:27]


@dataclass(frozen=True)
class Result:
    checkpoints: tuple[Root, ...]
    outputs: tuple[Root, ...]

    @property
    def boundaries(self) -> tuple[Root, ...]:
        """The root of the state that each segment starts from, and then of the last one's end."""
        return (list_root([]), *self.checkpoints, list_root(self.outputs))


def seal_digest(owner: Address, subject: Subject, salt: bytes) -> bytes:
    values = [owner, subject.claim.packed, subject.attestation, salt]
    return keccak(eth_abi.encode(["address", "uint256", "uint8", "bytes32"], values))


def witness_seed(audit_seed: bytes, verifier: Address, segment: int) -> bytes:
    return keccak(eth_abi.encode(["bytes32", "address", "uint256"], [audit_seed, verifier, segment]))


def witness_index(seed: bytes, body_size: int) -> int:
    """The body instruction, in a segment's witness step, whose result an attester must commit to."""
    return int.from_bytes(seed, "big") % body_size
