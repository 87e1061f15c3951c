"""What each released format stored must open in every later release, and give the same bits."""

import json
import re
import shutil
import tarfile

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
from assay.training.placement.machines_file import load_machines
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.errors import MalformedError
from assay_protocol import codec
from assay_protocol.computation import Computation, ExactMachine, segment_ends
from assay_protocol.plan import Origin, decode_recipe
from assay_protocol.store import BUNDLE, PLAN, PROGRAM, Store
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


def test_a_job_file_gives_its_pinned_model(golden):
    """It may compile to a new plan, whose stakes and periods follow the contracts of the day."""
    job, roots = load_job(golden / "job.toml"), roots_in(golden)
    assert assay.run_job(job).model_root == roots["model"] == read_record(golden / "assay.json")["model_root"]


def test_a_description_a_lane_and_a_sealed_value_open(golden):
    assert Manifest.model_validate_json((golden / "manifest.json").read_bytes()).name == "model on text.txt"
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
