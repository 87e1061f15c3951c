"""An owner's money and workers, through the command line."""

import shutil
from contextlib import ExitStack
from decimal import Decimal
from types import SimpleNamespace

import pytest

from assay.chain.balances import coins_of, tokens_of
from assay.operator import launch
from assay.util.amounts import TOKEN, show_tokens
from assay_node.service.data_dir import DataDir
from assay_protocol.chain import Call
from assay_protocol.errors import RevertError
from helpers.command_line import PASSWORD
from helpers.doc_examples import documented, results_of
from helpers.in_process_market import Marketplace
from helpers.small_plans import lanes_and_merges

DAY_S = 86400


def sent_by(network, account):
    return network.chain.rpc.nonce(account.address, "pending")


def test_staking_puts_the_homes_worker_to_work_and_shows_no_secret(network, user, new_user):
    added = user.report("stake", "add", "1500.25", "--yes")
    assert (added["free"], added["wallet"]) == ("1500.25", "998499.75")
    assert network.chain.read(Call("Vault", "stakes", (user.owner.address,)))[0] == 150025 * TOKEN // 100
    assert coins_of(network.chain.rpc, user.worker.address) == TOKEN // 10
    assert (
        network.chain.read(Call("Token", "allowance", (user.owner.address, network.chain.deployment.address("Vault"))))
        == 0
    )
    assert new_user().report("stake", "show", user.owner.address) == added | {"workers": [user.worker.address]}
    assert not any(map(user.has_shown, (PASSWORD, user.owner.key.hex(), user.worker.key.hex())))


def test_registering_twice_is_harmless(network, user):
    first, sent = user.report("key", "authorize", "--yes"), sent_by(network, user.owner)
    assert user.report("key", "authorize", "--yes") == first
    assert sent_by(network, user.owner) == sent == 2
    assert user.report("stake", "add", "5", "--yes")["free"] == "5"
    assert sent_by(network, user.owner) == sent + 2
    assert coins_of(network.chain.rpc, user.worker.address) == TOKEN // 10


def test_stake_comes_back_only_after_its_wait(network, user):
    user.report("stake", "add", "100", "--yes")
    assert "100 ASY are free" in user.refusal("stake", "exit", "101", "--yes")
    assert user.report("stake", "exit", "30", "--yes")["exiting"] == "30"
    network.skip(DAY_S - 600)
    assert user.report("withdraw")["withdrawn"] == "0"
    assert "can be withdrawn in" in user.history[-1].err
    network.skip(600)

    # A second exit must not lock the first up again.
    left = user.report("stake", "exit", "--yes")
    assert (left["free"], left["exiting"], left["withdrawable"]) == ("0", "70", "30")
    assert user.report("withdraw")["withdrawn"] == "30"
    network.skip(DAY_S)
    friend = network.account(0).address
    assert "--yes" in user.refusal("withdraw", "--to", friend)
    assert user.report("withdraw", "--to", friend, "--yes")["withdrawn"] == "70"
    assert tokens_of(network.chain, friend) == 70 * TOKEN
    assert network.worth(user.owner.address) == (10**6 - 70) * TOKEN


def test_nothing_is_sent_without_consent(network, user):
    assert "--yes" in user.refusal("stake", "add", "5")
    for answer in ("n\n", "\n", ""):
        assert user.run("stake", "add", "5", typed=answer).status == 1
    assert sent_by(network, user.owner) == 0
    assert user.run("stake", "add", "5", typed="y\n").status == 0
    assert user.report("stake", "show")["free"] == "5"


def test_bad_input_sends_nothing(network, user, tmp_path):
    vault = network.chain.deployment.address("Vault")
    (wrong := tmp_path / "wrong").write_text("another password")
    for arguments, cause in [
        (("stake", "add", "1,500"), "not an amount"),
        (("stake", "add", "0"), "more than 0"),
        (("stake", "add", "1000001"), f"{user.owner.address} is short of 1 ASY"),
        (("stake", "add", "1", "--gas", "11"), "of the gas coin"),
        (("stake", "add", "1", "--max-fee", "nan"), "in gwei"),
        (("stake", "add", "1", "--password-file", wrong), "not the password"),
        (("stake", "add", "1", "--keystore", tmp_path / "absent"), "No such file"),
        (("stake", "add", "1", "--rpc-url", "ws://127.0.0.1"), "not an HTTP address"),
        (("stake", "exit"), "0 ASY are free"),
        (("withdraw", "--to", vault), "is the Vault contract"),
        (("key", "authorize", vault), "is the Vault contract"),
        (("key", "authorize", user.owner.address), "is the owner"),
    ]:
        assert cause in user.refusal(*arguments, "--yes")
    assert sent_by(network, user.owner) == 0


@documented("solve --share-value")
def test_the_manuals_value_of_a_share_reaches_the_nodes_policy(command, new_user, monkeypatch):
    setups = results_of(monkeypatch, launch, "_setup")
    assert "assay key new" in new_user().refusal(*command, "--token-price", "1e-4")
    job, _, tokens = command[-1].rpartition("=")
    assert setups[0].policy.share_values == {int(job) if job else None: Decimal(tokens) * TOKEN}
    assert setups[0].token_price * 10_000 == 1


def test_a_missing_key_is_an_error_and_never_a_new_identity(user, new_user):
    empty, solve = new_user(), ("solve", "--token-price", "1")
    for arguments in (("key", "show"), ("stake", "show"), ("stake", "add", "1"), ("withdraw",), ("key", "authorize")):
        assert "assay key import" in empty.refusal(*arguments)
    assert "assay key new" in empty.refusal(*solve)
    assert not empty.keyring.folder.exists()

    (user.keyring.folder / "worker.password").unlink()
    assert "worker.password is missing" in user.refusal(*solve)
    user.keyring.worker_file.unlink()
    assert "assay key new --worker" in user.refusal(*solve)
    assert user.report("stake", "add", "1", "--yes")["free"] == "1"
    assert user.keyring.worker is None


def test_a_revoked_worker_is_not_authorised_again_unasked(user):
    user.report("key", "authorize", "--yes")
    user.report("key", "revoke", user.worker.address)
    user.report("stake", "add", "1", "--yes")
    assert user.report("stake", "show")["workers"] == []

    fresh = user.report("key", "new", "--worker")["worker"]
    user.report("key", "authorize", "--yes")
    assert user.report("stake", "show")["workers"] == [fresh] != [user.worker.address]
    assert (user.keyring.folder / f"retired-{user.worker.address}.json").exists()


@pytest.mark.full
def test_an_owner_whose_worker_is_lost_or_stolen_keeps_stake_and_earnings(network, user, new_user, tmp_path):
    owner, rig = user.owner.address, new_user()

    def enrol():
        user.report("key", "authorize", rig.report("key", "new", "--worker", "--owner", owner)["worker"], "--yes")
        return market.solver(account=rig.keyring.unlock_worker(), owner=owner)

    plan_builder, model = lanes_and_merges(rounds=2)
    market = Marketplace(network, tmp_path, plan_builder)
    user.keyring.worker_file.unlink()
    user.report("stake", "add", "1000000", "--yes")
    auditor, stolen = market.verifier(), enrol()
    market.finish(auditor, stolen, until=lambda: network.chain.read(Call("Vault", "credits", (owner,))) > 0)
    before = user.report("stake", "show")
    assert before["withdrawable"] != "0"

    # Whoever holds the worker's files reaches none of it.
    files = ("--keystore", rig.keyring.worker_file, "--password-file", rig.keyring.folder / "worker.password")
    assert "no owner's key" in rig.refusal("withdraw")
    assert rig.report("withdraw", *files)["withdrawn"] == "0"
    assert "0 ASY are free" in rig.refusal("stake", "exit", *files, "--yes")
    stolen.send(Call("Vault", "withdraw", (stolen.account.address,)))
    assert network.worth(stolen.account.address) == 0

    shutil.rmtree(rig.home)
    assert "no worker's key" in rig.refusal("solve", "--token-price", "1")
    user.report("key", "revoke", stolen.account.address)
    with pytest.raises(RevertError, match="NotWorker"):
        stolen.send(Call("Directory", "announce", (owner, bytes(32), b"", b"", (0, 0, 0, False))))
    successor = enrol()
    after = user.report("stake", "show")
    assert after == before | {"gas": after["gas"], "workers": [successor.account.address]}

    market.finish(auditor, successor)
    assert market.is_clean(model)
    pay = market.terms.rate * sum(task.work for task in market.plan.tasks)
    final = user.report("withdraw")
    assert (final["wallet"], final["free"]) == (show_tokens(pay), "1000000")


def test_draining_where_no_node_runs_says_which_home_that_is(user):
    warning = f"no node is running from {user.home}, so this is for the next one there"
    assert user.report("drain") == {"is_draining": True, "is_drained": False, "warnings": [warning]}
    assert f"no node is running from {user.home}" in user.history[-1].err
    assert not user.report("drain", "--cancel")["is_draining"]


def test_a_node_that_does_not_answer_is_waited_for_and_is_not_called_absent(user, monkeypatch):
    with ExitStack() as node:
        node.enter_context(DataDir(user.home / "node").occupied())
        for whose in ((), ("--owner", user.owner.address), ("--owner", user.owner.address.lower())):
            shown = user.run("status", *whose).out
            assert "running, UNHEALTHY" in shown
            assert "safe now" not in shown
        assert "does not answer" in user.run("doctor", "--backend", "reference").out

        waits = []
        monkeypatch.setattr("assay.cli.nodes.time", SimpleNamespace(sleep=lambda _: waits.append(node.close())))
        assert "no node is running" in user.run("drain", "--wait").err
        assert len(waits) == 1
    assert "not running" in user.run("status", "--owner", user.owner.address).out


def test_a_silent_node_counts_for_those_whom_its_home_may_work_for(user, new_user):
    deal, stranger, keyless = "0x" + "11" * 20, "0x" + "22" * 20, new_user()
    user.keyring.note_backing(deal)
    cases = (user, user.owner.address, True), (user, deal, True), (user, stranger, False), (keyless, stranger, True)
    damaged = new_user()
    damaged.keyring.folder.mkdir(mode=0o700, parents=True)
    (damaged.keyring.folder / "owner.json").write_text("{bad")
    for home, owner, counts in (*cases, (damaged, stranger, True)):
        home.home.mkdir(mode=0o700, exist_ok=True)
        with DataDir(home.home / "node").occupied():
            seen = home.report("status", "--owner", owner)
        assert (seen["is_running"], "loop" in seen["faults"], not seen["is_safe_to_power_off"]) == (counts,) * 3
