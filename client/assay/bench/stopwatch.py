"""A machine that times each program that it runs."""

import time
from collections import defaultdict

from assay_engine.backends import Backend
from assay_engine.program import Program
from assay_engine.tensor import Bundles
from assay_protocol.computation import Computation, ExactMachine


class Stopwatch(ExactMachine):
    """It counts processor time, which other work disturbs less than the clock's."""

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.seconds: dict[Program, float] = defaultdict(float)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        first = steps.start
        for program, count in computation.runs(steps):
            started = time.process_time()
            state = super().advance(computation, state, range(first, first + count), spend)
            self.seconds[program] += time.process_time() - started
            first, spend = first + count, True
        return state
