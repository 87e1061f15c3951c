"""Machines that give a false result with no false trace behind it. In a dispute they run out of legal moves."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from assay_engine.reference import Traced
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
    """Of a lane's training steps, which come between its opening and its closing one."""
    return range(computation.steps // 2, computation.steps - 1)
