"""Tables that read well both in a terminal and in the docs."""

from collections.abc import Sequence


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = header, ["-" * width for width in widths], *rows
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
