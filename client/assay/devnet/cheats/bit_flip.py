"""A machine that is wrong about one instruction of one step, and consistent about all that follows from it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from assay_engine.isa import Instruction
from assay_engine.reference import Traced, evaluate, interpret, results_of
from assay_engine.tensor import Array, Bundles
from assay_protocol.computation import Computation, Machine


@dataclass(frozen=True)
class Lie:
    step: int
    instruction: int
    alter: Callable[[Array], Array]


def flip_bit(array: Array, element: int, bit: int) -> Array:
    altered = array.copy()
    altered.reshape(-1).view("u1")[element * array.itemsize + bit // 8] ^= 1 << bit % 8
    return altered


class Liar:
    def __init__(self, honest: Machine, lie_in: Callable[[Computation], Lie | None]) -> None:
        self._honest, self._lie_in = honest, lie_in

    def prepare(self, computation: Computation) -> None:
        self._honest.prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        lie = self._lie_in(computation)
        if lie is None or lie.step not in steps:
            return self._honest.advance(computation, state, steps, spend)
        state = self._honest.advance(computation, state, range(steps.start, lie.step))
        state = results_of(computation.program_at(lie.step), self.trace(computation, state, lie.step))
        return self._honest.advance(computation, state, range(lie.step + 1, steps.stop))

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        lie = self._lie_in(computation)

        def evaluate_at(index: int, instruction: Instruction, tensors: Sequence[Array]) -> Array:
            result = evaluate(instruction, tensors)
            return lie.alter(result) if lie and (lie.step, lie.instruction) == (step, index) else result

        return interpret(computation.program_at(step), state, computation.inputs, evaluate_at)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        lie = self._lie_in(computation)
        if lie is None or lie.step != step or max(indices) <= lie.instruction:
            values = zip(indices, self._honest.probe(computation, state, step, indices), strict=True)
            return [
                lie.alter(each) if lie and (lie.step, lie.instruction) == (step, at) else each for at, each in values
            ]
        found = {each.index: each.result for each in self.trace(computation, state, step) if each.index in indices}
        return [found[index] for index in indices]
