"""A solver that is killed, run twice, or left alone."""

import json
import re
import shutil
import signal
from pathlib import Path

import pytest

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.bench.network.testbed import slanderer
from assay_node.task_runner import TaskInputs
from assay_node.worker_requests import Solve
from assay_protocol.contract_records import Outcome, Status, Turn
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import Ipfs
from helpers.node_daemons import assert_paid_once, attempts_in, price, quick_task, slow_task, trainer_of, wait_for
from helpers.paths import ROOT

pytestmark = pytest.mark.full


def noted_roots(stage, solver, market):
    lease = wait_for(stage, market, Status.LEASED)
    note = Solve(TaskInputs.of(stage.state, lease), market.plan.tasks[0].segments).note
    return len(FileStore(solver.data_dir.store).noted(note))


def leased(stage, solver, market, proxy):
    proxy.after = lambda request, _: setattr(proxy, "is_hung", request["method"] == "eth_sendRawTransaction")
    wait_for(stage, market, Status.LEASED)


def training(stage, solver, market, proxy):
    stage.wait(lambda: noted_roots(stage, solver, market))


def uploading(stage, solver, market, proxy):
    training(stage, solver, market, proxy)
    solver.children("bin/ipfs")[0].suspend()
    stage.wait(lambda: noted_roots(stage, solver, market) == market.plan.tasks[0].segments)


def transaction_sent(stage, solver, market, proxy):
    wait_for(stage, market, Status.LEASED)
    proxy.holds_transactions = True
    stage.wait(lambda: proxy.held)


def disputed(stage, solver, market, proxy):
    wait_for(stage, market, Status.CLAIMED)
    challenger = slanderer(market)
    stage.drive(challenger, lambda: any(len(each.positions) > 1 for each in stage.state.open_disputes()))
    return challenger


@pytest.mark.parametrize("loss", ["nothing", "a stale journal", "the whole folder"])
def test_a_solver_killed_in_each_phase_reaches_the_same_result_and_is_paid_once(play, loss):
    stage, proxy = play.stage, play.stack.enter_context(RpcProxy(play.stage.network.rpc_url))
    solver, earned = play.solver(proxy.url), 0
    stage.start(solver, stage.join("verify", *play.options))
    stage.network.mine(300)
    stale = stage.wait(lambda: solver.data_dir.journal.exists() and solver.data_dir.journal.read_bytes())
    for number, phase in enumerate([leased, training, uploading, transaction_sent, disputed]):
        market = stage.post(slow_task(number))
        challenger = phase(stage, solver, market, proxy)
        solver.end(signal.SIGKILL)
        assert attempts_in(stage, market)[0].status is (Status.CLAIMED if challenger else Status.LEASED)
        if loss == "a stale journal":
            solver.data_dir.journal.write_bytes(stale)
        elif loss == "the whole folder":
            shutil.rmtree(solver.data_dir.folder)
        proxy.after, proxy.is_hung = None, False
        solver.start()
        if proxy.held:
            # The first life's claim arrives only after the second has sent something of its own.
            stage.wait(lambda: len(proxy.held) > 1)
            proxy.release()
        if challenger:
            stage.play_out(challenger)
        assert_paid_once(stage, market)
        earned += price(market)
        assert challenger or stage.net(solver) == earned
    assert [each.outcome for each in stage.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert stage.net(solver) > earned


def test_one_key_run_twice_loses_no_stake(play):
    stage, first = play.stage, play.solver()
    stage.start(first, stage.join("verify", *play.options))
    refused = first.run(*first.arguments)
    unit = (ROOT / "docs" / "solvers.md").read_text()
    assert refused.returncode == int(re.search(r"^RestartPreventExitStatus=(\d+)$", unit, re.MULTILINE)[1])
    assert "another node is running" in refused.stderr

    twin = stage.hire("solve", *play.options, owner=first.owner)
    shutil.copytree(first.home / "keys", twin.home / "keys", dirs_exist_ok=True)
    stage.start(twin)
    market = stage.post(play.work.plan_builder)
    challenger = slanderer(market)
    for each in (first, twin):
        stage.wait(lambda each=each: each.is_doing("Solve") or stage.state.jobs[market.number].is_complete)
        each.end(signal.SIGKILL)
        each.start()
    stage.play_out(challenger)
    stage.finish(market)
    expected = {"finished": True, "same_model": True, "disputes_won": 1, "honest_stake_lost": 0, "deposits_lost": 0}
    assert stage.outcome_of(market, play.work) == expected
    assert len(attempts_in(stage, market)) == len(market.plan.tasks)


def test_a_solver_is_paid_after_the_builder_has_gone_for_good(play):
    stage, solver = play.stage, play.solver()
    stage.start(solver, stage.join("verify", *play.options))
    market = stage.post(slow_task())
    wait_for(stage, market, Status.LEASED)
    stage.builders_kubo.close()
    sent = stage.network.chain.request("eth_getTransactionCount", market.builder.address, "latest")
    assert_paid_once(stage, market)
    assert stage.net(solver) == price(market)
    assert stage.network.chain.request("eth_getTransactionCount", market.builder.address, "latest") == sent


def test_a_solver_whose_trainer_is_killed_for_memory_wins_a_dispute_and_resumes(play):
    stage, solver = play.stage, play.solver()
    stage.start(solver, stage.join("verify", *play.options))
    first = stage.post(quick_task())
    wait_for(stage, first, Status.CLAIMED)
    challenger, second = slanderer(first), stage.post(slow_task(seconds=6))
    stage.wait(lambda: noted_roots(stage, solver, second))
    trainer = trainer_of(solver)
    scores = [int(Path(f"/proc/{each}/oom_score_adj").read_text()) for each in (solver.process.pid, trainer.pid)]
    assert scores[0] < scores[1]
    trainer.kill()
    stage.play_out(challenger)
    assert_paid_once(stage, second)
    assert [each.outcome for each in stage.state.disputes.values()] == [Outcome.DEFENDER_RIGHT]
    assert any("its worker died" in each["message"] for each in solver.events("failed"))


def test_a_solver_with_no_port_rides_out_dead_storage_and_wins_a_dispute(play):
    stage, solver = play.stage, play.solver()
    stage.links["builder"].bar()
    stage.start(solver, stage.join("verify", *play.options))
    market = stage.post(slow_task())
    stage.wait(lambda: solver.events("failed"))
    stage.mend()
    wait_for(stage, market, Status.LEASED)
    solver.children("bin/ipfs")[0].kill()

    wait_for(stage, market, Status.CLAIMED)
    challenger = slanderer(market)
    stage.play_out(challenger)
    assert_paid_once(stage, market)
    assert [(each.outcome, each.turn) for each in stage.state.disputes.values()] == [
        (Outcome.DEFENDER_RIGHT, Turn.NOBODY)
    ]
    api = json.loads((solver.data_dir.ipfs / "repository" / "config").read_text())["Addresses"]["API"]
    ports = {c.laddr.port for each in solver.children() for c in each.net_connections() if c.status == "LISTEN"}
    assert ports == {int(api.rpartition("/")[2])}
    assert not [each for each in Ipfs(api).addresses() if "/tcp/" in each]


def test_a_solver_whose_kubo_and_fallback_are_broken_still_starts_and_defends(play):
    stage, solver = play.stage, play.solver()
    stage.start(solver, stage.join("verify", *play.options))
    market = stage.post(quick_task())
    wait_for(stage, market, Status.CLAIMED)
    solver.end()
    (solver.data_dir.ipfs / "repository" / "config").write_text("{")
    elsewhere = play.stack.enter_context(RpcProxy(stage.network.rpc_url))
    elsewhere.before = lambda request: {"result": "0x5"} if request["method"] == "eth_chainId" else None
    solver.environment["ETH_RPC_URL"] += f",{elsewhere.url}"
    solver.start()
    stage.play_out(slanderer(market))
    assert str(solver.data_dir.ipfs) in solver.report().faults["ipfs"]

    shutil.rmtree(solver.data_dir.ipfs)
    play.wait_until_well(solver)
    assert_paid_once(stage, market)
