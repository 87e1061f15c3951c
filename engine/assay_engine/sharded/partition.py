"""Cuts a program into pieces for the ranks. Each instruction keeps its operands' values, so no result changes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from assay_engine.isa import Instruction, Op, Operand, OperandSource
from assay_engine.program import Program, with_operands
from assay_engine.sharded.dataflow import Dataflow
from assay_engine.sharded.parts import Part, Piece
from assay_engine.tensor import DType, row_major

# No body may be empty.
_FILLER = Instruction(Op.IOTA, DType.I32, (1,), ())


@dataclass(eq=False)
class _Run:
    """A piece while it is being gathered. Its dictionaries are ordered sets."""

    members: list[int] = field(default_factory=list)
    reads: dict[int, None] = field(default_factory=dict)
    exported: dict[int, None] = field(default_factory=dict)
    """The tensors that other pieces read from it."""
    receives: list[tuple[int, int]] = field(default_factory=list)
    sends: list[tuple[int, int]] = field(default_factory=list)


def cut(flow: Dataflow, homes: Sequence[int], ranks: int) -> list[Part]:
    """`homes` has each tensor's rank. Any will do, if each result's is that of the state which it replaces."""
    assert all(homes[result] == homes[old] for result, old in flow.replaces.items())
    return [_part(flow, runs, homes, rank) for rank, runs in enumerate(_runs(flow, homes, ranks))]


def _runs(flow: Dataflow, homes: Sequence[int], ranks: int) -> list[list[_Run]]:
    """A run ends when another rank first wants a value of it. So it waits only for runs that ended before it did."""
    runs = [[_Run()] for _ in range(ranks)]
    makers: dict[int, _Run] = {}
    delivered: set[tuple[int, int]] = set()
    for tensor in _order(flow):
        rank = homes[tensor]
        run = runs[rank][-1]
        for read in flow.reads[tensor]:
            maker, owner = makers.get(read), homes[read]
            if maker is run:
                continue
            run.reads[read] = None
            if maker:
                maker.exported[read] = None
            if owner == rank or read in flow.inputs or (read, rank) in delivered:
                continue
            if maker is None:
                # State is sent as a copy, as it could be overwritten on its way.
                maker = runs[owner][-1]
                maker.reads[read] = maker.exported[read] = None
            maker.sends.append((read, rank))
            run.receives.append((read, owner))
            delivered.add((read, rank))
            if maker is runs[owner][-1]:
                runs[owner].append(_Run())
        run.members.append(tensor)
        makers[tensor] = run
    return [[run for run in each if run.members or run.exported] for each in runs]


def _order(flow: Dataflow) -> list[int]:
    """A result follows its last operand at once, so that one piece makes both and can write it over the old state."""

    def turn(tensor: int) -> tuple[int, int]:
        made = [read for read in flow.reads[tensor] if read in flow.body]
        return max(made) if made and tensor in flow.results else tensor, tensor

    return sorted(flow.computed, key=turn)


def _part(flow: Dataflow, runs: list[_Run], homes: Sequence[int], rank: int) -> Part:
    last_use = {tensor: run for run in runs for tensor in (*run.exported, *run.reads)}
    own = {tensor for tensor in last_use if tensor in flow.inputs or (tensor in flow.state and homes[tensor] == rank)}
    results = [tensor for tensor in flow.results if homes[tensor] == rank]
    pieces = []
    for run in runs:
        frees = [each for each in run.exported | run.reads if last_use[each] is run and each not in flow.inputs]
        pieces.append(_piece(flow, run, frees))
    renewed = [(flow.replaces[result], result) for result in results if flow.replaces.get(result) in own]
    return Part(pieces, sorted(own), results, renewed)


def _piece(flow: Dataflow, run: _Run, frees: list[int]) -> Piece:
    body, results = ([each for each in run.members if each in kind] for kind in (flow.body, flow.results))
    # A back end writes a result over the state's tensor of the same number, so these pairs come first.
    dying = set(frees)
    overwritten = {each: flow.replaces[each] for each in results if flow.replaces.get(each) in dying}
    state, spent = list(overwritten.values()), set(overwritten.values())
    inputs = [each for each in run.reads if each not in spent]
    writes = [*overwritten, *(each for each in results if each not in overwritten), *run.exported]
    kinds = (OperandSource.STATE, state), (OperandSource.INPUT, inputs), (OperandSource.TRACE, body)
    places = {tensor: (source, index) for source, tensors in kinds for index, tensor in enumerate(tensors)}

    def view(tensor: int, offset: int, strides: tuple[int, ...]) -> Operand:
        source, index = places[tensor]
        return Operand(source, flow.specs[tensor].dtype, 0, index, offset, strides)

    def moved(tensor: int) -> Instruction:
        old = flow.instruction(tensor)
        return with_operands(
            old,
            [
                x if x.source is OperandSource.LITERAL else view(flow.number(x), x.offset, x.strides)
                for x in old.operands
            ],
        )

    def copy(tensor: int) -> Instruction:
        spec = flow.specs[tensor]
        return Instruction(Op.COPY, spec.dtype, spec.shape, (view(tensor, 0, row_major(spec.shape)),))

    signatures = [(tuple(flow.specs[each] for each in bundle),) if bundle else () for bundle in (state, inputs)]
    written = tuple(moved(each) if each in flow.results else copy(each) for each in writes)
    program = Program(signatures[0], signatures[1], tuple(map(moved, body)) or (_FILLER,), (written,))
    return Piece(program, [*state, *inputs], writes, run.receives, run.sends, frees)
