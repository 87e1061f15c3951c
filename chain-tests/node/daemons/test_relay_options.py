"""A node's own relays, from its settings to its decisions."""

from contextlib import ExitStack
from fractions import Fraction

import pytest

from assay.devnet.beacon import relay, sign
from assay_node import solver
from assay_node.kubo import PortSettings
from assay_node.risk_policy import Policy
from assay_node.service.data_dir import DataDir
from assay_node.service.loop import Service
from assay_node.service.networking import NetworkSettings
from assay_node.service.settings import NodeSettings, Role
from assay_node.worker_main import WorkerSettings
from assay_protocol.chain import Chain

_MAX_PASSES = 600


@pytest.mark.full
def test_a_node_gets_a_round_from_its_operators_relay(network, tmp_path):
    deployment, account, data_dir, found = network.chain.deployment, network.account(0), DataDir(tmp_path), []
    unlisted = deployment.model_copy(update={"beacon_schedule": deployment.beacon.model_copy(update={"relays": ()})})

    def decide(view):
        found.append(view.seeds.signatures.get(5))
        if found[-1] or len(found) > _MAX_PASSES:
            service.leave()
        return iter(())

    settings = WorkerSettings(folder=data_dir.store, cache=tmp_path / "cache", ipfs_address="", memory_bytes=1 << 30)
    peers = NetworkSettings(network.ipfs_address, PortSettings(), gossips=False)
    with ExitStack() as stack, data_dir.occupied(), relay(network.rpc_url) as url:
        role = Role("solver", decide, solver.WORKER)
        setup = NodeSettings(role, data_dir, peers, Policy(), settings, Fraction(1), 0, 0.05, 600, relays=[url])
        service = Service(setup, Chain(network.chain.web3, unlisted), account, account.address, stack)
        service.run()
    assert found[-1] == sign(5)
