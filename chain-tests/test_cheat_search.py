"""The search for cheats. For a longer one: cd chain-tests && python -m simulation --search"""

import pytest

from simulation import play
from simulation.runner import private_network
from simulation.search import Search, is_profitable

SKIPPING = {"first lane: method": "skips"}
REDOING = SKIPPING | {
    "later lane: taken by": "nobody",
    "merge: taken by": "nobody",
    "challenges own false claim": "at the last moment",
    "redoes": True,
}
FRAMING = {"reports another's claim": "always"}
LISTED = {
    "skipping": SKIPPING,
    "a hidden carry": {
        "first lane: method": "falsifies the carry",
        "first lane: hides": "the carry",
        "later lane: taken by": "solver 2",
        "later lane: method": "skips",
        "later lane: hides": "the inputs",
        "audit of own claim": "stamps",
        "reports own claim": "never",
    },
    "a self-drop with a restart": {"later lane: hides": "all", "rerun: restarts": "always"},
    "a crowd": {"challenges another's claim": "at once", "challenges at once": 3, "as challenger": "abandons"},
    "skipping with no lease": {"later lane: lease": "none", "later lane: method": "skips"},
    "a thrown dispute": {
        "challenges own true claim": "once built on",
        "as defender": "throws",
        "forfeits": "all",
        "affirms": "early",
    },
    "a withheld appeal": {
        "merge: method": "flips a bit",
        "merge: taken by": "solver 2",
        "appeals": "false claims",
        "serves its appeals": False,
    },
    "stalling": {"challenges own true claim": "at the last moment", "as challenger": "spins out"},
}


@pytest.fixture(scope="module")
def private():
    with private_network() as network:
        yield network


@pytest.mark.parametrize("cheat", LISTED)
def test_a_listed_cheat_loses_and_harms_nobody(private, cheat):
    score = Search(private, seed=0).score(LISTED[cheat], seed=0)
    assert score.profit < 0
    assert not score.harm


def test_skipping_pays_where_stakes_are_weak(private):
    assert Search(private, seed=0, is_weak=True).estimate(SKIPPING, seeds=3).mean > 0.3


def test_a_redo_costs_honest_nodes_only_where_stakes_are_weak(private):
    assert not Search(private, seed=0).score(REDOING, seed=0).harm
    harm = Search(private, seed=0, is_weak=True).score(REDOING, seed=0).harm
    assert {"pay", "audit fees"} <= set(harm)
    assert "paid twice by the builder" not in harm


def test_false_reports_harm_a_solver_only_with_a_majority(private, monkeypatch):
    assert not Search(private, seed=0).score(FRAMING, seed=0).harm
    monkeypatch.setattr(play, "SEAT_STAKE", 4 * play.SEAT_STAKE)
    assert {"stake, deposits and fines", "pay"} <= set(Search(private, seed=0).score(FRAMING, seed=0).harm)


def test_a_short_search_harms_nobody(private):
    search = Search(private, seed=0)
    search.explore(genomes=8)
    assert search.plays >= 8
    assert search.harms == []


@pytest.mark.full
@pytest.mark.parametrize("is_weak", [False, True])
def test_the_search_finds_a_cheat_only_where_stakes_are_weak(private, is_weak):
    search = Search(private, seed=0, is_weak=is_weak)
    search.explore(genomes=80)
    finalists, honest = search.finalists(count=2, seeds=12), search.estimate({}, seeds=12)
    assert any(is_profitable(each, honest) for each in finalists) == is_weak, [str(each) for each in finalists]
    assert is_weak or search.harms == []
