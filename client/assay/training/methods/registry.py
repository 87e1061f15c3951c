"""Finds a training method by its name, and has it write a workload's tasks into a plan."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

from assay.config.job_file import TrainingTable
from assay.config.method_defaults import MAX_FAN_IN
from assay.training.methods.parts.schedule import MethodResult
from assay.training.methods.parts.sync_intervals import MethodContext
from assay.training.plans.plan_builder import PlanBuilder
from assay.training.workload import Workload


def write_tasks(
    plan_builder: PlanBuilder,
    workload: Workload,
    training: TrainingTable,
    *,
    screened: bool = False,
    fan_in: int = MAX_FAN_IN,
) -> MethodResult:
    """Each method is a module of this package with a `write`, and has an entry in `config/method_defaults.py`."""
    method = import_module(f"assay.training.methods.{training.method.replace('-', '_')}")
    with collector_paused():
        result: MethodResult = method.write(MethodContext(plan_builder, workload, training, screened, fan_in))
    return result.in_plan(plan_builder.rule)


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
