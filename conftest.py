"""Fixtures for every test: a home folder of its own, a fixed seed, and a local network."""

import os
import sys

import pytest


@pytest.fixture(scope="session", autouse=True)
def _own_home(tmp_path_factory):
    os.environ["ASSAY_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def _seeded():
    """A model's first weights must not depend on which tests ran before."""
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def _shared_network(tmp_path_factory):
    # The engine's tests also run where the chain's libraries are not installed.
    from assay.devnet.local_network import localnet

    with localnet(tmp_path_factory.mktemp("network")) as network:
        yield network


@pytest.fixture
def network(_shared_network):
    """A real anvil with the contracts, and a real kubo. The chain is put back after each test."""
    snapshot = _shared_network.chain.request("evm_snapshot")
    yield _shared_network
    _shared_network.chain.request("evm_revert", snapshot)
