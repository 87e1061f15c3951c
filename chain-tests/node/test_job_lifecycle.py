"""A job from posting to settlement, through convictions, missed leases and restarts."""

from dataclasses import replace

import pytest

from assay.training.plans.absent_inputs import absences_in
from assay.training.plans.local_runner import run_plan
from assay_node.risk_policy import MARGIN_S, OUTAGE_S
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.contract_records import AuditStage, Outcome, Standing, Status
from assay_protocol.errors import RevertError
from assay_protocol.ledger import Ledger
from assay_protocol.market_rules import offer_of
from helpers.in_process_market import Marketplace, Withholding, honest
from helpers.small_plans import lanes_and_merges, liar, long_task


def test_an_honest_job_gives_the_bits_of_one_machine_and_leaves_no_token_behind(network, tmp_path):
    plan_builder, model = lanes_and_merges()
    market = Marketplace(network, tmp_path, plan_builder)
    nodes = market.verifier(), market.solver(), market.solver()
    market.finish(*nodes)

    assert market.is_clean(model)
    assert [node.net > 0 for node in nodes] == [True] * 3
    assert network.chain.read(Call("Vault", "pool")) == network.chain.read(Call("Vault", "burned")) == 0
    assert [network.chain.read(Call("Vault", "stakes", (node.address,)))[1] for node in nodes] == [0] * 3
    assert set(market.state.credits) == {market.builder.address}
    for lane in (0, 1):
        assert len({market.job.latest[task].solver for task in (lane, lane + 3, lane + 6)}) == 1


@pytest.mark.parametrize("tolerant", [True, False])
def test_a_late_conviction_heals_the_job(network, tmp_path, tolerant):
    plan_builder, model = lanes_and_merges(tolerant=tolerant)
    market = Marketplace(network, tmp_path, plan_builder)

    def is_first_task(computation):
        return len(computation.stages[0][0].results) == 2 and computation.inputs[2][0].tolist() == [0, 0, 1, 2]

    verifier, cheat, solver = market.verifier(), market.solver(liar(0, 0, 3, 22, is_first_task)), market.solver()
    market.run(verifier)
    market.run(cheat, solver)
    assert not market.is_clean(model)
    market.finish(verifier, cheat, solver)

    attempts = [market.job.latest[task].id.attempt for task in range(9)]
    assert attempts == ([2, 1, 2] * 3 if tolerant else [2, 1, 2] + [2] * 6)
    assert tolerant or market.is_clean(model)
    assert not market.state.unsettled()
    assert cheat.net < 0
    assert solver.net == market.terms.rate * sum(
        market.plan.tasks[each.id.task].work for each in market.state.attempts.values() if each.solver == solver.address
    )


def test_a_false_merge_voids_even_tolerant_work(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, solver, cheat = market.verifier(), market.solver(), market.solver(liar(0, 0, 3, 22))
    market.run(verifier)
    market.run(solver, until=market.has_claim(1))
    market.run(cheat, until=market.has_claim(2))
    market.run(solver)
    built_on_it = [market.job.latest[task].id for task in (3, 4, 5)]
    market.finish(verifier, cheat, solver)

    assert [market.state.attempts[each].standing for each in built_on_it] == [Standing.VOID] * 3
    assert market.is_clean(model)


def test_a_lease_that_is_never_claimed_costs_its_deposit_and_passes_on(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    verifier, leaver, solver = market.verifier(), market.solver(), market.solver()
    market.run(verifier, leaver, until=lambda: bool(market.job.latest))
    market.run(solver)
    assert market.job.latest[0].solver == leaver.address

    network.skip(market.plan.tasks[0].duration_s + 600)
    market.finish(verifier, solver)
    assert (market.job.latest[0].solver, market.job.latest[0].status) == (solver.address, Status.SETTLED)
    assert leaver.net == -market.plan.tasks[0].exposure * market.terms.rate // 128


def test_a_merge_goes_ahead_on_a_quorum_once_its_patience_is_over(network, tmp_path):
    plan_builder, _ = lanes_and_merges(lanes=3, rounds=1, quorum=2)
    plan_builder.tasks[0] = replace(plan_builder.tasks[0], duration_s=10**5)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, slow, solver = market.verifier(), market.solver(), market.solver()
    market.run(verifier, slow, until=lambda: bool(market.job.latest))
    market.run(solver, verifier)

    offer = offer_of(market.job, market.plan.tasks[3], solver.address)
    network.skip(offer.opens_at - market.state.now - 30)
    with pytest.raises(RevertError, match="NoQuorum"):
        solver.send(calls.lease(market.number, market.plan, offer, solver.address))
    network.skip(30)
    market.run(solver)
    assert market.job.latest[3].assignment.presence == 0b1101


@pytest.mark.parametrize("can_fetch", [True, False])
def test_a_lane_is_taken_over_after_first_refusal_with_its_carry_if_that_can_be_had(network, tmp_path, can_fetch):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier, holder = market.verifier(), market.solver()
    market.run(verifier, holder, until=market.has_claim(1))
    lost = set() if can_fetch else {market.job.latest[0].claim.catalogue}
    heir = market.solver(blobs=Withholding(market.blobs, lost.__contains__))

    market.run(heir, verifier)
    assert 2 not in market.job.latest
    offer = offer_of(market.job, market.plan.tasks[2], heir.address)
    with pytest.raises(RevertError, match="TooEarly") as refusal:
        heir.send(calls.lease(market.number, market.plan, offer, heir.address))
    assert refusal.value.values == (offer.opens_at,)

    network.skip(offer.opens_at - market.state.now)
    market.run(heir, verifier)
    assert market.job.latest[2].assignment.presence == (0b111 if can_fetch else 0b101)
    assert market.is_clean(model) == can_fetch
    repeated = run_plan(plan_builder, honest(), model, absences=absences_in(market.job))
    assert market.job.latest[model.task].claim.result.outputs[0] == repeated.root


def test_withheld_checkpoints_do_not_hide_a_lie(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=40, segments=20), audit_segments=1)

    def is_the_claims(cid):
        return market.has_claim(0)() and cid == market.job.latest[0].claim.catalogue

    verifier = market.verifier(blobs=Withholding(market.blobs, is_the_claims))
    market.run(verifier, market.solver(liar(1, 3)))
    assert [(each.segment, each.outcome) for each in market.state.disputes.values()] == [(0, Outcome.DEFENDER_WRONG)]


@pytest.mark.parametrize("is_state_small", [True, False])
def test_a_sampled_audit_starts_from_the_solvers_checkpoints_if_they_are_quicker_to_fetch(
    network, tmp_path, is_state_small
):
    shape = {"width": 4, "chain": 400} if is_state_small else {}
    market = Marketplace(network, tmp_path, long_task(steps=40, segments=20, **shape), audit_segments=2)
    stepped = []

    class Counting:
        probe = staticmethod(honest().probe)

        def advance(self, computation, state, steps, spend=False):
            stepped.extend(steps)
            return honest().advance(computation, state, steps, spend)

    market.run(market.verifier(Counting()), market.solver())
    audit = market.job.latest[0].claim.audit
    assert audit.stage is AuditStage.ATTESTED
    replayed = audit.segments if is_state_small else range(max(audit.segments) + 1)
    assert stepped == [2 * segment + offset for segment in replayed for offset in (0, 1)]


def test_a_defender_that_restarts_with_an_empty_disk_and_no_copies_still_wins(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    accuser, solver = market.verifier(liar(30, 7)), market.solver()
    market.run(accuser, solver, until=lambda: any(len(d.positions) == 7 for d in market.state.disputes.values()))
    blobs = Withholding(market.blobs, market.job.latest[0].claim.catalogue.__eq__)
    market.run(accuser, market.solver(account=solver.account, blobs=blobs))
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]


@pytest.mark.parametrize(
    ("change", "memory_bytes", "reason"),
    [
        ({}, 1000, "needs"),
        ({"work": 1, "exposure": 1}, 1 << 30, "pays for 1 units"),
        ({"duration_s": 600}, 1 << 30, "might not be done"),
        ({"outputs": 2}, 1 << 30, "differ in their inputs or outputs"),
    ],
)
def test_nodes_keep_out_of_a_job_that_they_could_not_see_through(network, tmp_path, change, memory_bytes, reason):
    plan_builder = long_task(steps=4000)
    plan_builder.tasks[0] = replace(plan_builder.tasks[0], **change)
    market = Marketplace(network, tmp_path, plan_builder)
    verifier = market.verifier(memory_bytes=memory_bytes)
    market.run(verifier)
    assert not market.job.seats
    assert [reason in str(each) for each in verifier.workers.failures.values()] == [True]


def test_nodes_keep_out_of_a_job_that_is_too_big_to_defend_in_time(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=4_000_000), clock_s=MARGIN_S + OUTAGE_S + 600)
    verifier = market.verifier()
    market.run(verifier)
    assert ["might not be defended" in str(each) for each in verifier.workers.failures.values()] == [True]


def test_nodes_keep_out_of_a_job_with_another_referee(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), referee=network.chain.deployment.address("Token"))
    verifier, solver = market.verifier(), market.solver()
    market.run(verifier)
    assert not market.job.seats
    verifier.send(calls.enlist(market.job, verifier.address))
    market.run(solver)
    assert not market.job.latest


@pytest.mark.parametrize("new_blocks", [0, 30])
def test_a_reorganisation_is_one_more_read(network, tmp_path, new_blocks):
    market = Marketplace(network, tmp_path, long_task())
    verifier, solver = market.verifier(), market.solver()
    market.run(verifier)
    fork = market.state.block.number
    market.run(solver)
    assert market.job.latest

    network.chain.request("anvil_rollback", market.state.block.number - fork)
    network.mine(new_blocks)
    assert not market.job.latest
    market.finish(verifier, solver)
    fresh = Ledger(network.chain)
    fresh.sync()
    assert fresh.snapshot == market.state
    assert market.job.latest[0].status is Status.SETTLED
