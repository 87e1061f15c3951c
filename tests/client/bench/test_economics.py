from dataclasses import replace
from fractions import Fraction
from functools import partial

import pytest

from assay.bench.economics import model
from assay.bench.economics import report as economics
from assay.bench.economics.chain_fixture import ChainFixture
from assay.bench.economics.check import frequencies, payoffs, setting_of
from assay.bench.economics.model import CHEATS, STRATEGIES, MarketSetting, best_play, pays_from, profit
from assay.bench.economics.play_out import play_out
from assay.bench.economics.report import SIZES, at_a_third, sample_overheads
from assay.market.job_terms import AuditSettings
from assay_node.risk_policy import Policy
from assay_protocol.plan import MAX_SEGMENTS
from helpers.command_line import User
from helpers.doc_examples import documented, results_of

THIRD = 1 / 3


@pytest.mark.parametrize("segments", [1, 2, 3, 8, 9, 17, 32, 100, MAX_SEGMENTS])
def test_at_the_defaults_every_cheat_loses_with_a_third_colluding(segments):
    setting = MarketSetting.shipped(segments, THIRD)
    assert profit("honest", setting) == pytest.approx(0)
    assert {each: value for each in CHEATS if (value := profit(each, setting)) >= 0} == {}


@pytest.mark.parametrize("cost", [0.1, 0.5])
def test_cheats_earn_less_than_honest_work_when_compute_is_cheap(cost):
    setting = replace(MarketSetting.shipped(1, THIRD), cost=cost)
    assert max(profit(each, setting) for each in CHEATS) < profit("honest", setting) == pytest.approx(1 - cost)


@pytest.mark.parametrize(
    ("name", "weaker"),
    [
        ("assay.training.plans.plan_builder.STAKE_PER_WORK", 16),
        ("assay.bench.economics.model.AuditSettings", partial(AuditSettings, share=0.05)),
        ("assay.bench.economics.model.Policy", partial(Policy, spot_checks=Fraction(1, 64))),
    ],
)
def test_a_weaker_default_lets_a_cheat_pay(monkeypatch, name, weaker):
    monkeypatch.setattr(name, weaker)
    assert not at_a_third((1,)).every_cheat_loses


def test_a_lone_cheat_earns_what_the_closed_form_gives():
    setting = MarketSetting.shipped(1, 0)
    rate = setting.audit_rate
    assert profit("skip all", setting) == pytest.approx(1 - rate - rate * setting.stake)
    assert profit("self-challenge", setting) == pytest.approx(1 - rate - rate * setting.stake * 3 / 4)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_plays_branches_are_all_that_can_happen(strategy):
    for colluding in (0, THIRD, 0.9, 1):
        tree = best_play(strategy, MarketSetting.shipped(SIZES[-1], colluding)).tree
        assert sum(each.chance for each in tree.branches()) == pytest.approx(1)
        assert sum(each.chance * each.tokens for each in tree.branches()) == pytest.approx(tree.value)


@pytest.mark.parametrize("cheat", ["skip all", "collude", "frame"])
def test_a_cheat_loses_just_below_the_share_that_it_pays_from(cheat):
    setting = MarketSetting.shipped(1, THIRD)
    share = pays_from(cheat, setting)
    below, at = (profit(cheat, replace(setting, colluding=each)) for each in (share - 0.005, share))
    assert below < 0 <= at


def test_the_contracts_pay_what_the_model_says(network, tmp_path):
    with ChainFixture.open(network, tmp_path, 1) as fixture:
        paid = list(payoffs(fixture, ["collude", "rubber-stamp", "frame"]))
    assert len(paid) >= 8
    assert [each.measured for each in paid] == [each.modelled for each in paid]


def test_the_check_notices_a_wrong_model(network, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "DEPOSIT", 1 / 8)
    with ChainFixture.open(network, tmp_path, 1) as fixture:
        assert [each.agrees for each in payoffs(fixture, ["frame"])] == [True, False]


def test_a_cheat_that_has_acted_an_honest_part_still_cheats(network, tmp_path):
    with ChainFixture.open(network, tmp_path, 1) as fixture:
        honest, skipping = (model.best_play(each, setting_of(fixture)) for each in ("honest", "skip some"))
        assert play_out(fixture, honest, [model.GameEvent.HONEST_MISS]) == 1
        assert play_out(fixture, skipping, [model.GameEvent.HONEST_HIT]) == -32


@pytest.mark.full
def test_the_check_notices_a_wrong_chance(network, tmp_path, monkeypatch):
    monkeypatch.setattr(model, "Policy", partial(Policy, spot_checks=Fraction(1, 4)))
    with ChainFixture.open(network, tmp_path, 1) as fixture:
        assert [each.trial for each in frequencies(fixture, 500) if not each.agrees] == ["attestation"]


def test_audits_add_at_most_15_percent_to_long_rounds(tmp_path):
    sample, long_rounds = sample_overheads(tmp_path)
    assert long_rounds.segments > 2
    assert long_rounds.replays == pytest.approx(AuditSettings().share, rel=0.01)
    assert long_rounds.witnesses == pytest.approx(long_rounds.replays / long_rounds.segment_steps, rel=0.05)
    assert 0 < long_rounds.screens < sample.screens
    assert 0 < long_rounds.merges_run < long_rounds.merges_replayed
    assert long_rounds.audits <= 0.15


@pytest.mark.full
@documented("bench economics")
def test_the_whole_benchmark_agrees_with_the_contracts(command, tmp_path, monkeypatch):
    reports = results_of(monkeypatch, economics, "bench_economics")
    done = User(tmp_path).run(*command, "--samples", 500)
    assert done.status == 0, done.err
    (report,) = reports
    assert report.agrees_with_contracts
    assert {event for each in report.payoffs for event in each.path} == set(model.GameEvent)
    assert f"{report.long_rounds.audits:.1%}" in done.out
