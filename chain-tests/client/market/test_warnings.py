"""A quote refuses what a post would, and warnings reach the reports of a network's jobs."""

import pytest

import assay
from helpers.posted_jobs import Crew, small_job


def test_a_quote_and_a_post_refuse_stakes_that_the_contracts_cannot_count_alike(user, client, tmp_path, monkeypatch):
    monkeypatch.setattr("assay.market.submit_checks.MAX_STAKE", 10**19)
    job = small_job(tmp_path / "job", price=1000)
    messages = {user.refusal("job", "quote", job), user.refusal("job", "submit", job, "--yes")}
    messages.add(user.refusal("crowd", "start", job, "--yes"))
    assert len(messages) == 1
    assert "payment.price: no node would take this job" in messages.pop()


def test_a_quote_names_the_guest_that_a_post_would_refuse(user, client, tmp_path):
    job = small_job(tmp_path / "job")
    text = job.read_text().replace("[payment]", f"seed = {1 << 60}\n[payment]")
    job.write_text(f'{text}[privacy]\nreaders = ["{user.worker.address}"]\n')
    with pytest.raises(assay.InputError, match=r"privacy\.readers: .* has enrolled no key") as refusal:
        client.submit(job)
    assert str(refusal.value) in client.quote(job).warnings[-1]


def test_a_post_reports_each_warning_and_prints_it_once(user, client, tmp_path):
    job = small_job(tmp_path / "job")
    client.submit(job)
    job.write_text(job.read_text().replace("verifiers = 1", "verifiers = 2"))
    user.password_file.chmod(0o644)
    reported = user.report("job", "submit", job, "--yes")["warnings"]
    printed = user.history[-1].err + user.history[-1].logs
    with assay.Client() as other:
        returned = other.submit(job).warnings
    for words in ("other verification settings", "chmod 600", "Gas is not set against pay"):
        assert [sum(words in each for each in warnings) for warnings in (reported, returned)] == [1, 1]
        assert printed.count(words) == 1


def test_a_job_whose_loss_rises_says_so_when_it_is_watched_and_downloaded(network, user, client, tmp_path):
    job = small_job(tmp_path / "job", lanes=1, method="lofi")
    job.write_text(job.read_text().replace("learning_rate = 0.03", "learning_rate = 5"))
    crew = Crew(network, tmp_path, number := client.submit(job).job)
    crew.run(crew.verifier(), crew.solver())
    (warning,) = client.status(number).warnings
    assert "getting worse" in warning
    assert warning in user.report("job", "watch", number)["warnings"]
    assert warning in client.download(number, tmp_path / "out").warnings
