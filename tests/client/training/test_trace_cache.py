import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from assay.config.job_file import load_job
from assay.training.compile_job import compile_job
from assay.training.plans import trace_cache
from assay.training.plans.trace_cache import TracedPrograms, cached
from assay_engine.encoding import encode_program
from assay_engine.reference import ReferenceBackend
from assay_protocol.disk_cache import DiskCache
from helpers.graph_runs import compiled
from helpers.tiny_jobs import CONFIG, write_job

PROGRAM = compiled(lambda x: [x * x], np.zeros(3, np.float32))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("ASSAY_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "cache"


def was_built(description):
    builds = []
    traced = cached(description, lambda: builds.append(1) or TracedPrograms([PROGRAM], [[4, 2]]))
    assert ([encode_program(each) for each in traced.programs], traced.indices) == ([encode_program(PROGRAM)], [[4, 2]])
    return bool(builds)


def test_a_second_compilation_traces_nothing_and_gives_the_same_plan(tmp_path, monkeypatch):
    def facts(folder):
        job = compile_job(load_job(write_job(folder, model={"lora_rank": 2})))
        return job.plan.root, job.lanes.gradient_indices, job.held_out_loss(ReferenceBackend(), job.first_weights)

    cold = facts(tmp_path / "here")
    monkeypatch.setattr("assay_engine.compiler.learner.trace", lambda *_, **__: pytest.fail("it traced"))
    assert facts(tmp_path / "elsewhere") == cold


def test_whatever_changes_the_program_misses_the_cache(tmp_path):
    changes = [
        {},
        {"config": CONFIG | {"rms_norm_eps": 1e-3}},
        {"data": {"sequence_length": 8}},
        {"precision": "fast"},
        {"weight_decay": 0.2},
        {"steps": 3, "accumulation": 2},
        {"model": {"lora_rank": 2}},
        {"model": {"lora_rank": 2, "lora_alpha": 3}},
    ]
    jobs = (compile_job(load_job(write_job(tmp_path, **each))) for each in changes)
    assert len({encode_program(job.lanes.recipe.stages[1][0]) for job in jobs}) == len(changes)


def test_other_sources_or_libraries_miss_the_cache(monkeypatch):
    monkeypatch.setattr(trace_cache, "_toolchain", trace_cache._toolchain.__wrapped__)
    assert [was_built("a"), was_built("a")] == [True, False]
    monkeypatch.setattr("importlib.metadata.version", lambda _: "0")
    assert was_built("a")
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda path: b"edited" if path.name == "matmul.py" else b"")
    assert was_built("a")
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda path: b"again" if path.name == "matmul.py" else b"")
    assert was_built("a")


@pytest.mark.parametrize("name", ["sft.py", "optimisers.py", "diloco.py"])
def test_an_edited_objective_or_method_changes_the_key(monkeypatch, name):
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda _: b"")
    before = trace_cache._toolchain.__wrapped__()
    monkeypatch.setattr("pathlib.Path.read_bytes", lambda path: b"edited" if path.name == name else b"")
    assert trace_cache._toolchain.__wrapped__() != before


def test_damage_anywhere_is_found_and_mended(folder):
    was_built("other")
    (other,) = folder.iterdir()
    was_built("a")
    (path,) = set(folder.iterdir()) - {other}
    good = path.read_bytes()
    flips = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for bad in (b"", good[:-1], good + b"\0", other.read_bytes(), *flips):
        path.write_bytes(bad)
        assert [was_built("a"), was_built("a")] == [True, False]


def test_rival_writers_leave_one_whole_file(folder):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(was_built, ["a"] * 64))
    assert len(list(folder.iterdir())) == 1
    assert not was_built("a")


def test_what_was_used_longest_ago_makes_room(folder, monkeypatch):
    for name in "abc":
        was_built(name)
    for path in folder.iterdir():
        os.utime(path, (1, 1))
    small = DiskCache(folder, max_bytes=2 * path.stat().st_size)
    monkeypatch.setattr(trace_cache, "compile_cache", lambda: small)
    assert [was_built("a"), was_built("d"), was_built("a")] == [False, True, False]
    assert len(list(folder.iterdir())) == 2


def test_a_cache_that_cannot_be_written_stops_nothing(folder, caplog):
    folder.parent.mkdir()
    folder.touch()
    assert was_built("a")
    assert "not cached" in caplog.text
