"""Computes once, on the builder's machine, whatever a program would derive from its constants at every step."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby

from assay_engine.backend_interface import Backend
from assay_engine.isa import Instruction, Operand, OperandSource
from assay_engine.program import Program, copy_of, renumbered, with_operands
from assay_engine.tensor import Bundle, Spec

_PARTS, _LEAST_PART_BYTES = 8, 1 << 26


@dataclass(frozen=True)
class Folding:
    """A program split in two. Frozen weights, for one, reach solvers already quantised."""

    program: Program
    """Gives the original's results, with the folded bundle in place of the constants."""
    derivation: Program | None
    """From the constants alone to the tensors that are new in the folded bundle, if there are any."""
    kept: tuple[int, ...]
    """The constants that start the folded bundle as they are."""

    def bundle(self, constants: Bundle, backend: Backend) -> Bundle:
        folded = [constants[index] for index in self.kept]
        for part in _in_parts(self.derivation) if self.derivation else ():
            backend.prepare(part)
            folded += backend.run(part, [], [constants])[0]
        return folded

    def share(self, program: Program, bundle: int) -> tuple[Program, list[int]]:
        """Makes another program of the same constants read the folded bundle too, as its input `bundle`.

        Also returns the constants that it still needs and that were not kept. It expects those at the bundle's end.
        """
        derived = self._derived_in(program, bundle)
        unfolded = len(program.inputs[bundle])
        # For now the derived tensors follow all of the constants, so that pruning shows which of those are needed.
        places = {(OperandSource.TRACE, index): unfolded + place for index, place in derived.items()}
        specs = (*program.inputs[bundle], *self.program.inputs[bundle][len(self.kept) :])
        program, _ = _redirected(program, bundle, specs, places)
        read = {x.index for each in program.instructions for x in each.operands if _is_input(x, bundle)}
        added = sorted(read.intersection(range(unfolded)).difference(self.kept))
        order = [*self.kept, *range(unfolded, len(specs)), *added]
        places = {(OperandSource.INPUT, index): place for place, index in enumerate(order)}
        return _redirected(program, bundle, tuple(specs[index] for index in order), places)[0], added

    def _derived_in(self, program: Program, bundle: int) -> dict[int, int]:
        """The body instructions that compute a result of the derivation in the same way, and which result."""
        if not self.derivation:
            return {}
        known = {instruction: index for index, instruction in enumerate(self.derivation.body)}
        twins: dict[int, int] = {}
        for index, each in enumerate(program.body):
            others = (x for x in each.operands if x.source in (OperandSource.STATE, OperandSource.INPUT))
            if all(_is_input(x, bundle) for x in others) and all(read in twins for read in each.trace_reads):
                twin = known.get(_rebased(renumbered(each, twins)))
                if twin is not None:
                    twins[index] = twin
        places = {copy.operands[0].index: place for place, copy in enumerate(self.derivation.results[0])}
        return {index: places[twin] for index, twin in twins.items() if twin in places}


def _in_parts(derivation: Program) -> Iterator[Program]:
    """Results come last in a program, so one run would hold everything twice."""
    (results,) = derivation.results
    ends = list(accumulate(each.spec.size_bytes for each in results))
    part_bytes = max(ends[-1] // _PARTS + 1, _LEAST_PART_BYTES)
    for _, part in groupby(range(len(results)), key=lambda index: ends[index] // part_bytes):
        yield replace(derivation, results=(tuple(results[index] for index in part),)).pruned()[0]


def fold_constants(program: Program, bundle: int) -> tuple[Folding, dict[int, int]]:
    """Folds what depends on input `bundle` alone, unless it is larger than the constants that it comes from.

    Also returns where each remaining body instruction went.
    """
    largest: dict[int, int] = {}

    def origin_count(operand: Operand) -> int:
        """The elements of the largest constant behind an operand, or zero if it depends on anything else."""
        if operand.source is OperandSource.TRACE:
            return largest.get(operand.index, 0)
        return program.spec_behind(operand).count if _is_input(operand, bundle) else 0

    for index, instruction in enumerate(program.body):
        counts = [origin_count(each) for each in instruction.operands if each.source is not OperandSource.LITERAL]
        if all(counts) and instruction.count <= max(counts, default=0):
            largest[index] = max(counts)

    reads = [
        operand for index, each in enumerate(program.instructions) if index not in largest for operand in each.operands
    ]
    # A bundle may not be empty.
    kept = tuple(sorted({operand.index for operand in reads if _is_input(operand, bundle)})) or (
        _smallest(program.inputs[bundle]),
    )
    derived = sorted({each.index for each in reads if each.source is OperandSource.TRACE and each.index in largest})
    if len(largest) == len(program.body):
        kept, derived = tuple(range(len(program.inputs[bundle]))), []
    places = {(OperandSource.INPUT, index): place for place, index in enumerate(kept)}
    places |= {(OperandSource.TRACE, index): place for place, index in enumerate(derived, start=len(kept))}
    specs = (*(program.inputs[bundle][index] for index in kept), *(program.body[index].spec for index in derived))
    folded, moved = _redirected(program, bundle, specs, places)
    return Folding(folded, _derivation(program, bundle, derived) if derived else None, kept), moved


def _is_input(operand: Operand, bundle: int) -> bool:
    return operand.source is OperandSource.INPUT and operand.bundle == bundle


def _redirected(
    program: Program, bundle: int, specs: tuple[Spec, ...], places: Mapping[tuple[OperandSource, int], int]
) -> tuple[Program, dict[int, int]]:
    """Gives input `bundle` new specs, and reads these of its old tensors and of the trace from their places in it."""

    def redirect(operand: Operand) -> Operand:
        if not _is_input(operand, bundle) and operand.source is not OperandSource.TRACE:
            return operand
        place = places.get((operand.source, operand.index))
        return operand if place is None else replace(operand, source=OperandSource.INPUT, bundle=bundle, index=place)

    def rewritten(instructions: Sequence[Instruction]) -> tuple[Instruction, ...]:
        return tuple([with_operands(each, [redirect(x) for x in each.operands]) for each in instructions])

    inputs = (*program.inputs[:bundle], specs, *program.inputs[bundle + 1 :])
    return Program(program.state, inputs, rewritten(program.body), tuple(map(rewritten, program.results))).pruned()


def _smallest(specs: Sequence[Spec]) -> int:
    return min(range(len(specs)), key=lambda index: specs[index].size_bytes)


def _derivation(program: Program, bundle: int, indices: Sequence[int]) -> Program:
    copies = tuple(copy_of(index, program.body[index].spec) for index in indices)
    needed, _ = replace(program, results=(copies,)).pruned()
    return Program((), (program.inputs[bundle],), tuple(map(_rebased, needed.body)), needed.results)


def _rebased(instruction: Instruction) -> Instruction:
    return with_operands(instruction, [replace(each, bundle=0) for each in instruction.operands])
