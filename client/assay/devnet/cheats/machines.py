"""Machines that compute false results.

Only `Liar` has a false trace behind its result. The others run out of legal moves in a dispute.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from assay_engine.isa import Instruction
from assay_engine.reference import Traced, evaluate, interpret, results_of
from assay_engine.tensor import Array, Bundles
from assay_protocol.computation import Computation, Machine


class _Wrapper:
    def __init__(self, honest: Machine) -> None:
        self._honest = honest

    def prepare(self, computation: Computation) -> None:
        self._honest.prepare(computation)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        return self._honest.trace(computation, state, step)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        return self._honest.probe(computation, state, step, indices)


class Skipper(_Wrapper):
    """Leaves the state as it is for some steps. They must be of a stage that keeps the state's shape."""

    def __init__(self, honest: Machine, skipped_in: Callable[[Computation], range]) -> None:
        super().__init__(honest)
        self._skipped_in = skipped_in

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        skipped = self._skipped_in(computation)
        if not skipped:
            return self._honest.advance(computation, state, steps, spend)
        state = self._honest.advance(computation, state, range(steps.start, min(steps.stop, skipped.start)), spend)
        return self._honest.advance(computation, state, range(max(steps.start, skipped.stop), steps.stop), spend)


class Poisoner(_Wrapper):
    """Does the work, and then multiplies its first output's floats by `factor`. That scales a packed update too."""

    def __init__(
        self, honest: Machine, factor: float, is_target: Callable[[Computation], bool] = lambda _: True
    ) -> None:
        super().__init__(honest)
        self._factor, self._is_target = np.float32(factor), is_target

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        state = self._honest.advance(computation, state, steps, spend)
        if computation.steps - 1 not in steps or not self._is_target(computation):
            return state
        return [[np.asarray(x * self._factor) if x.dtype == np.float32 else x for x in state[0]], *state[1:]]


def later_half(computation: Computation) -> range:
    """Returns the later half of a lane's training steps, which lie between its opening and closing steps."""
    return range(computation.steps // 2, computation.steps - 1)


@dataclass(frozen=True)
class Lie:
    step: int
    instruction: int
    alter: Callable[[Array], Array]


def flip_bit(array: Array, element: int, bit: int) -> Array:
    altered = array.copy()
    altered.reshape(-1).view("u1")[element * array.itemsize + bit // 8] ^= 1 << bit % 8
    return altered


class Liar(_Wrapper):
    """Alters one instruction's result in one step, and computes all that follows from it correctly."""

    def __init__(self, honest: Machine, lie_in: Callable[[Computation], Lie | None]) -> None:
        super().__init__(honest)
        self._lie_in = lie_in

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
