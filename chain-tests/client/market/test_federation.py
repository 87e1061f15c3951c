"""Data holders who each train a lane of one job, on data that they never publish."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

import assay
from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Skipper, later_half
from assay.training.federation.lane_folder import open_lane
from assay_node.private_job_trust import Trust
from assay_node.risk_policy import Policy
from assay_protocol.chain import Call
from assay_protocol.contract_records import Status
from assay_protocol.errors import UnavailableError
from assay_protocol.store import BUNDLE
from helpers.data_jobs import jsonl
from helpers.in_process_market import honest
from helpers.posted_jobs import Crew, check_books, exploring, neighbour, small_job
from helpers.public_data import everything_public, forms_of

OPEN = Policy(trust=Trust(is_anyone=True))
STAKE = 10**6


@dataclass
class Federation:
    job: object
    holders: list
    reader: object

    def folder(self, lane):
        return self.job.parent / f"lane{lane}"

    def join(self, lane):
        return self.holders[lane].report("lane", "join", 1, self.job, "--lane", self.folder(lane), "--yes")

    def solver(self, crew, lane, machine=None):
        home = self.holders[lane]
        return crew.solver(machine, account=home.owner, policy=OPEN, lanes=home.home / "node/lanes")

    def verifier(self, crew):
        return crew.verifier(account=self.reader.owner, policy=OPEN)


@pytest.fixture
def federation(network, user, tmp_path):
    """Two lanes. The first has a reader, and the second is unaudited."""
    job = small_job(tmp_path / "job", "lora_rank = 2")
    job.write_text(job.read_text().replace('train = "rows.jsonl"\n', "") + "[federation]\n")
    *holders, reader = (neighbour(network, user, tmp_path / name, 2 * STAKE) for name in ("first", "second", "reader"))
    for home in (*holders, reader):
        home.report("stake", "add", STAKE, "--yes")
        home.report("job", "enrol", "--yes")
        network.chain.send(home.owner, Call("Token", "approve", (network.chain.deployment.address("Vault"), 2**255)))
    made = Federation(job, holders, reader)
    for lane, home in enumerate(holders):
        (data := home.home / "data.jsonl").write_text(jsonl({"note": f"ward {lane} has {n} beds"} for n in range(60)))
        readers = ("--reader", reader.owner.address) if lane == 0 else ()
        home.report("lane", "commit", job, data, "--out", made.folder(lane), "--column", "text=note", *readers)
    job.write_text(job.read_text() + 'cards = ["lane0.card.json", "lane1.card.json"]\n')
    assert "allow_unaudited" in user.refusal("job", "quote", job)
    job.write_text(job.read_text() + 'allow_unaudited = ["lane1.card.json"]\n')
    return made


def test_holders_train_one_adapter_and_only_a_lanes_reader_gets_its_data(network, user, client, federation, tmp_path):
    job, asked = federation.job, []
    assert "UNAUDITED" in user.run("job", "quote", job).out
    crew = Crew(network, tmp_path, client.submit(job, confirm=asked.extend).job)
    assert any("lane 2, which no verifier may audit" in each for each in asked)
    assert not client.submit(job, confirm=pytest.fail).is_new
    nodes = federation.verifier(crew), federation.solver(crew, 0), federation.solver(crew, 1)
    crew.run(*nodes)
    assert crew.job.latest == {}
    assert "assay lane join 1" in client.status().reason

    federation.join(0)
    next((federation.holders[0].home / "node/lanes").iterdir()).write_bytes(b"damaged")
    assert [federation.join(lane)["lane"] for lane in range(2)] == [1, 2]
    nodes = nodes[0], federation.solver(crew, 0), federation.solver(crew, 1)
    crew.run(*nodes)
    assert "nobody could defend" in federation.holders[0].refusal("lane", "leave", 1)
    crew.finish(*nodes)
    status = check_books(client, network, 1)
    assert (status.phase, status.forgone) == ("finished", 0)
    assert [each.accepted for each in status.lanes] == [[federation.reader.owner.address], []]
    audited = {
        crew.job.lane_of(n).number
        for n, x in crew.job.latest.items()
        if crew.job.lane_of(n) and x.claim.audit.attestation
    }
    assert audited == {0}

    folders, out = [federation.folder(lane) for lane in range(2)], tmp_path / "out"
    done = client.download(1, out)
    assert done.model_root == assay.run_job(job, lanes=folders).model_root
    assert any("lane 2" in each for each in done.warnings)
    assert "UNAUDITED" in (out / "README.md").read_text()
    checked = client.verify(1, out, sample=None, job_file=job)
    assert (checked.verified, "Only its merges" in checked.warnings[-1]) == (True, True)

    # The job's key opens all that its builder and the other lane can read.
    opened = client.network_view.indexer.job(1)
    store, public = client.network_view.ipfs_session.store.within(opened.scope), everything_public(network)
    for folder in folders:
        held = open_lane(load_job(job), folder)
        assert not any(x in each for x in forms_of(np.asarray(held.data[0][:16])) for each in public)
        for catalogue in (opened.catalogue, *(each.claim.catalogue for each in opened.latest.values())):
            with pytest.raises(UnavailableError):
                store.get(BUNDLE, held.card.root, catalogue, 1 << 20)
    assert federation.holders[0].report("lane", "leave", 1)["lanes"][0]["has_joined"] is False
    assert list((federation.holders[0].home / "node/lanes").iterdir()) == []


def test_a_holder_who_cheats_is_convicted_and_the_others_finish_without_it(network, client, federation, tmp_path):
    crew = Crew(network, tmp_path, client.submit(federation.job).job)
    for lane in range(2):
        federation.join(lane)
    cheat = federation.solver(crew, 0, Skipper(honest(), later_half))
    verifier, other = federation.verifier(crew), federation.solver(crew, 1)
    crew.finish(verifier, cheat, other, until=lambda: bool(crew.job.convicted))
    assert crew.job.convicted == {cheat.address}
    crew.finish(verifier, other)
    status = check_books(client, network, 1)
    assert (status.phase, status.forgone, status.is_trained) == ("finished", 2, True), status.reason
    assert crew.job.latest[0].status is Status.CONVICTED


def test_a_holder_joins_only_the_job_that_its_job_file_gives(network, user, client, federation):
    job, (first, second), folder = federation.job, federation.holders, federation.folder(0)
    agreed = job.read_text()
    job.write_text(agreed + "clip = 1000\n")
    client.submit(job)
    job.write_text(agreed)
    assert "its plan is not the one" in first.refusal("lane", "join", 1, job, "--lane", folder, "--yes")
    client.submit(job)
    assert "Use its ASSAY_HOME" in second.refusal("lane", "join", 2, job, "--lane", folder, "--yes")
    assert "Add --yes" in first.refusal("lane", "join", 2, job, "--lane", folder)
    assert first.run("lane", "join", 2, job, "--lane", folder, typed="n\n").status == 1
    assert f"{federation.reader.owner.address} READ ALL" in first.history[-1].err

    card = job.parent / "lane0.card.json"
    card.write_text(json.dumps(json.loads(card.read_text()) | {"readers": [second.owner.address]}))
    assert "has been changed" in first.refusal("lane", "join", 2, job, "--lane", folder, "--yes")
    assert not (first.home / "node/lanes").exists()
    assert "other holders or readers" in user.refusal("job", "submit", job, "--yes")


@pytest.mark.full
def test_the_explorer_marks_an_unaudited_lane(user, client, federation):
    client.submit(federation.job)
    with exploring(user) as get:
        assert [each["is_audited"] for each in get("/api/jobs/1").json()["lanes"]] == [True, False]
        assert "unaudited lane" in get("/").text
        assert "nobody can check its updates" in get("/jobs/1").text
