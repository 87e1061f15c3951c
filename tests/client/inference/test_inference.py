"""Generations on this machine, against stock `generate`."""

import io
import json
import shutil
from dataclasses import replace
from decimal import Decimal
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
import transformers

import assay
from assay.cli.infer import show
from assay.config.job_file import load_job
from assay.inference.generation_plan import plan_generation
from assay.inference.loading import load
from assay.inference.run_inference import generate_tokens
from assay.inference.text_stream import Detokenizer, Purchase
from assay.models.loading import load_model
from assay.training.plans.local_runner import run_plan
from assay.training.plans.stakes import STAKE_PER_DISPLACED_WORK, STAKE_PER_WORK
from assay.util.defaults import DEFAULT_MODEL
from assay.util.validation import Money
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_protocol.computation import ExactMachine
from assay_protocol.task import Need, Origin
from helpers.command_line import User
from helpers.data_jobs import write_model
from helpers.tiny_jobs import write_job
from helpers.tiny_writers import FAMILIES, stock_tokens, write_writer

PROMPT = "The name of a class"
MACHINE = ExactMachine(open_backend("reference"))


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return write_writer(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def asked(llama):
    return assay.Request(llama[0], PROMPT, raw=True, max_tokens=9)


def tokens(request):
    *_, last = generate_tokens(plan_generation(request), MACHINE)
    return last


def final(request):
    *_, last = assay.run_inference(request, "reference")
    return last


@pytest.mark.parametrize(
    "family", [pytest.param(name, marks=() if name in ("llama", "gpt2") else pytest.mark.full) for name in FAMILIES]
)
def test_greedy_tokens_are_those_of_stock_generation_whole_or_staged(tmp_path, family):
    folder, module, tokenizer = write_writer(tmp_path, family)
    request, stock = (
        assay.Request(folder, PROMPT, raw=True, max_tokens=9),
        stock_tokens(module, tokenizer.encode(PROMPT), 9),
    )
    assert len(set(stock)) > 2
    assert tokens(request) == tokens(replace(request, stages=2)) == stock


@pytest.mark.full
def test_a_sample_depends_on_its_seed_and_not_on_how_the_plan_is_cut(asked):
    request = replace(asked, max_tokens=5, temperature=2.0, top_k=50, top_p=0.95, seed=7)
    drawn = tokens(request)
    assert drawn == tokens(replace(request, stages=2)) == tokens(replace(request, task_tokens=1))
    assert drawn != tokens(replace(request, seed=8))
    assert drawn != tokens(asked)[:5]


@pytest.mark.full
def test_the_plan_gives_the_same_tokens_when_it_is_run_as_any_other(asked):
    script = plan_generation(asked)
    assert [len(turn.written) for turn in script.chunks] == [1, 2, 4, 2]
    text, length = run_plan(script.plan_builder, MACHINE, script.chunks[-1].text).bundle
    assert text[:length].tolist() == script.prompt + tokens(asked)


@pytest.mark.full
def test_neither_stages_nor_a_larger_cache_change_a_bit(tmp_path):
    folder, *_ = write_writer(tmp_path, num_hidden_layers=3)

    def cache_after(turn, **options):
        script, stages = plan_generation(assay.Request(folder, PROMPT, raw=True, **options)), options.get("stages", 1)
        last = script.chunks[turn].text
        outputs = [last._replace(task=task, number=1) for task in range(last.task + 1 - stages, last.task + 1)]
        held = [array for each in outputs for array in run_plan(script.plan_builder, MACHINE, each).bundle]
        return bundle_root([array[:, :, : len(script.prompt) + 2].copy() for array in held])

    assert cache_after(1, max_tokens=3) == cache_after(2, max_tokens=3, stages=3) == cache_after(1, max_tokens=40)


@pytest.mark.full
def test_no_task_holds_more_than_its_stage(tmp_path):
    folder, *_ = write_writer(tmp_path, num_hidden_layers=4, hidden_size=64, intermediate_size=256)
    whole, staged = (plan_generation(assay.Request(folder, PROMPT, raw=True, max_tokens=2, stages=n)) for n in (1, 2))

    def largest(script):
        recipes = script.plan_builder.recipes.values()
        return max(sum(spec.size_bytes for specs in each.stages[0][0].inputs for spec in specs) for each in recipes)

    assert largest(staged) < 0.6 * largest(whole)


@pytest.mark.parametrize("stages", [1, 2])
def test_only_the_baton_can_be_restarted_and_each_stake_covers_all_that_follows(asked, stages):
    script = plan_generation(replace(asked, stages=stages))
    for task in script.plan.tasks:
        parents = [each for each in task.inputs if each.origin is Origin.OUTPUT]
        (carry,) = [each for each in parents if each.need is not Need.REQUIRED] or [None]
        assert (carry and (carry.need, carry.source, carry.output)) == (
            (Need.CARRY, task.index - stages, 2) if task.index >= stages else None
        )
        assert not any(each.tolerant for each in parents)
        later = sum(each.work for each in script.plan.tasks[task.index + 1 :])
        assert task.exposure == STAKE_PER_WORK * script.plan.peak.work + STAKE_PER_DISPLACED_WORK * later


def test_prompts_of_like_lengths_and_any_sampling_share_their_programs(asked):
    first = plan_generation(replace(asked, temperature=1.0))
    second = plan_generation(replace(asked, prompt=f"{PROMPT} is", temperature=0.5, top_k=3, seed=1))
    assert first.plan.root != second.plan.root
    assert first.plan_builder.programs.keys() == second.plan_builder.programs.keys()


def test_text_comes_token_by_token_and_stops_at_its_end(tmp_path, llama, asked):
    _, module, tokenizer = llama
    stock = stock_tokens(module, tokenizer.encode(PROMPT), 9)
    end = next(index for index in range(3, 9) if stock[index] not in stock[:index])
    folder = shutil.copytree(asked.model, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [stock[end]]}))
    changes = list(assay.run_inference(replace(asked, model=folder), "reference"))
    assert [each.tokens for each in changes] == [stock[: count + 1] for count in range(end + 1)]
    assert [(each.stop, each.is_final) for each in changes] == [(None, False)] * end + [("end", True)]
    assert "".join(each.added for each in changes) == changes[-1].text == tokenizer.decode(stock[:end])


def test_a_prompt_goes_through_the_chat_template_and_cannot_spell_its_marks(llama):
    folder, _, tokenizer = llama
    messages = [{"role": "system", "content": "Be brief"}, {"role": "user", "content": PROMPT}]
    loaded, end = load(assay.Request(folder, PROMPT, system="Be brief")), tokenizer.convert_tokens_to_ids("<|end|>")
    assert loaded.prompt == tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert loaded.ends == {end, tokenizer.eos_token_id}
    assert load(assay.Request(folder, "a<|end|>b")).prompt.count(end) == 1


@pytest.mark.full
def test_a_hub_model_is_asked_as_stock_would_ask_it():
    loaded = load(assay.Request(DEFAULT_MODEL, PROMPT))
    stock = loaded.tokenizer.apply_chat_template([{"role": "user", "content": PROMPT}], add_generation_prompt=True)
    assert loaded.prompt == stock["input_ids"]


@pytest.mark.full
@pytest.mark.parametrize("model", [{}, {"lora_rank": 2}], ids=["whole", "LoRA"])
def test_a_model_that_assay_trained_gives_stock_tokens_after_it_is_moved(tmp_path, model):
    import peft

    assay.run_job(write_job(tmp_path, model=model, learning_rate=0.05), tmp_path / "out", "reference")
    kind = peft.AutoPeftModelForCausalLM if model else transformers.AutoModelForCausalLM
    stock = stock_tokens(kind.from_pretrained(tmp_path / "out").eval(), list(b"the "), 8)
    assert tokens(assay.Request((tmp_path / "out").rename(tmp_path / "moved"), "the ", max_tokens=8)) == stock


@pytest.mark.full
def test_adapters_change_the_text_and_broken_ones_are_refused(tmp_path):
    import peft

    base, module, tokenizer = write_writer(tmp_path)
    plain, folder = stock_tokens(module, prompt := tokenizer.encode(PROMPT), 6), tmp_path / "adapters"
    config = peft.LoraConfig(r=3, lora_alpha=12, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    (adapted := peft.get_peft_model(module, config).eval()).save_pretrained(folder)
    request = assay.Request(folder, PROMPT, raw=True, max_tokens=6, base=base)
    assert tokens(request) == tokens(replace(request, stages=2)) == stock_tokens(adapted, prompt, 6) != plain

    with pytest.raises(assay.InputError, match="--base"):
        load(replace(request, base=None))
    weights = safetensors.torch.load_file(path := folder / "adapter_model.safetensors")
    safetensors.torch.save_file(dict(list(weights.items())[1:]), path)
    with pytest.raises(assay.InputError, match="only one of them has"):
        load(request)
    torch.save(weights, path.rename(folder / "adapter_model.bin"))
    with pytest.raises(assay.InputError, match=r"adapter_model\.safetensors"):
        load(request)
    settings = json.loads((path := folder / "adapter_config.json").read_text())
    path.write_text(json.dumps(settings | {"megatron_config": {"a": 1}, "megatron_core": "this"}))
    with pytest.raises(assay.InputError, match="only plain LoRA"):
        load(request)


@pytest.mark.full
@pytest.mark.parametrize(
    ("family", "changes", "fault"),
    [
        ("gpt_neo", {"attention_types": [[["global", "local"], 1]], "window_size": 12}, "other logits"),
        ("mamba", {}, "key-value cache|keys and values"),
    ],
)
def test_a_model_that_a_fixed_cache_would_change_is_refused(tmp_path, family, changes, fault):
    folder, *_ = write_writer(tmp_path, family, **changes)
    with pytest.raises(assay.InputError, match=fault):
        plan_generation(assay.Request(folder, PROMPT, max_tokens=4))


def detokenizer_for(tokenizer, count, prompt=(1,)):
    return Detokenizer(
        SimpleNamespace(tokenizer=tokenizer, prompt=list(prompt), ends=frozenset(), max_tokens=count, warnings=[])
    )


@pytest.mark.parametrize("kind", ["bytes", "byte pairs", "metaspace"])
def test_pieces_add_up_to_the_text_and_never_show_half_a_character(tmp_path, kind):
    is_bytes = kind == "bytes"
    tokenizer = load_model(load_job(write_job(tmp_path))).tokenizer if is_bytes else None
    tokenizer = tokenizer or write_model(tmp_path, is_metaspace=kind == "metaspace")
    text = " of the class" if kind == "metaspace" else " of Café, 数字 and 🙂"
    prompt = tokenizer.encode("name")
    written = tokenizer.encode(f"name{text}")[len(prompt) :]
    detokenizer = detokenizer_for(tokenizer, len(written), prompt)
    changes = [detokenizer.note(written[:count]) for count in range(len(written) + 1)]
    assert "".join(each.added for each in changes) == text
    assert not any(each.withdrawn for each in changes)
    if is_bytes:
        assert detokenizer_for(tokenizer, 7).note(list(b"ab\xc3cd\xe6\x95")).text == "ab\ufffdcd\ufffd\ufffd"


def test_the_screen_gets_no_control_character_and_is_told_of_false_text(llama, capsys):
    tokenizer, screen = llama[2], io.StringIO()
    false, true = map(tokenizer.encode, ("a\tb\n\x1b[2J\r\x9b\u202e", "a\tb\nc"))
    detokenizer, money = detokenizer_for(tokenizer, 99), Money(*[Decimal(0)] * 5)
    purchases = [Purchase(1, "claimed", 0, None, convictions, money, 0, None) for convictions in (0, 1, 1)]
    steps = zip((false, true[:-1], true), purchases, strict=True)
    assert show((detokenizer.note(each, False, purchase) for each, purchase in steps), screen).text == "a\tb\nc"
    assert screen.getvalue() == "a\tb\n\\x1b[2J\\r\\x9b\\u202e\na\tb\nc\n"
    convicted, withdrawn = capsys.readouterr().err.splitlines()
    assert "convicted" in convicted
    assert "last 7 characters" in withdrawn


def test_the_command_runs_the_plan_here(tmp_path, asked):
    arguments = "infer", asked.model, PROMPT, "--raw", "--max-tokens", 9, "--local", "--backend", "reference"
    report, expected = User(tmp_path).report(*arguments), final(asked)
    assert (report["tokens"], report["text"], report["stop"]) == (expected.tokens, expected.text, "length")


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--max-tokens", 0], "--max-tokens"),
        (["--max-tokens", 60], "Set --max-tokens to"),
        (["--temperature", "nan"], "--temperature"),
        (["--temperature", -1], "--temperature"),
        (["--temperature", 1, "--top-p", 0], "--top-p"),
        (["--temperature", 1, "--seed", -1], "--seed"),
        (["--seed", 3], "do nothing without --temperature"),
        (["--stages", 3, "--raw", "--max-tokens", 9], "has 2 blocks"),
        (["--stages", 2, "--task-tokens", 4], "does nothing with --stages"),
        (["--raw", "--system", "a"], "does nothing with --raw"),
        (["--system", "a\udcff"], "not UTF-8"),
        (["--system", "word " * 99], "Shorten it"),
        (["--base", "elsewhere"], "not a folder of adapters"),
    ],
)
def test_a_bad_option_is_refused_with_its_remedy(llama, tmp_path, options, fault):
    arguments = "infer", llama[0], PROMPT, "--local", "--backend", "reference"
    assert fault in User(tmp_path).refusal(*arguments, *options)


def test_what_is_no_finished_model_or_no_prompt_is_refused(llama, tmp_path):
    user, options = User(tmp_path), ("--local", "--backend", "reference")
    write_job(tmp_path)
    assert "has no weights" in user.refusal("infer", tmp_path / "model", PROMPT, *options)
    (tmp_path / "model" / "mixture.json").touch()
    assert "is a mixture" in user.refusal("infer", tmp_path / "model", PROMPT, *options)
    assert "there is no" in user.refusal("infer", tmp_path / "absent", PROMPT, *options)
    assert "MODEL" in user.refusal("infer", "", PROMPT, *options)
    assert "it is empty" in user.refusal("infer", llama[0], "", "--raw", *options)
    assert "no network is named" in user.refusal("infer", llama[0], PROMPT, "--yes")
    assert "--share" in user.refusal("infer", llama[0], PROMPT, "--share", 0, "--yes")
    assert "without --local" in user.refusal("infer", llama[0], PROMPT, "--threads", 1)


def test_an_end_token_that_is_no_number_is_refused(llama, tmp_path):
    shutil.copytree(llama[0], tmp_path / "model")
    (tmp_path / "model" / "generation_config.json").write_text('{"eos_token_id": [[1]]}')
    assert "eos_token_id" in User(tmp_path).refusal("infer", tmp_path / "model", PROMPT, "--local")
