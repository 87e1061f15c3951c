"""Disputes, from the challenge through bisection to the referee's verdict. The honest side always wins."""

from dataclasses import replace

import eth_abi
import numpy as np
import pytest

from assay.bench.network.testbed import false_challenger
from assay.chain.deploy import DeployParameters, deploy
from assay.chain.toolchain.artifacts import compile_contracts
from assay.chain.toolchain.install import provision
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.isa import Op
from assay_engine.tensor import specs_of
from assay_node import solver
from assay_node.daemon import Daemon
from assay_node.risk_policy import Policy
from assay_node.task_runner import ReplayInputs
from assay_protocol import calls
from assay_protocol.chain import Call, Chain
from assay_protocol.computation import ExactMachine, with_presence
from assay_protocol.contract_records import AuditStage, Outcome, Status, Turn
from assay_protocol.dispute_position import DisputePosition, Phase
from assay_protocol.errors import RevertError
from helpers.in_process_market import STAKE, Marketplace, honest
from helpers.referee_calls import bits_of
from helpers.simulated_driver import SimulatedDriver
from helpers.small_plans import lanes_and_merges, liar, long_task
from helpers.vector_files import load

OPS = pytest.mark.parametrize("op", Op, ids=lambda op: op.name)


def one_primitive(op):
    """A task of one instruction, and what that should give."""
    case, expected = load(op)[0]
    tensors, plan_builder = case.tensors or [np.zeros(1, np.int8)], PlanBuilder()
    program = replace(case.program, inputs=with_presence([specs_of(tensors)]))
    plan_builder.task(op.name, plan_builder.recipe([(program, 1)]), [plan_builder.constant(tensors)])
    return plan_builder, expected


def only_dispute(market):
    (dispute,) = market.state.disputes.values()
    return dispute


@OPS
def test_a_lie_about_one_element_loses(network, tmp_path, op):
    plan_builder, expected = one_primitive(op)
    element, market = expected.size * 2 // 3, Marketplace(network, tmp_path, plan_builder)
    # A changed NaN would be the same NaN again once copied, so the lie must make it a number.
    bit = 30 if expected.dtype == np.float32 else 0
    cheat, verifier = market.solver(liar(0, 0, element, bit)), market.verifier()
    market.run(verifier, cheat)

    dispute, right = only_dispute(market), bits_of(expected)[element]
    assert dispute.outcome is Outcome.DEFENDER_WRONG
    assert DisputePosition.decode(dispute.positions[-1]).start == element
    assert eth_abi.decode(["uint256"] * 2, dispute.finding) == (right ^ 1 << bit, right)
    assert cheat.net == -market.plan.tasks[0].exposure * market.terms.rate
    assert verifier.net > 0


@OPS
def test_an_honest_defender_beats_a_false_challenger(network, tmp_path, op):
    plan_builder, expected = one_primitive(op)
    market = Marketplace(network, tmp_path, plan_builder)
    solver, accuser = market.solver(), market.verifier(liar(0, 0, expected.size // 3, bit=expected.itemsize * 8 - 2))
    market.run(accuser, solver)

    assert only_dispute(market).outcome is Outcome.DEFENDER_RIGHT
    assert market.job.latest[0].status is Status.CLAIMED
    assert solver.net > 0 > accuser.net


@OPS
@pytest.mark.parametrize("silent", [Turn.DEFENDER, Turn.CHALLENGER], ids=lambda turn: turn.name)
def test_a_party_that_stops_answering_loses_on_time(network, tmp_path, op, silent):
    plan_builder, expected = one_primitive(op)
    market, wrong = Marketplace(network, tmp_path, plan_builder), liar(0, 0, 0, expected.itemsize * 8 - 2)
    # The silent party is the one in the right, so nothing but the clock can go against it.
    solver = market.solver(None if silent is Turn.DEFENDER else wrong)
    verifier = market.verifier(wrong if silent is Turn.DEFENDER else None)
    moves = 1 + op % 4 * 2 + (silent is Turn.CHALLENGER)
    market.run(verifier, solver, until=lambda: any(len(d.positions) == moves for d in market.state.disputes.values()))
    other = verifier if silent is Turn.DEFENDER else solver

    network.skip(only_dispute(market).deadline - market.state.now - 60)
    market.run(other)
    assert only_dispute(market).turn is silent
    network.skip(120)
    market.run(other)
    assert only_dispute(market).outcome is (Outcome.DEFENDER_LATE if other is verifier else Outcome.CHALLENGER_LATE)


@pytest.mark.parametrize(
    ("step", "instruction", "element"),
    [(0, 0, 0), (1, 0, 4999), (12, 16, 256), (13, 15, 255), (25, 21, 0), (26, 22, 4096), (39, 23, 4095)],
)
def test_a_lie_anywhere_in_a_long_task_is_found(network, tmp_path, step, instruction, element):
    market = Marketplace(network, tmp_path, long_task())
    market.run(market.verifier(), market.solver(liar(step, instruction, element)))

    history = list(map(DisputePosition.decode, only_dispute(market).positions))
    assert only_dispute(market).outcome is Outcome.DEFENDER_WRONG
    assert next(each.start for each in history if each.phase is Phase.STEP) == step
    assert (history[-1].index, history[-1].start) == (instruction, element)


@pytest.mark.parametrize("outcome", [Outcome.DEFENDER_RIGHT, Outcome.DEFENDER_WRONG])
def test_a_node_on_a_gpu_wins_on_either_side(network, tmp_path, monkeypatch, outcome):
    # Otherwise so small a step would be traced in NumPy.
    monkeypatch.setattr("assay_engine.cuda.kernel_cache._SECONDS_A_LINE", 0)
    driver, market = SimulatedDriver(), Marketplace(network, tmp_path, long_task(steps=12, width=300, chain=2))
    on_gpu, lying = ExactMachine(driver.backend(monkeypatch)), liar(6, 0, 299)
    challenger, defender = (lying, on_gpu) if outcome is Outcome.DEFENDER_RIGHT else (on_gpu, lying)
    market.run(market.verifier(challenger), market.solver(defender))
    assert only_dispute(market).outcome is outcome
    # Only a trace launches kernels one by one.
    assert driver.calls["cuLaunchKernel"]


@pytest.mark.parametrize(("step", "instruction"), [(0, 1), (20, 0), (20, 21), (39, 23)])
def test_an_honest_defender_wins_wherever_it_is_led(network, tmp_path, step, instruction):
    market = Marketplace(network, tmp_path, long_task())
    market.run(market.verifier(liar(step, instruction)), market.solver(honest("cpu")))
    assert only_dispute(market).outcome is Outcome.DEFENDER_RIGHT


def test_a_false_checkpoint_cannot_be_defended_with_the_honest_trace(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3))
    cheat, verifier = market.solver(liar(1, 5)), market.verifier()
    market.run(verifier, cheat, until=lambda: bool(market.state.disputes))
    dispute = only_dispute(market)
    replay_inputs = ReplayInputs.of(market.state, market.job.latest[0])
    honest_opening = verifier.runner.player(replay_inputs, dispute.segment).open(
        [DisputePosition.decode(dispute.positions[-1])]
    )

    with pytest.raises(RevertError, match="WrongOpening"):
        cheat.send(calls.open_node(dispute, honest_opening))


def test_no_opening_is_accepted_with_a_byte_changed(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3))
    solver, accuser = market.solver(), market.verifier(liar(1, 5))
    phases = set()
    while True:
        market.run(accuser, solver, until=lambda: any(d.turn is Turn.DEFENDER for d in market.state.disputes.values()))
        dispute = only_dispute(market)
        if dispute.outcome is not None:
            break
        history = list(map(DisputePosition.decode, dispute.positions))
        opening = solver.runner.player(ReplayInputs.of(market.state, market.job.latest[0]), dispute.segment).open(
            history
        )
        # A byte of a hash or of an element, and not of the encoding round them.
        at = {Phase.STEP: 0, Phase.ELEMENT: 500}.get(history[-1].phase, len(opening) - 1)
        with pytest.raises(RevertError, match=r"WrongOpening|BadProof"):
            solver.send(calls.open_node(dispute, opening[:at] + bytes([opening[at] ^ 1]) + opening[at + 1 :]))
        solver.send(calls.open_node(dispute, opening))
        phases.add(history[-1].phase)
    assert phases == set(Phase) - {Phase.STEPS}


def attested(network, tmp_path, rubber_stamp):
    market = Marketplace(network, tmp_path, long_task())
    solver, attester = market.solver(), market.verifier()

    def is_drawn():
        return any(a.was_claimed and a.claim.audit.stage is AuditStage.DRAWN for a in market.job.latest.values())

    market.run(attester, solver, until=is_drawn)
    if rubber_stamp:
        attester.send(calls.attest(market.job.latest[0].id, [b"\x07" * 32] * 3))
    market.run(attester)
    whistleblower = market.verifier()
    whistleblower.send(calls.challenge_attestation(market.job.latest[0], 1, whistleblower.address))
    market.run(attester, whistleblower)
    return market, attester


def test_an_honest_attester_defends_its_witness(network, tmp_path):
    market, _ = attested(network, tmp_path, rubber_stamp=False)
    assert only_dispute(market).outcome is Outcome.DEFENDER_RIGHT
    assert any(DisputePosition.decode(each).witness for each in only_dispute(market).positions)


def test_an_attester_who_did_not_replay_cannot_defend_even_a_true_claim(network, tmp_path):
    market, attester = attested(network, tmp_path, rubber_stamp=True)
    dispute = only_dispute(market)
    assert (dispute.turn, DisputePosition.decode(dispute.positions[-1]).phase) == (Turn.DEFENDER, Phase.STEP)

    network.skip(market.terms.clock_s + 60)
    attester.send(calls.finish(dispute))
    assert market.state.convicted == {dispute.subject}
    audit = market.job.latest[0].claim.audit
    assert (audit.stage, audit.verifier) == (AuditStage.DRAWN, dispute.challenger)
    assert market.job.latest[0].status is Status.CLAIMED
    assert -STAKE < attester.net < 0


def test_a_node_that_has_moved_to_a_newer_referee_defends_its_older_claims(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1))
    verifier, node = market.verifier(), market.solver()
    market.run(verifier, node)
    old = network.chain.deployment
    new = deploy(
        network.chain.web3, network.treasury, compile_contracts(provision()), DeployParameters(beacon=old.beacon)
    )
    moved = old.model_copy(update={"contracts": old.contracts | {"Referee": new.contracts["Referee"]}})
    node.daemon = Daemon(
        Chain(network.chain.web3, moved),
        node.account,
        solver.decide,
        node.workers,
        Policy(),
        signatures=network.signatures,
    )

    later = Marketplace(network, tmp_path / "later", long_task(steps=4, segments=3, width=4, chain=1))
    market.run(verifier, node, false_challenger(market))
    assert [each.outcome for each in market.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert later.job.seats
    assert not later.job.latest


def test_a_long_dispute_over_a_parent_holds_its_children_and_pays_their_solver_for_the_wait(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, clock_s=5 * 24 * 3600)
    verifier, node, staller = market.verifier(), market.solver(), market.solver()
    market.run(verifier, node)
    parent, *children = market.job.latest.values()
    staller.send(calls.challenge(parent, 0, staller.address))
    market.run(node)
    network.skip(2 * market.terms.window_s)
    market.run(verifier, node)
    assert [each.status for each in children] == [Status.CLAIMED] * 3

    market.finish(verifier, node)
    assert (market.is_clean(model), network.chain.read(Call("Vault", "stakes", (node.address,)))[1]) == (True, 0)
    assert staller.net == -parent.amounts.stake // 4
    assert node.net == market.terms.rate * market.plan.work + parent.amounts.stake // 8
