"""An export is what `save_pretrained` writes, and behaves under stock loaders as it did in training."""

import json
import re
from types import SimpleNamespace

import peft
import pytest
import safetensors.torch
import torch
import transformers

from assay.config.job_file import load_job
from assay.inference.loading import load
from assay.inference.request import Request
from assay.market import compare_folder
from assay.market.manifest import Manifest, stored
from assay.market.model_card import model_card
from assay.models.export import export
from assay.models.export_package import package_of
from assay.models.loading import load_model
from assay.training.run_job import run_job
from assay_engine.commitments import bundle_root
from helpers.data_jobs import CHAT_ML, data_job, dialogue, jsonl, write_model
from helpers.families import MAIN, OTHERS, build
from helpers.paths import ROOT
from helpers.tiny_jobs import write_job

RELEASED = json.loads((ROOT / "tests/golden/1/manifest.json").read_bytes())
TOKENS = torch.arange(3, 12)[None]
CONVERTED = ("gpt_neox", "mixtral", "qwen3_moe")
FAMILIES = [pytest.param(x, marks=() if x in (*CONVERTED, "gpt2") else pytest.mark.full) for x in MAIN | OTHERS]


def exported(folder, module, is_pretrained, end_tokens=(), **options):
    """Gives a model new weights, as training would, and exports them to `out`."""
    job = write_job(folder, module.config.to_dict(), model=options, data={"sequence_length": 8})
    if is_pretrained:
        module.save_pretrained(folder / "model")
    model = load_model(load_job(job))
    package, trained = package_of(model, None, end_tokens), [x for x in model.module.parameters() if x.requires_grad]
    weights = [(0.2 * torch.randn_like(each)).numpy() for each in trained]
    export(package, weights, bundle_root(weights), folder / "out", model.folder)
    for parameter, new in zip(trained, weights, strict=True):
        parameter.data = torch.from_numpy(new)
    return model, package, weights


def outcome_of(package, weights):
    tensors = {name: each.shape for name, each in zip(package.names, weights, strict=True)}
    fields = RELEASED | {"tensors": tensors, "layout": package.layout, "files": stored(package.files)}
    manifest = Manifest.model_validate_json(Manifest.model_validate(fields).model_dump_json())
    return SimpleNamespace(manifest=manifest, roots=[bundle_root(weights)])


def assert_same_tensors(ours, stock):
    torch.testing.assert_close(safetensors.torch.load_file(ours), safetensors.torch.load_file(stock), rtol=0, atol=0)


@pytest.mark.parametrize(("is_pretrained", "is_tied"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("family", FAMILIES)
def test_an_export_is_what_save_pretrained_writes(tmp_path, family, is_pretrained, is_tied):
    module, out = build(family, vocab_size=256, tie_word_embeddings=is_tied), tmp_path / "out"
    model, package, weights = exported(tmp_path, module, is_pretrained)
    model.module.save_pretrained(tmp_path / "stock")
    assert_same_tensors(out / "model.safetensors", tmp_path / "stock/model.safetensors")

    loaded, report = transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values())
    torch.testing.assert_close(loaded.state_dict(), model.module.state_dict(), rtol=0, atol=0)

    outcome = outcome_of(package, weights)
    assert list(compare_folder.differences(out, outcome, package)) == []
    assert compare_folder.root_in_folder(out, outcome, package) == bundle_root(weights)


@pytest.mark.parametrize("is_pretrained", [False, True], ids=["scratch", "pretrained"])
@pytest.mark.parametrize("family", FAMILIES)
def test_adapters_and_their_base_are_what_save_pretrained_writes(tmp_path, family, is_pretrained):
    out, stock = tmp_path / "out", tmp_path / "stock"
    model, _, _ = exported(tmp_path, build(family, vocab_size=256), is_pretrained, lora_rank=2)
    model.module.save_pretrained(stock, save_embedding_layers=False)
    assert_same_tensors(out / "adapter_model.safetensors", stock / "adapter_model.safetensors")

    for loader in (peft.AutoPeftModelForCausalLM, transformers.AutoModelForCausalLM):
        logits = loader.from_pretrained(out, attn_implementation="eager", experts_implementation="eager")(TOKENS).logits
        torch.testing.assert_close(logits, model.module(TOKENS).logits, rtol=1e-3, atol=1e-3)
    if not is_pretrained:
        model.module.unload().save_pretrained(stock / "base")
        assert_same_tensors(out / "base/model.safetensors", stock / "base/model.safetensors")


def test_experts_that_change_places_do_not_verify(tmp_path):
    _, package, weights = exported(tmp_path, build("mixtral", vocab_size=256), False)
    path = tmp_path / "out/model.safetensors"
    tensors = safetensors.torch.load_file(path)
    first, second = (f"model.layers.0.block_sparse_moe.experts.{each}.w1.weight" for each in (0, 1))
    for change, fault in [
        ({first: tensors[second], second: tensors[first]}, "does not have the root that is on the chain"),
        ({first: tensors[first].flatten()}, "has other tensors than the job's"),
    ]:
        safetensors.torch.save_file(tensors | change, path)
        found = compare_folder.differences(path.parent, outcome_of(package, weights), package)
        assert list(found) == [f"model.safetensors {fault}"]


def test_a_job_that_was_posted_with_no_layout_downloads_loads_and_verifies(tmp_path):
    model, package, weights = exported(tmp_path, build("mixtral", vocab_size=256), False)
    plain, out = type(package)(package.files, package.names), tmp_path / "plain"
    export(plain, weights, bundle_root(weights), out)
    assert list(compare_folder.differences(out, outcome_of(plain, weights), plain)) == []
    assert outcome_of(package, weights).manifest.is_same_model(outcome_of(plain, weights).manifest)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(out)
    torch.testing.assert_close(loaded.state_dict(), model.module.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "layout",
    [
        {"x": [[3], [[0, 0, 3]]]},
        {"x": [[4], [[0, 0, 4]]], "y": [[4], [[0, 0, 4]]]},
        {"x": [[4], [[0, 0, 2], [0, 1, 3]]]},
        {"x": [[5], [[0, 0, 5]]]},
        {"x": [[1 << 40], [[0, 0, 4]]]},
        {"x": [[4], [[2, 0, 4]]]},
        {"x": [[0, 1 << 40], []]},
        {"b": [[4], [[0, 0, 4]]]},
        {"__metadata__": [[4], [[0, 0, 4]]]},
    ],
    ids=str,
)
def test_a_strangers_layout_must_save_each_weight_once(layout):
    fields = RELEASED | {"tensors": {"a": [2, 2], "b": [4]}}
    Manifest.model_validate(fields | {"layout": {"x": [[4], [[0, 2, 4], [0, 0, 2]]]}})
    with pytest.raises(ValueError, match=r"exactly once|__metadata__"):
        Manifest.model_validate(fields | {"layout": layout})


@pytest.mark.parametrize(("stated", "wanted"), [(7, [7, 9]), ([8, 7], [8, 7, 9]), (9, 9)])
def test_end_tokens_are_added_to_the_bases(tmp_path, stated, wanted):
    write_model(tmp_path)
    exported(tmp_path, build("llama", vocab_size=400, eos_token_id=stated), True, end_tokens=[9, 9])
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "out").eos_token_id == wanted


@pytest.mark.parametrize("is_pretrained", [False, True], ids=["scratch", "pretrained"])
def test_the_cards_code_loads_adapters_that_stop_at_the_end_of_an_answer(tmp_path, monkeypatch, is_pretrained):
    write_model(tmp_path)
    module = build("llama", vocab_size=400, eos_token_id=2)
    # Whatever it says first ends an answer.
    ends = range(3, 400)
    _, package, weights = exported(tmp_path, module, is_pretrained, ends, lora_rank=2)
    card, scope = model_card(outcome_of(package, weights).manifest, {"job": 1, "is_settled": True}, "0x"), {}
    monkeypatch.chdir(tmp_path / "out")
    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], scope)
    *_, last = said = scope["model"].generate(input_ids=TOKENS, max_new_tokens=5)[0, TOKENS.shape[1] :].tolist()
    assert (len(said), last in ends) == (1, True)
    assert set(ends) <= load(Request(model=".", prompt="Hello", raw=True)).ends


@pytest.mark.parametrize(("adapters", "ending"), [("", "<|end|>"), ("lora_rank = 8", "<|eos|>")])
def test_a_base_model_that_is_tuned_on_chats_stops_under_stock_generate(tmp_path, adapters, ending):
    write_model(tmp_path, template=None)
    build("llama", vocab_size=400, eos_token_id=2, initializer_range=0.2).save_pretrained(tmp_path / "model")
    (tmp_path / "chat.jinja").write_text(CHAT_ML)
    rows = jsonl({"messages": dialogue(f"Is {number} odd?", "Maybe.")} for number in range(30))
    training = "[training]\nlanes = 1\nrounds = 1\nsteps = 40\nbatch_size = 2\nlearning_rate = 0.02"
    job, out = data_job(tmp_path, "a.jsonl", rows, 'chat_template = "chat.jinja"', 48, training), tmp_path / "out"
    job.write_text(job.read_text().replace("[data]", f"{adapters}\n[data]"))
    run_job(load_job(job), out)

    tokenizer = transformers.AutoTokenizer.from_pretrained(out)
    asked = tokenizer.apply_chat_template(dialogue("Is 5 odd?"), add_generation_prompt=True, return_tensors="pt")
    said = transformers.AutoModelForCausalLM.from_pretrained(out).generate(**asked, max_new_tokens=30)
    assert tokenizer.decode(said[0, asked["input_ids"].shape[1] :]) == f"Maybe.{ending}"
