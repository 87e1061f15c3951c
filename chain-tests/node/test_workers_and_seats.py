"""Owners and their workers, and seats that are left unattended."""

import pytest

from assay_protocol.chain import Call
from assay_protocol.contract_records import Outcome, Status
from assay_protocol.errors import RevertError
from helpers.in_process_market import Marketplace
from helpers.small_plans import lanes_and_merges, liar, long_task


def worker_of(market, owner, role, machine=None):
    key = market.network.account(0)
    owner.send(Call("Vault", "setWorker", (key.address, True)))
    return role(machine, account=key, owner=owner.address)


def test_an_owners_workers_share_a_job_and_none_can_take_the_pay(network, tmp_path):
    plan_builder, model = lanes_and_merges()
    market = Marketplace(network, tmp_path, plan_builder)
    owner = market.solver()
    workers = [worker_of(market, owner, market.solver) for _ in range(2)]
    market.finish(market.verifier(), *workers)

    assert market.is_clean(model)
    assert {each.worker for each in market.job.latest.values()} == {each.account.address for each in workers}
    for worker in workers:
        worker.send(Call("Vault", "withdraw", (worker.account.address,)))
        assert network.worth(worker.account.address) == 0
        with pytest.raises(RevertError, match="NotEnoughStake"):
            worker.send(Call("Vault", "requestExit", (1,)))
    assert owner.net == market.terms.rate * sum(task.work for task in market.plan.tasks)


def test_workers_with_no_tokens_challenge_and_defend(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    accuser, defender = market.verifier(), market.solver()
    market.run(worker_of(market, accuser, market.verifier, liar(20, 3)), worker_of(market, defender, market.solver))
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert defender.net > 0 > accuser.net


def test_no_task_is_leased_until_enough_verifiers_have_opted_in(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), min_verifiers=2)
    worker = market.solver()
    market.run(market.verifier(), worker)
    assert not market.job.latest
    market.run(market.verifier(), worker)
    assert market.job.latest


def test_an_unanswered_audit_is_drawn_again_at_the_absentees_cost_and_it_may_come_back(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    absentee, worker = market.verifier(), market.solver()
    market.run(absentee)
    market.run(worker)
    other, price = market.verifier(), market.terms.rate * market.plan.tasks[0].work
    market.finish(other, worker, until=lambda: bool(market.job.latest[0].claim.audit.attestation))
    assert not market.job.seats[absentee.address].is_active
    market.run(absentee)
    assert market.job.seats[absentee.address].is_active

    market.finish(other, worker)
    assert market.job.latest[0].status is Status.SETTLED
    assert (absentee.net, other.net, worker.net) == (-price // 4, price, price)


def test_after_the_deadline_every_token_is_back_with_no_call_from_the_builder(network, tmp_path):
    plan_builder, _ = lanes_and_merges()
    market = Marketplace(network, tmp_path, plan_builder)
    auditor, worker = market.verifier(), market.solver()
    market.run(auditor, worker, until=market.has_claim(0))
    network.skip(market.terms.deadline - market.state.now + 10)
    market.run(auditor, worker)
    for _ in range(2):
        network.skip(2 * market.terms.window_s)
        market.run(auditor, worker)

    assert network.chain.read(Call("Vault", "pool")) == 0
    assert network.worth(market.builder.address) == market.escrow - auditor.net - worker.net
    assert [network.chain.read(Call("Vault", "stakes", (each.address,)))[1] for each in (auditor, worker)] == [0, 0]
