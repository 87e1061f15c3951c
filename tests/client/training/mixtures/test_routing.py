"""Which lane gets which rows."""

import numpy as np
import pytest

import assay
from assay.config.job_file import load_job
from assay.models.loading import load_model
from assay.models.mixtures.router import NO_TOKEN, fit_router
from assay.training.methods.mixture.routing import route
from assay.training.objectives.sft import LanguageWorkload
from assay.util.errors import InputError
from assay_engine.commitments import bundle_root
from helpers.data_jobs import corpus_of, data_job, jsonl
from helpers.tiny_jobs import TEXT


@pytest.mark.parametrize("name", ["paths", "experts"])
def test_a_lane_trains_on_the_rows_that_the_loader_sends_it(request, name):
    trained = request.getfixturevalue(name)
    router, places = trained.model.mixture.router, trained.outcome.lanes.places
    for lane in range(places.shape[2]):
        assert (router.scores(trained.windows(places[:, :, lane]).numpy())[:, -1].argmax(1) == lane).all()


def test_the_router_finds_kinds_of_text_in_even_shares():
    kinds = np.arange(900) // 300
    tokens = np.random.default_rng(0).integers(0, 20, (900, 12)) + 15 * kinds[:, None]
    tokens[::3, 8:] = NO_TOKEN
    choices = fit_router(tokens, 3, 50_000, 12).choices(tokens)
    found = np.bincount(3 * kinds + choices, minlength=9).reshape(3, 3)
    assert sorted(found.argmax(1)) == [0, 1, 2]
    assert found.max(1).min() > 290

    text = np.frombuffer(TEXT.encode(), np.uint8)[np.arange(4000)[:, None] + np.arange(16)].astype(np.int64)
    for members in (2, 5, 16):
        assert np.allclose(np.bincount(fit_router(text, members, 256, 16).choices(text)), 4000 / members, rtol=0.1)


def test_the_router_is_the_same_on_every_machine():
    tokens = (np.random.PCG64(0).random_raw((500, 8)) % np.uint64(3000)).astype(np.int64)
    router = fit_router(tokens, 4, 3000, 8)
    assert (bundle_root([router.table]).hex()[:16], router.unit) == ("d0c203c1a6a6a996", 13281395)


def test_rows_are_routed_by_their_own_tokens_and_not_by_their_padding(tmp_path):
    rows = jsonl({"text": ("abc " if n % 2 else "XYZ ") * (1 + n // 2 % 5)} for n in range(60))
    more = '[training]\nmethod = "dmoe"\nlanes = 2\n'
    with pytest.raises(InputError, match=r"Set data\.packing = false"):
        assay.check_job(data_job(tmp_path, "rows.jsonl", rows, length=32, more=more))
    job = load_job(data_job(tmp_path, "rows.jsonl", rows, "packing = false", 32, more))
    corpus = corpus_of(job.path)
    router, places = route(LanguageWorkload(job, load_model(job), corpus), job.training)
    for lane in range(2):
        for place in np.unique(places[:, :, lane]):
            row = corpus.whole[32 * place : 32 * place + 32]
            assert router.scores(row.tokens[None, : row.positions.max() + 1])[0, -1].argmax() == lane
