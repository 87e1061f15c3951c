"""Spot checks by whistleblowers, verifiers and solvers, and the bounties that pay for them."""

from dataclasses import replace
from fractions import Fraction

import pytest

from assay.devnet.cheats import roles
from assay.devnet.cheats.machines import Poisoner
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.graph import Graph
from assay_engine.tensor import DType, Spec
from assay_node import solver
from assay_node.replay_requests import Replay
from assay_node.risk_policy import Policy
from assay_protocol import calls
from assay_protocol.claims import Subject
from assay_protocol.contract_records import AuditStage, Outcome, Status, Turn
from assay_protocol.dispute_position import DisputePosition, Phase
from assay_protocol.task import SCREEN_KEY
from assay_verifier import verifier
from helpers.in_process_market import Marketplace, honest
from helpers.small_plans import VECTOR, lanes_and_merges, liar, long_task, program, vector

LAZY = roles.rubber_stamping(verifier.decide)


def stake_of(market, task=0):
    return market.terms.rate * market.plan.tasks[task].exposure


def early_bounty(market):
    """Before a claim's draw, half of its bounty is burned."""
    return stake_of(market) // 8


def test_a_whistleblower_with_no_stake_convicts_a_claim_that_was_not_audited(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    whistleblower, cheat = market.whistleblower(), market.solver(liar(20, 3))
    market.run(market.verifier(), cheat)
    market.finish(cheat, whistleblower)
    assert whistleblower.net == early_bounty(market)


@pytest.mark.parametrize("is_claim_false", [False, True])
def test_a_whistleblower_wins_the_bounty_on_a_lazy_verifier(network, tmp_path, is_claim_false):
    market = Marketplace(network, tmp_path, long_task())
    lazy, worker = market.verifier(decide=LAZY), market.solver(liar(20, 3) if is_claim_false else None)
    market.run(lazy, worker)
    whistleblower = market.whistleblower()
    market.finish(lazy, worker, whistleblower)

    assert lazy.net == -stake_of(market)
    assert whistleblower.net == (2 if is_claim_false else 1) * stake_of(market) // 4
    # With its one seat convicted, a true claim's audit waits for another.
    assert market.job.latest[0].status is (Status.CONVICTED if is_claim_false else Status.CLAIMED)
    market.finish(lazy, worker, market.verifier())
    assert market.job.latest[0].status is (Status.CONVICTED if is_claim_false else Status.SETTLED)


def test_a_convicted_attestation_is_replaced_by_an_honest_one(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task())
    lazy, worker = market.verifier(decide=LAZY), market.solver()
    market.run(lazy, worker)
    checker = market.verifier(policy=Policy(spot_checks=Fraction(1)))
    market.finish(lazy, worker, checker)
    audit = market.job.latest[0].claim.audit
    assert (audit.verifier, audit.attestation, audit.stage) == (checker.address, 2, AuditStage.CLOSED)


def test_the_witness_is_in_a_training_step_and_a_false_one_is_run_down_there(network, tmp_path):
    plan_builder = long_task(steps=40, segments=1)
    (begin, _), (step, steps) = next(iter(plan_builder.recipes.values())).stages
    end = program(lambda state, data, _: [state], step.inputs[:1], step.state)
    recipe = plan_builder.recipe([(begin, 1), (step, steps), (end, 1)], 1)
    plan_builder.task("ends in a short stage", recipe, plan_builder.tasks.pop().inputs)
    market = Marketplace(network, tmp_path, plan_builder)
    # Its states are all true, so only the witness can lead the challenger to the step that it cannot open.
    attester = market.verifier(WrongWitness(steps))
    market.run(attester, market.solver(), market.whistleblower())
    (dispute,) = market.state.disputes.values()
    assert (dispute.subject.attestation, dispute.outcome) == (1, None)
    last = DisputePosition.decode(dispute.positions[-1])
    assert (last.phase, last.start) == (Phase.STEP, steps)


class WrongWitness:
    def __init__(self, step):
        self.step, self.prepare, self.advance, self.trace = step, honest().prepare, honest().advance, honest().trace

    def probe(self, computation, state, step, indices):
        assert step == self.step
        return [each + 1 for each in honest().probe(computation, state, step, indices)]


def test_a_copied_challenge_that_is_mined_and_won_first_takes_no_bounty(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    cheat, finder, copier = market.solver(liar(20, 3)), market.whistleblower(), market.whistleblower()
    market.run(market.verifier(), cheat)
    market.run(finder, until=lambda: bool(market.state.seals))
    copier.send(calls.challenge(market.job.latest[0], 1, copier.address))
    market.run(finder)
    market.run(copier, cheat, until=lambda: bool(market.state.convicted))
    market.finish(finder, copier)

    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_WRONG, Outcome.MOOT]
    assert (finder.net, copier.net) == (early_bounty(market), 0)


def test_a_finder_that_restarts_with_nothing_still_opens_its_seal(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    cheat, finder = market.solver(liar(20, 3)), market.whistleblower()
    market.run(market.verifier(), cheat)
    market.run(finder, until=lambda: bool(market.state.seals))
    market.finish(market.whistleblower(account=finder.account, policy=Policy(watched_share=Fraction(0))), cheat)
    assert finder.net == early_bounty(market)


def test_a_finder_that_is_outrun_has_its_sealed_bond_back(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    cheat, slow, quick = market.solver(liar(20, 3)), market.whistleblower(), market.whistleblower()
    market.run(market.verifier(), cheat)
    market.run(slow, until=lambda: bool(market.state.seals))
    market.run(quick, cheat)
    market.run(slow)
    assert (slow.net, market.state.seals) == (0, set())


def test_a_thrown_dispute_neither_blocks_a_challenger_nor_clears_the_claim(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), clock_s=7200)
    auditor, cheat, friend = market.verifier(), market.solver(liar(20, 3)), market.solver()
    market.run(auditor)
    market.run(cheat)
    friend.send(calls.challenge(market.job.latest[0], 0, friend.address))
    market.finish(auditor, cheat)
    assert market.job.latest[0].status is Status.CONVICTED
    # The friend came first, so it is the finder. The auditor has its fee and the share that is kept for it.
    assert auditor.net == market.terms.rate * market.plan.tasks[0].work + stake_of(market) // 8


def test_a_defender_that_needs_most_of_a_clock_for_each_of_a_crowd_still_beats_them_all(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    worker, crowd = market.solver(), market.solver()
    market.run(market.verifier(), worker)
    for number in range(8):
        crowd.send(calls.challenge(market.job.latest[0], number % 3, crowd.address))
    for dispute in market.state.open_disputes():
        network.skip(market.terms.clock_s * 9 // 10)
        market.run(worker, until=lambda dispute=dispute: market.state.disputes[dispute.id].turn is not Turn.DEFENDER)
    market.finish(worker)
    assert {each.outcome for each in market.state.disputes.values()} == {Outcome.CHALLENGER_LATE}
    assert worker.net >= 8 * (stake_of(market) // 8)


def test_a_solver_replays_a_cheap_merge_and_convicts_it_before_building_on_it(network, tmp_path):
    plan_builder, model = lanes_and_merges(rounds=2)
    plan_builder.tasks[:] = [replace(each, work=1 if each.quorum else 8) for each in plan_builder.tasks]
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    auditor, worker = market.verifier(decide=LAZY), market.solver()
    cheat = market.solver(liar(0, 0, 3, 22), roles.merging(roles.once(solver.decide)))
    market.finish(auditor, cheat, worker)

    assert [each.challenger for each in market.state.disputes.values()] == [worker.address]
    assert [each.id.attempt for each in market.job.latest.values()] == [1, 1, 2, 1, 1, 1]
    assert market.is_clean(model)


def test_a_seat_replays_every_cheap_merge_though_no_draw_picks_it(network, tmp_path):
    plan_builder, _ = lanes_and_merges(rounds=2)
    plan_builder.tasks[:] = [replace(each, work=1 if each.quorum else 8) for each in plan_builder.tasks]
    market = Marketplace(network, tmp_path, plan_builder, audit_rate=0)
    auditor = market.verifier()
    market.run(auditor, market.solver())
    assert replays(auditor) == 2


def screened(tasks, is_harmful):
    plan_builder, flag = PlanBuilder(), (Spec(DType.I8, (1,)),)
    recipe = plan_builder.recipe([(program(lambda data, _: [[data[0] * 2.0]], [VECTOR]), 1)])

    def screen(data, presence, output, key):
        return [[is_harmful(output[0].at(0, 0)).to(DType.I8)]]

    graph = Graph((), (VECTOR, flag, VECTOR, (SCREEN_KEY,)))
    root = plan_builder.program(graph.finish(screen(*graph.inputs)))
    for number in range(tasks):
        plan_builder.task("task", recipe, [plan_builder.constant(vector(1, number, 0, 0))], screen=root)
    return plan_builder


def replays(node):
    return sum(isinstance(each, Replay) for each in node.workers.replies)


@pytest.mark.parametrize("factor", [1, -1])
def test_a_verifier_replays_in_full_only_what_looks_harmful(network, tmp_path, factor):
    market = Marketplace(network, tmp_path, screened(1, lambda first: first < 0.0), audit_rate=0)
    auditor = market.verifier()
    market.finish(auditor, market.solver(Poisoner(honest(), factor)))
    assert replays(auditor) == (factor < 0)
    assert market.state.convicted == ({Subject(market.job.latest[0].id)} if factor < 0 else set())


def test_a_screen_that_cries_wolf_gets_few_free_replays(network, tmp_path):
    market = Marketplace(network, tmp_path, screened(7, lambda first: first > 0.0), audit_rate=0)
    auditor = market.verifier()
    market.run(auditor, market.solver())
    assert replays(auditor) == 4


def test_a_finder_seals_even_while_another_holds_a_dispute_open(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    verifier, finder = market.verifier(), market.whistleblower()
    cheat, accomplice = market.solver(liar(5, 5)), market.solver()
    market.run(verifier, cheat)
    accomplice.send(calls.challenge(market.job.latest[0], 0, accomplice.address))
    market.finish(finder, until=lambda: bool(market.state.seals) or len(market.state.disputes) > 1)
    assert ([owner for owner, _ in market.state.seals], len(market.state.disputes)) == ([finder.address], 1)


def test_the_lead_of_a_thrown_dispute_passes_to_the_earliest_seal_and_not_to_a_copy(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(), audit_rate=0)
    verifier, finder = market.verifier(), market.whistleblower()
    cheat, accomplice, copier = market.solver(liar(5, 5)), market.solver(), market.solver()
    market.run(verifier, cheat)
    attempt = market.job.latest[0]
    accomplice.send(calls.challenge(attempt, 0, accomplice.address))
    market.run(cheat)
    market.finish(finder, until=lambda: bool(market.state.seals))
    copier.send(calls.challenge(attempt, 0, copier.address))
    market.run(finder)

    network.skip(4 * market.terms.clock_s)
    thrown, copied, _ = market.state.disputes.values()
    copier.send(calls.finish(thrown))
    copier.send(calls.finish(copied))
    market.run(finder)
    outcomes = [each.outcome for each in market.state.disputes.values()]
    assert outcomes == [Outcome.CHALLENGER_LATE, Outcome.DEFENDER_LATE, Outcome.MOOT]
    assert finder.net > 0 == copier.net
