"""Owners and their workers, seats that are left unattended, and a beacon that stops."""

from fractions import Fraction

import pytest

from assay.devnet.cheats import roles
from assay.devnet.local_network import Localnet
from assay_node.risk_policy import Policy
from assay_protocol.beacon import NoSignatures
from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Outcome, Status
from assay_protocol.errors import RevertError
from assay_verifier import verifier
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
    assert (absentee.net, other.net, worker.net) == (-price * 40 // 128, price, price)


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


def test_a_finished_job_frees_its_seats_and_refunds_its_escrow_by_itself(network, tmp_path):
    market = Marketplace(network, tmp_path, lanes_and_merges(lanes=1, rounds=1)[0])
    nodes = market.verifier(), market.verifier(), market.solver()
    sent = network.chain.rpc.nonce(market.builder.address, "latest")
    market.run(*nodes)
    assert (market.job.is_complete, market.job.closed, len(market.job.seats)) == (True, False, 2)
    market.finish(*nodes)

    assert (market.job.is_finished, market.job.closed, market.job.seats) == (True, True, {})
    assert market.state.now < market.job.posted_at + 2 * market.terms.window_s
    assert market.state.credits[market.builder.address] == market.escrow // 2 == sum(each.net for each in nodes)
    assert [network.chain.read(Call("Vault", "stakes", (each.address,)))[1] for each in nodes] == [0] * 3
    assert network.chain.rpc.nonce(market.builder.address, "latest") == sent


@pytest.fixture
def unseeded(network, tmp_path, monkeypatch):
    """A job that would audit nothing, while no round of the beacon can be had."""
    monkeypatch.setattr(Localnet, "signatures", NoSignatures())
    return Marketplace(network, tmp_path, long_task(), audit_rate=0, audit_segments=1)


def wait_out_the_beacon(market, *nodes):
    market.run(*nodes)
    market.network.skip(market.terms.audit_time_s - 300)
    market.run(*nodes)
    assert market.job.latest[0].claim.audit.stage is AuditStage.PENDING
    market.network.skip(360)
    market.run(*nodes)


@pytest.mark.parametrize("is_false", [False, True])
def test_a_beacon_that_stops_spares_no_cheat_and_costs_an_honest_node_nothing(unseeded, is_false):
    auditor, worker = unseeded.verifier(), unseeded.solver(liar(35, 3) if is_false else None)
    wait_out_the_beacon(unseeded, auditor, worker)
    unseeded.finish(auditor, worker)

    attempt = unseeded.job.latest[0]
    assert (attempt.claim.audit.segments, attempt.claim.audit.is_foreseeable) == ((0, 1, 2), True)
    assert attempt.status is (Status.CONVICTED if is_false else Status.SETTLED)
    assert worker.net == (-attempt.amounts.stake if is_false else attempt.amounts.price)
    assert auditor.net == attempt.amounts.audit_fee + (attempt.amounts.stake // 4 if is_false else 0)


def test_every_seat_checks_an_attestation_whose_draw_had_no_seed(unseeded):
    lazy, worker = unseeded.verifier(decide=roles.rubber_stamping(verifier.decide)), unseeded.solver()
    wait_out_the_beacon(unseeded, lazy, worker)
    checker = unseeded.verifier(policy=Policy(spot_checks=Fraction(0)))
    unseeded.finish(lazy, worker, checker)
    attempt = unseeded.job.latest[0]
    assert (attempt.status, attempt.claim.audit.verifier) == (Status.SETTLED, checker.address)
    assert lazy.net == -attempt.amounts.stake
