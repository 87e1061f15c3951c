"""The measurements that need a process to themselves: compile time and peak memory. Each prints one number."""

import resource
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from pydantic import ConfigDict, TypeAdapter

from assay.config.job_file import load_job
from assay.util.home import compile_cache
from assay_engine.backends import open_backend
from assay_node.task_runner import TaskInputs, TaskRunner
from assay_protocol.claims import Assignment
from assay_protocol.computation import ExactMachine
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Cid
from assay_protocol.store import BUNDLE, PROGRAM, STATE, Store

_STEPS = 3
_ASSIGNMENTS = TypeAdapter(list[Assignment], config=ConfigDict(ser_json_bytes="hex", val_json_bytes="hex"))


class _NoNetwork:
    def add(self, data: bytes, name: str | None = None) -> Cid:
        raise UnavailableError("the benchmark has no IPFS")

    def pull(self, cid: Cid, max_bytes: int) -> int:
        return len(self.cat(cid, max_bytes))

    def cat(self, cid: Cid, max_bytes: int) -> bytes:
        raise UnavailableError("the benchmark has no IPFS")

    def pinned(self, cids: Sequence[Cid]) -> dict[str, Cid]:
        return {}


def compile_seconds(path: Path) -> float:
    """Times compiling a job file to machine code, with the libraries imported. It leaves the first task on disk."""
    import peft  # noqa: F401
    import transformers.models.llama.modeling_llama  # noqa: F401

    from assay.training.compile_job import compile_job

    backend, started = open_backend("cpu", cache=compile_cache()), time.perf_counter()
    compiled = compile_job(load_job(path))
    for program, _ in compiled.lanes.recipe.stages:
        backend.prepare(program)
    seconds = time.perf_counter() - started

    store, task = Store(path.with_suffix(""), _NoNetwork()), compiled.plan.tasks[0]
    for program in compiled.plan_builder.programs.values():
        store.put(PROGRAM, program)
    roots = tuple(store.put(BUNDLE, compiled.plan_builder.constants[each.root]) for each in task.inputs)
    path.with_suffix(".json").write_bytes(_ASSIGNMENTS.dump_json([Assignment(task.recipe, roots, 2 ** len(roots) - 1)]))
    return seconds


def solver_bytes(path: Path) -> float:
    """Measures the peak memory of a solver's worker, which loads the task, trains, and stores a checkpoint."""
    (assignment,) = _ASSIGNMENTS.validate_json(path.with_suffix(".json").read_bytes())
    machine = ExactMachine(open_backend("cpu", cache=compile_cache()))
    runner = TaskRunner(Store(path.with_suffix(""), _NoNetwork()), machine, sys.maxsize)
    computation = runner.load(TaskInputs(assignment, Cid(""), (Cid(""),) * len(assignment.inputs)))
    machine.prepare(computation)
    runner.store.put(STATE, machine.advance(computation, [], range(1 + _STEPS)))
    return _peak_bytes()


def stock_bytes(path: Path) -> float:
    from assay.bench.engine.report import stock_step_of

    step = stock_step_of(load_job(path))
    for _ in range(_STEPS):
        step()
    return _peak_bytes()


def _peak_bytes() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # The figure from getrusage starts at the parent's.
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


if __name__ == "__main__":
    measures = {each.__name__: each for each in (compile_seconds, solver_bytes, stock_bytes)}
    print(measures[sys.argv[1]](Path(sys.argv[2])))
