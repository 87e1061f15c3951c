"""What a step asks of a GPU, counted from its real schedule, and the time that follows from a card's limits."""

from collections.abc import Sequence
from dataclasses import dataclass

from assay_engine.cuda.schedule import CudaSchedule, kernels_of

# No kernel of a graph takes less.
_KERNEL_S = 2e-6


@dataclass(frozen=True)
class Card:
    bytes_per_second: float
    int8_per_second: float


CARDS = {"H100": Card(3e12, 1500e12), "RTX 4090": Card(1e12, 660e12)}


@dataclass(frozen=True)
class Counts:
    name: str
    precision: str
    kernels: int
    distinct_kernels: int
    bytes_moved: int
    int8_operations: int
    peak_bytes: int
    estimated_ms: dict[str, float]
    """By card: each kernel at the limit of its memory or of its tensor cores. A real step takes longer."""


def counts_of(name: str, precision: str, schedule: CudaSchedule) -> Counts:
    loads = [(stage.work.bytes_moved, stage.work.int8_operations) for stage in schedule.stages]
    return Counts(
        name=name,
        precision=precision,
        kernels=len(schedule.calls),
        distinct_kernels=len(kernels_of(schedule.calls)),
        bytes_moved=schedule.bytes_moved,
        int8_operations=sum(operations for _, operations in loads),
        peak_bytes=schedule.size_bytes,
        estimated_ms={title: 1e3 * _roofline_s(loads, card) for title, card in CARDS.items()},
    )


def _roofline_s(loads: Sequence[tuple[int, int]], card: Card) -> float:
    return sum(
        max(moved / card.bytes_per_second, operations / card.int8_per_second, _KERNEL_S) for moved, operations in loads
    )
