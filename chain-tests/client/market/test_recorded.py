"""A job file that leaves its base's commit or its rate open, after either has moved."""

import shutil

import pytest
import transformers

import assay
from helpers.posted_jobs import Crew, equity_job, neighbour, small_job

POSTED, LATER = "1" * 40, "2" * 40


@pytest.fixture
def on_the_hub(tmp_path, monkeypatch):
    """Makes a job's model a hub model with two commits, in an offline cache. Returns the file that names `main`."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    def move(job):
        repository = tmp_path / "hub/models--org--tiny"
        for commit in (POSTED, LATER):
            folder = shutil.copytree(job.parent / "model", repository / "snapshots" / commit)
            config = transformers.AutoConfig.from_pretrained(folder)
            transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        job.write_text(job.read_text().replace('base = "model"', 'base = "org/tiny"'))
        (repository / "refs").mkdir()
        (repository / "refs/main").write_text(POSTED)
        return repository / "refs/main"

    return move


def doubts(warnings):
    return sum(f"{POSTED}, is its builder's choice" in each for each in warnings)


def test_a_file_is_not_paid_for_twice_because_its_default_rate_is_another(network, client, tmp_path):
    job = small_job(tmp_path / "job", lanes=1, rounds=1)
    crew = Crew(network, tmp_path, client.submit(job).job)
    job.write_text(job.read_text().replace("learning_rate = 0.03\n", ""))
    with pytest.raises(assay.InputError, match=r"job 1 is this job with training\.learning_rate = 0\.03"):
        client.submit(job, confirm=pytest.fail)
    crew.run(crew.verifier(), crew.solver())
    assert "training.learning_rate = 0.03" in client.verify(1, sample=0, job_file=job).faults[0]
    assert client.submit(job, again=True).job == client.submit(job).job == 2
    job.write_text(job.read_text().replace("[payment]", "learning_rate = 0.01\n[payment]"))
    assert client.submit(job).job == 3


@pytest.mark.full
def test_a_job_is_verified_at_its_commit_and_not_paid_for_twice_once_the_hub_moves(
    network, client, on_the_hub, tmp_path
):
    main = on_the_hub(job := small_job(tmp_path / "job", lanes=1, rounds=1))
    crew = Crew(network, tmp_path, client.submit(job).job)
    crew.run(crew.verifier(), crew.solver())
    for commit, expected in ((POSTED, 0), (LATER, 1)):
        main.write_text(commit)
        found = client.verify(1, sample=0, job_file=job)
        assert (found.faults, doubts(found.warnings)) == ([], expected)
    with pytest.raises(assay.InputError, match=f'model.revision = "{POSTED}"'):
        client.submit(job, confirm=pytest.fail)
    job.write_text(job.read_text().replace("[data]", f'revision = "{LATER}"\n[data]'))
    assert not client.verify(1, sample=0, job_file=job).verified


@pytest.mark.full
def test_a_backer_checks_a_campaign_at_its_commit_and_is_told_so(client, on_the_hub, tmp_path):
    main, asked = on_the_hub(job := equity_job(tmp_path / "job", "", lanes=1)), []
    client.crowd.start(job, "1d")
    main.write_text(LATER)
    status = client.crowd.status(1, job_file=job)
    assert (status.faults, doubts(status.warnings)) == ([], 1)
    assert doubts(client.crowd.pledge(1, "0.01", job_file=job, confirm=asked.extend).warnings) == doubts(asked) == 1


@pytest.mark.full
def test_a_holder_joins_a_job_at_its_commit_and_is_told_so(network, user, client, on_the_hub, tmp_path):
    main = on_the_hub(job := small_job(tmp_path / "job", "lora_rank = 2", rounds=1))
    job.write_text(job.read_text().replace('train = "rows.jsonl"\n', "") + "[federation]\n")
    for lane in range(2):
        holder = neighbour(network, user, tmp_path / f"holder{lane}", 2 * 10**6)
        holder.report("stake", "add", 10**6, "--yes")
        holder.report("job", "enrol", "--yes")
        holder.report("lane", "commit", job, job.parent / "rows.jsonl", "--out", job.parent / f"lane{lane}")
    cards = '["lane0.card.json", "lane1.card.json"]'
    job.write_text(f"{job.read_text()}cards = {cards}\nallow_unaudited = {cards}\n")
    client.submit(job)
    main.write_text(LATER)
    assert doubts(holder.report("lane", "join", 1, job, "--lane", job.parent / "lane1", "--yes")["warnings"]) == 1
    assert "TRUST its builder" in holder.history[-1].err
