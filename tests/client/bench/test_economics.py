from dataclasses import replace
from fractions import Fraction
from functools import partial

import pytest

from assay.bench.economics import report as economics
from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.check import Case, check_branches, frequencies
from assay.bench.economics.locked_stake import locked_stake
from assay.bench.economics.model import CHEATS, STALLS, best_play, gain, hourly_cost, pays, pays_from
from assay.bench.economics.one_stake import AT_DEPTH
from assay.bench.economics.outcomes import CALL_GAS, GameEvent, by_chance, mean, move, until_stopped
from assay.bench.economics.report import DEPTHS, SIZES, overheads_of, paying_cheats
from assay.bench.economics.setting import MarketSetting
from assay.bench.economics.takings import Losses
from assay.config.job_file import load_job
from assay.devnet.demo.sample_job import write_sample_job
from assay.market.job_terms import AuditSettings
from assay_node.risk_policy import Policy
from assay_protocol.plan import MAX_SEGMENTS
from helpers.command_line import User
from helpers.doc_examples import documented, results_of

THIRD = 1 / 3
SHIPPED = MarketSetting.shipped(1, THIRD)
# docs/economics.md explains each.
KNOWN_TO_PAY = ["own audit", "free ride", "censor the round"]


def acted_out(network, folder, *cheats):
    return list(check_branches(network, folder, [Case(each, SHIPPED) for each in cheats]))


@pytest.mark.parametrize("segments", [1, 2, 3, 8, 9, 17, 32, 100, MAX_SEGMENTS])
def test_with_a_third_colluding_no_other_cheat_beats_honest_work_even_with_free_compute(segments):
    assert paying_cheats((segments,)) == KNOWN_TO_PAY


@pytest.mark.parametrize(
    ("name", "weaker"),
    [
        ("assay.training.plans.stakes.STAKE_PER_WORK", 12),
        ("assay.bench.economics.setting.AuditSettings", partial(AuditSettings, share=0.04)),
        ("assay.bench.economics.setting.Policy", partial(Policy, spot_checks=Fraction(1, 64))),
    ],
)
def test_a_weaker_default_lets_a_cheat_pay(monkeypatch, name, weaker):
    monkeypatch.setattr(name, weaker)
    assert set(paying_cheats((1,))) > set(KNOWN_TO_PAY)


@pytest.mark.parametrize(("cheat", "loss"), [("skip all", 40), ("self-challenge", 35), ("withhold", 30 + 40 / 128)])
def test_a_lone_cheat_earns_what_the_closed_form_gives(cheat, loss):
    assert mean(best_play(cheat, MarketSetting.shipped(1, 0)).outcomes).tokens == pytest.approx(0.92 - 0.08 * loss)


@pytest.mark.parametrize("depth", [1, 2, 3, 64, 1_000_000])
def test_many_false_claims_on_one_stake_earn_what_the_closed_form_gives(depth):
    """Each claim before the first audit is paid. Then the stake is lost, but for the bounty and the compensation."""
    caught = 1 - 0.92**depth
    tokens = mean(best_play("many claims", replace(MarketSetting.shipped(1, 0), depth=depth)).outcomes).tokens
    assert tokens == pytest.approx(caught * (0.92 / 0.08 - 40 + 10 + 10))


@pytest.mark.parametrize("cheat", AT_DEPTH)
@pytest.mark.parametrize("cost", [1, 0])
def test_a_cheat_on_one_stake_loses_at_every_depth(cheat, cost):
    assert max(gain(cheat, replace(SHIPPED, depth=depth, cost=cost)) for depth in DEPTHS) < 0


def test_the_mean_of_many_rounds_is_that_of_their_listed_branches(monkeypatch):
    chances = {GameEvent.SPARED: 0.7, GameEvent.HONEST_HIT: 0.3}
    passes, stops = (
        [each] for each in by_chance(chances, {x: move(None, "claim", tokens=p) for x, p in chances.items()})
    )
    summed = until_stopped(passes, stops, 5)
    monkeypatch.setattr("assay.bench.economics.outcomes.LISTED_DEPTH", 5)
    listed = until_stopped(passes, stops, 5)
    assert (len(summed), len(listed)) == (1, 6)
    assert mean(summed) == pytest.approx(mean(listed))


def test_free_compute_takes_away_what_skipping_saves():
    setting = MarketSetting.shipped(1, 0)
    assert gain("skip all", setting) - gain("skip all", replace(setting, cost=0)) == pytest.approx(1)


@pytest.mark.parametrize("cheat", CHEATS)
def test_a_plays_branches_are_all_that_can_happen(cheat):
    for colluding in (0, THIRD, 0.9, 1):
        play = best_play(cheat, MarketSetting.shipped(SIZES[-1], colluding))
        assert [sum(each.chance for each in x) for x in (play.outcomes, play.honest)] == pytest.approx([1, 1])


@pytest.mark.parametrize("cheat", ["skip all", "withhold", "unpaid work"])
def test_a_cheat_loses_just_below_the_share_that_it_pays_from(cheat):
    share = pays_from(cheat, SHIPPED)
    assert [pays(cheat, replace(SHIPPED, colluding=each)) for each in (share - 0.005, share)] == [False, True]


@pytest.mark.parametrize("stall", STALLS)
def test_an_hour_of_delay_costs_an_eighth_of_a_price_at_least(stall):
    assert hourly_cost(stall, SHIPPED) >= 1 / 8


def test_the_contracts_pay_what_the_model_says_and_honest_parties_keep_their_tokens(network, tmp_path):
    checks = acted_out(network, tmp_path, "hidden carry", "buy the committee", "outspend gas", "stall by dispute")
    assert [each.measured.tokens for each in checks] == [each.tokens for each in checks]
    assert [each.agrees for each in checks] == [True] * 4
    assert [replace(each.measured.losses, replays=0, seat_gas=0) for each in checks] == [Losses()] * 4


def test_the_check_notices_a_wrong_amount_and_wrong_gas(network, tmp_path, monkeypatch):
    monkeypatch.setattr(MarketSetting, "deposit", 1 / 8)
    monkeypatch.setitem(CALL_GAS, "submit", 0)
    lease, late = acted_out(network, tmp_path, "stall by lease", "serve late")
    assert (lease.agrees, lease.tokens, lease.measured.tokens) == (False, -1 / 8, -40 / 128)
    assert (late.agrees, late.tokens, late.measured.tokens) == (False, 1, 1)


@pytest.mark.full
def test_the_check_notices_a_wrong_chance(network, tmp_path, monkeypatch):
    monkeypatch.setattr("assay.bench.economics.setting.Policy", partial(Policy, spot_checks=Fraction(1, 4)))
    with ChainFixture.open(network, tmp_path, 1) as fixture:
        assert {each.trial for each in frequencies(fixture, 500) if not each.agrees} == {"attestation"}


@pytest.fixture(scope="module")
def sample_job(tmp_path_factory):
    return load_job(write_sample_job(tmp_path_factory.mktemp("sample")))


def test_a_solver_locks_under_ten_hours_of_pay_and_a_merger_or_a_seat_under_a_day(sample_job):
    locked = locked_stake(sample_job)
    assert (locked.lanes, locked.round_s) == (59, pytest.approx(600, rel=0.01))
    assert SHIPPED.stake * locked.round_s / 3600 < locked.solver <= 10
    assert locked.solver <= locked.merger < locked.seat <= 24


def test_what_is_locked_grows_with_neither_the_lanes_nor_the_rounds(sample_job):
    assert replace(locked_stake(sample_job), lanes=2, rounds=10) == locked_stake(sample_job, lanes=2, rounds=10)


def test_audits_add_at_most_12_percent_to_long_rounds_and_only_screens_add_more_to_short_ones(sample_job):
    sample, long_rounds = overheads_of(sample_job)
    assert long_rounds.segments > 2
    assert long_rounds.replays == pytest.approx(AuditSettings().share, rel=0.01)
    assert long_rounds.witnesses == pytest.approx(long_rounds.replays / long_rounds.segment_steps, rel=0.05)
    assert 0 < long_rounds.screens < sample.screens
    assert 0 < long_rounds.merges_run < long_rounds.merges_replayed
    assert long_rounds.audits <= 0.12
    assert sample.audits - sample.screens <= 0.1


@pytest.mark.full
@documented("bench economics")
def test_the_whole_benchmark_agrees_with_the_contracts(command, tmp_path, monkeypatch):
    reports = results_of(monkeypatch, economics, "bench_economics")
    done = User(tmp_path).run(*command, "--samples", 500)
    assert done.status == 0, done.err
    (report,) = reports
    assert report.agrees_with_contracts
    assert {event for each in report.branches for event in each.path} == set(GameEvent)
    assert {each.cheat for each in report.cheats if each.losses.solver or each.losses.seat_tokens} == set()
    assert f"{report.long_rounds.audits:.1%}" in done.out
