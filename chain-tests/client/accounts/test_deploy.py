"""`assay deploy`, and the checks on the file that it writes."""

import json
import subprocess

import pytest

from assay.bench.faults.rpc_proxy import RpcProxy
from assay.chain.connect import deployment_text, load_deployment, open_chain
from assay.chain.toolchain.install import provision
from assay.devnet import servers
from assay.util.amounts import TOKEN
from assay_protocol.beacon import EVMNET
from assay_protocol.chain import Call, connect, request
from helpers.command_line import User


def edit(path, change):
    fields = json.loads(path.read_text())
    change(fields)
    path.write_text(json.dumps(fields))


def standard_methods_only(message):
    if not message["method"].startswith("eth_"):
        return {"error": {"code": -32601, "message": "no such method"}}
    return None


@pytest.mark.full
def test_a_deployment_on_a_plain_endpoint_can_be_staked_in(tmp_path):
    out, user = tmp_path / "deployment.json", User(tmp_path).with_keys()
    with (
        servers.anvil(provision(), tmp_path / "anvil", flags=["--chain-id", "777"]) as anvil,
        RpcProxy(anvil.address) as proxy,
    ):
        proxy.before, proxy.refuses_batches = standard_methods_only, True
        user.variables |= {"ETH_RPC_URL": proxy.url, "ASSAY_DEPLOYMENT": str(out)}
        deploy = ("deploy", "--out", out, "--token-supply", "5000", "--exit-delay", "2h")
        assert f"{user.owner.address} is short of" in user.refusal(*deploy, "--yes")
        request(connect(anvil.address), "anvil_setBalance", user.owner.address, hex(TOKEN))
        assert "--yes" in user.refusal(*deploy)
        assert (out.exists(), proxy.counts["eth_sendRawTransaction"]) == (False, 0)

        shown, chain = user.report(*deploy, "--yes"), open_chain([anvil.address], out)
        assert (shown["chain_id"], shown["vault"]) == (777, chain.deployment.address("Vault"))
        assert chain.read(Call("Vault", "exitDelay")) == 7200
        assert chain.deployment.beacon == EVMNET
        assert out.read_text() == deployment_text(chain.deployment)
        assert user.report("stake", "add", "1000", "--yes")["wallet"] == "4000"
        assert user.report("stake", "show")["workers"] == [user.worker.address]


def test_a_deployment_can_use_a_token_that_exists(network, user, tmp_path):
    out, token = tmp_path / "second.json", network.chain.deployment.address("Token")
    deploy = ("deploy", "--out", out, "--yes", "--token")
    for other in (user.owner.address, network.chain.deployment.address("Vault")):
        assert "no ERC-20" in user.refusal(*deploy, other)
    assert "for a new token" in user.refusal(*deploy, token, "--token-supply", "5")
    # This code returns 19 to every call.
    network.chain.request("anvil_setCode", user.worker.address, "0x60135f5260205ff3")
    assert "19 decimals" in user.refusal(*deploy, user.worker.address)
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 0

    shown = user.report(*deploy, token)
    assert user.report("stake", "add", "1000", "--deployment", out, "--yes")["wallet"] == "999000"
    assert (shown["token"], network.chain.read(Call("Token", "balanceOf", (shown["vault"],)))) == (token, 1000 * TOKEN)


def test_foundry_signs_with_a_keystore_of_assays(network, user, tmp_path):
    (tmp_path / "Empty.sol").write_text("// SPDX-License-Identifier: MIT\npragma solidity ^0.8.0;\ncontract Empty {}\n")
    tools = provision()
    command = [tools.forge, "create", "Empty.sol:Empty", "--root", tmp_path, "--use", tools.solc, "--broadcast"]
    command += ["--offline", "--keystore", user.keyring.owner_file]
    subprocess.run(command, env=user.environment, cwd=tmp_path, check=True, timeout=120)
    assert network.chain.rpc.nonce(user.owner.address, "latest") == 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--gas-limit", "3000000"], "blocks of 3,000,000 gas"),
        (["--gas-limit", "4000000"], "would not take"),
        ([], "lacks transient storage"),
    ],
)
def test_a_chain_that_could_not_run_the_contracts_is_refused(tmp_path, flags, cause):
    def as_before_cancun(message):
        return {"error": {"code": -32000, "message": "invalid opcode"}} if message["method"] == "eth_call" else None

    user, out = User(tmp_path).with_keys(), tmp_path / "deployment.json"
    with servers.anvil(provision(), tmp_path / "anvil", flags=flags) as anvil, RpcProxy(anvil.address) as proxy:
        proxy.before = None if flags else as_before_cancun
        assert cause in user.refusal("deploy", "--out", out, "--rpc-url", proxy.url, "--yes")
    assert not out.exists()


def test_deploy_refuses_bad_input_and_overwrites_nothing(network, user, deployment_file, tmp_path):
    before, out = deployment_file.read_bytes(), tmp_path / "new.json"
    for arguments, cause in [
        ((deployment_file,), "only record"),
        ((tmp_path / "absent" / "new.json",), "another --out"),
        ((out, "--token-supply", "0"), "supply above 0"),
        ((out, "--exit-delay", "soon"), "not a duration"),
    ]:
        assert cause in user.refusal("deploy", "--yes", "--out", *arguments)
    assert (deployment_file.read_bytes(), out.exists()) == (before, False)
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 0


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda file: file.update(chain_id=1), "whose id is 31337, not 1"),
        (lambda file: file.update(format=3), "format 3, and this Assay reads 2"),
        (lambda file: file.pop("format"), "no format"),
        (lambda file: file.pop("beacon_schedule"), "lacks beacon_schedule"),
        (lambda file: file["beacon_schedule"].update(lead=2), "beacon's lead is not the contract's"),
        (lambda file: file["contracts"].pop("Audits"), "lacks Audits"),
        (lambda file: file["contracts"]["Vault"].update(address="0x" + "22" * 20), "no code at Vault's"),
        (lambda file: file["contracts"]["Vault"].update(address="0x22"), "contracts.Vault.address"),
        (lambda file: file["contracts"]["Market"].update(abi=[{"name": "f"}]), "not an ABI"),
        (lambda file: file["contracts"]["Disputes"]["abi"].pop(), "checksum fails"),
        (lambda file: file.update(first_block=file["first_block"] + 1), "checksum fails"),
        (lambda file: file["contracts"]["Directory"].update(code_hash="0x" + "00" * 32), "other code at Directory's"),
    ],
)
def test_a_file_that_does_not_match_the_chain_is_refused(network, user, deployment_file, change, cause):
    edit(deployment_file, change)
    message = user.refusal("stake", "add", "1", "--yes")
    assert cause in message
    assert str(deployment_file) in message
    assert network.chain.rpc.nonce(user.owner.address, "pending") == 0


def test_one_changed_byte_in_any_contract_is_noticed(network, new_user):
    user = new_user().with_keys()
    for name, contract in network.chain.deployment.contracts.items():
        code = network.chain.request("eth_getCode", contract.address, "latest")
        network.chain.request("anvil_setCode", contract.address, f"{code[:-2]}{int(code[-2:], 16) ^ 1:02x}")
        assert f"other code at {name}'s" in user.refusal("stake", "show")
        network.chain.request("anvil_setCode", contract.address, code)


def test_a_fallback_on_another_chain_is_refused_without_showing_its_api_key(network, new_user):
    user = new_user().with_keys()
    with RpcProxy(network.rpc_url) as proxy:
        proxy.before = lambda message: {"result": "0x1"} if message["method"] == "eth_chainId" else None
        user.variables["ETH_RPC_URL"] += f",{proxy.url}/v2/my-api-key"
        assert "whose id is 1, not 31337" in user.refusal("stake", "show")
    assert not user.has_shown("my-api-key")


@pytest.mark.parametrize("content", ["", "{", "[]", "[" * 4_000_000, '{"format": 1}'], ids=range(5))
def test_a_file_that_is_no_deployment_is_refused(new_user, deployment_file, content):
    deployment_file.write_text(content)
    assert "not a deployment file" in new_user().with_keys().refusal("stake", "show")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_deployment_file_is_read_however_it_was_saved(network, deployment_file, encoding):
    edit(
        deployment_file,
        lambda file: [each.update(address=each["address"].lower()) for each in file["contracts"].values()],
    )
    deployment_file.write_text(f"{deployment_file.read_text()}\r\n", encoding)
    assert load_deployment(deployment_file) == network.chain.deployment
