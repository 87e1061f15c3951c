from unittest.mock import Mock

import numpy as np
import pytest

from assay_engine.tensor import raw_bytes
from assay_node import probing
from assay_protocol.computation import Computation
from marketplace import honest
from small_plans import long_task


@pytest.mark.parametrize(("compile_s", "compiled"), [(0.01, 1), (100, 0)])
def test_a_probe_that_might_take_long_to_compile_is_interpreted(monkeypatch, compile_s, compiled):
    monkeypatch.setattr(probing, "_COMPILE_S", compile_s)
    (recipe,) = long_task(width=4).recipes.values()
    state, machine = [[np.arange(4, dtype=np.int32)]], Mock(wraps=honest())
    computation = Computation.of(recipe.stages, state, 1)
    asked = computation, state, 1, [len(computation.program_at(1).body), 3, 3, 0]
    found = probing.ThriftyProber(machine).probe(*asked)
    assert list(map(raw_bytes, found)) == list(map(raw_bytes, honest().probe(*asked)))
    assert machine.probe.call_count == compiled
