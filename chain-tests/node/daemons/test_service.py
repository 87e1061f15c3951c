"""The service's loop, in this process, so that errors can be put into it."""

import json
import time
from contextlib import ExitStack
from fractions import Fraction
from itertools import chain

import pytest

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.bench.network.testbed import false_challenger
from assay_node import solver
from assay_node.kubo import PortSettings
from assay_node.risk_policy import Policy
from assay_node.service.data_dir import DataDir
from assay_node.service.loop import Service
from assay_node.service.networking import NetworkSettings
from assay_node.service.settings import NodeSettings, Role
from assay_node.worker_main import WorkerSettings
from assay_protocol.chain import Chain, connect
from assay_protocol.contract_records import Outcome
from helpers.command_line import User
from helpers.in_process_market import Marketplace
from helpers.node_daemons import quick_task


@pytest.fixture
def claimed(network, tmp_path):
    market = Marketplace(network, tmp_path, quick_task())
    node = market.solver()
    market.run(market.verifier(), node)
    return market, node.account


def serve(network, folder, account, decide, until, rpc_url=None, worker=solver.WORKER, backend="reference"):
    """`until` takes the service, at each decision. Returns the last report."""
    data_dir, deadline = DataDir(folder / "node"), time.monotonic() + 120

    def watched(view):
        if until(service) or time.monotonic() > deadline:
            service.leave()
        return decide(view)

    settings = WorkerSettings(
        folder=data_dir.store, cache=folder / "cache", ipfs_address="", memory_bytes=1 << 30, backend=backend
    )
    peers = NetworkSettings(network.ipfs_address, PortSettings(), gossips=False)
    setup = NodeSettings(
        Role("solver", watched, worker), data_dir, peers, Policy(), settings, Fraction(1), 0, 0.05, 600
    )
    with ExitStack() as stack, data_dir.occupied():
        reached = Chain(connect(rpc_url or network.rpc_url), network.chain.deployment)
        service = Service(setup, reached, account, account.address, stack)
        return service.run()


@pytest.mark.full
def test_an_error_in_a_later_decision_does_not_cost_a_dispute(network, tmp_path, claimed):
    market, account = claimed
    challenger = false_challenger(market)

    def outcomes():
        return [each.outcome for each in market.state.disputes.values() if each.outcome is not None]

    def broken(view):
        return chain(solver.decide(view), (1 // 0 for _ in range(1)))

    report = serve(network, tmp_path, account, broken, lambda _: challenger.step() or outcomes())
    assert outcomes() == [Outcome.DEFENDER_RIGHT]
    assert "ZeroDivisionError" in report.faults["defect"]


@pytest.mark.full
def test_a_node_goes_on_thinking_through_a_short_outage_and_calls_it_no_fault(network, tmp_path, claimed):
    data_dir, faults = DataDir(tmp_path / "node"), []

    def until(service):
        if proxy.is_down:
            faults.append(data_dir.report().faults)
        proxy.is_down = len(faults) < 2
        return not proxy.is_down

    with RpcProxy(network.rpc_url) as proxy:
        serve(network, tmp_path, claimed[1], solver.decide, until, proxy.url)
    assert faults == [{}, {}]


@pytest.mark.full
def test_an_endpoint_whose_head_stands_still_is_a_fault(network, tmp_path, claimed, monkeypatch):
    monkeypatch.setattr("assay_node.service.loop._FROZEN_S", 0.5)
    data_dir = DataDir(tmp_path / "node")
    report = serve(network, tmp_path, claimed[1], solver.decide, lambda _: "minutes" in str(data_dir.report().faults))
    assert "no block has followed" in report.faults["chain"]
    assert not report.is_safe_to_stop


WORKER_WITH_A_BROKEN_GPU = """
from unittest.mock import Mock
from assay_engine import backends
from assay_engine.errors import BackendError
from assay_node.worker_main import SOLVER_REQUESTS, serve

backends._may_have_gpu = lambda: True
backends._open_cuda = Mock(side_effect=BackendError("Triton is not installed"))
backends._open_torch_on_gpu = Mock(side_effect=BackendError("torch finds no GPU"))
serve(SOLVER_REQUESTS)
"""


@pytest.mark.parametrize(
    ("backend", "shown", "warning"),
    [
        ("auto", "cpu on the processor", "but uses the processor: the cuda back end cannot run here: Triton is not"),
        ("reference", "reference on the processor", None),
        ("cuda", "none is open yet", "cannot open its back end: the cuda back end cannot run here: Triton is not"),
    ],
)
def test_status_names_the_back_end_before_any_job_needs_one(network, tmp_path, monkeypatch, backend, shown, warning):
    (tmp_path / "broken_gpu.py").write_text(WORKER_WITH_A_BROKEN_GPU)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    deployment = tmp_path / "deployment.json"
    deployment.write_text(network.chain.deployment.model_dump_json())
    user, seen = User(tmp_path, ETH_RPC_URL=network.rpc_url, ASSAY_DEPLOYMENT=deployment), []
    user.home.mkdir()

    def until(_):
        report = DataDir(user.home / "node").report()
        if not seen and (report.backends or report.warnings):
            seen.extend(user.run("status", *flags).out for flags in ([], ["--json"]))
        return seen

    serve(network, user.home, network.treasury, solver.decide, until, worker=["broken_gpu"], backend=backend)
    text, status = seen[0], json.loads(seen[1])
    assert f"Back end        {shown}\n" in text
    assert [f"{x['name']} on {x['device']}" for x in status["backends"]] == ([] if backend == "cuda" else [shown])
    assert [warning in each and each in text for each in status["warnings"]] == ([True] if warning else [])
