"""`assay whistleblow`, as its users run it."""

import json
import signal
import subprocess
import time

import pytest
from eth_account import Account
from typer.testing import CliRunner

from assay.cli import app
from assay.errors import InputError
from assay_protocol.chain import Call
from marketplace import STAKE, Marketplace
from small_plans import liar, long_task
from tiny_jobs import command


def options(network, folder, account):
    (folder / "key.json").write_text(json.dumps(Account.encrypt(account.key, "päss word", "pbkdf2", 2)))
    (folder / "password").write_bytes("päss word \r\n".encode())
    (folder / "deployment.json").write_text(network.chain.deployment.model_dump_json())
    files = {"--keystore": "key.json", "--password-file": "password", "--deployment": "deployment.json"}
    return {"--rpc-url": network.rpc_url, "--ipfs": network.ipfs_address} | {
        k: str(folder / v) for k, v in files.items()
    }


def flat(chosen):
    return ["whistleblow", *(each for pair in chosen.items() for each in pair)]


def test_it_finds_a_false_claim_and_collects_the_bounty(network, tmp_path):
    market = Marketplace(network, tmp_path, long_task(steps=3, segments=3, width=4, chain=1), audit_rate=0)
    cheat, account = market.solver(liar(1, 1)), network.account(STAKE)
    network.chain.send(account, Call("Token", "approve", (network.chain.deployment.address("Vault"), 0)))
    market.run(market.verifier(), cheat)
    bounty = market.terms.rate * market.plan.tasks[0].exposure // 4

    with subprocess.Popen(command(*flat(options(network, tmp_path, account))), stderr=subprocess.PIPE) as process:
        while process.poll() is None and network.chain.read(Call("Token", "balanceOf", (account.address,))) <= STAKE:
            cheat.daemon.step()
            time.sleep(0.1)
        process.send_signal(signal.SIGTERM)
        log = process.stderr.read().decode()
    assert network.worth(account.address) == STAKE + bounty, log
    assert "Traceback" not in log
    assert account.key.hex() not in log


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--password-file", b"wrong", "not the password"),
        ("--keystore", b"[1]", "not a version 3 keystore"),
        ("--keystore", b'{"version": 3}', "not a version 3 keystore"),
        ("--deployment", b'{"chain_id": 1, "first_block": 1, "contracts": {}}', "not a deployment file"),
        ("--deployment", None, "not on the chain"),
        ("--rpc-url", "no address", "--rpc-url"),
        ("--ipfs", "localhost", "--ipfs"),
    ],
)
def test_bad_input_is_named(network, tmp_path, option, value, message):
    chosen = options(network, tmp_path, Account.create())
    if isinstance(value, str):
        chosen[option] = value
    else:
        elsewhere = network.chain.deployment.model_copy(update={"chain_id": 5}).model_dump_json().encode()
        (tmp_path / chosen[option]).write_bytes(value or elsewhere)
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(app, flat(chosen), catch_exceptions=False)
