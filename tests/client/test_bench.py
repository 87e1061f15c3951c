from xml.etree import ElementTree

import pytest

from assay.bench import engine
from assay.bench.methods.contenders import BASELINE, Contender, of_methods
from assay.bench.methods.plot import plot
from assay.bench.methods.report import bench_methods, methods_tables
from assay.bench.methods.trial import STEPS, job_for
from assay.bench.shapes import Shape
from assay.bench.table import engine_table
from assay.errors import InputError
from assay.methods.catalogue import UNSPLIT
from tiny_jobs import CONFIG, TEXT


@pytest.mark.full
def test_the_engine_benchmark_measures_what_it_can_and_names_the_rest(monkeypatch):
    shapes = {"tiny": Shape("Tiny", 2, 16, CONFIG), "lost": Shape("Lost", 2, 16, hub_name="./no/such/folder")}
    monkeypatch.setattr(engine, "SHAPES", shapes)
    report = engine.bench_engine(list(shapes), turns=1, with_compile=False, say=lambda _: None)

    (figures,) = report.shapes
    assert (list(figures.stock_ms), list(report.unmeasured)) == (["f32", "bfloat16"], ["Lost"])
    for ours in figures.exact.values():
        assert 0 < ours.commitment_share < 1
        assert 0 < ours.peak_mb < ours.predicted_mb
    table = engine_table(report)
    assert f"{figures.stock_ms['f32'] / figures.exact['fast'].step_ms:.2f}x" in table
    assert "Not measured: Lost" in table


@pytest.mark.full
def test_the_methods_benchmark_tunes_repeats_and_resumes(tmp_path):
    first, second = tmp_path / "first.txt", tmp_path / "second.txt"
    first.write_text(TEXT, encoding="utf-8")
    second.write_text(TEXT.upper(), encoding="utf-8")
    rates = [{"method": "ddp", "learning_rate": each} for each in (1e-9, 3e-3)]
    contenders = {BASELINE: Contender(rates), "<packed>": Contender([{"bits": 4, "learning_rate": 3e-3}], seeds=2)}
    report, again = (bench_methods(contenders, first, second, 4, 1, lambda _: None) for _ in range(2))

    baseline, packed = report.rows
    assert (baseline.settings, baseline.gap, baseline.loss) == (rates[1], 0, min(baseline.tried))
    assert packed.gap == packed.losses[0] / baseline.loss - 1
    assert len({*packed.losses, report.repeated[1].loss}) == 3
    assert packed.fewer_bytes == pytest.approx(4 * 32 / 4.125, rel=0.01)
    # Times are never twice the same, unless they were kept.
    assert again == report
    assert "2 seeds" in next(methods_tables(report))
    assert "<packed>" in "".join(ElementTree.fromstring(plot(report.rows)).itertext())


def test_every_method_contends_with_settings_that_a_job_file_takes(tmp_path):
    settings = [each for contender in of_methods(None).values() for each in contender.candidates]
    jobs = [job_for(tmp_path, tmp_path / "a.txt", each, STEPS).training for each in settings]
    assert {(each.method, each.rounds * each.steps) for each in jobs} == {(name, STEPS) for name in UNSPLIT}
    with pytest.raises(InputError, match="there is no 'sgd'"):
        of_methods(["sgd"])
