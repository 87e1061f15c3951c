"""Keeps what a node has measured of its own speed and link, in a folder that its daemon and its workers share."""

import time
from contextlib import suppress
from pathlib import Path
from statistics import median
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from assay_node.benchmark import Benchmark
from assay_protocol.atomic_files import write_atomically
from assay_protocol.hardware import CPU_SPEED, LEAST_BANDWIDTH, Hardware

ASSUMED_BANDWIDTH = 100
"""In Mbit/s, until a large file has come over the link."""

_KEPT_SAMPLES, _KEPT_S = 9, 7 * 24 * 3600
# A stranger's program can run far from its counted work, either way, so real runs move a figure only this far.
_LEAST_RATIO, _MOST_RATIO = 1 / 4, 2
# A shorter run is mostly overhead, and so is a run of shorter steps.
_LEAST_RUN_S, _LEAST_STEP_S = 0.5, 0.01
_LEAST_TRANSFER_BYTES = 1 << 25

_SAMPLES = TypeAdapter(list[tuple[float, Annotated[float, Field(gt=0, allow_inf_nan=False)]]])


class Measurements:
    """Real runs are kept as ratios to the benchmark, so they stay true when the threads or the machine change."""

    def __init__(self, folder: Path | None = None, bandwidth: float | None = None) -> None:
        """With no folder, nothing is kept. `bandwidth` is the operator's own figure, in Mbit/s."""
        self._folder, self._bandwidth = folder, bandwidth

    def hardware(self) -> Hardware:
        speed, trace_pace, product_time = self._benchmark
        # Other work may slow a node for a while, and it must still get jobs by which to show that it has recovered.
        real_speed = max(speed * self._ratio("runs"), min(speed, CPU_SPEED))
        # A transfer shows only the least that the link can do, as the peer may be the slower.
        link = max(LEAST_BANDWIDTH, max(self._recent("transfers"), default=ASSUMED_BANDWIDTH))
        return Hardware(real_speed, self._bandwidth or link, trace_pace * self._ratio("traces"), product_time)

    def note_benchmark(self, benchmark: Benchmark) -> None:
        for name, value in benchmark._asdict().items():
            self._add(name, value)

    def note_run(self, units: float, products: float, steps: int, seconds: float) -> None:
        """`products` is the share of the units that are matrix products."""
        found = self._benchmark
        expected_s = units / Hardware(found.speed, product_time=found.product_time).speed_at(products)
        if expected_s >= max(_LEAST_RUN_S, _LEAST_STEP_S * steps) and seconds > 0:
            self._add("runs", expected_s / seconds)

    def note_trace(self, core_s: float, seconds: float) -> None:
        """`core_s` is what one recent core would have taken."""
        expected_s = core_s / self._benchmark.trace_pace
        if expected_s >= _LEAST_RUN_S and seconds > 0:
            self._add("traces", expected_s / seconds)

    def is_worth_timing(self, size_bytes: int) -> bool:
        """A small file's time says more of the peer's distance than of the link."""
        return size_bytes >= _LEAST_TRANSFER_BYTES and not self._bandwidth

    def note_transfer(self, size_bytes: int, seconds: float) -> None:
        if self.is_worth_timing(size_bytes) and seconds > 0:
            self._add("transfers", size_bytes * 8 / 1e6 / seconds)

    @property
    def _benchmark(self) -> Benchmark:
        samples = [self._read(name) for name in Benchmark._fields]
        return Benchmark(*(each[-1][1] for each in samples)) if all(samples) else Benchmark(CPU_SPEED, 1)

    def _ratio(self, name: str) -> float:
        return min(max(median(self._recent(name) or [1]), _LEAST_RATIO), _MOST_RATIO)

    def _recent(self, name: str) -> list[float]:
        return [value for taken_at, value in self._read(name) if taken_at > time.time() - _KEPT_S]

    def _read(self, name: str) -> list[tuple[float, float]]:
        with suppress(OSError, ValidationError):
            return _SAMPLES.validate_json((self._folder / name).read_bytes()) if self._folder else []
        return []

    def _add(self, name: str, value: float) -> None:
        # A full disk must not fail the work that was timed.
        with suppress(OSError):
            if self._folder:
                self._folder.mkdir(exist_ok=True)
                samples = [*self._read(name), (time.time(), value)][-_KEPT_SAMPLES:]
                write_atomically(self._folder / name, _SAMPLES.dump_json(samples))
