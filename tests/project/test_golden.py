"""What each released format stored must open in every later release, and give the same bits."""

import json
import re
import shutil
import tarfile

import numpy as np
import pytest
import torch

import assay
from assay.chain.connect import load_deployment
from assay.chain.devnet_dir import DevnetDir
from assay.config.job_file import load_job
from assay.devnet.run import DevnetNodes, start
from assay.market.manifest import Manifest
from assay.models.provenance import read_record
from assay.training.federation.lane_card import read_card
from assay.training.methods.parts import position, step_program
from assay.training.methods.parts.step_graph import SCHEDULE_INPUT
from assay.training.methods.parts.tensor_stacks import concatenated
from assay.training.placement.machines_file import load_machines
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.errors import MalformedError
from assay_engine.tensor import DType
from assay_protocol import codec
from assay_protocol.computation import Computation, ExactMachine, segment_ends
from assay_protocol.store import BUNDLE, PLAN, PROGRAM, Store
from assay_protocol.task import Origin, decode_recipe
from helpers.command_line import User
from helpers.gpus import GPU_BACKENDS
from helpers.paths import ROOT

READERS = {
    "job.toml": load_job,
    "machines.toml": load_machines,
    "deployment.json": load_deployment,
    "assay.json": read_record,
    "lane/card.json": read_card,
    "home/devnet/devnet.json": lambda path: DevnetDir(path.parent).read(),
    "mixture/mixture.json": lambda path: assay.load_mixture(path.parent),
}


@pytest.fixture(params=sorted((ROOT / "tests" / "golden").iterdir()), ids=lambda path: path.name)
def golden(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "golden")
    for name, place in [("stored", ""), ("home", "home"), ("mixture", "mixture")]:
        with tarfile.open(folder / f"{name}.tar.xz") as archive:
            archive.extractall(folder / place, filter="data")
    return folder


def roots_in(golden):
    return json.loads((golden / "roots.json").read_text())


@pytest.mark.parametrize("backend", ["reference", "cpu", *GPU_BACKENDS])
def test_a_stored_plan_gives_its_pinned_model(golden, backend):
    store, machine, roots, outputs = Store(golden, None), ExactMachine(open_backend(backend)), roots_in(golden), []
    for task in store.find(PLAN, bytes.fromhex(roots["plan"])).tasks:
        stages = [(store.find(PROGRAM, each.program), each.steps) for each in decode_recipe(task.recipe)]
        inputs = [
            outputs[each.source][each.output] if each.origin is Origin.OUTPUT else store.find(BUNDLE, each.root)
            for each in task.inputs
        ]
        outputs.append([*segment_ends(machine, Computation.of(stages, inputs, presence=-1), task.segments)][-1])
    task, output = roots["output"]
    assert f"0x{bundle_root(outputs[task][output]).hex()}" == roots["model"]


def test_a_job_file_gives_its_pinned_model_from_the_same_rows_and_rates(golden, monkeypatch):
    """It compiles to a new plan, whose programs work out their own. Here they look up those of the stored plan."""
    job, roots, store = load_job(golden / "job.toml"), roots_in(golden), Store(golden, None)
    tasks = store.find(PLAN, bytes.fromhex(roots["plan"])).tasks
    rows, rates, _ = zip(
        *(store.find(BUNDLE, x.inputs[SCHEDULE_INPUT].root) for x in tasks if not x.quorum), strict=True
    )
    by_step = np.reshape(rows, (job.training.rounds, job.training.lanes, job.training.steps, -1)).swapaxes(1, 2)

    def looked_up(table, dtype, indices):
        return concatenated([indices.graph.full(each, dtype, (1,)) for each in table.tolist()], 0).take(indices)

    monkeypatch.setattr(position, "places_at", lambda _order, _seed, at: looked_up(by_step.ravel(), DType.I64, at))
    monkeypatch.setattr(
        position, "rate_at", lambda at, *_: looked_up(np.ravel(rates[:: job.training.lanes]), DType.F32, at)
    )
    monkeypatch.setattr(step_program, "cached", lambda _, build: build())
    assert assay.run_job(job).model_root == roots["model"] == read_record(golden / "assay.json")["model_root"]


def test_a_description_a_lane_and_a_sealed_value_open(golden):
    manifest = Manifest.model_validate_json((golden / "manifest.json").read_bytes())
    assert (manifest.name, manifest.rounds, manifest.spots[-1].label) == ("model on text.txt", 2, "round 2, merge")
    data = BUNDLE.decode(codec.view((golden / "lane/data").read_bytes()))
    assert bundle_root(data) == read_card(golden / "lane/card.json").root
    assert codec.unpack((golden / "sealed").read_bytes(), bytes(range(32))) == b"a sealed value"


def test_a_mixture_predicts_as_it_did(golden):
    predicted = assay.load_mixture(golden / "mixture")(torch.tensor([[97, 98, 99, 100]]))
    assert predicted[0, -1, :4].tolist() == pytest.approx(roots_in(golden)["mixed"], abs=1e-4)


def test_a_home_resumes_its_devnet_with_the_contracts_that_it_had_and_its_keys_move_its_stake(golden):
    devnet, said = DevnetDir(golden / "home/devnet"), []
    devnet.write(devnet.read().model_copy(update={"contracts": "of an earlier release"}))
    with start(devnet, None, DevnetNodes(0, 0, 1), said.append):
        # With no network named, commands find the home's own.
        user = User(golden, ETH_PASSWORD=golden / "home/keys/owner.password")
        assert user.keyring.unlock_worker().address == user.keyring.worker
        assert user.report("stake", "show")["free"] == "1234"
        user.report("stake", "exit", "34", "--yes")
        assert user.report("stake", "show")["free"] == "1200"
    assert any("keeps the contracts of the release that made it" in line for line in said)


@pytest.mark.parametrize("name", READERS)
def test_a_file_opens_and_a_later_format_of_it_is_refused_by_name(golden, name):
    path = golden / name
    assert READERS[name](path)
    newer = r"format = 99\nnovel = 1" if name.endswith("toml") else r'"novel": 1, "format": 99'
    path.write_text(re.sub(r'"?format"?( =|:) \d+', newer, path.read_text(), count=1))
    with pytest.raises(assay.InputError, match="it has format 99, and this Assay reads"):
        READERS[name](path)


def test_later_formats_of_the_rest_are_refused_by_name(golden):
    with pytest.raises(ValueError, match="it has format 99"):
        Manifest.model_validate({"format": 99})
    (golden / "home/format").write_text("99\n")
    assert "it has format 99, and this Assay reads" in User(golden).refusal("key", "show")
    with pytest.raises(MalformedError, match="format 99"):
        codec.unpack(b"ASSAY\x63" + (golden / "lane/data").read_bytes()[6:])
