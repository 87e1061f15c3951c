"""`assay deploy` tries the chain before it spends anything, and finishes a deployment that was cut short."""

from typing import get_args

import pytest

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.chain import deploy as deploy_module
from assay.chain import deploy_progress
from assay.chain.connect import open_chain
from assay_protocol.chain import Call
from assay_protocol.deployment import ContractName
from assay_protocol.pending_transactions import PendingTransactions

SEND = "eth_sendRawTransaction"
CONTRACTS = len(get_args(ContractName))


class Killed(BaseException):
    """No handler catches it, so nothing is tidied up."""


@pytest.fixture
def proxy(network):
    with RpcProxy(network.rpc_url) as proxy:
        yield proxy


@pytest.fixture
def out(tmp_path):
    return tmp_path / "second.json"


def cut_short(user, monkeypatch, arguments, target, name, calls):
    """Runs the command until that function has returned so many times."""
    real, made = getattr(target, name), []

    def dying(*given, **named):
        made.append(real(*given, **named))
        if len(made) == calls:
            raise Killed
        return made[-1]

    with monkeypatch.context() as patch:
        patch.setattr(target, name, dying)
        with pytest.raises(Killed):
            user.run(*arguments)


def test_a_deployment_that_is_killed_again_and_again_makes_each_contract_once(network, user, out, monkeypatch):
    deploy, first_block = ("deploy", "--out", out, "--yes"), network.chain.block().number + 1
    files, broadcast = deploy_progress.DeploymentFiles, (PendingTransactions, "_broadcast")
    # Before the first broadcast, after one, with one in the pool, and after the last.
    cut_short(user, monkeypatch, deploy, files, "save", 1)
    cut_short(user, monkeypatch, deploy, *broadcast, 3)
    network.chain.request("evm_setAutomine", False)
    try:
        cut_short(user, monkeypatch, deploy, *broadcast, 1)
    finally:
        network.chain.request("evm_setAutomine", True)
    cut_short(user, monkeypatch, deploy, deploy_module, "deploy", 1)
    assert not out.exists()

    assert user.report(*deploy)["first_block"] == first_block
    assert network.chain.rpc.nonce(user.owner.address, "pending") == CONTRACTS
    assert open_chain([network.rpc_url], out).read(Call("Vault", "exitDelay")) == 24 * 3600
    assert list(out.parent.glob("second.json?*")) == []


def test_a_deployment_is_resumed_only_as_it_was_begun(network, user, out, monkeypatch):
    deploy = ("deploy", "--out", out, "--yes")
    cut_short(user, monkeypatch, deploy, PendingTransactions, "_broadcast", 2)
    assert "another chain, key, release or options" in user.refusal(*deploy, "--exit-delay", "2d")
    network.chain.send(user.owner, Call("Token", "approve", (user.owner.address, 1)))
    assert "transaction 2 of" in user.refusal(*deploy)
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 3


@pytest.mark.parametrize(
    ("address", "cause"),
    [(2, "SHA-256"), (5, "exponentiation"), (6, "BN254 addition"), (7, "BN254 mult"), (8, "BN254 pairing")],
)
def test_a_chain_that_lacks_a_precompile_is_refused(user, out, proxy, address, cause):
    def lacking(request):
        is_asked = request["method"] == "eth_call" and int(request["params"][0].get("to", "0"), 16) == address
        return {"result": "0x"} if is_asked else None

    proxy.before = lacking
    assert cause in user.refusal("deploy", "--out", out, "--rpc-url", proxy.url, "--yes")
    assert (proxy.counts[SEND], list(out.parent.glob("second*"))) == (0, [])


def test_a_chain_whose_contracts_see_other_hashes_is_refused(user, out, proxy):
    def with_another_hash(request, reply):
        is_header = request["method"] == "eth_getBlockByNumber"
        return {"result": reply["result"] | {"hash": f"0x{1:064x}"}} if is_header else None

    proxy.after = with_another_hash
    assert "cannot read its blocks' hashes" in user.refusal("deploy", "--out", out, "--rpc-url", proxy.url, "--yes")
    assert proxy.counts[SEND] == 0
