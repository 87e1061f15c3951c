import queue
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from assay_engine.compiler.graph import Graph
from assay_engine.tensor import DType, Spec
from assay_node.task_runner import Capacity
from assay_node.worker_main import WorkerSettings
from assay_node.worker_process import WorkerProcess
from assay_node.worker_requests import _check_handovers
from assay_protocol.errors import InvalidPlanError
from assay_protocol.pricing import demand_of

HELD_BYTES = 100_000_000


def test_a_workers_memory_includes_that_of_its_ranks(tmp_path):
    rank = f"held = b'x' * {HELD_BYTES}; print(flush=True); input()"
    script = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {rank!r}])"
    settings = WorkerSettings(folder=tmp_path, cache=tmp_path, ipfs_address="", memory_bytes=1, devices=2)
    worker = WorkerProcess((), settings, queue.SimpleQueue())
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        worker._process = process
        used = worker.memory_bytes()
        process.communicate(b"\n")
    assert HELD_BYTES < used < 2 * HELD_BYTES


def test_a_task_that_ranks_would_spend_its_deadline_receiving_is_declined():
    graph = Graph((), ((Spec(DType.I8, (1 << 32,)),),))
    stages = [(graph.finish([[graph.inputs[0][0].at(0, 0) + 1]]), 1)]
    few, many = (SimpleNamespace(index=0, segments=each) for each in (1, 256))
    demand = demand_of(stages, 1)
    _check_handovers(many, stages, demand, Capacity())
    _check_handovers(few, stages, replace(demand, work=10**4), Capacity(devices=2))
    with pytest.raises(InvalidPlanError, match="passing data to the devices"):
        _check_handovers(many, stages, replace(demand, work=10**4), Capacity(devices=2))
