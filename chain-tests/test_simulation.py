"""A few seeds of the simulation. For any range of them: cd chain-tests && python -m simulation FIRST LAST"""

import pytest

from assay.market.job_terms import AuditSettings
from assay_verifier import verifier
from simulation import cast
from simulation.plans import Shape
from simulation.runner import simulator
from simulation.world import World

SEEDS = range(12)


@pytest.fixture(scope="module")
def run():
    with simulator() as run:
        yield run


@pytest.mark.parametrize("seed", SEEDS)
def test_the_promises_hold(run, seed):
    failure = run(seed).failure
    assert failure is None, failure


def staged(shape, *cheats):
    """A world with this job, these cheats, one honest solver and no faults. The cheats take their tasks first."""

    class Staged(World):
        def _set_up(self):
            self._write_job(shape, AuditSettings(), redoes=False)
            self.hire_honest_solver(cast.LIKE_A_REAL_NODE)
            for _ in range(self.terms.min_verifiers):
                self.hire("verifier", verifier.decide, is_honest=True)
            for cheat in cheats:
                cheat(self)
            self.builder = self.hire("builder", cast.building(), is_honest=True, stake=0)

        def _draw_faults(self):
            return {}, {}

        def _next_to_act(self, due, last):
            return super()._next_to_act([each for each in due if not each.is_honest] or due, last)

    return Staged


@pytest.mark.parametrize(
    ("shape", "cheats", "counted"),
    [
        (Shape(2, 9, 2, 1, 2, round_s=1100), (), "claims made after others had settled"),
        (Shape(3, 4, 2, 1, 2, grouped=True), (), "jobs finished with no fault"),
        (Shape(2, 3, 2, 1, 2, round_s=400), (cast.late_confessor,), "claims that kept a stale input, honest"),
        (Shape(2, 3, 2, 1, 2, round_s=400), (cast.stale_keeper,), "claims that kept a stale input, by cheats"),
        (Shape(2, 3, 2, 1, 2), (cast.queue_jumper,), "cheat refused: Market.settle EarlierUncleared"),
    ],
    ids=["a long job", "merges in groups", "a round in hand", "a stale merge taken up", "pay out of order"],
)
def test_the_promises_hold_in_what_few_seeds_reach(run, shape, cheats, counted):
    found = run(0, kind=staged(shape, *cheats))
    assert found.failure is None, found.failure
    assert found.counts[counted] > 0, +found.counts


def test_a_seed_gives_the_same_chain_on_another_anvil(run):
    first = run(SEEDS[0])
    with simulator() as run_elsewhere:
        assert run_elsewhere(SEEDS[0]) == first
