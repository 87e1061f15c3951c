"""A solver with several devices."""

import numpy as np
import pytest

from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.sharded.strategy import divide_in_time
from assay_engine.tensor import DType, Spec
from assay_protocol.contract_records import Status
from helpers.node_daemons import assert_paid_once, reason_for_declining, trainer_of, wait_for
from helpers.small_plans import long_task, program

pytestmark = pytest.mark.full


def two_halves(width=500_000):
    specs = (Spec(DType.I32, (width,)),) * 2

    def step(state, _data, _presence):
        left, right = state
        for number in range(10):
            left, right = left * (2 * number + 3), right + number
        return [[left + (right.at(0, 1) + 1), right + (left.at(0, 1) + 1)]]

    plan_builder = PlanBuilder()
    stages = [(program(lambda data, _: [data], [specs]), 1), (program(step, [specs], [specs]), 5)]
    assert all(any(piece.sends for piece in part.pieces) for part in divide_in_time(stages[1][0], 2))
    data = plan_builder.constant([np.arange(width, dtype=np.int32)] * 2)
    plan_builder.task("the task", plan_builder.recipe(stages, 2), [data])
    return plan_builder


def test_a_solver_on_two_devices_is_paid_and_declines_what_only_its_ranks_put_over_its_memory(play):
    testbed, limit = play.testbed, 2_000_000_000
    solver = testbed.join("solve", *play.options, "--devices", "2", "--max-memory", "2000MB")
    testbed.start(solver, testbed.join("verify", *play.options))
    large = long_task(steps=3, width=12_000_000, chain=1)
    assert all(each.demand.memory_bytes < limit for each in large.recipes.values())
    assert f"bytes of memory, over {limit:,}" in reason_for_declining(testbed, solver, testbed.post(large))

    market = testbed.post(two_halves())
    wait_for(testbed, market, Status.CLAIMED)
    assert len(trainer_of(solver).children()) == 2
    assert_paid_once(testbed, market)
