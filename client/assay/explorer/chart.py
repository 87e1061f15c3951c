"""Places a loss curve's points, in per cent of the chart's width and height."""

from collections.abc import Sequence
from dataclasses import dataclass

from assay.market.loss_curve import Loss

_MARGIN = 6


@dataclass(frozen=True)
class Chart:
    points: list[tuple[float, float]]
    least: float
    most: float
    first_round: int
    last_round: int


def chart_of(losses: Sequence[Loss]) -> Chart | None:
    finite = {each.round: each.loss for each in losses if each.loss is not None}
    if not finite:
        return None
    first, last, least, most = min(finite), max(finite), min(finite.values()), max(finite.values())
    points = [(_placed(round_, first, last), 100 - _placed(loss, least, most)) for round_, loss in finite.items()]
    return Chart(points, least, most, first, last)


def _placed(value: float, low: float, high: float) -> float:
    return round(_MARGIN + (100 - 2 * _MARGIN) * (value - low) / (high - low), 2) if high > low else 50
