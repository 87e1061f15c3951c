"""Defines the job file's `[hardware]` table, which gives the least that a job asks of a node."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

from assay.util.spelling import intended
from assay_protocol.hardware import SPEED_CLASSES

MAX_SPEED, MAX_BANDWIDTH = 10**9, 10**6


def _whole(value: Any, most: int, unit: str) -> int:
    if type(value) not in (int, float) or not 1 <= value <= most:
        raise ValueError(f"it must be a plain number of {unit}, from 1 to {most:,}, not {repr(value)[:60]}")
    return math.ceil(float(value))


def _speed(value: Any) -> int:
    if not isinstance(value, str):
        return _whole(value, MAX_SPEED, "units of work a second")
    if (name := value.strip().lower()) in SPEED_CLASSES:
        return SPEED_CLASSES[name]
    close, names = intended(name[:100], SPEED_CLASSES), ", ".join(f'"{each}"' for each in SPEED_CLASSES)
    hint = f'Did you mean "{close}"?' if close else f"Give one of {names}, or a number without quotes"
    raise ValueError(f"there is no such class. {hint}")


class HardwareTable(BaseModel):
    """What it leaves out is picked from the job's size."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)

    speed: Annotated[int, BeforeValidator(_speed)] | None = None
    """In units of work a second. The file may name a class."""
    bandwidth: Annotated[int, BeforeValidator(lambda value: _whole(value, MAX_BANDWIDTH, "Mbit/s"))] | None = None
