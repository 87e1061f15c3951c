import math

import numpy as np
import pytest

from assay_node.drift import Step, drift


def step(before, after):
    return Step(*([np.array([x], np.float32) for x in np.atleast_1d(each)] for each in (before, after)))


def test_drift_is_the_change_in_a_step_over_all_tensors_wherever_it_began():
    assert drift(step([1, 1], [7, 9]), step([100, 0], [109, 4])) == 0.5


def test_the_largest_floats_do_not_overflow():
    assert drift(step(-3e38, 3e38), step(-3e38, 0)) == 0.5


def test_a_merge_that_twice_took_no_update_has_not_drifted():
    assert drift(step(1, 1), step(2, 2)) == 0


@pytest.mark.parametrize(
    ("rerun", "replaced"), [(1, math.nan), (1, math.inf), (math.inf, math.inf), (math.nan, 1), (math.inf, 1), (0, 1)]
)
def test_a_change_that_cannot_be_set_against_a_step_is_too_far(rerun, replaced):
    assert drift(step(0, rerun), step(0, replaced)) == math.inf
