"""Faults that the simulation found, each set up directly."""

from contextlib import nullcontext

import pytest

from assay.devnet.cheats import roles
from assay_node import solver
from assay_node.hearings import SERVING_S
from assay_protocol import calls
from assay_protocol.chain import Call
from assay_protocol.claims import Result
from assay_protocol.contract_records import AuditStage, Outcome, Standing, Status
from assay_protocol.errors import RevertError
from assay_protocol.market_rules import offer_of
from assay_verifier import verifier as verifier_role
from helpers.in_process_market import Marketplace, Withholding
from helpers.small_plans import lanes_and_merges, liar, long_task
from simulation.cast import laundering

WITHHOLDER = roles.withholding(solver.decide)


def posted(network, folder, plan_builder, **terms):
    """A market whose nodes do not wait for a file that nobody has."""
    market = Marketplace(network, folder, plan_builder, **terms)
    market.blobs = Withholding(market.blobs, roles.NOWHERE.__eq__)
    return market


def fork(network, block):
    """Leaves a chain that is as long as before, and has only empty blocks after `block`."""
    head = network.chain.block()
    network.chain.request("anvil_rollback", head.number - block)
    network.chain.request("evm_setNextBlockTimestamp", head.time + 1)
    network.mine(head.number - block)


def retrying(market, *nodes, rounds=3):
    """Real workers try a failed question again."""
    for _ in range(rounds):
        market.run(*nodes)
        for node in nodes:
            node.workers.failures.clear()


def test_an_attestation_cannot_be_mined_again_under_another_draw(network, tmp_path):
    market = posted(network, tmp_path, long_task())
    verifier, worker = market.verifier(), market.solver()
    market.run(verifier, worker)
    attempt, head = market.job.latest[0], network.chain.block()
    assert attempt.claim.audit.stage is AuditStage.ATTESTED
    signed = network.chain.request("eth_getRawTransactionByBlockNumberAndIndex", hex(head.number), "0x0")

    fork(network, attempt.claim.audit.seed_block - 1)
    market.run(worker)
    assert market.job.latest[0].claim.audit.seed != attempt.claim.audit.seed
    network.chain.web3.eth.wait_for_transaction_receipt(network.chain.request("eth_sendRawTransaction", signed))
    assert market.job.latest[0].claim.audit.stage is AuditStage.DRAWN

    market.finish(verifier, worker, market.whistleblower())
    assert (market.job.latest[0].status, market.state.disputes) == (Status.SETTLED, {})


def test_every_call_that_puts_tokens_at_risk_reverts_on_another_branch(network, tmp_path):
    market = posted(network, tmp_path, lanes_and_merges(lanes=2, rounds=1)[0])
    verifier, worker, other = market.verifier(), market.solver(), market.solver()

    def attempt():
        return market.job.latest[0]

    def lease(task):
        offer = offer_of(market.job, market.plan.tasks[task], worker.address)
        return calls.lease(market.number, market.plan, offer, worker.address)

    def send_on_both_branches(node, call):
        network.mine()
        seen = network.chain.block()
        fork(network, seen.number - 1)
        with pytest.raises(RevertError, match="OtherBranch"):
            network.chain.send(node.account, call, seen)
        network.chain.send(node.account, call, network.chain.block())

    enlist = Call("Audits", "enlist", (market.number, verifier.address, market.terms.verifier_stake))
    send_on_both_branches(verifier, enlist)
    send_on_both_branches(worker, lease(1))
    send_on_both_branches(worker, calls.expire(market.job.latest[1]))
    send_on_both_branches(worker, lease(0))
    send_on_both_branches(worker, calls.claim(attempt().id, Result((), (bytes(32),) * 2), roles.NOWHERE))
    network.mine(2)
    worker.send(calls.draw(attempt().id))
    send_on_both_branches(verifier, calls.attest(attempt().id, [bytes(32)]))
    send_on_both_branches(other, calls.demand(attempt().id, other.address))
    send_on_both_branches(other, calls.seal(other.address, bytes(32), 1))
    send_on_both_branches(other, calls.challenge(attempt(), 0, other.address))
    send_on_both_branches(other, calls.challenge_attestation(attempt(), 0, other.address))


@pytest.mark.parametrize(("age", "is_mined"), [(0, True), (255, True), (256, False)])
def test_a_pin_lasts_as_long_as_its_blocks_hash(network, age, is_mined):
    account, seen = network.account(1), network.chain.block()
    network.mine(age)
    with nullcontext() if is_mined else pytest.raises(RevertError, match="OtherBranch"):
        network.chain.send(account, calls.seal(account.address, bytes(32), 1), seen)


def test_a_job_goes_on_when_results_that_nobody_serves_have_settled(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = posted(network, tmp_path, plan_builder, audit_rate=0)
    verifier, cheat = market.verifier(), market.solver(decide=roles.taking(WITHHOLDER, lambda _, task: task.index < 3))
    market.run(verifier)
    market.finish(cheat)
    assert [each.status for each in market.job.latest.values()] == [Status.SETTLED] * 3

    retrying(market, market.solver(), rounds=5)
    assert market.is_clean(model)


def test_withheld_inputs_do_not_shield_a_lie_from_one_who_can_compute_them(network, tmp_path):
    market = posted(network, tmp_path, lanes_and_merges(lanes=1, rounds=1)[0], audit_rate=0)
    machine = liar(0, 0, 3, 22, when=lambda computation: len(computation.inputs) == 3)
    friend = market.verifier(decide=roles.rubber_stamping(verifier_role.decide))
    cheat, watcher = market.solver(machine, WITHHOLDER), market.whistleblower()
    market.run(friend, cheat)
    network.skip(SERVING_S + 1)
    retrying(market, friend, cheat, watcher)
    assert market.state.attempts[market.number, 1, 1].status is Status.CONVICTED


def test_a_challenger_that_loses_its_disk_computes_the_withheld_inputs_again(network, tmp_path):
    market = posted(network, tmp_path, lanes_and_merges(lanes=1, rounds=1)[0])
    machine = liar(0, 0, 3, 22, when=lambda computation: len(computation.inputs) == 3)
    verifier, cheat = market.verifier(), market.solver(machine)
    market.run(verifier, cheat, until=lambda: bool(market.state.disputes))
    gone = {each.claim.catalogue for each in market.job.latest.values()}
    restarted = market.verifier(account=verifier.account, blobs=Withholding(market.blobs, gone.__contains__))
    network.skip(SERVING_S + 1)
    retrying(market, cheat, restarted)
    assert market.state.disputes[1].outcome is Outcome.DEFENDER_WRONG


def test_a_rerun_with_the_same_roots_is_not_dropped_for_the_first_solvers_absence(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
    is_down = True

    def is_withheld(cid):
        return is_down and cid in {each.claim.catalogue for each in market.job.latest.values() if each.was_claimed}

    verifier = market.verifier(blobs=Withholding(market.blobs, is_withheld))
    market.finish(verifier, market.solver())
    first, is_down = market.job.latest[0], False
    market.finish(verifier, market.solver())
    rerun = market.job.latest[0]
    assert (first.has_fallen, rerun.claim.catalogue) == (True, first.claim.catalogue)
    assert (rerun.status, rerun.claim.hearings) == (Status.SETTLED, [])


def test_a_finder_seals_even_while_another_holds_a_dispute_open(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
    verifier, finder = market.verifier(), market.whistleblower()
    cheat, accomplice = market.solver(liar(5, 5)), market.solver()
    market.run(verifier, cheat)
    accomplice.send(calls.challenge(market.job.latest[0], 0, accomplice.address))
    market.finish(finder, until=lambda: bool(market.state.seals) or len(market.state.disputes) > 1)
    assert ([owner for owner, _ in market.state.seals], len(market.state.disputes)) == ([finder.address], 1)


def test_a_false_merge_that_nobody_can_replay_does_not_pass_through_a_tolerant_edge(network, tmp_path):
    plan_builder, _ = lanes_and_merges(lanes=2, rounds=2)
    market = posted(network, tmp_path, plan_builder)
    decide, machine = laundering(market.plan.tasks[0].inputs[0].root)
    verifier, worker, cheat = market.verifier(), market.solver(), market.solver(machine, decide)
    market.run(verifier, worker, until=market.has_claim(0))
    market.run(cheat)
    network.skip(market.plan.tasks[3].patience_s + 1)
    market.run(cheat)
    laundered = market.job.latest[3]
    assert (laundered.solver, laundered.stands) == (cheat.address, True)

    market.finish(verifier, worker)
    update, merge = (market.state.attempts[market.number, task, 1] for task in (1, 2))
    assert (update.status, merge.status, merge.standing) == (Status.CONVICTED, Status.RELEASED, Standing.VOID)
    assert laundered.standing is Standing.VOID


def test_the_lead_of_a_thrown_dispute_passes_to_the_earliest_seal_and_not_to_a_copy(network, tmp_path):
    market = posted(network, tmp_path, long_task(), audit_rate=0)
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


def test_a_solver_frees_the_stakes_that_a_long_dispute_over_their_parent_would_hold(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=1, rounds=2)
    market = Marketplace(network, tmp_path, plan_builder, clock_s=5 * 24 * 3600)
    verifier, node, staller = market.verifier(), market.solver(), market.solver()
    market.run(verifier, node)
    staller.send(calls.challenge(market.job.latest[0], 0, staller.address))

    def locked():
        return network.chain.read(Call("Vault", "stakes", (node.address,)))[1]

    before, (parent, *children) = locked(), market.job.latest.values()
    market.finish(verifier, node, until=lambda: all(market.state.attempts[x.id].is_stake_freed for x in children))
    assert market.state.open_disputes()
    assert parent.amounts.stake <= locked() <= before - sum(each.amounts.stake for each in children) < before
    market.finish(verifier, node)
    assert (market.is_clean(model), locked()) == (True, 0)
