"""Plots loss against bytes, as an SVG with no scripts."""

import math
from collections.abc import Sequence
from html import escape

from assay.bench.methods.report import TARGETS, MethodRow

_WIDTH, _HEIGHT, _LEFT, _TOP, _RIGHT, _BOTTOM = 900, 480, 60, 20, 590, 430
_RADIUS, _NEAR, _LINE = 4, 14, 22


def plot(rows: Sequence[MethodRow]) -> str:
    """The first row is the baseline. A run that diverged has no point."""
    points = [(row.name, row.update_bytes, 100 * row.gap) for row in rows if row.gap is not None]
    goals = [(rows[0].update_bytes / factor, 100 * share) for factor, share in TARGETS]
    sizes, gaps = zip(*(each[-2:] for each in (*points, *goals, (rows[0].update_bytes, 0))), strict=True)
    least, most = math.floor(math.log10(min(sizes)) - 0.9), math.ceil(math.log10(max(sizes)))
    step = next(each for each in (1, 2, 5, 10, 50, 500, 10**9) if max(gaps) - min(gaps) <= 8 * each)
    low, high = math.floor(min(gaps) / step - 0.3) * step, math.ceil(max(gaps) / step + 0.3) * step

    def x(size: float) -> int:
        return round(_LEFT + (math.log10(size) - least) / (most - least) * (_RIGHT - _LEFT))

    def y(gap: float) -> int:
        return int(_BOTTOM - (gap - low) / (high - low) * (_BOTTOM - _TOP))

    parts = [f'<rect width="{_WIDTH}" height="{_HEIGHT}" fill="#fff"/>']
    for (size, gap), (factor, _) in zip(goals, TARGETS, strict=True):
        parts.append(f'<path d="M{_LEFT} {y(gap)}H{x(size)}V{_BOTTOM}H{_LEFT}z" fill="#2a7" opacity=".14"/>')
        parts.append(_text(x(size) - 4, _BOTTOM - 6, f"{factor:,}x target", "end", "#164"))
    for power in range(least, most + 1):
        parts.append(f'<path d="M{x(10**power)} {_TOP}V{_BOTTOM}" stroke="#ddd"/>')
        parts.append(_text(x(10**power), _BOTTOM + 16, f"{10 ** (power - 6):,}"))
    for gap in range(low, high + 1, step):
        parts.append(f'<path d="M{_LEFT} {y(gap)}H{_RIGHT}" stroke="{"#ddd" if gap else "#777"}"/>')
        parts.append(_text(_LEFT - 6, y(gap) + 4, f"{gap:+}%", "end"))
    parts.append(
        _text((_LEFT + _RIGHT) // 2, _HEIGHT - 12, "Updates published, in MB. Upwards: held-out loss over ddp's")
    )
    # Points that would hide each other's numbers share a label.
    labels: dict[tuple[int, int], list[str]] = {}
    for number, (name, size, gap) in enumerate(points, start=1):
        spot = x(size), y(gap)
        labels.setdefault(next((each for each in labels if math.dist(each, spot) < _NEAR), spot), []).append(
            str(number)
        )
        parts.append(f'<circle cx="{spot[0]}" cy="{spot[1]}" r="{_RADIUS}" fill="#25a" stroke="#fff"/>')
        parts.append(_text(_RIGHT + 36, _TOP + number * _LINE, str(number), "end", "#25a"))
        parts.append(_text(_RIGHT + 46, _TOP + number * _LINE, name.replace("`", ""), "start"))
    parts += [_text(left + 7, top - 5, ", ".join(each), "start", "#25a") for (left, top), each in labels.items()]
    font = 'font-family="sans-serif" font-size="12"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" {font}>'
    return "\n".join([head, "<title>Held-out loss against bytes published</title>", *parts, "</svg>\n"])


def _text(x: int, y: int, text: str, anchor: str = "middle", colour: str = "#222") -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" fill="{colour}">{escape(text)}</text>'
