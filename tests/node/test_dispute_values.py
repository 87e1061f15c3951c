from unittest.mock import Mock

import numpy as np
import pytest

from assay_engine.cuda import kernel_cache
from assay_engine.tensor import raw_bytes
from assay_node import dispute_values
from assay_protocol.computation import Computation, ExactMachine
from helpers.in_process_market import honest
from helpers.simulated_driver import SimulatedDriver
from helpers.small_plans import long_task


@pytest.mark.parametrize(("compile_s", "compiled"), [(0.01, 1), (100, 0)])
def test_a_probe_that_might_take_long_to_compile_is_interpreted(monkeypatch, compile_s, compiled):
    monkeypatch.setattr(dispute_values, "_COMPILE_S", compile_s)
    (recipe,) = long_task(width=4).recipes.values()
    state, machine = [[np.arange(4, dtype=np.int32)]], Mock(wraps=honest())
    computation = Computation.of(recipe.stages, state, 1)
    asked = computation, state, 1, [len(computation.program_at(1).body), 3, 3, 0]
    found = dispute_values.BoundedProbeMachine(machine).probe(*asked)
    assert list(map(raw_bytes, found)) == list(map(raw_bytes, honest().probe(*asked)))
    assert machine.probe.call_count == compiled


@pytest.mark.parametrize(("seconds_a_line", "compiled"), [(0.01, 1), (100, 0)])
def test_a_probe_for_a_gpu_is_judged_by_the_pace_that_was_measured(monkeypatch, seconds_a_line, compiled):
    # The guess for a processor would decide the other way.
    monkeypatch.setattr(dispute_values, "_COMPILE_S", 1 / seconds_a_line)
    monkeypatch.setattr(kernel_cache, "_SECONDS_A_LINE", seconds_a_line)
    gpu = SimulatedDriver().backend(monkeypatch)
    (recipe,) = long_task(width=4).recipes.values()
    state, machine = [[np.arange(4, dtype=np.int32)]], Mock(wraps=ExactMachine(gpu))
    asked = Computation.of(recipe.stages, state, 1), state, 1, [3, 0]
    # The step's own kernels are loaded, so only the probe's can cost anything.
    machine.prepare(asked[0])
    found = dispute_values.BoundedProbeMachine(machine, gpu).probe(*asked)
    assert list(map(raw_bytes, found)) == list(map(raw_bytes, honest().probe(*asked)))
    assert machine.probe.call_count == compiled
