"""A home that release 1 stored, whose devnet has jobs, seats, stakes and earnings. Its models and tokens come out."""

import json
import re
import shutil
import tarfile
import threading
from contextlib import contextmanager
from decimal import Decimal

import pytest

import assay
from assay.chain.devnet_dir import DevnetDir
from assay.chain.running_devnet import RunningDevnet, keyed_home
from assay.devnet.run import DevnetNodes, start
from assay.util.amounts import TOKEN, as_amount
from assay_node.service.kubo_connections import KuboConnections
from assay_protocol.chain import Call
from helpers.command_line import User
from helpers.paths import ROOT

GOLDEN = ROOT / "tests/golden/1"
SEEN = json.loads((GOLDEN / "market.json").read_text())
DAY = 24 * 3600


class OldHome:
    def __init__(self, folder, running, said):
        self.folder, self.running, self.said = folder, running, said
        self.chain = RunningDevnet(running.folder, running.folder.read()).chain
        self.owner = self.user(folder / "home")
        self.solver = self.user(running.folder.path / "nodes/solver-1")

    def user(self, home):
        return User(self.folder, ASSAY_HOME=home, ETH_PASSWORD=home / "keys/owner.password", **self.running.environment)

    def read(self, contract, function, *arguments):
        return self.chain.read(Call(contract, function, arguments))

    def events(self, name):
        return [each.fields for each in self.chain.events(0, self.chain.block().number) if each.name == name]


@contextmanager
def mining(saver):
    """As `assay devnet` does, for the audits that are drawn from a block to come."""
    is_over = threading.Event()

    def mine():
        while not is_over.wait(0.3):
            saver.mine()

    (thread := threading.Thread(target=mine)).start()
    try:
        yield
    finally:
        is_over.set()
        thread.join()


@contextmanager
def resumed(folder, devnet):
    with tarfile.open(GOLDEN / "market.tar.xz") as archive:
        archive.extractall(folder / "home", filter="data")
    shutil.move(folder / "home/devnet", folder / devnet)
    said = []
    with start(DevnetDir(folder / devnet), None, DevnetNodes(2, 1, 1), said.append) as running:
        yield OldHome(folder, running, said)


@pytest.fixture(autouse=True)
def dialled(monkeypatch):
    """The stored chain names ports of nodes that are gone. Anything could hold those now, so none is really dialled."""
    peers = []
    monkeypatch.setattr(KuboConnections, "want", lambda _, wanted: peers.extend(wanted))
    return peers


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """For tests that send nothing. Its devnet has been moved away, as a user does to make room for a new one."""
    with resumed(tmp_path_factory.mktemp("old"), "moved") as home:
        yield home


@pytest.fixture
def own(tmp_path):
    with resumed(tmp_path, "home/devnet") as home, mining(home.running.saver):
        yield home


def test_its_devnet_starts_with_no_nodes(old):
    assert old.running.nodes == {}
    assert any("It runs no nodes" in line for line in old.said)


def test_jobs_are_listed_as_release_1_listed_them(old):
    jobs = old.owner.report("job", "list")["jobs"]
    assert [{name: job[name] for name in seen} for job, seen in zip(jobs, SEEN["jobs"], strict=True)] == SEEN["jobs"]
    assert [job["phase"] for job in jobs] == ["training", "settling", "finished", "finished"]
    assert old.solver.report("job", "list")["jobs"] == []


@pytest.mark.parametrize("job", [1, 2, 3], ids=["finished", "private", "unsettled"])
def test_a_model_comes_from_the_store_of_a_node_that_no_longer_runs(old, tmp_path, job):
    done = old.owner.report("job", "download", job, "--out", tmp_path / "model")
    assert json.loads((tmp_path / "model/assay.json").read_text()) == SEEN["models"][job - 1]
    assert (done["model_root"], done["is_settled"]) == (SEEN["models"][job - 1]["model_root"], job != 3)
    assert (tmp_path / "model/model.safetensors").stat().st_size > 256 * 8 * 4


def test_a_download_dials_the_verifier_of_its_job(old, tmp_path, dialled):
    old.owner.report("job", "download", 1, "--out", tmp_path / "model")
    verifier = old.owner.keyring.worker
    announced = [each["ipfs"].decode() for each in old.events("Announced") if each["worker"] == verifier]
    assert announced[-1] in {peer.multiaddress for peer in dialled}


def test_a_job_with_no_model_and_a_strangers_private_job_are_refused(old, tmp_path):
    assert "job 4 has no model" in old.owner.run("job", "download", "--out", tmp_path / "model").err
    stranger = old.user(old.running.folder.treasury)
    assert "job 2 is private" in stranger.run("job", "download", 2, "--out", tmp_path / "model").err
    assert "Give its --keystore" in stranger.refusal("job", "cancel", 1, "--yes")
    assert "has no job 5" in old.owner.refusal("job", "cancel", 5, "--yes")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "command",
    [
        ("job", "submit", GOLDEN / "job.toml", "--yes"),
        ("devnet", "post"),
        ("solve",),
        ("verify", "--listen", "127.0.0.1:0"),
        ("status",),
        ("stake", "add", "1", "--yes"),
        ("job", "watch", "--once"),
        ("bonus", "create", "1", "--yes"),
        ("crowd", "pledge", "1", "1", "--yes"),
    ],
    ids=lambda command: " ".join(command[:2]),
)
def test_all_else_is_refused_with_the_upgrade_step(old, command):
    head = old.chain.block()
    assert re.search("has format 1, .* Upgrade .* `assay deploy`", old.owner.refusal(*command))
    assert old.chain.block() == head


def test_nothing_is_ended_without_the_users_consent(old):
    head = old.chain.block()
    for command in (("stake", "exit"), ("job", "cancel", 4)):
        done = old.owner.run(*command, typed="n\n")
        assert "a missed audit costs its verifier a fine" in done.err
        assert "nothing was sent" in done.err
    assert old.chain.block() == head


def test_an_owner_is_told_where_its_other_tokens_are(old):
    told = old.owner.run("stake", "show").err
    for line in (
        r"Job 1 still has seats: 1, tokens of escrow: [\d.]+\. Run .*`assay job cancel 1`",
        r"Job 3 still has seats: 1, attestations: \d+, .* Run `assay stake exit` after 21\d\d-",
        r"`assay withdraw` will take [\d.]+ tokens back from bonus pool 1 after 21\d\d-",
        r"Deal 0x\w+ still has 500 tokens at stake",
        r"Campaign 1 has a pledge of 0.000001 tokens",
    ):
        assert re.search(line, told), told
    assert re.search(r"Job 4 still has leases and claims: \d", old.solver.run("stake", "show").err)


def test_the_sdk_lists_downloads_and_closes(own, tmp_path):
    keys, variables = own.folder / "home/keys", own.running.environment
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASSAY_HOME", str(own.folder / "home"))
        with assay.Client(
            variables["ETH_RPC_URL"], variables["ASSAY_DEPLOYMENT"], password_file=keys / "owner.password"
        ) as client:
            assert client.download(1, tmp_path / "model").model_root == SEEN["models"][0]["model_root"]
            before = client.jobs()[0].money
            credit = as_amount(own.read("Vault", "credits", client.jobs()[0].builder))
            done = client.cancel(4)
            assert (done.withdrawn, done.reserved) == (credit + before.left, before.reserved)
            assert done.reserved > 0
            assert client.jobs()[0].phase == "cancelled"
            with pytest.raises(assay.InputError, match="has format 1"):
                client.submit(GOLDEN / "job.toml")


def take_all_out(own, *others):
    users = own.owner, own.solver, *others
    # An audit that nobody answers is drawn three times, the stake then waits a day, and the bonus pool runs for 30.
    for wait_s in (30 * DAY, DAY, DAY, DAY, 2 * DAY):
        own.running.saver.mine(wait_s)
        for user in users:
            user.report("stake", "exit", "--yes")
            user.report("withdraw")

    for user in users:
        shown = user.run("stake", "show", "--json")
        assert shown.err == ""
        assert {json.loads(shown.out)[name] for name in ("free", "locked", "exiting", "withdrawable")} == {"0"}
    vault = own.chain.deployment.address("Vault")
    assert own.read("Vault", "pool") == 0
    assert own.read("Token", "balanceOf", vault) == own.read("Vault", "burned")
    wallets = {each["owner"] for each in own.events("Staked")} - {each["deal"] for each in own.events("Offered")}
    wallets.add(keyed_home(own.running.folder.treasury).owner.address)
    held = sum(own.read("Token", "balanceOf", each) for each in wallets)
    # Each of two holders' revenue is rounded down.
    assert 0 <= own.read("Token", "totalSupply") - held - own.read("Vault", "burned") <= 2
    jobs = own.owner.report("job", "list", "--all")["jobs"]
    for money in (job["money"] for job in jobs):
        assert (Decimal(money["left"]), Decimal(money["reserved"])) == (0, 0)
    return [job["phase"] for job in jobs]


def test_every_token_comes_out(own):
    for job in SEEN["jobs"]:
        own.owner.report("job", "cancel", job["job"], "--yes")
    assert take_all_out(own) == ["cancelled", "finished", "finished", "finished"]
    assert own.read("Vault", "burned") < TOKEN


def test_every_token_comes_out_after_a_dispute_a_hearing_and_a_launch(own, tmp_path):
    """The treasury plays a user of release 1, who leaves challenges, a hearing and a campaign's job open."""
    user, account = own.user(own.running.folder.treasury), keyed_home(own.running.folder.treasury).owner

    def send(contract, function, *arguments, at=None):
        own.chain.send(account, Call(contract, function, arguments, at))

    campaign = own.events("CampaignStarted")[0]["campaign"]
    for spender in (own.chain.deployment.address("Vault"), campaign):
        send("Token", "approve", spender, 2**256 - 1)
    send("Campaign", "pledge", 2**127, at=campaign)
    send("Campaign", "launch", at=campaign)
    first, *_, last = (each for each in own.events("Claimed") if each["claim"] >> 64 == 3)
    for claim in (first, own.events("Claimed")[-1]):
        lease = next(each for each in own.events("Leased") if each["claim"] == claim["claim"])
        statement = lease["recipe"], lease["inputs"], lease["presence"], claim["checkpoints"], claim["outputs"]
        send("Disputes", "challenge", claim["claim"], statement, 0, account.address, bytes(32))
    send("Hearings", "demand", last["claim"], account.address)
    assert "Job 3 still has open disputes and hearings: 2" in user.run("stake", "show").err
    assert own.owner.report("job", "list")["jobs"][1]["phase"] == "disputed"

    # The solver's node is gone, so it loses on time. The market has not yet reviewed the work that was built on it.
    own.running.saver.mine(own.read("Disputes", "deadlineOf", 1) - own.chain.block().time + 1)
    send("Disputes", "finish", 1)
    job = own.owner.report("job", "list")["jobs"][1]
    assert 0 < job["done"] < job["tasks"] - 1
    assert Decimal(job["money"]["left"]) == as_amount(own.read("Market", "jobs", 3)[0])
    assert "job 3 has no model" in own.owner.run("job", "download", 3, "--out", tmp_path / "model").err
    assert "job 5 is a campaign's" in user.refusal("job", "cancel", 5, "--yes")

    assert take_all_out(own, user) == ["expired", "expired", "expired", "finished", "finished"]
