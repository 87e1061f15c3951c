"""A machine with gas money and no tokens, at work on a sponsor's stake."""

from decimal import Decimal

import pytest

from assay.chain.balances import tokens_of
from assay.devnet.cheats import roles
from assay.util.amounts import TOKEN, as_amount
from assay_node import solver
from assay_node.risk_policy import Policy
from helpers.posted_jobs import FUNDS, Crew, equity_job, flipper, neighbour, small_job, work_of

DAY, LIMIT = 24 * 3600, 500_000


@pytest.fixture
def sponsor(network, user, tmp_path):
    return neighbour(network, user, tmp_path / "sponsor", LIMIT + FUNDS)


@pytest.fixture
def operator(network, user, tmp_path):
    return neighbour(network, user, tmp_path / "operator", 0)


@pytest.fixture
def deal(sponsor, operator):
    offer = (
        "backing",
        "offer",
        operator.owner.address,
        "--limit",
        LIMIT,
        "--cut",
        "20%",
        "--hold-back",
        "0.5",
        "--notice",
        "1d",
    )
    assert "Add --yes" in sponsor.refusal(*offer)
    assert "at the operator's mercy" in sponsor.history[-1].err
    address = sponsor.report(*offer, "--yes")["deal"]
    assert sponsor.report(*offer)["deal"] == address
    assert "named by its address" in operator.refusal("backing", "accept", 1, "--yes")
    operator.report("backing", "accept", address, "--yes")
    assert operator.keyring.identity().staker == address
    return address


def balance(network, user):
    return as_amount(tokens_of(network.chain, user.owner.address))


def wind_up(network, deal, *parties):
    parties[0].report("backing", "end", deal, "--yes")
    for _ in range(2):
        network.skip(30 * DAY)
        for each in parties:
            each.report("backing", "withdraw", deal, "--yes")


def test_a_backed_worker_earns_tokens_and_shares_and_each_party_takes_only_its_own(
    network, client, sponsor, operator, deal, tmp_path
):
    crew = Crew(network, tmp_path, client.submit(equity_job(tmp_path / "job", "equity = 0.5")).job)
    worker = crew.solver(account=operator.worker, owner=deal, policy=Policy(share_values={None: TOKEN}))
    crew.finish(crew.verifier(), worker)
    income = shares = Decimal(work_of(crew, worker)) / 2
    assert income > 0

    taken = operator.report("backing", "withdraw", "--yes")
    assert balance(network, operator) == income * Decimal("0.4") == Decimal(taken["deal"]["held"])
    assert Decimal(taken["shares"]["1"]) == shares * Decimal("0.8")
    assert Decimal(taken["deal"]["at_risk"]) == LIMIT - income * Decimal("0.4")
    assert Decimal(sponsor.report("backing", "withdraw", "--yes")["shares"]["1"]) == shares / 5
    assert balance(network, sponsor) == FUNDS + income / 5

    wind_up(network, deal, sponsor, operator)
    assert (balance(network, sponsor), balance(network, operator)) == (LIMIT + FUNDS + income / 5, income * 4 / 5)
    assert operator.keyring.identity().staker == operator.owner.address


def test_a_cheat_costs_its_held_back_earnings_first_and_its_sponsor_no_more_than_the_limit(
    network, client, sponsor, operator, deal, tmp_path
):
    job = small_job(tmp_path / "job", lanes=1, rounds=1)
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, worker = crew.verifier(), crew.solver(account=operator.worker, owner=deal)
    crew.finish(verifier, worker)
    income = Decimal(work_of(crew, worker))
    operator.report("backing", "withdraw", "--yes")

    crew = Crew(network, tmp_path, client.submit(job, again=True).job)
    first_lane = roles.taking(solver.decide, lambda _, task: task.index == 0)
    crew.finish(verifier, crew.solver(flipper(job), first_lane, account=operator.worker, owner=deal))
    assert crew.job.convicted == {deal}
    lost = as_amount(crew.job.latest[0].amounts.stake)
    assert lost > income
    wind_up(network, deal, sponsor, operator)
    assert balance(network, operator) == income * Decimal("0.4")
    assert FUNDS <= balance(network, sponsor) == LIMIT + FUNDS + income * Decimal("0.6") - lost < LIMIT + FUNDS


def test_a_sponsor_frees_the_stake_of_a_node_that_left_before_its_draw(
    network, client, sponsor, operator, deal, tmp_path
):
    crew = Crew(network, tmp_path, client.submit(small_job(tmp_path / "job", lanes=1, rounds=1)).job)
    verifier = crew.verifier()
    crew.run(verifier, crew.solver(account=operator.worker, owner=deal), until=crew.has_claim(0))
    sponsor.report("backing", "end", deal, "--yes")
    network.skip(DAY)
    sponsor.report("backing", "withdraw", deal, "--yes")
    audit = crew.job.latest[0].claim.audit
    assert (audit.verifier, audit.is_foreseeable) == (verifier.address, False)

    crew.finish(verifier, until=lambda: crew.job.latest[0].claim.audit.attestation > 0)
    wind_up(network, deal, sponsor)
    assert balance(network, sponsor) == LIMIT + FUNDS + Decimal(crew.job.latest[0].amounts.pay) / TOKEN / 5


def test_only_the_right_party_may_act_and_bad_terms_are_refused(network, user, sponsor, operator, deal):
    whom = operator.owner.address
    for who, arguments, cause in [
        (user, ("accept", deal), "is between"),
        (user, ("withdraw", deal), "is between"),
        (sponsor, ("accept", deal), "only that key accepts"),
        (operator, ("raise", deal, 1), "only the sponsor"),
        (operator, ("withdraw", deal, "--to", deal), "that is the deal"),
        (sponsor, ("offer", sponsor.owner.address, "--limit", 1), "is this key"),
        (sponsor, ("offer", whom, "--limit", 1, "--cut", "101%"), "part of a whole"),
        (sponsor, ("offer", whom, "--limit", 1, "--notice", "1h"), "1d or more"),
        (sponsor, ("offer", whom, "--limit", FUNDS + 1), "is short of"),
        (sponsor, ("end", whom), "is no deal"),
    ]:
        assert cause in who.refusal("backing", *arguments, "--yes")
    assert Decimal(sponsor.report("backing", "raise", deal, 5, "--yes")["limit"]) == LIMIT + 5
    assert deal in operator.run("backing", "list").out
    assert sponsor.owner.address in operator.run("backing", "show").out
