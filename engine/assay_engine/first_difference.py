"""Finds the first instruction at which two back ends give different bits."""

from dataclasses import dataclass

from assay_engine.backend_interface import Backend
from assay_engine.commitments import bundle_root, state_root
from assay_engine.isa import Instruction
from assay_engine.program import Program
from assay_engine.tensor import Bundles


@dataclass(frozen=True)
class Difference:
    step: int
    index: int | None
    """None if only the whole step differs. Probing a value changes what is fused, which can hide a fault."""
    instruction: Instruction | None

    def __str__(self) -> str:
        if self.instruction is None:
            return f"step {self.step} differs, but no instruction does when it is probed"
        return f"step {self.step} first differs at instruction {self.index}: {self.instruction}"


def first_difference(
    suspect: Backend, trusted: Backend, program: Program, state: Bundles, inputs: Bundles, steps: int = 1
) -> Difference | None:
    for step in range(steps):
        expected = trusted.run(program, state, inputs)
        if state_root(suspect.run(program, state, inputs)) != state_root(expected):
            index = _bisect(suspect, trusted, program, state, inputs)
            return Difference(step, index, None if index is None else program.instructions[index])
        state = expected
    return None


def _bisect(suspect: Backend, trusted: Backend, program: Program, state: Bundles, inputs: Bundles) -> int | None:
    """The instruction before which all that is still needed agrees, and after which it does not."""
    last_read = {index: position for position, freed in enumerate(program.last_reads) for index in freed}

    def agrees_before(position: int) -> bool:
        probe = program.probe([x for x in range(position) if last_read.get(x, position) >= position] or [position - 1])
        return len({bundle_root(each.run(probe, state, inputs)[0]) for each in (suspect, trusted)}) == 1

    agreed, disputed = 0, len(program.instructions)
    if agrees_before(disputed):
        return None
    while disputed - agreed > 1:
        middle = (agreed + disputed) // 2
        agreed, disputed = (middle, disputed) if agrees_before(middle) else (agreed, middle)
    return agreed
