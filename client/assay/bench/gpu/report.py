"""Measures each shape, and lays the figures out as Markdown tables."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import torch

from assay.bench.gpu.counts import CARDS, Counts, counts_of
from assay.bench.gpu.shapes import PRECISIONS, SHAPES, TrainingStep
from assay.bench.gpu.timing import SEGMENT_STEPS, GpuTiming, StockTiming, time_stock, time_training
from assay.bench.markdown import not_measured, table
from assay_engine.cuda.backend import CudaBackend
from assay_engine.cuda.schedule import schedule
from assay_engine.errors import BackendError

_PROFILED_KERNELS = 12


@dataclass(frozen=True)
class Figures(Counts):
    timing: GpuTiming | None = None


@dataclass
class GpuReport:
    gpu: str | None
    """None if nothing was timed."""
    shapes: list[Figures] = field(default_factory=list)
    stock: dict[str, dict[str, StockTiming]] = field(default_factory=dict)
    """By shape, eager and compiled."""
    unmeasured: dict[str, str] = field(default_factory=dict)


def bench_gpu(backend: CudaBackend | None, names: Sequence[str], say: Callable[[str], None]) -> Iterator[GpuReport]:
    """Gives the report again after each measurement, the most wanted first. With no back end it only counts."""
    report = GpuReport(backend.device_name if backend else None)
    for precision in PRECISIONS:
        for name in names:
            title = f"{SHAPES[name].title}, {precision}"
            say(title)
            training, timing = TrainingStep(SHAPES[name], precision), None
            try:
                timing = time_training(backend, training) if backend else None
            except BackendError as error:
                report.unmeasured[title] = str(error)
            scheduled = (
                backend.executable(training.program).schedule if backend and timing else schedule(training.program)
            )
            report.shapes.append(Figures(**vars(counts_of(name, precision, scheduled)), timing=timing))
            yield report
            if backend and name not in report.stock:
                backend.release()
                _add_stock(report, name, say)
                yield report


def _add_stock(report: GpuReport, name: str, say: Callable[[str], None]) -> None:
    report.stock[name] = {}
    for mode in ("eager", "compiled"):
        title = f"{SHAPES[name].title}, stock {mode}"
        if not torch.cuda.is_available():
            report.unmeasured[title] = f"torch {torch.__version__} cannot use this GPU"
            continue
        say(title)
        try:
            report.stock[name][mode] = time_stock(SHAPES[name], compiled=mode == "compiled")
        except RuntimeError as error:
            report.unmeasured[title] = str(error).partition("\n")[0]


def gpu_tables(report: GpuReport) -> str:
    shapes = sorted(report.shapes, key=lambda each: list(SHAPES).index(each.name))
    columns = [dict(_cells(each, report.stock.get(each.name, {}))) for each in shapes]
    titles = dict.fromkeys(title for column in columns for title in column)
    header = ["", *(f"{SHAPES[each.name].title}, `{each.precision}`" for each in shapes)]
    parts = [table(header, [[title, *(column.get(title, "-") for column in columns)] for title in titles])]
    parts.append("Estimates put each kernel at the limit of the card's memory or tensor cores. Real steps take longer.")
    if report.gpu:
        parts.append(f"Times were measured on {report.gpu}, with torch {torch.__version__}.")
    for title, each in zip(header[1:], shapes, strict=True):
        if each.timing:
            kernels = each.timing.profile[:_PROFILED_KERNELS]
            rows = [
                [x.work, f"{x.calls}", f"{x.ms:.1f}", f"{x.gb_per_second:,.0f}", f"{x.int8_tops:,.0f}"] for x in kernels
            ]
            parts.append(table([title, "Calls", "ms", "GB/s", "int8 Top/s"], rows))
    return "\n\n".join([*parts, *not_measured(report.unmeasured)])


def _cells(figures: Figures, stock: dict[str, StockTiming]) -> Iterator[tuple[str, str]]:
    yield "Kernels a step", f"{figures.kernels:,}"
    yield "GB moved a step", f"{figures.bytes_moved / 1e9:,.0f}"
    yield "GB of memory", f"{figures.peak_bytes / 1e9:.1f}"
    yield from ((f"Estimated step on an {card}", f"{figures.estimated_ms[card]:,.0f} ms") for card in CARDS)
    if not (timing := figures.timing):
        return
    yield "Measured step", f"{timing.step_ms:,.1f} ms"
    for mode, each in stock.items():
        yield f"Stock bfloat16, {mode}", f"{each.step_ms:,.1f} ms, {each.peak_bytes / 1e9:.1f} GB"
        yield f"Speed over stock {mode}", f"{each.step_ms / timing.step_ms:.2f}x"
    yield f"Time in checkpoints, every {SEGMENT_STEPS} steps", f"{1 - timing.step_ms / timing.checkpointed_step_ms:.1%}"
    yield "Hashing the state", f"{timing.hash_ms:,.0f} ms"
    yield "Preparing the program", f"{timing.prepare_s:,.0f} s"
