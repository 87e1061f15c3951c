"""From a workload to a plan, by any method."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from assay.blueprint import Blueprint
from assay.jobfile import TrainingTable
from assay.methods import diloco, lofi
from assay.methods.lane import Exchange, Lanes, Outcome
from assay.methods.workload import Workload

_Write = Callable[[Blueprint, Lanes, TrainingTable], Outcome]


def write_tasks(
    blueprint: Blueprint,
    workload: Workload,
    training: TrainingTable,
    *,
    screened: bool = False,
    fan_in: int = diloco.MAX_FAN_IN,
) -> tuple[Lanes, Outcome]:
    """With `screened`, each lane task gets a screen for verifiers. `fan_in` is the most updates in one merge."""
    methods: dict[str, tuple[Exchange, _Write]] = {
        "diloco": (diloco.EXCHANGE, partial(diloco.write, fan_in=fan_in)),
        "lofi": (lofi.EXCHANGE, lofi.write),
    }
    exchange, write = methods[training.method]
    with _collector_paused():
        lanes = Lanes(blueprint, training, workload, exchange, screened)
        return lanes, write(blueprint, lanes, training)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """A large program is a million small objects with no cycles, which the collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
