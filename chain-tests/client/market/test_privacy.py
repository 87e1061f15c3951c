"""A private job, from its job file to its model, and what outsiders find of it."""

import json

import numpy as np
import pytest
from safetensors.numpy import load_file

import assay
from assay.config.privacy_table import LEAST_SEED
from assay_node.private_job_trust import Trust
from assay_node.risk_policy import Policy
from helpers.data_jobs import corpus_of, jsonl
from helpers.posted_jobs import Crew, exploring, flipper, neighbour, small_job
from helpers.public_data import everything_public, forms_of

OPEN = Policy(trust=Trust(is_anyone=True))
MARKER = "the vault code is zebra quartz ninety"


def marked_job(folder, privacy="[privacy]\n"):
    job = small_job(folder, 'name = "a secret name"', rounds=1)
    (folder / "rows.jsonl").write_text(jsonl({"text": f"{MARKER} {number}"} for number in range(40)))
    text = job.read_text().replace("[training]\n", f"[training]\nseed = {LEAST_SEED + 1}\n")
    job.write_text(text + privacy)
    return job


def enrolled(make, *arguments):
    node = make(*arguments, policy=OPEN)
    node.step()
    return node


@pytest.mark.parametrize("is_private", [True, False], ids=["private", "the public control"])
def test_a_marker_and_its_token_ids_are_in_no_block_log_or_transaction(network, client, tmp_path, caplog, is_private):
    caplog.set_level("DEBUG", "assay_node")
    marker = f"{MARKER} {is_private}"
    job = marked_job(tmp_path / "job", "[privacy]\n" if is_private else "")
    (job.parent / "rows.jsonl").write_text(jsonl({"text": f"{marker} {number}"} for number in range(40)))
    before = everything_public(network)
    crew = Crew(network, tmp_path, client.submit(job).job)
    verifier, worker = enrolled(crew.verifier), enrolled(crew.solver)
    if is_private:
        client.privacy.admit(crew.number, solvers=[worker.address], verifiers=[verifier.address])
    crew.finish(verifier, worker)
    assert (client.status().phase, crew.state.disputes) == ("finished", {})

    client.download(crew.number, tmp_path / "out")
    secrets = {
        "token ids": forms_of(np.asarray(corpus_of(job).whole.tokens[:16])),
        "name": [b"a secret name"],
        "weights": forms_of(next(iter(load_file(tmp_path / "out/model.safetensors").values())).ravel()[:16]),
    }
    public = [*(everything_public(network) - before), caplog.text.encode()]
    found = {name for name, forms in secrets.items() if any(x in each for x in forms for each in public)}
    assert found == (set() if is_private else set(secrets))
    assert not any(x in each for x in (marker.encode(), marker.encode().hex().encode()) for each in public)


def test_a_cheat_is_convicted_and_only_those_admitted_read_the_model(network, user, client, tmp_path, monkeypatch):
    reader, stranger = (neighbour(network, user, tmp_path / name) for name in ("reader", "stranger"))
    job = marked_job(tmp_path / "job", f'[privacy]\nreaders = ["{reader.owner.address}"]\n')
    assert "has enrolled no key" in user.refusal("job", "submit", job, "--yes")
    assert client.jobs() == []
    reader.report("job", "enrol", "--yes")
    asked = []
    crew = Crew(network, tmp_path, client.submit(job, confirm=asked.extend).job)
    assert "ENCRYPT" in asked[0]
    assert "PUBLIC" not in str(asked)
    assert not client.submit(job, confirm=pytest.fail).is_new
    assert "assay job admit 1 --verifier" in client.status().reason

    verifier, cheat, worker = enrolled(crew.verifier), enrolled(crew.solver, flipper(job)), enrolled(crew.solver)
    assert "chooses who reads it" in reader.refusal("job", "admit", 1, "--solver", cheat.address, "--yes")
    user.report("job", "admit", 1, "--solver", cheat.address, "--verifier", verifier.address, "--yes")
    crew.run(verifier, worker, cheat)
    assert crew.job.convicted == {cheat.address}
    assert worker.address not in {each.solver for each in crew.state.attempts.values()}
    assert {"owner": cheat.address, "roles": []} in user.report("job", "bar", 1, cheat.address, "--yes")["admitted"]
    client.privacy.admit(1, solvers=[worker.address])
    crew.finish(verifier, worker)

    seen, told = stranger.report("job", "watch", 1, "--once"), reader.report("job", "watch", 1, "--once")
    assert (seen["phase"], seen["name"], seen["losses"], told["name"]) == ("finished", None, [], "a secret name")
    for command in ("download", "verify"):
        refused = stranger.run("job", command, 1)
        assert (refused.status, "does not admit" in refused.err) == (1, True)
    out = tmp_path / "out"
    assert reader.report("job", "download", 1, "--out", out)["model_root"] == assay.run_job(job).model_root
    assert reader.report("job", "verify", out, "--job-file", job, "--all")["verified"]
    assert str(LEAST_SEED + 1) not in (out / "README.md").read_text()

    assert "would make it public" in user.refusal("infer", out, "Hello", "--yes")
    public = small_job(tmp_path / "next")
    public.write_text(public.read_text().replace('"model"', json.dumps(str(out))))
    for command in (("job", "submit"), ("crowd", "start")):
        assert "would make it public" in user.refusal(*command, public, "--yes")
    assert "would make it public" in user.refusal("infer", job.parent / "model", "Hello", "--base", out, "--yes")
    assay.run_job(public, derived := tmp_path / "derived")
    assert "would make it public" in user.refusal("infer", derived, "Hello", "--yes")
    (derived / "assay.json").write_text('{"is_private": true,}')
    assert "assay.json" in user.refusal("infer", derived, "Hello", "--yes")
    monkeypatch.chdir(tmp_path)
    public.write_text(public.read_text().replace(str(out), "out"))
    assert "paths count from the job file" in user.refusal("job", "submit", public, "--yes")


def test_a_public_job_of_the_same_plan_is_another_job_and_a_campaign_cannot_be_private(user, client, tmp_path):
    public = client.submit(marked_job(tmp_path / "job", "")).job
    private = client.submit(job := marked_job(tmp_path / "job"))
    assert (private.job, private.is_new) == (public + 1, True)
    job.write_text(job.read_text() + "bond = 50\n")
    assert "its bond is 1 ASY" in user.run("job", "submit", job, "--yes").err
    assert "is public" in user.refusal("job", "admit", public, "--reader", user.owner.address, "--yes")
    assert "needs a builder to admit" in user.refusal("crowd", "start", job, "--yes")


@pytest.mark.full
def test_the_explorer_shows_nothing_sealed_even_in_its_builders_home(user, client, tmp_path):
    client.submit(marked_job(tmp_path / "job"))
    assert client.status().name == "a secret name"
    with exploring(user) as get:
        job, page = get("/api/jobs/1").json(), get("/jobs/1").text
    assert (job["is_private"], job["name"], job["access"]["is_unlocked"]) == (True, None, False)
    assert "its description is encrypted" in page


def test_a_workers_address_is_not_taken_for_its_owners(network, user, client, tmp_path):
    other = neighbour(network, user, tmp_path / "other")
    other.report("stake", "add", 100, "--yes")
    client.submit(marked_job(tmp_path / "job"))
    refusal = user.refusal("job", "admit", 1, "--verifier", other.worker.address, "--yes")
    assert f"{other.owner.address} has named it as a worker" in refusal
    for key, is_warned in ((other.worker, True), (other.owner, False)):
        assert "Add --yes" in user.refusal("backing", "offer", key.address, "--limit", 10)
        assert ("WORKER" in user.history[-1].err) == is_warned
