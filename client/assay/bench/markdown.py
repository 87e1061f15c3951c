"""Formats the benchmarks' results as Markdown that also reads well in a terminal."""

from collections.abc import Mapping, Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = header, ["-" * width for width in widths], *rows
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def not_measured(reasons: Mapping[str, str]) -> list[str]:
    return [f"Not measured: {name}: {why}" for name, why in reasons.items()]
