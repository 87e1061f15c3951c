"""A crowdfunded job, by its commands."""

from decimal import Decimal

import pytest

from assay.chain.balances import tokens_of
from assay.util.amounts import TOKEN, as_amount
from helpers.posted_jobs import FUNDS, Crew, equity_job, exploring, neighbour

DAY = 24 * 3600


def balance(network, user):
    return as_amount(tokens_of(network.chain, user.owner.address))


def test_backers_get_shares_and_what_was_not_spent_in_proportion_to_their_pledges(network, user, tmp_path):
    job = equity_job(tmp_path / "job", "founder = 0.2\nroyalty = 0.1")
    job.write_text(job.read_text().replace("keep_days = 0", "keep_days = 30"))
    first, second = (neighbour(network, user, tmp_path / name) for name in ("first", "second"))
    assert "Add --yes" in user.refusal("crowd", "start", job, "--goal", 4000)
    assert "PUBLIC" in user.history[-1].err
    started = user.report("crowd", "start", job, "--goal", 4000, "--yes")
    assert user.report("crowd", "start", job, "--goal", 4000, "--yes") == started | {"is_new": False}

    assert first.report("crowd", "show", 1, "--job-file", job)["faults"] == []
    other = equity_job(tmp_path / "other", "founder = 0.1\nroyalty = 0.1")
    assert "founder's part" in first.refusal("crowd", "pledge", 1, 1000, "--job-file", other, "--yes")
    for _ in range(2):
        assert first.report("crowd", "pledge", 1, 1000, "--job-file", job, "--yes")["pledged"] == "1000"
    assert "lacks 3000" in first.refusal("crowd", "launch", 1, "--yes")
    assert second.report("crowd", "pledge", 1, FUNDS, "--yes")["pledge"]["pledged"] == "3000"
    assert second.report("crowd", "launch", 1, "--yes")["job"] == 1
    assert "is job 1 now" in first.refusal("crowd", "leave", 1, "--yes")
    assert "campaign 1's" in user.refusal("job", "cancel", 1, "--yes")

    crew = Crew(network, tmp_path, 1)
    crew.finish(crew.verifier(), crew.solver(), until=lambda: crew.job.is_finished)
    status = user.report("job", "watch", 1, "--once")
    spent, work = Decimal(status["money"]["spent"]), user.report("job", "quote", job)["work"]
    assert (status["phase"], status["campaign"]) == ("finished", 1)
    assert "`assay crowd collect 1`" in status["reason"]
    early = first.report("crowd", "collect", 1)
    assert (Decimal(early["shares"]), early["is_final"]) == (work * Decimal("0.8") / 4, False)
    assert balance(network, first) == FUNDS - (spent + Decimal(status["money"]["reserved"])) / 4

    # No node keeps the model, so the pay for that comes back at the end.
    network.skip(31 * DAY)
    for backer, part, shares in ((first, Decimal("0.25"), 0), (second, Decimal("0.75"), work * Decimal("0.6"))):
        taken = backer.report("crowd", "collect", 1)
        assert (Decimal(taken["shares"]), taken["is_final"]) == (shares, True)
        assert balance(network, backer) == FUNDS - spent * part
        assert backer.report("crowd", "collect", 1)["tokens"] == "0"
    assert Decimal(user.report("crowd", "collect", 1, "--yes")["shares"]) == work * Decimal("0.2")
    assert tokens_of(network.chain, started["address"]) == 0
    assert "launched" in user.run("crowd", "list").out
    assert user.run("crowd", "watch", 1).status == 0


def test_a_missed_goal_returns_every_pledge(network, user, tmp_path):
    job, backer = equity_job(tmp_path / "job", "", lanes=1), neighbour(network, user, tmp_path / "backer")
    assert "Give that or more" in user.refusal("crowd", "start", job, "--goal", "0.1", "--yes")
    assert "10m or more" in user.refusal("crowd", "start", job, "--closes-in", "1s", "--yes")
    user.report("crowd", "start", job, "--goal", 5000, "--closes-in", "1d", "--yes")
    for each in (user, backer):
        each.report("crowd", "pledge", 1, 700, "--yes")
    assert "700 ASY from" in backer.run("crowd", "show", 1).out
    assert user.report("crowd", "leave", 1, "--yes")["tokens"] == "700"
    assert "has not launched" in backer.refusal("crowd", "collect", 1, "--yes")
    network.skip(DAY + 1)
    assert "no more pledges" in user.refusal("crowd", "pledge", 1, 1, "--yes")
    assert "has failed" in user.refusal("crowd", "launch", 1, "--yes")
    assert backer.report("crowd", "collect", 1, "--yes")["tokens"] == "700"
    assert balance(network, user) == balance(network, backer) == FUNDS
    assert user.run("crowd", "watch", 1).status == 1
    assert "no campaign 2" in user.refusal("crowd", "show", 2)


def test_pledges_are_final_once_a_met_goal_has_closed(network, user, client, tmp_path):
    client.crowd.start(equity_job(tmp_path / "job", "", lanes=1), "1d")
    client.crowd.pledge(1, FUNDS)
    network.skip(DAY + 1)
    assert "pledges are final" in user.refusal("crowd", "leave", 1, "--yes")
    assert client.crowd.launch(1).phase == "launched"


@pytest.mark.full
def test_the_explorer_shows_campaigns_deals_and_pools(network, user, client, tmp_path):
    client.crowd.start(equity_job(tmp_path / "job", "royalty = 0.07", lanes=1), goal=5000)
    client.crowd.pledge(1, 1234)
    deal = client.backing.offer(network.account(TOKEN).address, 4321).deal
    client.bonus.create(987, part="12%", over="30d")
    with exploring(user) as get:
        pages = {"/campaigns": "1,234", "/campaigns/1": "7%", "/backing": "4,321", f"/backing/{deal}": "4,321"}
        for path, text in (pages | {"/bonuses": "987", "/bonuses/1": "12%"}).items():
            assert text in get(path).text
            assert get(f"/api{path}").status_code == 200
        for path in ("/campaigns/2", "/bonuses/2", f"/backing/{user.owner.address}"):
            assert get(path).status_code == get(f"/api{path}").status_code == 404
