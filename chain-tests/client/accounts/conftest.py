"""Users of the command line, each with a home folder and keys of its own."""

import itertools

import pytest

from assay.chain.connect import deployment_text
from assay.chain.running_devnet import give_coins
from assay.util.amounts import TOKEN
from assay_protocol.chain import Call
from helpers.command_line import User


@pytest.fixture
def deployment_file(network, tmp_path):
    (path := tmp_path / "deployment.json").write_text(deployment_text(network.chain.deployment))
    return path


@pytest.fixture
def new_user(network, deployment_file, tmp_path):
    folders = (tmp_path / f"user{number}" for number in itertools.count())
    return lambda: User(next(folders), ETH_RPC_URL=network.rpc_url, ASSAY_DEPLOYMENT=deployment_file)


@pytest.fixture
def user(network, new_user):
    """It has keys, a million tokens and ten coins."""
    user = new_user().with_keys()
    give_coins(network.chain, user.owner.address, 10 * TOKEN)
    network.chain.send(network.treasury, Call("Token", "transfer", (user.owner.address, 10**6 * TOKEN)))
    return user
