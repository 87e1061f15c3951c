"""A mixture's folder, against its report and its loader."""

import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import assay
from assay.util.errors import InputError
from helpers.tiny_jobs import TEXT, write_job
from helpers.tiny_mixtures import DIPACO, DMOE, SHORT, loaded_loss, loss_of


@pytest.mark.parametrize("name", ["paths", "experts"])
def test_the_loader_has_the_reported_loss(request, name):
    trained = request.getfixturevalue(name)
    assert loaded_loss(trained) == pytest.approx(trained.loss(), abs=1e-4)
    assert trained.loss() < trained.loss(trained.outcome.mixture) - 0.5
    assert {each.suffix for each in (trained.folder / "out").iterdir()} == {".json", ".safetensors"}


@pytest.mark.full
@pytest.mark.parametrize("method", ["swarm", "dipaco", "dmoe"])
def test_job_run_reports_the_loss_of_what_it_exports(tmp_path, method):
    options = {"dipaco": DIPACO, "dmoe": DMOE}.get(method, {"method": method, "steps": 1, "data": SHORT["data"]})
    report = assay.run_job(write_job(tmp_path, **options), tmp_path / "out", "reference")
    if method == "swarm":
        stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    model = (lambda x: stock(x).logits.log_softmax(-1)) if method == "swarm" else assay.load_mixture(tmp_path / "out")
    tokens = np.frombuffer(TEXT.encode(), np.uint8).copy()
    assert report.eval_loss_end == pytest.approx(loss_of(model, tokens[-(len(tokens) // 50) :]), abs=1e-4)


@pytest.mark.parametrize(("name", "mixed"), [("paths", 1), ("experts", 2)])
@pytest.mark.parametrize("without", [(), (1,)])
def test_no_prediction_depends_on_its_target_or_on_what_follows(request, name, mixed, without):
    model = assay.load_mixture(request.getfixturevalue(name).folder / "out", without)
    tokens = torch.tensor(list(TEXT.encode()[:640])).reshape(40, 16)
    whole, shares = model(tokens), model.shares(tokens)
    assert torch.allclose(whole.exp().sum(-1), torch.ones(()))
    assert ((shares > 0).sum(-1) == mixed).all()
    assert (shares.sum((0, 1)).nonzero()[:, 0] + 1).tolist() == model.members
    assert (shares[:, 5:] == shares[:, 5:6]).all()
    for seen in (1, 3, 6, 9):
        assert torch.allclose(model(tokens[:, :seen]), whole[:, :seen], atol=1e-5)


def test_a_path_is_a_stock_model(paths, tmp_path):
    model = assay.load_mixture(paths.folder / "out")
    tokens = model.tokenizer("A class can", return_tensors="pt").input_ids
    model.member(int(model.shares(tokens)[0, -1].argmax()) + 1).save_pretrained(tmp_path)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.allclose(stock(tokens).logits[0, -1].log_softmax(-1), model(tokens)[0, -1], atol=1e-5)


def test_a_damaged_folder_is_refused(experts, tmp_path):
    design, tensors = json.loads((experts.folder / "out" / "mixture.json").read_text()), experts.model.tensors
    save = safetensors.numpy.save
    for name, content, message in [
        ("mixture.json", b"[" * 100_000, "mixture.json"),
        ("mixture.json", json.dumps(design | {"top_k": 4}).encode(), "do not suit"),
        ("mixture.json", json.dumps(design | {"modules": [4]}).encode(), "is not the router"),
        ("router.safetensors", b"", "missing or damaged"),
        ("mixture.safetensors", save({k: x for k, x in tensors.items() if k != "gate.expert2"}), "of its gate"),
        ("mixture.safetensors", save({**tensors, "expert3.lm_head.weight": np.ones(1)}), "gives member 3"),
        ("mixture.safetensors", save({**tensors, "gate.expert1": np.full(3, np.nan, np.float32)}), "of its gate"),
        ("config.json", b"{", "does not load"),
    ]:
        shutil.copytree(experts.folder / "out", tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            assay.load_mixture(tmp_path)
    with pytest.raises(InputError, match="no member 4"):
        assay.load_mixture(experts.folder / "out", without=[4])
    with pytest.raises(InputError, match="Name the folder of a dipaco or a dmoe job"):
        assay.load_mixture(experts.folder / "model")
