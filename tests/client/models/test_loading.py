"""What is loaded as a model to train, and what is said of all else."""

import json
import os
import re
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers

from assay.config.job_file import load_job
from assay.models.architecture_checks import check_causal
from assay.models.export_package import package_of
from assay.models.library_messages import ModelRefusedError
from assay.models.loading import check_vocabulary, checkpoint, load_model
from assay.util import memory
from assay.util.errors import InputError
from helpers.data_jobs import CHAT_ML, write_model
from helpers.families import MAIN, OTHERS, WIDE, build, quick_among
from helpers.tiny_jobs import CONFIG, write_job

ENCODER = WIDE | {"vocab_size": 256}


def job_on(folder, config=CONFIG, model=None, **data):
    return load_job(write_job(folder, config, model=model, data={"sequence_length": 8, **data}))


def saved(folder, module, change=dict, **settings):
    """A job on a checkpoint whose tensors and configuration may have been changed."""
    job, weights, config = job_on(folder), folder / "model/model.safetensors", folder / "model/config.json"
    module.save_pretrained(folder / "model")
    tensors = {name: each.clone() for name, each in change(safetensors.torch.load_file(weights)).items()}
    safetensors.torch.save_file(tensors, weights, {"format": "pt"})
    config.write_text(json.dumps(json.loads(config.read_text()) | settings))
    return job


def refusal(job):
    with pytest.raises(InputError) as refused:
        load_model(job)
    return str(refused.value)


def llama(**changes):
    return build("llama", **{"vocab_size": 256} | changes)


@pytest.mark.parametrize("family", quick_among(MAIN | OTHERS))
def test_every_tested_family_is_causal(tmp_path, family):
    assert load_model(saved(tmp_path, build(family, vocab_size=256))).warnings == []


@pytest.mark.parametrize(
    "config",
    [
        ENCODER | {"model_type": "roberta"},
        ENCODER | {"model_type": "bert", "initializer_range": 1e-5},
        ENCODER | {"model_type": "gemma3_text", "num_key_value_heads": 2, "use_bidirectional_attention": True},
        {"model_type": "xlnet", "vocab_size": 256, "d_model": 16, "n_layer": 1, "n_head": 2, "d_inner": 16},
    ],
    ids=lambda each: each["model_type"],
)
def test_a_model_that_sees_later_tokens_is_refused_whatever_it_is_called(tmp_path, config):
    scratch = job_on(tmp_path / "scratch", config, {"lora_rank": 2})
    module = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config))
    for job in (scratch, saved(tmp_path / "pretrained", module)):
        assert "a later token changes an earlier prediction" in refusal(job)


def test_an_encoders_architecture_loads_as_a_decoder(tmp_path):
    assert load_model(job_on(tmp_path, ENCODER | {"model_type": "roberta", "is_decoder": True})).is_scratch


def test_a_leak_with_no_gradient_is_found():
    module = llama()
    module.model.norm.register_forward_hook(lambda _, __, states: states * states[..., :1].argsort(1))
    with pytest.raises(ModelRefusedError, match="a later token"):
        check_causal(module)


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ({"model_type": "t5"}, "is an encoder-decoder model"),
        ({"model_type": "bart", "architectures": ["BartForConditionalGeneration"]}, "is an encoder-decoder model"),
        ({"model_type": "vit"}, "is an image model"),
        ({"architecture": "resnet18", "pretrained_cfg": {}}, "is an image model"),
        ({"model_type": "whisper"}, "is a speech or audio model"),
        ({"model_type": "wav2vec2"}, "is a speech or audio model"),
        ({"model_type": "gemma3"}, "is a vision-language model"),
        ({"model_type": "llava"}, "is a vision-language model"),
        ({"model_type": "distilbert"}, "is a text encoder"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "is a masked language model"),
        ({"model_type": "bert", "architectures": ["BertForTokenClassification"]}, "is a token classifier"),
        (CONFIG | {"architectures": ["LlamaForSequenceClassification"]}, "is a text classifier"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_another_kind_of_model_is_named_before_its_weights_are_read(tmp_path, config, kind):
    job = job_on(tmp_path, config)
    (tmp_path / "model/model.safetensors").touch()
    assert re.search(f"{kind}.* Assay trains only causal language models", refusal(job))


def test_an_encoder_with_no_head_is_called_one(tmp_path):
    assert "is a text encoder" in refusal(saved(tmp_path, transformers.BertModel(transformers.BertConfig(**ENCODER))))


def test_a_model_with_code_of_its_own_is_told_so(tmp_path):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    assert "needs code of its own" in refusal(job_on(tmp_path, config))


@pytest.mark.parametrize(
    ("change", "settings", "fault"),
    [
        (dict, {"num_hidden_layers": 1}, "no place for 9 of its tensors, such as model.layers.1."),
        (dict, {"num_hidden_layers": 3}, "lack 9 of the configuration's tensors, such as model.layers.2."),
        (dict, {"tie_word_embeddings": False}, "such as lm_head.weight"),
        (dict, {"intermediate_size": 50}, "[36, 47] in its weights, and [36, 50] by its configuration"),
        (lambda x: x | {"v_head.weight": torch.ones(1, 36)}, {}, "such as v_head.weight"),
        (lambda x: x | {"model.layers.0.self_attn.q_proj.bias": torch.ones(60)}, {}, "q_proj.bias"),
    ],
)
def test_no_weight_is_dropped_or_invented(tmp_path, change, settings, fault):
    assert fault in refusal(saved(tmp_path, llama(), change, **settings))


@pytest.mark.parametrize(
    ("family", "leftovers"),
    [
        ("gpt2", {"transformer.h.0.attn.bias": torch.uint8, "transformer.h.0.attn.masked_bias": torch.float32}),
        ("gptj", {"transformer.h.0.attn.bias": torch.bool, "transformer.h.0.attn.masked_bias": torch.float32}),
        ("gpt_neox", {"gpt_neox.layers.0.attention.bias": torch.bool}),
        ("llama", {"model.layers.0.self_attn.rotary_emb.inv_freq": torch.float32}),
    ],
)
def test_the_masks_and_tables_of_old_checkpoints_are_no_weights(tmp_path, family, leftovers):
    module, extra = build(family, vocab_size=256), {name: torch.ones(4, dtype=x) for name, x in leftovers.items()}
    model = load_model(saved(tmp_path, module, lambda tensors: tensors | extra))
    torch.testing.assert_close(model.module.state_dict(), module.state_dict(), rtol=0, atol=0)
    assert model.warnings == []


def test_a_tied_head_may_be_stored_twice_and_the_library_is_heard_if_the_two_differ(tmp_path):
    same = saved(tmp_path / "same", llama(), lambda x: x | {"lm_head.weight": x["model.embed_tokens.weight"]})
    assert load_model(same).warnings == []
    different = saved(tmp_path / "different", llama(), lambda x: x | {"lm_head.weight": torch.ones(256, 36)})
    for model in (load_model(different), load_model(different)):
        assert [each for each in model.warnings if "lm_head.weight" in each]
        assert "lm_head.weight" in package_of(model).names


def test_what_the_library_says_once_is_said_of_every_model(tmp_path):
    job = job_on(tmp_path, CONFIG | {"bos_token_id": 999})
    first, second = load_model(job).warnings, load_model(job).warnings
    assert first == second
    assert "bos_token_id" in first[0]


@pytest.mark.parametrize(
    "settings",
    [
        *({"quantization_config": {"quant_method": x}} for x in ("mxfp4", "bitsandbytes", "gptq", "awq", "fp8", "new")),
        {"quantization_config": {"load_in_8bit": True}},
        {"text_config": {"quantization_config": {"quant_method": "fp8"}}},
        {"quantization": {"bits": 4, "group_size": 64}},
    ],
    ids=str,
)
def test_a_quantised_model_is_refused_before_the_library_loads_it(tmp_path, monkeypatch, settings):
    job = saved(tmp_path, llama(), **settings)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: pytest.fail("loaded"))
    assert re.search("is quantised .* Name the unquantised model", refusal(job))


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.int32, torch.float8_e4m3fn, torch.float8_e5m2])
@pytest.mark.parametrize("shard_size", ["1GB", "20KB"])
def test_quantised_tensors_are_refused_when_no_configuration_says_so(tmp_path, dtype, shard_size):
    job, module, name = job_on(tmp_path), llama(), "model.layers.1.mlp.up_proj.weight"
    state = module.state_dict()
    module.save_pretrained(
        tmp_path / "model", state_dict=state | {name: state[name].to(dtype)}, max_shard_size=shard_size
    )
    assert f"is quantised (its tensor {name!r} is " in refusal(job)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_widened_exactly(tmp_path, dtype):
    module = llama().to(dtype)
    loaded = load_model(saved(tmp_path, module)).module
    torch.testing.assert_close(loaded.state_dict(), module.float().state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_a_model_that_no_machine_could_hold_is_refused_from_its_configuration(tmp_path, is_pretrained):
    job = job_on(tmp_path, CONFIG | {"intermediate_size": 1 << 40})
    if is_pretrained:
        (tmp_path / "model/model.safetensors").touch()
    assert re.search(r"needs [\d,.]+ GB of memory to load .* can get .* smaller model", refusal(job))


def test_an_allocation_that_fails_all_the_same_is_not_blamed_on_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "available_bytes", lambda: 1 << 62)
    assert "ran out of memory" in refusal(job_on(tmp_path, CONFIG | {"intermediate_size": 1 << 50}))


@pytest.mark.parametrize(
    ("membership", "mount", "names"),
    [
        ("0::/a/b", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/a/b", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_containers_limit_bounds_the_memory(tmp_path, monkeypatch, membership, mount, names):
    limit, use, cached = names
    for group, most in (("a", "9000"), ("a/b", "max")):
        (tmp_path / mount / group).mkdir(parents=True)
        for name, text in ((limit, most), (use, "5000"), ("memory.stat", f"{cached} 300\n")):
            (tmp_path / mount / group / name).write_text(text)
    (tmp_path / "cgroup").write_text(f"1:cpu:/\n{membership}\n")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    assert memory.available_bytes() == 4300


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces it")
def test_ulimit_bounds_the_memory():
    code = (
        "import psutil, resource; from assay.util.memory import available_bytes;"
        "resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + 10**8] * 2);"
        "print(available_bytes())"
    )
    assert 0.9e8 < int(subprocess.check_output([sys.executable, "-c", code])) <= 1.01e8


@pytest.mark.full
def test_a_plan_does_not_follow_the_order_of_pythons_sets(tmp_path):
    job = write_job(tmp_path, build("gemma3_text", vocab_size=256).config.to_dict(), rounds=1, lanes=1)
    code = (
        "import sys; from assay.training.compile_job import compile_job; from assay.config.job_file import as_job;"
        "print(*{'sliding_attention', 'full_attention'}, compile_job(as_job(sys.argv[1])).plan.root.hex())"
    )
    settings = [os.environ | {"PYTHONHASHSEED": x, "ASSAY_HOME": str(tmp_path / x)} for x in "12"]
    first, second = (subprocess.check_output([sys.executable, "-c", code, job], env=x).split() for x in settings)
    assert first[0] != second[0]
    assert first[-1] == second[-1]


@pytest.mark.parametrize("before", [None, "YES"])
def test_the_hubs_kernels_are_off_only_while_a_model_is_built(tmp_path, monkeypatch, before):
    monkeypatch.setenv("USE_HUB_KERNELS", before) if before else monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    seen = []
    monkeypatch.setattr(checkpoint, "check_causal", lambda _: seen.append(os.environ["USE_HUB_KERNELS"]))
    load_model(saved(tmp_path, load_model(job_on(tmp_path)).module))
    assert (seen, os.environ.get("USE_HUB_KERNELS")) == (["NO", "NO"], before)


def test_a_folder_has_no_revision(tmp_path):
    assert load_model(job_on(tmp_path)).revision is None
    assert "model.revision: only a hub model" in refusal(job_on(tmp_path, model={"revision": "main"}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_jobs_chat_template_is_the_only_one_exported(tmp_path, encoding):
    job, text = job_on(tmp_path, chat_template="own.jinja"), f"é{{% generation %}}{{% endgeneration %}}\n{CHAT_ML}"
    write_model(tmp_path, {"default": "a", "tool_use": "b"})
    (tmp_path / "own.jinja").write_text(text, encoding, newline="\r\n")
    files = package_of(load_model(job)).files
    assert {name: each.decode() for name, each in files.items() if "template" in name} == {"chat_template.jinja": text}


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        (None, "No such file"),
        (" \n", "is empty"),
        ("a\n{% for m in %}", "line 2: this is not valid Jinja"),
        ("{{ messages | unheard_of }}", "unheard_of"),
        ("{% if a %}" * 500 + "{% endif %}" * 500, "nests too deeply"),
        ("a" * (2 << 20), "over the limit"),
    ],
    ids=range(6),
)
def test_a_chat_template_that_cannot_be_used_says_why(tmp_path, text, fault):
    if text:
        (tmp_path / "own.jinja").write_text(text)
    assert re.search(f"data.chat_template: .*own.jinja.*{fault}", refusal(job_on(tmp_path, chat_template="own.jinja")))


@pytest.mark.parametrize("is_pretrained", [False, True])
def test_the_remedy_for_a_token_that_the_model_lacks_works(tmp_path, is_pretrained):
    job, tokenizer, folder = job_on(tmp_path), write_model(tmp_path), tmp_path / "model"
    tokenizer.add_tokens(["<new>", "<newer>"])
    tokenizer.save_pretrained(folder)
    if is_pretrained:
        llama(vocab_size=400).save_pretrained(folder)
    check_vocabulary(job, model := load_model(job), 399)
    with pytest.raises(InputError, match=r"data\.train: it has token 402, but the tokenizer has only 402"):
        check_vocabulary(job, model, 402)
    with pytest.raises(
        InputError, match="'<new>', token 400 of the tokenizer's 402, but the model has only 400"
    ) as said:
        check_vocabulary(job, model, 400)

    if is_pretrained:
        module = transformers.AutoModelForCausalLM.from_pretrained(folder)
        module.resize_token_embeddings(int(re.search(r"resize_token_embeddings\((\d+)\)", str(said.value))[1]))
        module.save_pretrained(folder)
    else:
        size = int(re.search(r"Set vocab_size to (\d+)", str(said.value))[1])
        (folder / "config.json").write_text(json.dumps(CONFIG | {"vocab_size": size}))
    check_vocabulary(job, load_model(job), 401)
