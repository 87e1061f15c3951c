"""Copies part of a finished program into a new one. Each copy does its original's arithmetic, so no bit changes."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from assay_engine.compiler.graph import Graph, Value
from assay_engine.isa import Instruction, Operand, OperandSource
from assay_engine.program import Program, with_operands
from assay_engine.tensor import coalesce


class TensorRef(NamedTuple):
    """Where a program has a tensor: in its trace, its state or its inputs."""

    source: OperandSource
    bundle: int
    number: int

    @staticmethod
    def of(operand: Operand) -> "TensorRef":
        return TensorRef(operand.source, operand.bundle, operand.index)

    @staticmethod
    def behind(result: Instruction) -> "TensorRef":
        """The tensor that a result shows, whole and in its own layout."""
        return TensorRef.of(result.operands[0])


def behind(program: Program, results: Iterable[Instruction], known: Collection[TensorRef] = ()) -> set[TensorRef]:
    """Every tensor that it takes to compute these results. It goes no further back than those that are `known`."""
    found: set[TensorRef] = set()
    waiting = [operand for each in results for operand in each.operands]
    while waiting:
        operand = waiting.pop()
        if operand.source is not OperandSource.LITERAL and (place := TensorRef.of(operand)) not in found:
            found.add(place)
            if operand.source is OperandSource.TRACE and place not in known:
                waiting += program.body[operand.index].operands
    return found


def splice(
    program: Program, results: Sequence[Instruction], graph: Graph, given: Mapping[TensorRef, Value]
) -> list[Value]:
    """Some results of `program`, computed in `graph`. `given` must have each argument that they need."""
    needed = behind(program, results, given)
    moved = {place: _dense(given[place]).view for place in needed if place in given}

    def redirected(operand: Operand) -> Operand:
        if operand.source is OperandSource.LITERAL:
            return operand
        new = moved[TensorRef.of(operand)]
        return Operand(new.source, operand.dtype, new.bundle, new.index, new.offset + operand.offset, operand.strides)

    for place in sorted(needed.difference(given)):
        assert place.source is OperandSource.TRACE, f"{place} was not given"
        old = program.body[place.number]
        moved[place] = graph.record(with_operands(old, list(map(redirected, old.operands)))).view
    return [Value(graph, each.shape, redirected(each.operands[0])) for each in results]


def _dense(value: Value) -> Value:
    is_dense = not value.is_literal and [stride for _, stride in coalesce(value.shape, value.view.strides)] in ([], [1])
    return value if is_dense else value.copy()
