"""Inputs that nobody serves stop no job and shield no lie. test_withholding.py covers the reports."""

import pytest

from assay.devnet.cheats import roles
from assay_node import solver
from assay_node.recovery import SERVING_S
from assay_protocol.contract_records import Outcome, Standing, Status
from assay_verifier import verifier as verifier_role
from helpers.in_process_market import Marketplace, Withholding, posted
from helpers.small_plans import lanes_and_merges, liar, long_task
from simulation.cast import laundering

WITHHOLDER = roles.withholding(solver.decide)


def retrying(market, *nodes, rounds=3):
    """Forgets failures between runs, as real workers try a failed request again."""
    for _ in range(rounds):
        market.run(*nodes)
        for node in nodes:
            node.workers.failures.clear()


@pytest.mark.parametrize("after_the_lease", [False, True])
def test_a_builder_who_withholds_the_data_costs_a_solver_nothing(network, tmp_path, after_the_lease):
    market = Marketplace(network, tmp_path, long_task())
    data = market.store._link(next(iter(market.plan_builder.constants))).cid
    blobs = Withholding(market.blobs, lambda cid: cid == data and (not after_the_lease or bool(market.job.latest)))
    verifier, node = market.verifier(), market.solver(blobs=blobs)
    market.finish(verifier, node)
    assert node.net == (market.terms.rate * market.plan.work if after_the_lease else 0)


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
    assert (rerun.status, rerun.claim.reporters) == (Status.SETTLED, set())


def test_a_false_merge_that_nobody_can_replay_does_not_pass_through_a_tolerant_edge(network, tmp_path):
    plan_builder, model = lanes_and_merges(lanes=2, rounds=2)
    market = posted(network, tmp_path, plan_builder, redo_tasks=6)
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
    # No rerun could match a merge whose update is replaced, and what the cheat has built on it is forfeited.
    assert (update.status, merge.status, merge.standing) == (Status.CONVICTED, Status.CONVICTED, Standing.STALE)
    assert (laundered.status, market.job.latest[3].solver) == (Status.CONVICTED, worker.address)
    assert market.is_clean(model)
