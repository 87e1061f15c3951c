import pytest

from assay.bench import engine
from assay.bench.shapes import Shape
from assay.bench.table import engine_table
from tiny_jobs import CONFIG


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
