"""Whether a program is cut among the ranks, and what that takes of their memory."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

from assay_engine.errors import InvalidProgramError
from assay_engine.program import Program
from assay_engine.sharded.cutting import cut
from assay_engine.sharded.dataflow import Dataflow
from assay_engine.sharded.parts import Part, Piece
from assay_engine.sharded.placement import place
from assay_engine.validation import cost_of, signature_bytes, validate

# Python, torch, a compiler and its code.
RANK_BYTES = 1 << 29

# Each is compiled on its own. In each rank, a training step has about four, and a merge one for each update.
_MAX_PIECES = 256
# Seconds at the least speed that the market's deadlines allow for.
_PRODUCT_S, _ELEMENT_S, _INSTRUCTION_S = 1e-10, 1.6e-9, 1e-6
# What a cut adds to a step.
_PIECE_S, _MESSAGE_S, _BYTE_S = 1e-4, 1e-4, 1e-9


def divide(program: Program, ranks: int) -> list[Part]:
    """A stranger's program could be written to cut badly, and make its solver late. The first rank runs that whole."""
    parts = divide_regardless(program, ranks)
    return parts if _is_affordable(program, parts) else [_whole(program), *[Part()] * (ranks - 1)]


def divide_regardless(program: Program, ranks: int) -> list[Part]:
    flow = Dataflow(program)
    return cut(flow, place(flow, ranks), ranks)


def _whole(program: Program) -> Part:
    given = sum(map(len, (*program.state, *program.inputs)))
    arguments, results = list(range(given)), list(range(given, given + sum(map(len, program.results))))
    return Part([Piece(program, arguments, results)], arguments, results, is_whole=True)


def _is_affordable(program: Program, parts: Sequence[Part]) -> bool:
    if any(len(part.pieces) > _MAX_PIECES for part in parts):
        return False
    pieces = [piece for part in parts for piece in part.pieces]
    try:
        for piece in pieces:
            validate(piece.program)
    except InvalidProgramError:
        # It has more tensors than a bundle holds.
        return False
    messages = sum(len(piece.sends) for piece in pieces)
    added_s = _PIECE_S * len(pieces) + _MESSAGE_S * messages + _BYTE_S * sum(map(sent_bytes, parts))
    return added_s <= step_seconds(program) / 2


def step_seconds(program: Program) -> float:
    """On a slow machine."""
    cost = cost_of(program)
    return _PRODUCT_S * cost.products + _ELEMENT_S * cost.elements + _INSTRUCTION_S * len(program.instructions)


def sent_bytes(part: Part) -> int:
    """In each step."""
    specs = part.specs
    return sum(specs[tensor].size_bytes for piece in part.pieces for tensor, _ in piece.sends)


def ranks_bytes(programs: Sequence[Program], ranks: int) -> int:
    """The most memory that all the ranks' processes hold as they run these programs in turn."""
    total = 0
    for parts in zip(*(divide(program, ranks) for program in programs), strict=True):
        # A back end keeps the room for its largest temporaries from one piece to the next.
        pieces = chain.from_iterable(part.pieces for part in parts)
        total += RANK_BYTES + max(map(_held_bytes, parts)) + max(map(_temporary_bytes, pieces), default=0)
    return total


def _held_bytes(part: Part) -> int:
    """What is sent may be held until the end of the step."""
    sizes = {tensor: spec.size_bytes for tensor, spec in part.specs.items()}
    live = peak = sum(sizes[each] for each in part.arguments)
    for piece in part.pieces:
        live += sum(sizes[each] for each, _ in piece.receives) + sum(sizes[each] for each in piece.writes)
        peak = max(peak, live)
        live -= sum(sizes[each] for each in piece.frees)
    # A back end that takes many steps at once holds a state between the first and the last.
    return peak + (sum(sizes[each] for each in part.results) if part.is_whole else sent_bytes(part))


def _temporary_bytes(piece: Piece) -> int:
    program = piece.program
    body = replace(program, results=())
    return cost_of(body).peak_bytes - signature_bytes(program.state) - signature_bytes(program.inputs)
