"""Decides whether to divide a program among the ranks, and estimates the memory that they need."""

from collections.abc import Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

from assay_engine.program import Program
from assay_engine.sharded.dataflow import Dataflow
from assay_engine.sharded.partition import cut
from assay_engine.sharded.parts import Part, Piece
from assay_engine.sharded.placement import place
from assay_engine.validation import MAX_BUNDLE_TENSORS, MAX_INSTRUCTIONS, cost_of, signature_bytes

# The memory of Python, torch, a compiler and its code.
RANK_BYTES = 1 << 29

# Each is compiled on its own. In each rank, a training step has about four, and a merge one for each update.
_MAX_PIECES = 256
# Seconds at the least speed that the market's deadlines allow for.
_PRODUCT_S, _ELEMENT_S, _INSTRUCTION_S = 1e-10, 1.6e-9, 1e-6
# What a cut adds to a step, on a busy machine.
_PIECE_S, _MESSAGE_S, _BYTE_S = 2e-4, 7e-4, 1.5e-9

# A plan's recipes share their programs.
_needs: WeakKeyDictionary[Program, dict[int, list[tuple[int, int]]]] = WeakKeyDictionary()


def divide(program: Program, ranks: int) -> list[Part]:
    """The first rank runs the whole of a program whose pieces would be too many or too wide."""
    flow = Dataflow(program)
    parts = cut(flow, place(flow, ranks), ranks)
    return parts if all(map(_can_run, parts)) else _whole(program, ranks)


def divide_in_time(program: Program, ranks: int) -> list[Part]:
    """As `divide`, but not if that would slow a step by much. A stranger could write a program to make solvers late."""
    parts = divide(program, ranks)
    pieces = [piece for part in parts for piece in part.pieces]
    messages = sum(len(piece.sends) for piece in pieces)
    added_s = _PIECE_S * len(pieces) + _MESSAGE_S * messages + _BYTE_S * sum(map(sent_bytes, parts))
    return parts if added_s <= step_seconds(program) / 2 else _whole(program, ranks)


def handover_seconds(programs: Sequence[Program], ranks: int) -> float:
    """At most, for one run: every rank may be sent every input, however little of it the program reads."""
    sizes = (ranks * signature_bytes(x.inputs) + signature_bytes(x.state + x.result_signature) for x in programs)
    return _BYTE_S * max(sizes)


def _can_run(part: Part) -> bool:
    bundles = (each for piece in part.pieces for each in (*piece.program.inputs, piece.writes))
    is_short = all(len(piece.program.instructions) <= MAX_INSTRUCTIONS for piece in part.pieces)
    return len(part.pieces) <= _MAX_PIECES and is_short and all(len(each) <= MAX_BUNDLE_TENSORS for each in bundles)


def _whole(program: Program, ranks: int) -> list[Part]:
    given = sum(map(len, (*program.state, *program.inputs)))
    arguments, results = list(range(given)), list(range(given, given + sum(map(len, program.results))))
    return [Part([Piece(program, arguments, results)], arguments, results, is_whole=True), *[Part()] * (ranks - 1)]


def step_seconds(program: Program) -> float:
    """Estimates the time of one step on a slow machine."""
    cost = cost_of(program)
    return _PRODUCT_S * cost.products + _ELEMENT_S * cost.elements + _INSTRUCTION_S * len(program.instructions)


def sent_bytes(part: Part) -> int:
    """The bytes that a rank sends in each step."""
    specs = part.specs
    return sum(specs[tensor].size_bytes for piece in part.pieces for tensor, _ in piece.sends)


def ranks_bytes(programs: Sequence[Program], ranks: int) -> int:
    """The most memory that all of a node's ranks hold as they run these programs in turn."""
    needs = zip(*(_needs_of(program, ranks) for program in programs), strict=True)
    # A back end keeps the room for its largest temporaries from one piece to the next.
    return sum(RANK_BYTES + max(held for held, _ in each) + max(room for _, room in each) for each in needs)


def _needs_of(program: Program, ranks: int) -> list[tuple[int, int]]:
    """Each rank's most bytes between pieces, and within one."""
    known = _needs.setdefault(program, {})
    if ranks not in known:
        parts = divide_in_time(program, ranks)
        known[ranks] = [(_held_bytes(part), max(map(_temporary_bytes, part.pieces), default=0)) for part in parts]
    return known[ranks]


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
