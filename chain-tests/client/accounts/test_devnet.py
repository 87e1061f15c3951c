"""`assay devnet`, as a process of its own."""

import json
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress

import psutil
import pytest

from assay.chain.devnet_dir import DevnetDir
from assay.chain.keys import Keyring
from assay.devnet.control import Devnet
from assay.devnet.run import NODE_STAKE
from assay.util.amounts import TOKEN, parse_tokens
from assay_node.processes import supervised
from assay_protocol import calls
from assay_protocol.beacon_relays import RelayedSignatures
from assay_protocol.contract_records import AuditStage
from assay_protocol.ipfs import Ipfs
from assay_protocol.ledger import Ledger
from assay_protocol.peer_addresses import Contact
from assay_protocol.store import PLAN, Store
from helpers.command_line import User
from helpers.tiny_jobs import command, write_job
from helpers.waiting import wait_until

PATIENCE_S = 240


def wait_for_save(network):
    before = network.folder.state.stat().st_mtime_ns
    wait_until(lambda: network.folder.state.stat().st_mtime_ns != before)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@contextmanager
def devnet(user, *options, ending=signal.SIGTERM):
    """The user has sourced its env file. However it ends, it must leave no process behind."""
    arguments = command("devnet", "--json", *options)
    with supervised(arguments, env=user.environment, stdout=subprocess.PIPE) as process:
        lines = iter(process.stdout.readline, b"")
        document = b""
        while not document.endswith(b"\n}\n"):
            document += next(lines)
        user.variables |= json.loads(document)["env"]
        folder = DevnetDir(user.home / "devnet")
        yield Devnet(folder, folder.read())
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(ending)
        process.wait(PATIENCE_S)
        wait_until(lambda: all(map(has_ended, children)))


def state_of(network):
    (ledger := Ledger(network.chain)).sync()
    return ledger.snapshot


def wait_for_audits(network, number):
    def is_audited():
        job = state_of(network).jobs[number]
        return job.is_complete and all(each.claim.audit.stage is AuditStage.ATTESTED for each in job.latest.values())

    wait_until(is_audited)
    return state_of(network).jobs[number]


def tiny_job(folder):
    job = write_job(folder, method="lofi", rounds=1)
    job.write_text(f"{job.read_text()}[payment]\nprice = 1\nkeep_days = 7\n")
    return job


@pytest.mark.full
def test_a_devnet_keeps_its_chain_clock_and_files_when_stopped_or_killed(tmp_path):
    user, quiet = User(tmp_path).with_keys(), ("--verifiers", "0", "--block-time", "3600")

    def keep(network, data):
        return Ipfs(network.record.ipfs_api).add(data, data.decode())

    with devnet(user, *quiet) as network:
        assert user.report("devnet", "fund", "--tokens", "500")["wallet"] == "500"
        assert "running already" in user.refusal("devnet")
        assert "ASY left" in user.refusal("devnet", "fund", "--tokens", "2000000000000")
        user.report("devnet", "skip", "30d")
        first, addresses = keep(network, b"first"), Ipfs(network.record.ipfs_api).addresses()
        user.report("stake", "add", "100", "--yes")
        head, variables, shown = network.chain.block(), dict(user.variables), user.report("stake", "show")
    assert "no devnet is running" in user.refusal("devnet", "fund")

    with devnet(user, *quiet, ending=signal.SIGKILL) as network:
        assert (network.chain.block(head.number), user.variables) == (head, variables)
        assert network.chain.block().time > head.time
        assert user.report("stake", "show") == shown
        second = keep(network, b"second")
        user.report("stake", "exit", "40", "--yes")
        head, shown = network.chain.block(), user.report("stake", "show")
        # Only the devnet's own timer saves that. The first save may have begun before it.
        wait_for_save(network)
        wait_for_save(network)

    with devnet(user, *quiet) as network:
        ipfs = Ipfs(network.record.ipfs_api, patience_s=1)
        assert (ipfs.cat(first, 10), ipfs.cat(second, 10), ipfs.addresses()) == (b"first", b"second", addresses)
        assert network.chain.block(head.number) == head
        assert user.report("stake", "show") == shown
        # Nodes pin their calls to the hash of a block that they have seen.
        network.chain.send(user.worker, calls.announce(user.owner.address, Contact()), network.chain.block())
        user.report("devnet", "skip", "1d")
        assert user.report("withdraw")["withdrawn"] == "40"
        signatures, round_ = RelayedSignatures(network.chain), network.chain.deployment.beacon.round_after(head.time)
        wait_until(lambda: signatures.get(round_))

    with socket.create_server(("127.0.0.1", network.record.rpc_port)):
        assert "another --port" in user.refusal("devnet")
    network.folder.state.write_bytes(network.folder.state.read_bytes()[:-100])
    assert "missing or damaged" in user.refusal("devnet")


@pytest.mark.full
def test_five_commands_take_a_new_solver_to_its_first_pay(tmp_path):
    user, job = User(tmp_path), tiny_job(tmp_path / "job")
    with devnet(user, "--block-time", "0.5") as network:
        owner = user.report("key", "new")["owner"]
        user.report("devnet", "fund")
        user.report("stake", "add", "100000", "--yes")
        checks = json.loads(user.run("doctor", "--json").out)["checks"]
        # A busy machine may be too slow for the back end's check.
        assert {each["name"] for each in checks if not each["passed"]} <= {"back end"}
        with supervised(command("solve", "--threads", "1"), env=user.environment):
            posted = wait_for_audits(network, user.report("devnet", "post", job)["job"])
            user.report("devnet", "skip", "2h")
            wait_until(lambda: parse_tokens(user.report("stake", "show")["withdrawable"]) > 0)
            wait_until(lambda: user.report("stake", "show")["locked"] == "0")

        store = Store(tmp_path / "store", Ipfs(network.record.ipfs_api))
        plan = store.fetch(PLAN, posted.terms.plan, posted.catalogue, 1 << 20)
        assert posted.terms.keep_s == 7 * 86400
        assert posted.terms.keep_pay > 0
        assert {each.solver for each in posted.latest.values()} == {owner}
        paid, pay = user.report("withdraw"), posted.terms.rate * sum(task.work for task in plan.tasks)
        assert (parse_tokens(paid["wallet"]), paid["free"]) == (900_000 * TOKEN + pay, "100000")


@pytest.mark.full
def test_a_devnets_own_nodes_finish_a_job_that_was_posted_before_a_kill(tmp_path):
    user = User(tmp_path)
    with devnet(user, "--verifiers", "2", ending=signal.SIGKILL) as network:
        number, staked = (
            user.report("devnet", "post", tiny_job(tmp_path / "job"))["job"],
            state_of(network).accounts.staked,
        )
        assert list(staked.values()) == [NODE_STAKE] * 2

    with devnet(user, "--solvers", "1", "--block-time", "0.5") as network:
        job, solver = wait_for_audits(network, number), Keyring(network.folder.path / "nodes" / "solver-1").owner
        assert {each.solver for each in job.latest.values()} == {solver}
        assert state_of(network).accounts.staked == staked | {solver: NODE_STAKE}


def test_bad_input_starts_nothing(tmp_path):
    user = User(tmp_path).with_keys()
    (tmp_path / "job.toml").write_text("[model")
    for arguments, cause in [
        (("--block-time", "nan"), "in seconds"),
        (("fund",), "Start one with `assay devnet`"),
        (("fund", "0x12"), "not an address"),
        (("skip", "soon"), "not a duration"),
        (("post", tmp_path / "job.toml"), "job.toml"),
    ]:
        assert cause in user.refusal("devnet", *arguments)
    assert not (user.home / "devnet").exists()
