"""`dipaco` and `dmoe` from a job file to a verified model, on contracts and nodes that know neither."""

import pytest
import safetensors.numpy
import torch

import assay
from assay.config.job_file import load_job
from assay.devnet.cheats import roles
from assay.training.compile_job import compile_job
from assay_node import solver
from assay_protocol.contract_records import Outcome, Status
from helpers.posted_jobs import Crew
from helpers.small_plans import liar
from helpers.tiny_jobs import write_job

pytestmark = pytest.mark.full

TERMS = "[payment]\nprice = 1\n[verification]\nshare = {}\nverifiers = 1\n"


class Posted:
    def __init__(self, network, client, folder, share=1, **options):
        self.job = write_job(folder, data={"held_out": 0.02}, **{"lanes": 2, "steps": 1, "prefix": 6} | options)
        self.job.write_text(self.job.read_text() + TERMS.format(share))
        self.plan_builder = compile_job(load_job(self.job)).plan_builder
        self.crew = Crew(network, folder, client.submit(self.job).job)

    def solver(self, wanted, machine=None, **options):
        decide = roles.taking(solver.decide, lambda _, task: wanted(self.plan_builder.labels[task.index]))
        return self.crew.solver(machine, roles.once(decide) if machine else decide, **options)

    def liar(self, task):
        """It flips a bit in the last value that the task's last program works out for its last output."""
        stages = self.plan_builder.recipes[self.plan_builder.tasks[task].recipe].stages
        instruction = max(index for each in stages[-1][0].results[-1] for index in each.trace_reads)
        machine = liar(sum(steps for _, steps in stages) - 1, instruction, bit=6)
        return self.solver(self.plan_builder.labels[task].__eq__, machine)


@pytest.mark.parametrize(
    ("method", "rounds", "label"),
    [("dipaco", 2, "round 1, lane 2"), ("dipaco", 1, "round 1, level 1 module 1 merge"), ("dmoe", 1, "round 1, gate")],
)
def test_a_lie_is_convicted_and_the_download_has_the_root_of_one_machine(
    network, client, tmp_path, method, rounds, label
):
    posted = Posted(network, client, tmp_path, method=method, rounds=rounds)
    crew, labels, out = posted.crew, posted.plan_builder.labels, tmp_path / "out"
    task = labels.index(label)
    verifier, cheat, others = crew.verifier(), posted.liar(task), posted.solver(lambda x: labels.index(x) < task)
    crew.finish(verifier, others, cheat, until=crew.has_claim(task))
    false = crew.job.latest[task]
    crew.run(cheat, verifier, until=lambda: crew.state.attempts[false.id].status is Status.CONVICTED)
    crew.finish(verifier, crew.solver(account=others.account))

    (dispute,) = crew.state.disputes.values()
    assert (dispute.claim, dispute.outcome) == (false.id, Outcome.DEFENDER_WRONG)
    assert cheat.net < 0 < verifier.net
    assert client.status().phase == "finished"
    assert client.download(out=out).model_root == assay.run_job(posted.job, backend="reference").model_root
    assert client.verify(model=out, sample=None, job_file=posted.job, backend="reference").verified
    assert "load_mixture" in (out / "README.md").read_text()
    assert assay.load_mixture(out)(torch.tensor([[1, 2]])).isfinite().all()

    table = safetensors.numpy.load_file(out / "router.safetensors")["table"]
    safetensors.numpy.save_file({"table": table[:, ::-1].copy()}, out / "router.safetensors")
    assert client.verify(model=out, sample=0).faults == ["router.safetensors is not the job's"]


def test_an_expert_that_nobody_trains_is_left_out_and_a_later_job_trains_it_alone(network, client, tmp_path):
    posted = Posted(network, client, tmp_path, share=0.5, method="dmoe", rounds=1, grace_seconds=600)
    crew, out = posted.crew, tmp_path / "out"
    quote = client.quote(posted.job)
    assert (quote.tasks, quote.advice) == (7, None)
    crew.finish(crew.verifier(), posted.solver(lambda label: "lane 2" not in label))

    assert client.status().is_trained
    root = client.download(out=out).model_root
    assert assay.load_mixture(out).members == [1]
    checked = client.verify(model=out, sample=None, backend="reference")
    assert (checked.verified, checked.model_root, client.verify(sample=0).model_root) == (True, root, None)
    assert assay.run_job(posted.job, backend="reference", order=out / "assay.json").model_root == root

    later = Posted(network, client, tmp_path / "later", method="dmoe", rounds=1, retrain=[2], model={"base": str(out)})
    later.crew.finish(later.crew.verifier(), later.crew.solver())
    assert [each for each in later.plan_builder.labels if each[-1].isdigit() and "lane" in each] == ["round 1, lane 2"]
    whole = client.download(out=tmp_path / "whole")
    assert whole.model_root == assay.run_job(posted.job, backend="reference").model_root != root
    assert client.verify(model=whole.out, sample=0, job_file=later.job).verified
