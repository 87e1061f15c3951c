"""A pool that pays an early bonus in the jobs that its funder names."""

from decimal import Decimal

import assay
from assay.chain.balances import tokens_of
from assay.util.amounts import as_amount
from helpers.posted_jobs import FUNDS, Crew, neighbour, small_job, work_of

DAY = 24 * 3600


def test_a_named_job_earns_a_tapered_bonus_and_a_sham_job_earns_none(network, user, client, tmp_path):
    funder, job = neighbour(network, user, tmp_path / "funder"), small_job(tmp_path / "job", lanes=1, rounds=1)
    funder.report("bonus", "create", 1000, "--part", "40%", "--over", "100d", "--yes")
    network.skip(50 * DAY)
    sham, named = client.submit(job).job, client.submit(job, again=True).job
    assert "Give its --keystore" in user.refusal("bonus", "name", 1, sham, "--yes")
    (grant,) = funder.report("bonus", "name", 1, named, "--yes")["grants"]

    crew = Crew(network, tmp_path, named)
    worker = crew.solver()
    crew.finish(crew.verifier(), worker)
    with assay.Client(account=worker.account) as as_worker:
        paid = as_worker.bonus.claim().paid
        assert as_worker.bonus.claim().paid == 0
    assert paid == Decimal(grant["promised"])
    assert Decimal("0.199") < paid / work_of(crew, worker) <= Decimal("0.2")
    assert {each.solver for each in crew.state.jobs[sham].latest.values()} == {worker.address}

    network.skip(50 * DAY)
    assert "tapered to nothing" in funder.refusal("bonus", "name", 1, sham, "--yes")
    funder.report("bonus", "reclaim", 1, "--yes")
    assert as_amount(tokens_of(network.chain, funder.owner.address)) == FUNDS - paid
    assert funder.owner.address in user.run("bonus", "show", 1).out


def test_a_raised_job_and_bad_terms_are_refused(user, client, tmp_path):
    number = client.submit(small_job(tmp_path / "job", lanes=1, rounds=1)).job
    client.raise_price(number, 2)
    user.report("bonus", "create", 1000, "--yes")
    assert "has been raised" in user.refusal("bonus", "name", 1, number, "--yes")
    assert "--part" in user.refusal("bonus", "create", 1, "--part", "60%", "--yes")
    assert "no bonus pool 2" in user.refusal("bonus", "show", 2)
