"""A job's description and a model's files may be anyone's. A bad one gets an error of ours, and gets it cheaply."""

import json
import time
from types import SimpleNamespace

import pytest

from assay.market import ipfs_cache
from assay.market.download import JobResult
from assay.market.manifest import MAX_TENSORS, Manifest, fetch_manifest, stored
from assay.market.replay import Replayer
from assay.models.export_package import package_of
from assay.models.mixtures.files import _read_tensors
from assay.models.private_mark import private_folder
from assay.util.errors import InputError
from assay_engine.errors import MalformedError
from assay_protocol.claims import Assignment, ClaimId, Result
from assay_protocol.contract_records import Attempt, Audit, Claim, Status
from assay_protocol.errors import InvalidPlanError
from assay_protocol.store import FILE, Store
from helpers.paths import ROOT
from helpers.small_plans import VECTOR, program

FIELDS = json.loads((ROOT / "tests/golden/1/manifest.json").read_bytes())


@pytest.fixture
def store(tmp_path):
    """All that is asked for is on its disk."""
    return Store(tmp_path, blobs=None)


def job_with(store, written):
    terms = SimpleNamespace(tasks=len(FIELDS["spots"]))
    root = store.put(FILE, written)
    return SimpleNamespace(
        id=1, manifest=root, catalogue="", keepers_catalogues=(), scope=None, is_locked=False, terms=terms
    )


def described(store, **changes):
    return job_with(store, json.dumps(FIELDS | changes).encode())


def tensor_file(dtype, shape, size_bytes):
    header = json.dumps({"a": {"dtype": dtype, "shape": shape, "data_offsets": [0, size_bytes]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size_bytes)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("homes", [{}] * 1000),
        ("spots", [[]] * 1000),
        ("spots", [[0] * 1000]),
        ("model", [[]] * 1000),
        ("settings", {str(each): [] for each in range(1000)}),
        ("files", {str(each): [] for each in range(1000)}),
        ("files", {"config.json": {str(each): 0 for each in range(1000)}}),
        ("tensors", {"a": [[]] * 1000}),
        ("tensors", {str(each): 0 for each in range(MAX_TENSORS + 1)}),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_description_does_not_cost_an_error_for_each_of_its_entries(field, value):
    with pytest.raises(ValueError, match=field) as refusal:
        Manifest.model_validate(FIELDS | {field: value})
    assert refusal.value.error_count() <= 4


@pytest.mark.parametrize(
    ("written", "reason"),
    [(b"[" + b"[]," * 1_500_000, "values"), (b"[" * 100_000, "not JSON"), (b"[]", "dictionary")],
    ids=["wide", "deep", "a list"],
)
def test_a_description_that_is_no_small_object_is_refused(store, written, reason):
    with pytest.raises(MalformedError, match=f"job 1's description .*{reason}"):
        fetch_manifest(store, job_with(store, written))


def test_a_tensor_may_not_take_the_name_that_safetensors_keeps(store):
    assert fetch_manifest(store, described(store)) == Manifest.model_validate_json(json.dumps(FIELDS))
    with pytest.raises(MalformedError, match="__metadata__"):
        fetch_manifest(store, described(store, tensors={"__metadata__": [1]}))


def test_large_descriptions_are_not_all_kept(store, monkeypatch):
    monkeypatch.setattr(ipfs_cache, "_KEPT_ENTRIES", 2 * (len(FIELDS["spots"]) + len(FIELDS["tensors"])))
    kept, jobs = ipfs_cache.IpfsCache(store), [described(store, name=str(each)) for each in range(3)]
    for job in jobs:
        kept.manifest(job)
        kept.wait(time.monotonic() + 60)
    assert [kept.manifest(job) is not None for job in reversed(jobs)] == [True, True, False]


@pytest.mark.parametrize(
    "tensor", [("F32", [1] * 70, 4), ("F32", [0, 1 << 63], 0), ("BF16", [1], 2), ("F8_E4M3", [1], 1)], ids=str
)
def test_a_tensor_that_numpy_cannot_hold_is_a_broken_file(store, tmp_path, tensor):
    files = {"model.safetensors": tensor_file(*tensor)}
    job, path = described(store, files=stored(files)), tmp_path / store.put(FILE, *files.values()).hex()
    with pytest.raises(MalformedError, match="broken model file"):
        JobResult(job, fetch_manifest(store, job), []).package(store)
    path.write_bytes(*files.values())
    with pytest.raises(InputError, match="damaged"):
        _read_tensors(path)


@pytest.mark.parametrize(("steps", "segments"), [((), 1), ((0,), 1), ((0, 1), 1), ((2,), 3)])
def test_a_claim_on_a_task_with_no_steps_to_replay_is_refused(steps, segments):
    stages = [(program(lambda data, _: [data], [VECTOR]), each) for each in steps]
    attempt = Attempt(ClaimId(1, 0, 1), "", Assignment(b"", (), 0), (), 0, Status.SETTLED)
    attempt.claim = Claim(0, Result((bytes(32),) * (segments - 1), ()), "", Audit(0))
    job = SimpleNamespace(catalogue="", lane_of=lambda _: None)
    state, runner = SimpleNamespace(jobs={1: job}), SimpleNamespace(stages=lambda *_: stages)
    with pytest.raises(InvalidPlanError, match=r"task 0 .* no steps"):
        Replayer(state, JobResult(job, Manifest(**FIELDS), [attempt]), runner, print)


@pytest.mark.parametrize("templates", [{"../../outside": "text"}, {"a b": "text"}, {"default": 1}], ids=str)
def test_a_chat_template_is_saved_only_under_a_plain_name(templates):
    with pytest.raises(InputError, match="plain name"):
        package_of(SimpleNamespace(name="base", tokenizer=SimpleNamespace(chat_template=templates)))


def test_adapters_may_name_a_base_that_is_no_path(tmp_path):
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "~\0"}))
    assert private_folder(tmp_path) is None
