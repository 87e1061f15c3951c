"""From a workload to a plan, by any method."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from assay.blueprint import Blueprint
from assay.jobfile import TrainingTable
from assay.methods.catalogue import MAX_FAN_IN
from assay.methods.parts.course import Outcome
from assay.methods.parts.timeline import Site
from assay.methods.parts.workload import Workload


def write_tasks(
    blueprint: Blueprint,
    workload: Workload,
    training: TrainingTable,
    *,
    screened: bool = False,
    fan_in: int = MAX_FAN_IN,
) -> Outcome:
    """A method is the module of its name, and has an entry in the catalogue."""
    method = import_module(f"assay.methods.{training.method.replace('-', '_')}")
    with collector_paused():
        outcome: Outcome = method.write(Site(blueprint, workload, training, screened, fan_in))
    return outcome


@contextmanager
def collector_paused() -> Iterator[None]:
    """A large program is a million small objects with no cycles, which the collector would search again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
