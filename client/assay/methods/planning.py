"""From a workload to a plan, by any method."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from assay.blueprint import Blueprint
from assay.jobfile import TrainingTable
from assay.methods import diloco, lofi
from assay.methods.lane import Lanes, Outcome
from assay.methods.workload import Workload

_METHODS = {"diloco": (diloco.publish, diloco.write), "lofi": (lofi.publish, lofi.write)}


def write_tasks(blueprint: Blueprint, workload: Workload, training: TrainingTable) -> tuple[Lanes, Outcome]:
    publish, write = _METHODS[training.method]
    with _collector_paused():
        lanes = Lanes(blueprint, training, workload, publish)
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
