"""A funded builder, as a user of the command line and of the SDK."""

import os

import pytest

import assay
from assay.chain.balances import token_call
from assay.chain.connect import deployment_text
from assay.chain.running_devnet import give_coins
from assay.util.amounts import TOKEN
from assay.util.home import compile_cache
from helpers.command_line import User
from helpers.posted_jobs import FUNDS


@pytest.fixture
def user(network, tmp_path, monkeypatch):
    """A builder with FUNDS in tokens. This process has its environment, so the SDK is that builder too."""
    (deployment := tmp_path / "deployment.json").write_text(deployment_text(network.chain.deployment))
    variables = {"ETH_RPC_URL": network.rpc_url, "ASSAY_DEPLOYMENT": deployment, "ASSAY_IPFS": network.ipfs_address}
    user = User(tmp_path, **variables, ASSAY_ALLOW_PRIVATE=1).with_keys()
    compile_cache().folder.mkdir(exist_ok=True)
    (user.home / "cache").symlink_to(compile_cache().folder)
    give_coins(network.chain, user.owner.address, 10 * TOKEN)
    network.chain.send(network.treasury, token_call(network.chain, "transfer", user.owner.address, FUNDS * TOKEN))
    for name in set(os.environ) - set(user.environment):
        monkeypatch.delenv(name)
    for name, value in user.variables.items():
        monkeypatch.setenv(name, value)
    return user


@pytest.fixture
def client(user):
    with assay.Client() as client:
        yield client
