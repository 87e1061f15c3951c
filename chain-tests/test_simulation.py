"""A few seeds of the simulation. For any range of them: cd chain-tests && python -m simulation FIRST LAST"""

import pytest

from simulation.runner import simulator

SEEDS = range(12)


@pytest.fixture(scope="module")
def run():
    with simulator() as run:
        yield run


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(run, seed):
    failure = run(seed).failure
    assert failure is None, failure


def test_a_seed_gives_the_same_chain_on_another_anvil(run):
    first = run(SEEDS[0])
    with simulator() as run_elsewhere:
        assert run_elsewhere(SEEDS[0]) == first
