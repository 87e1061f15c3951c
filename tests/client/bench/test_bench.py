import json
from itertools import product
from xml.etree import ElementTree

import pytest
from torch._dynamo.exc import BackendCompilerFailed

from assay.bench.engine import report as engine
from assay.bench.engine.shapes import EngineShape
from assay.bench.gpu import shapes as gpu_shapes
from assay.bench.methods import report as methods
from assay.bench.methods.contenders import BASELINE, Contender, of_methods
from assay.bench.methods.trial import STEPS, job_for
from assay.config.method_defaults import UNSPLIT
from assay.util.errors import InputError
from helpers.command_line import User
from helpers.doc_examples import documented, results_of
from helpers.simulated_driver import SimulatedDriver
from helpers.tiny_jobs import CONFIG, TEXT


@pytest.fixture
def tiny_gpu_shapes(monkeypatch):
    for name in gpu_shapes.SHAPES:
        monkeypatch.setitem(gpu_shapes.SHAPES, name, gpu_shapes.GpuShape("Tiny", 1, 8, 16, 16, 1, 1, 1, 32))


@documented("bench gpu", lambda command: "--estimate" in command)
def test_the_gpu_estimate_needs_no_gpu_and_says_what_is_only_an_estimate(command, tmp_path, tiny_gpu_shapes):
    done = User(tmp_path).run(*command)
    assert done.status == 0, done.err
    assert "Estimated step on an H100" in done.out
    assert "Measured" not in done.out
    shapes = json.loads(User(tmp_path).run(*command, "--json").out)["shapes"]
    assert {(each["name"], each["precision"]) for each in shapes} == set(
        product(gpu_shapes.SHAPES, ("fast", "precise"))
    )
    assert all(each["kernels"] > 10 and min(each["bytes_moved"], each["peak_bytes"]) > 0 for each in shapes)


@pytest.mark.full
@documented("bench gpu", lambda command: "--estimate" not in command)
def test_the_gpu_benchmark_times_what_it_can_and_names_the_rest(command, tmp_path, monkeypatch, tiny_gpu_shapes):
    monkeypatch.setattr("assay_engine.cuda.driver.LIBRARY", "libcuda.so.missing")
    assert "With --estimate, it needs no GPU" in User(tmp_path).run(*command).err
    SimulatedDriver().install(monkeypatch)
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    for name in ("TIMED_STEPS", "_TURNS", "SEGMENT_STEPS", "_SEGMENTS"):
        monkeypatch.setattr(f"assay.bench.gpu.timing.{name}", 1)
    done = User(tmp_path).run(*command, "--shape", "smollm2-8x1024")
    assert done.status == 0, done.err
    for words in (
        "Measured step",
        "Time in checkpoints",
        "on Simulated GPU",
        "int8 Top/s",
        "Not measured: Tiny, stock",
    ):
        assert words in done.out


@pytest.mark.full
@documented("bench engine")
def test_the_engine_benchmark_measures_what_it_can_and_names_the_rest(command, tmp_path, monkeypatch):
    shapes = {
        "256": EngineShape("Tiny", 2, 16, CONFIG),
        "smollm2": EngineShape("Lost", 2, 16, hub_name="./no/such/folder"),
    }
    monkeypatch.setattr(engine, "SHAPES", shapes)
    reports = results_of(monkeypatch, engine, "bench_engine")
    done = User(tmp_path).run(*command, "--shape", "256", "--shape", "smollm2", "--no-compile")
    assert done.status == 0, done.err

    (report,) = reports
    (figures,) = report.shapes
    assert (list(figures.stock_ms), list(report.unmeasured)) == (["f32", "bfloat16"], ["Lost"])
    for ours in figures.exact.values():
        assert 0 < ours.commitment_share < 1
        assert 0 < ours.peak_mb < ours.predicted_mb
    assert f"{figures.stock_ms['f32'] / figures.exact['fast'].step_ms:.2f}x" in done.out
    assert "Not measured: Lost" in done.out


@pytest.mark.full
def test_the_engine_benchmark_says_when_its_quickest_rival_fails(tmp_path, monkeypatch):
    def fail():
        raise BackendCompilerFailed(fail, RuntimeError("C++ compile error\nand a long command"), None)

    def stock_step(job, bfloat16=False, compiled=False):
        return fail if compiled else lambda: None

    monkeypatch.setattr(engine, "SHAPES", {"256": EngineShape("Tiny", 2, 16, CONFIG)})
    monkeypatch.setattr(engine, "stock_step_of", stock_step)
    monkeypatch.setattr(engine, "_in_subprocess", lambda *_: 1.0)
    done = User(tmp_path).run("bench", "engine", "--shape", "256", "--turns", 1)
    assert done.status == 0, done.err
    assert "Not measured: Tiny, with torch.compile: C++ compile error" in done.out
    assert "Stock bfloat16" in done.out
    assert "long command" not in done.out


@pytest.mark.parametrize(
    ("folder", "cause", "is_blamed"),
    [("/a b", "C++ compile error", True), ("/ab", "C++ compile error", False), ("/a b", "No working compiler", False)],
)
def test_a_space_in_the_path_is_named_when_stock_compiling_fails(folder, cause, is_blamed, monkeypatch):
    monkeypatch.setattr(engine.torch, "__file__", f"{folder}/torch/__init__.py")
    assert ("a path with a space" in engine._compile_failure(RuntimeError(cause))) == is_blamed


@pytest.mark.full
@documented("bench methods")
def test_the_methods_benchmark_tunes_repeats_and_resumes(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in zip((each for each in command if each.endswith(".txt")), (TEXT, TEXT.upper()), strict=True):
        (tmp_path / name).write_text(text, encoding="utf-8")
    rates = [{"method": "ddp", "learning_rate": each} for each in (1e-9, 3e-3)]
    contenders = {BASELINE: Contender(rates), "<packed>": Contender([{"bits": 4, "learning_rate": 3e-3}], seeds=2)}
    monkeypatch.setattr("assay.bench.methods.contenders.of_methods", lambda _: contenders)
    monkeypatch.setattr("assay.cli.bench.cores", lambda: 1)
    reports = results_of(monkeypatch, methods, "bench_methods")
    for _ in range(2):
        done = User(tmp_path).run(*command, "--steps", 4)
        assert done.status == 0, done.err
    report, again = reports

    baseline, packed = report.rows
    assert (baseline.settings, baseline.gap, baseline.loss) == (rates[1], 0, min(baseline.tried))
    assert packed.gap == packed.losses[0] / baseline.loss - 1
    assert len({*packed.losses, report.repeated[1].loss}) == 3
    assert packed.fewer_bytes == pytest.approx(4 * 32 / 4.125, rel=0.01)
    # Times are never twice the same, unless they were kept.
    assert again == report
    assert "2 seeds" in done.out
    assert "<packed>" in "".join(ElementTree.parse(command[command.index("--plot") + 1]).getroot().itertext())


def test_every_method_contends_with_settings_that_a_job_file_takes(tmp_path):
    settings = [each for contender in of_methods(None).values() for each in contender.candidates]
    jobs = [job_for(tmp_path, tmp_path / "a.txt", each, STEPS).training for each in settings]
    assert {(each.method, each.rounds * each.steps) for each in jobs} == {(name, STEPS) for name in UNSPLIT}
    with pytest.raises(InputError, match="there is no 'sgd'"):
        of_methods(["sgd"])
