"""Times a worker's computations and transfers, so that the node learns its real speed, and a hung one is noticed."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from assay_engine.reference import Traced
from assay_engine.tensor import Array, Bundles
from assay_node.measurements import Measurements
from assay_protocol.computation import Computation, Machine
from assay_protocol.hardware import CPU_SPEED, Hardware
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.pricing import products_share, tracing_seconds, units_of

# A shorter run is mostly overhead, and says little of the speed.
_LEAST_TIMED_S = 0.5


class ComputeEvent(NamedTuple):
    """A worker sends one as it starts to compute, and one as it stops."""

    is_computing: bool
    usual_s: float = 0
    """What it should take, or what it took."""
    slowest_s: float = 0
    """What deadlines allow for it on this machine."""


class TimedMachine:
    """Reports how long each run should take before it starts, as a hung GPU reports nothing afterwards."""

    def __init__(self, machine: Machine, report: Callable[[ComputeEvent], None], measurements: Measurements) -> None:
        self._machine, self._report, self._measurements = machine, report, measurements
        self._speed: float = CPU_SPEED

    def prepare(self, computation: Computation) -> None:
        self._machine.prepare(computation)

    def advance(self, computation: Computation, state: Bundles, steps: range, spend: bool = False) -> Bundles:
        with self._timed(computation, steps, self._measurements.note_run):
            return self._machine.advance(computation, state, steps, spend)

    def trace(self, computation: Computation, state: Bundles, step: int) -> Iterator[Traced]:
        # Earlier runs do not predict a trace's time, so it gets all that any dispute's clock allows.
        core_s, started = tracing_seconds(computation.program_at(step)), time.monotonic()
        allowed_s = Hardware().trace_s(core_s)
        with self._reported(allowed_s, allowed_s):
            yield from self._machine.trace(computation, state, step)
        self._measurements.note_trace(core_s, time.monotonic() - started)

    def probe(self, computation: Computation, state: Bundles, step: int, indices: Sequence[int]) -> Sequence[Array]:
        with self._timed(computation, range(step, step + 1), lambda *_: None):
            return self._machine.probe(computation, state, step, indices)

    @contextmanager
    def _timed(
        self, computation: Computation, steps: range, note: Callable[[float, float, int, float], None]
    ) -> Iterator[None]:
        stages = list(computation.runs(steps))
        # Compiling has no bound that follows from the work.
        self._machine.prepare(Computation(stages, computation.inputs))
        units, started = units_of(stages), time.monotonic()
        with self._reported(units / self._speed, self._measurements.hardware().compute_s(units)):
            yield
        seconds = time.monotonic() - started
        self._speed = units / seconds if seconds > _LEAST_TIMED_S and units else self._speed
        note(units, products_share(stages), len(steps), seconds)

    @contextmanager
    def _reported(self, usual_s: float, slowest_s: float) -> Iterator[None]:
        started = time.monotonic()
        self._report(ComputeEvent(True, usual_s, slowest_s))
        try:
            yield
        finally:
            self._report(ComputeEvent(False, time.monotonic() - started))


class TimedIpfs(Ipfs):
    """Times each large file that comes from a peer."""

    def __init__(self, multiaddress: str, patience_s: float, label: str, measurements: Measurements) -> None:
        super().__init__(multiaddress, patience_s, label)
        self._measurements = measurements

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        is_timed = self._measurements.is_worth_timing(max_bytes) and not self.has_end_of(cid, max_bytes)
        started, data = time.monotonic(), super().cat(cid, max_bytes)
        if is_timed and len(data) == max_bytes:
            self._measurements.note_transfer(len(data), time.monotonic() - started)
        return data
