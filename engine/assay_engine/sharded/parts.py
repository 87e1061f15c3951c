"""The part of a program that one rank runs in a step. Tensors are numbered as in `Dataflow`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from assay_engine.encoding import decode_program, encode_program
from assay_engine.program import Program
from assay_engine.tensor import Spec


@dataclass(frozen=True)
class Piece:
    """Instructions that run with no wait among them, as a program of their own."""

    program: Program
    reads: list[int]
    """Its state, which it may overwrite, and then its inputs."""
    writes: list[int]
    receives: Sequence[tuple[int, int]] = ()
    """Each tensor that must arrive first, and from which rank."""
    sends: Sequence[tuple[int, int]] = ()
    frees: Sequence[int] = ()

    @property
    def specs(self) -> dict[int, Spec]:
        signature = (*self.program.state, *self.program.inputs, *self.program.result_signature)
        return dict(zip((*self.reads, *self.writes), (spec for bundle in signature for spec in bundle), strict=True))


@dataclass(frozen=True)
class Part:
    pieces: Sequence[Piece] = ()
    arguments: Sequence[int] = ()
    """The state and inputs that it is given at the start of a run."""
    results: Sequence[int] = ()
    renewed: Sequence[tuple[int, int]] = ()
    """Each tensor of its state, and the result that takes its place in the next step."""
    is_whole: bool = False
    """Whether its one piece is the program itself."""

    @property
    def specs(self) -> dict[int, Spec]:
        return {tensor: spec for piece in self.pieces for tensor, spec in piece.specs.items()}

    def encode(self) -> list[bytes]:
        tables = vars(self) | {"pieces": [vars(piece) | {"program": None} for piece in self.pieces]}
        return [json.dumps(tables).encode(), *(encode_program(piece.program) for piece in self.pieces)]

    @staticmethod
    def decode(encoded: Sequence[bytes]) -> "Part":
        tables, programs = json.loads(encoded[0]), map(decode_program, encoded[1:])
        pieces = [Piece(**each | {"program": code}) for each, code in zip(tables["pieces"], programs, strict=True)]
        return Part(**tables | {"pieces": pieces})
