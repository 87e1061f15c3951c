"""Jobs that start from a mixture's folder."""

import json

import numpy as np
import pytest

import assay
from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.training.plans.local_runner import run_plan
from assay.util.errors import InputError
from assay_engine.commitments import bundle_root
from helpers.tiny_jobs import CONFIG, write_job
from helpers.tiny_mixtures import DMOE, REFERENCE, Trained, is_same


@pytest.fixture(scope="module")
def going_on(experts):
    """Options for a job that starts from the experts' export."""
    return lambda base="out", **replaced: DMOE | {"model": {"base": str(experts.folder / base), **replaced}}


def replacing(path, number, folder):
    path.write_text(path.read_text().replace("[data]", f"replace = {{{number} = {json.dumps(str(folder))}}}\n[data]"))
    return path


@pytest.mark.full
def test_one_expert_is_trained_again_without_the_rest(experts, going_on, tmp_path):
    further = Trained(tmp_path, **going_on(), retrain=[2])
    assert [is_same(further.model.member(each), experts.model.member(each)) for each in range(3)] == [True, False, True]
    assert further.compiled.tokens_trained * 3 == experts.compiled.tokens_trained
    assert further.loss(further.outcome.mixture) == experts.loss() > further.loss()
    assert further.plan_builder.tasks[further.plan_builder.labels.index("round 2, gate")].quorum == 1

    # From its first weights again it comes to the same bits, so it never depended on the others.
    job = replacing(write_job(tmp_path, **going_on(), retrain=[2]), 2, tmp_path / "model")
    again = compile_job(load_job(job))
    assert run_plan(again.plan_builder, REFERENCE, again.outcome.model).root == bundle_root(
        [*experts.model.tensors.values()]
    )


@pytest.mark.full
def test_an_expert_that_was_missing_stays_out_until_it_is_trained(experts, going_on, tmp_path):
    experts.run(absences=experts.without("round 2, lane 2 answer"), out="lacking")
    assert Trained(tmp_path, **going_on("lacking"), retrain=[]).model.answered.tolist() == [True, False, True]
    assert is_same(Trained(tmp_path, **going_on("lacking"), retrain=[2]).model.tensors, experts.model.tensors)


@pytest.mark.full
def test_an_expert_is_replaced_with_no_training_and_the_gate_learns_what_it_is_worth(experts, going_on, tmp_path):
    tokens = experts.windows(np.arange(0, 3000, 50))
    share, best = assay.load_mixture(experts.folder / "out").shares(tokens).mean((0, 1)).max(0)
    job = replacing(write_job(tmp_path, **going_on(), retrain=[]), int(best) + 1, tmp_path / "model")
    report, model = assay.run_job(job, tmp_path / "out", "reference"), assay.load_mixture(tmp_path / "out")
    untrained = {name: x.detach().numpy() for name, x in model.member(int(best) + 1).named_parameters()}
    assert is_same(untrained, experts.outcome.mixture.member(0))
    assert report.tokens_trained == assay.check_job(job).passes == 0
    assert report.eval_loss_end < report.eval_loss_start
    assert model.shares(tokens)[..., best].mean() < share / 4


def test_a_job_that_cannot_go_on_from_a_folder_is_refused(paths, going_on, tmp_path):
    wider = write_job(tmp_path / "wider", CONFIG | {"rms_norm_eps": 0.1}).parent / "model"
    for options, folder, message in [
        (going_on() | {"lanes": 4}, None, "training.lanes: .* has 3 experts"),
        (going_on() | {"prefix": 7}, None, "training.prefix: .* is routed by 6 tokens"),
        ({"model": going_on()["model"]}, None, "model.base: .* is a mixture"),
        (going_on(paths.folder / "out"), None, "model.base: .* is a mixture"),
        (going_on(), wider, "model.replace: .* has another rms_norm_eps"),
        (going_on(), tmp_path / "nowhere", "model.replace: there is no .*config.json"),
        (going_on(), paths.folder / "out", "model.replace: .* is a mixture"),
        (DMOE, wider, "model.replace: it needs model.base to be"),
        (DMOE | {"retrain": [1]}, None, "training.retrain: it needs model.base to be"),
    ]:
        job = write_job(tmp_path, **options)
        with pytest.raises(InputError, match=message):
            assay.check_job(replacing(job, 1, folder) if folder else job)
