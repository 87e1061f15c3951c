"""The methods as a builder meets them: through job files, with real models, and in `init` and `quote`."""

import json
import runpy

import numpy as np
import pytest

from assay.config.job_file import TrainingTable, load_job
from assay.config.method_defaults import UNSPLIT
from assay.training.compile_job import compile_job
from assay.training.init_job import init_job
from assay.training.methods.cost_forecast import ForecastInputs, forecast
from assay.training.methods.recommendation import advise
from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import Output
from assay.training.run_job import run_job
from assay.util.errors import InputError
from assay_engine.validation import signature_bytes
from assay_protocol import codec
from assay_protocol.pricing import units_of
from assay_protocol.store import BUNDLE
from helpers.command_line import User
from helpers.doc_examples import figures
from helpers.in_process_market import honest
from helpers.paths import ROOT
from helpers.tiny_jobs import CONFIG, TEXT, write_job
from helpers.toy_problem import Toy, toy_plan

LORA = ForecastInputs(weights=2_400_000, step_work=1300)
WHOLE = ForecastInputs(weights=20_000_000, step_work=100, units_per_second=400)


def job_with_defaults(folder, method, model=None, text=TEXT):
    path = write_job(folder, text=text, model=model)
    tables, _ = path.read_text().split("[training]")
    path.write_text(f'{tables}[training]\nmethod = "{method}"\n')
    return load_job(path)


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pretrained")
    run_job(write_job(folder, method="lofi", steps=100, batch_size=8), folder / "out")
    return str(folder / "out")


@pytest.mark.full
@pytest.mark.parametrize("method", UNSPLIT)
def test_the_defaults_train_from_scratch_and_fine_tune(tmp_path, pretrained, method):
    scratch = run_job(job_with_defaults(tmp_path / "a", method))
    tuned = run_job(job_with_defaults(tmp_path / "b", method, {"base": pretrained, "lora_rank": 8}, TEXT.upper()))
    assert scratch.eval_loss_end < scratch.eval_loss_start - 0.1
    assert tuned.eval_loss_end < tuned.eval_loss_start - 0.02


@pytest.mark.parametrize(
    "method", [pytest.param(x, marks=[] if x == "sparseloco" else pytest.mark.full) for x in UNSPLIT]
)
def test_the_cpu_back_end_gives_the_interpreters_bits(method):
    options = {"optimiser": "muon"} if method in ("diloco", "ddp") else {}
    plan_builder, outcome, _ = toy_plan(Toy([(70, 48), (5,)]), method=method, lanes=2, rounds=2, steps=2, **options)
    assert len({run_plan(plan_builder, honest(each), outcome.model).root for each in ("reference", "cpu")}) == 1


@pytest.mark.parametrize("options", [{"method": "sparseloco"}, {"bits": 4}], ids=str)
def test_update_bytes_are_those_that_are_stored_and_forecast(tmp_path, options):
    config = CONFIG | {"hidden_size": 64, "intermediate_size": 128}
    compiled = compile_job(load_job(write_job(tmp_path, config, **options)))
    zeros = ([spec.zeros() for spec in compiled.plan_builder.specs_of(each)] for each in compiled.outcome.updates)
    assert compiled.update_bytes == sum(len(b"".join(codec.pack_parts(BUNDLE.encode(each)))) for each in zeros)
    setting = ForecastInputs(sum(spec.count for spec in compiled.lanes.weight_specs), 1)
    assert 4 * forecast(setting, compiled.job.training).update_bytes == pytest.approx(compiled.update_bytes, rel=0.15)


def test_fedavg_weighs_lanes_by_the_targets_that_they_trained(tmp_path):
    rows = [{"prompt": "p" * (12 - size), "completion": "c" * size} for size in range(1, 12)] * 3
    (tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(each)}\n" for each in rows))
    data = {"train": "rows.jsonl", "packing": False}
    compiled = compile_job(load_job(write_job(tmp_path, data=data, method="fedavg", rounds=1, steps=1, batch_size=1)))
    counts, outputs = [compiled.workload.counts(each).sum() for each in compiled.lanes.trained], []
    model = run_plan(compiled.plan_builder, honest(), compiled.outcome.model, lambda _, x: outputs.append(x[0])).bundle
    assert counts[0] != counts[1]
    for start, end, first, second in zip(compiled.first_weights, model, *outputs[:2], strict=True):
        np.testing.assert_allclose(start - end, np.average([first, second], 0, counts), atol=1e-6)


@pytest.mark.parametrize(
    ("record", "message"), [({}, "Name the assay.json"), ({"absences": {"0": [0]}}, "task 0 cannot go without input 0")]
)
def test_an_order_that_is_not_this_jobs_is_refused(tmp_path, record, message):
    (tmp_path / "assay.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match=message):
        run_job(write_job(tmp_path), backend="reference", order=tmp_path / "assay.json")


def test_a_recorded_order_changes_the_model_and_is_recorded_again(tmp_path):
    (tmp_path / "assay.json").write_text('{"absences": {"2": [3]}, "model_root": "0x00"}')
    job = write_job(tmp_path, method="async-diloco", steps=1)
    late = run_job(job, tmp_path / "out", "reference", order=tmp_path / "assay.json")
    assert "another model root" in " ".join(late.warnings)
    assert late.model_root != run_job(job, backend="reference").model_root
    assert json.loads((tmp_path / "out" / "assay.json").read_text())["absences"] == {"2": [3]}


@pytest.mark.parametrize(
    ("run", "row"), list(enumerate(["[Time in training]", "The same with 14 MB", "With VNNI,", "With VNNI and"]))
)
def test_the_forecast_misses_the_measured_utilisation_by_the_error_that_the_manual_gives(run, row):
    task_s, megabytes = figures("measurements.md", "A task, and its update")[run]
    (measured,) = figures("measurements.md", "**Training**")[run]
    found = (
        100
        * forecast(ForecastInputs(int(megabytes * 1e6 / 4), task_s * 400), TrainingTable(steps=1, bits=32)).utilisation
    )
    # Its constants come from the runs with only AVX2.
    assert "VNNI" in row or measured - 1.5 < found <= measured
    assert figures("scale.md", row) == [[round(found, 1)], [round(found - measured, 1)]]


def test_the_manual_gives_the_forecast_for_a_thousand_lanes():
    scale = runpy.run_path(str(ROOT / "benchmarks" / "scale.py"))
    rows = [" ".join(each.split()) for each in scale["forecasts"]().splitlines() if "---" not in each]
    assert set(rows) <= set((ROOT / "docs" / "scale.md").read_text().splitlines())
    found, few, longer = (scale["forecast_of"](1, *x, scale["SPARSE"]) for x in [(1000, 10), (64, 10), (1000, 30)])
    assert found.time.training == 600
    assert (found.received_bytes, found.stake) == (few.received_bytes, few.stake)
    assert longer.utilisation >= 0.8


@pytest.mark.full
def test_a_quote_takes_no_more_memory_for_more_rounds(tmp_path):
    quoting = runpy.run_path(str(ROOT / "benchmarks" / "scale.py"))["quoting"]
    (few, *_, least_bytes), (many, *_, peak_bytes) = (quoting(tmp_path / f"{x}", 2, x) for x in (10, 10**6))
    assert (few, many) == (30, 3 * 10**6)
    assert peak_bytes < 1.2 * least_bytes


@pytest.mark.parametrize(
    "options",
    [
        *({"method": each} for each in ("ddp", "demo", "fedavg", "diloco", "sparseloco")),
        {"method": "diloco", "optimiser": "sgd", "bits": 4, "lanes": 60},
        {"method": "sparseloco", "top_k": 64, "lanes": 60},
    ],
    ids=str,
)
def test_the_forecast_counts_every_output_and_the_merges_work_of_a_real_plan(options):
    module = Toy([(512, 512)])
    plan_builder, _, training = toy_plan(module, rounds=1, steps=1, **options)
    found = forecast(ForecastInputs(sum(each.numel() for each in module.parameters()), 1, units_per_second=1), training)
    recipes = [plan_builder.recipes[each.recipe] for each in plan_builder.leaves]
    assert found.seat_bytes == pytest.approx(sum(each.demand.output_bytes for each in recipes), rel=0.02)
    merges = {each.encoded: units_of(each.stages) for each in recipes[training.lanes :]}
    assert 0 < sum(merges.values()) < found.time.merging


def test_a_round_lasts_as_long_as_a_lane_takes_to_send_its_carry_and_the_advice_allows_for_that():
    given = ForecastInputs(WHOLE.weights, WHOLE.step_work, 2, WHOLE.units_per_second)
    carry_s = 8 * WHOLE.weights / (2e6 / 8)
    short = forecast(given, TrainingTable(method="sparseloco", steps=1))
    assert sum(short.time) < carry_s < short.seconds
    advice = advise(given, 2, 20_000)
    assert advice.method == "sparseloco"
    assert advice.steps * given.step_work / given.units_per_second > carry_s


def test_the_forecast_has_the_tasks_and_the_shards_bytes_of_a_real_plan():
    module, options = Toy([(512, 512)]), {"method": "sparseloco", "top_k": 64, "lanes": 64, "rounds": 1, "steps": 1}
    plan_builder, _, training = toy_plan(module, **options)
    found = forecast(ForecastInputs(sum(each.numel() for each in module.parameters()), 1), training)
    shards = [Output(at, 0) for at, label in enumerate(plan_builder.labels) if "shard" in label]
    assert (len(plan_builder.tasks) - 64, len(shards)) == (found.layout.tasks, found.layout.shards)
    assert signature_bytes(list(map(plan_builder.specs_of, shards))) == pytest.approx(found.received_bytes, rel=0.03)


def test_slower_links_and_more_lanes_get_sparser_updates_and_longer_rounds():
    def advice(link_mbit, lanes=8):
        return advise(ForecastInputs(WHOLE.weights, WHOLE.step_work, link_mbit, WHOLE.units_per_second), lanes, 20_000)

    found = [advice(10_000), advice(20), advice(2), advice(0.01)]
    assert [each.method for each in found] == ["diloco", "sparseloco", "sparseloco", "lofi"]
    assert found[1].steps < found[2].steps < found[3].steps
    assert advice(20, lanes=50).steps > advice(20).steps
    training = TrainingTable(method=found[2].method, lanes=8, steps=found[2].steps, **found[2].options)
    assert (
        forecast(ForecastInputs(WHOLE.weights, WHOLE.step_work, 2, WHOLE.units_per_second), training).utilisation > 0.87
    )


@pytest.mark.parametrize("lanes", [1, 4])
def test_dearer_gas_gets_longer_rounds_of_the_same_steps_in_all(lanes):
    cheap, dear = (advise(WHOLE, lanes, 2000, each) for each in (0, 0.04))
    assert cheap.steps < dear.steps
    assert "gas" in dear.reason
    assert dear.steps * WHOLE.step_work > 4 * 220_000 * 0.04
    assert all(2000 <= each.rounds * each.steps < 2000 + each.rounds for each in (cheap, dear))


@pytest.mark.parametrize(
    ("lanes", "total_steps", "link_mbit"), [(1024, 50_000, 10**6), (64, 50_000, 10), (1, 10**5, 1), (2, 1, 1)]
)
def test_what_is_recommended_is_a_job_that_nodes_take(lanes, total_steps, link_mbit):
    found = advise(ForecastInputs(LORA.weights, LORA.step_work, link_mbit), lanes, total_steps)
    keys = {"method": found.method, "rounds": found.rounds, "steps": found.steps, **found.options}
    assert TrainingTable(lanes=lanes, batch_size=1, **keys).steps * LORA.step_work / LORA.units_per_second <= 6 * 3600


def test_init_and_quote_recommend_by_the_lanes_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path, text=TEXT * 40)
    user, options = User(tmp_path), ("text.txt", "--model", "model", "--lanes", "2")
    said = user.run("job", "init", *options, "--bandwidth", "10000", "--out", "quick.toml").err
    assert 'Recommended: method = "diloco"' in said
    assert load_job(tmp_path / "quick.toml").training.lanes == 2
    assert user.report("job", "quote", "job.toml", "--bandwidth", "0.01")["advice"]["method"] == "lofi"
    assert "--bandwidth" in user.refusal("job", "quote", "job.toml", "--bandwidth", "nan")


def test_init_sets_the_fee_against_a_tokens_worth(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_job(tmp_path)
    prices = []
    monkeypatch.setattr("assay.training.init_job.advise", lambda *given: prices.append(given[-1]) or advise(*given))
    User(tmp_path).report(
        "job", "init", "text.txt", "--model", "model", "--out", "b.toml", "--fee", 2, "--token-price", "1e-4"
    )
    # A unit of gas costs 2e-9 coins, which is 2e-5 tokens, and a unit of work 0.01 tokens.
    assert prices == [pytest.approx(2e-3)]
    monkeypatch.setenv("ASSAY_TOKEN_PRICE", "2e-4")
    init_job("text.txt", "c.toml", "model", fee=2)
    assert prices[1:] == [pytest.approx(1e-3)]


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (["--fee", -1, "--token-price", 1], "--fee is in gwei"),
        (["--fee", "nan", "--token-price", 1], "--fee is in gwei"),
        (["--fee", 1], "Add --token-price"),
        (["--fee", 1, "--token-price", 0], "--token-price: it cannot be zero"),
        (["--token-price", "banana"], "is not an amount"),
        (["--column", "question"], "prompt=question"),
        (["--column", "text=a", "--column", "text=b"], "named twice"),
        (["--column", "promt=a"], "Did you mean prompt?"),
    ],
)
def test_init_refuses_a_bad_option_and_writes_nothing(tmp_path, options, fault):
    assert fault in User(tmp_path).refusal("job", "init", "--out", tmp_path / "job.toml", *options)
    assert not (tmp_path / "job.toml").exists()


def test_init_writes_the_columns_that_it_is_given(tmp_path):
    User(tmp_path).report(
        "job", "init", "--out", tmp_path / "job.toml", "--column", "instruction=ask", "--column", "output=a=b"
    )
    assert load_job(tmp_path / "job.toml").data.columns == {"instruction": "ask", "output": "a=b"}
