"""The engine benchmark's report, as a Markdown table."""

from collections.abc import Callable, Iterator

from assay.bench.engine.report import PRECISIONS, EngineReport, ExactFigures, ShapeFigures
from assay.bench.markdown import table

_Row = tuple[str, Callable[[ShapeFigures], str]]


def engine_table(report: EngineReport) -> str:
    rows = [[title, *map(cell, report.shapes)] for title, cell in _rows(report)]
    lines = [table(["", *(shape.shape for shape in report.shapes)], rows)] if report.shapes else []
    one, two = report.int8_peak_gops.values()
    lines += ["", f"{report.kernels} kernels. The int8 peak is {one:,.0f} Gop/s on one thread, and {two:,.0f} on two."]
    return "\n".join([*lines, *(f"Not measured: {name}: {why}" for name, why in report.unmeasured.items())])


def _rows(report: EngineReport) -> Iterator[_Row]:
    yield "Tokens a step", lambda shape: f"{shape.tokens:,}"
    yield from map(_stock_row, dict.fromkeys(mode for shape in report.shapes for mode in shape.stock_ms))
    yield "Stock f32, two threads", lambda shape: f"{shape.stock_ms['f32'] / shape.stock_two_threads_ms:.2f}x"
    yield "Stock f32, peak memory", lambda shape: f"{shape.stock_peak_mb:,.0f} MB"
    for precision in PRECISIONS:
        yield from (_exact_row(precision, *each) for each in _EXACT_CELLS.items())


def _stock_row(mode: str) -> _Row:
    return f"Stock {mode}", lambda shape: f"{shape.stock_ms[mode]:,.0f} ms" if mode in shape.stock_ms else "-"


def _exact_row(precision: str, title: str, cell: Callable[[ShapeFigures, ExactFigures], str]) -> _Row:
    return f"`{precision}`{title}", lambda shape: cell(shape, shape.exact[precision])


_EXACT_CELLS: dict[str, Callable[[ShapeFigures, ExactFigures], str]] = {
    "": lambda _, ours: f"{ours.step_ms:,.0f} ms",
    ", speed over stock f32": lambda shape, ours: f"{shape.stock_ms['f32'] / ours.step_ms:.2f}x",
    ", speed over the quickest stock": lambda shape, ours: f"{min(shape.stock_ms.values()) / ours.step_ms:.2f}x",
    ", two threads": lambda _, ours: f"{ours.step_ms / ours.two_threads_ms:.2f}x",
    ", int8 work": lambda _, ours: f"{ours.int8_gops:,.0f} Gop/s",
    ", commitments": lambda _, ours: f"{ours.commitment_share:.1%}, every {ours.segment_steps} steps",
    ", peak memory over stock f32": lambda shape, ours: f"{ours.peak_mb / shape.stock_peak_mb:.2f}x",
    ", peak memory over predicted": lambda _, ours: f"{ours.peak_mb / ours.predicted_mb:.2f}x",
    ", units of work a second": lambda _, ours: f"{ours.units_per_second:,.0f}",
    ", compiling cold and cached": lambda _, ours: f"{ours.compile_cold_s:.1f} s, {ours.compile_cached_s:.1f} s",
}
