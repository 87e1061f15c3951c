"""A solver that is killed, run twice, or left alone."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.bench.network.testbed import false_challenger
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Solve
from assay_protocol.contract_records import Outcome, Status, Turn
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import Ipfs
from helpers.node_daemons import assert_paid_once, attempts_in, price, quick_task, slow_task, trainer_of, wait_for
from helpers.paths import ROOT

pytestmark = pytest.mark.full


def noted_roots(testbed, solver, market):
    lease = wait_for(testbed, market, Status.LEASED)
    note = Solve(TaskInputs.of(testbed.state, lease), market.plan.tasks[0].segments).note
    return len(FileStore(solver.data_dir.store).noted(note))


def leased(testbed, solver, market, proxy):
    proxy.after = lambda request, _: setattr(proxy, "is_hung", request["method"] == "eth_sendRawTransaction")
    wait_for(testbed, market, Status.LEASED)


def training(testbed, solver, market, proxy):
    testbed.wait(lambda: noted_roots(testbed, solver, market))


def uploading(testbed, solver, market, proxy):
    training(testbed, solver, market, proxy)
    solver.children("bin/ipfs")[0].suspend()
    testbed.wait(lambda: noted_roots(testbed, solver, market) == market.plan.tasks[0].segments)


def transaction_sent(testbed, solver, market, proxy):
    wait_for(testbed, market, Status.LEASED)
    proxy.holds_transactions = True
    testbed.wait(lambda: proxy.held)


def disputed(testbed, solver, market, proxy):
    wait_for(testbed, market, Status.CLAIMED)
    challenger = false_challenger(market)
    testbed.drive(challenger, lambda: any(len(each.positions) > 1 for each in testbed.state.open_disputes()))
    return challenger


@pytest.mark.parametrize("loss", ["nothing", "a stale journal", "the whole folder"])
def test_a_solver_killed_in_each_phase_reaches_the_same_result_and_is_paid_once(play, loss):
    testbed, proxy = play.testbed, play.stack.enter_context(RpcProxy(play.testbed.network.rpc_url))
    solver, earned = play.solver(proxy.url), 0
    testbed.start(solver, testbed.join("verify", *play.options))
    testbed.network.mine(300)
    stale = testbed.wait(lambda: solver.data_dir.journal.exists() and solver.data_dir.journal.read_bytes())
    for number, phase in enumerate([leased, training, uploading, transaction_sent, disputed]):
        market = testbed.post(slow_task(number))
        challenger = phase(testbed, solver, market, proxy)
        solver.end(signal.SIGKILL)
        assert attempts_in(testbed, market)[0].status is (Status.CLAIMED if challenger else Status.LEASED)
        if loss == "a stale journal":
            solver.data_dir.journal.write_bytes(stale)
        elif loss == "the whole folder":
            shutil.rmtree(solver.data_dir.folder)
        proxy.after, proxy.is_hung = None, False
        solver.start()
        if proxy.held:
            # The first life's claim arrives only after the second has sent something of its own.
            testbed.wait(lambda: len(proxy.held) > 1)
            proxy.release()
        if challenger:
            testbed.finish_dispute(challenger)
        assert_paid_once(testbed, market)
        earned += price(market)
        assert challenger or testbed.net(solver) == earned
    assert [each.outcome for each in testbed.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert testbed.net(solver) > earned


def test_one_key_run_twice_loses_no_stake(play):
    testbed, first = play.testbed, play.solver()
    testbed.start(first, testbed.join("verify", *play.options))
    refused = first.run(*first.arguments)
    unit = (ROOT / "docs" / "solvers.md").read_text()
    assert refused.returncode == int(re.search(r"^RestartPreventExitStatus=(\d+)$", unit, re.MULTILINE)[1])
    assert "another node is running" in refused.stderr

    twin = testbed.add_node("solve", *play.options, owner=first.owner)
    shutil.copytree(first.home / "keys", twin.home / "keys", dirs_exist_ok=True)
    testbed.start(twin)
    market = testbed.post(play.job.plan_builder)
    challenger = false_challenger(market)
    for each in (first, twin):
        testbed.wait(lambda each=each: each.is_doing("Solve") or testbed.state.jobs[market.number].is_complete)
        each.end(signal.SIGKILL)
        each.start()
    testbed.finish_dispute(challenger)
    testbed.finish(market)
    expected = {"finished": True, "same_model": True, "disputes_won": 1, "honest_stake_lost": 0, "deposits_lost": 0}
    assert testbed.outcome_of(market, play.job) == expected
    assert len(attempts_in(testbed, market)) == len(market.plan.tasks)


def test_a_solver_is_paid_after_the_builder_has_gone_for_good(play):
    testbed, solver = play.testbed, play.solver()
    testbed.start(solver, testbed.join("verify", *play.options))
    market = testbed.post(slow_task())
    wait_for(testbed, market, Status.LEASED)
    testbed.builder_kubo.close()
    sent = testbed.network.chain.request("eth_getTransactionCount", market.builder.address, "latest")
    assert_paid_once(testbed, market)
    assert testbed.net(solver) == price(market)
    assert testbed.network.chain.request("eth_getTransactionCount", market.builder.address, "latest") == sent


def test_a_solver_whose_trainer_is_killed_for_memory_wins_a_dispute_and_resumes(play):
    testbed, solver = play.testbed, play.solver()
    testbed.start(solver, testbed.join("verify", *play.options))
    first = testbed.post(quick_task())
    wait_for(testbed, first, Status.CLAIMED)
    challenger, second = false_challenger(first), testbed.post(slow_task(seconds=6))
    testbed.wait(lambda: noted_roots(testbed, solver, second))
    trainer = trainer_of(solver)
    scores = [int(Path(f"/proc/{each}/oom_score_adj").read_text()) for each in (solver.process.pid, trainer.pid)]
    assert scores[0] < scores[1]
    trainer.kill()
    testbed.finish_dispute(challenger)
    assert_paid_once(testbed, second)
    assert [each.outcome for each in testbed.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert any("its worker died" in each["message"] for each in solver.events("failed"))


def test_a_solver_with_no_port_rides_out_dead_storage_and_wins_a_dispute(play):
    testbed, solver = play.testbed, play.solver()
    testbed.links["builder"].block()
    testbed.start(solver, testbed.join("verify", *play.options))
    market = testbed.post(slow_task())
    testbed.wait(lambda: solver.events("failed"))
    testbed.restore()
    wait_for(testbed, market, Status.LEASED)
    solver.children("bin/ipfs")[0].kill()

    wait_for(testbed, market, Status.CLAIMED)
    challenger = false_challenger(market)
    testbed.finish_dispute(challenger)
    assert_paid_once(testbed, market)
    assert [(each.outcome, each.turn) for each in testbed.state.disputes.values()] == [
        (Outcome.DEFENDER_RIGHT, Turn.NOBODY)
    ]
    api = json.loads((solver.data_dir.ipfs / "repository" / "config").read_text())["Addresses"]["API"]
    ports = {c.laddr.port for each in solver.children() for c in each.net_connections() if c.status == "LISTEN"}
    assert ports == {int(api.rpartition("/")[2])}
    assert not [each for each in Ipfs(api).addresses() if "/tcp/" in each]


def test_a_solver_whose_kubo_and_fallback_are_broken_still_starts_and_defends(play):
    testbed, solver = play.testbed, play.solver()
    testbed.start(solver, testbed.join("verify", *play.options))
    market = testbed.post(quick_task())
    wait_for(testbed, market, Status.CLAIMED)
    solver.end()
    (solver.data_dir.ipfs / "repository" / "config").write_text("{")
    elsewhere = play.stack.enter_context(RpcProxy(testbed.network.rpc_url))
    elsewhere.before = lambda request: {"result": "0x5"} if request["method"] == "eth_chainId" else None
    solver.environment["ETH_RPC_URL"] += f",{elsewhere.url}"
    solver.start()
    testbed.finish_dispute(false_challenger(market))
    assert str(solver.data_dir.ipfs) in solver.report().faults["ipfs"]

    shutil.rmtree(solver.data_dir.ipfs)
    play.wait_until_recovered(solver)
    assert_paid_once(testbed, market)
