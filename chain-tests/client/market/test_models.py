"""Downloads, and what `verify` makes of them."""

import itertools
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack

import numpy as np
import pytest
import safetensors.numpy
import torch
from pydantic import ValidationError

import assay
from assay.bench.faults.link import free_ports
from assay.chain.toolchain.install import provision
from assay.config.job_file import load_job
from assay.devnet import servers
from assay.devnet.cheats.roles import rubber_stamping
from assay.explorer.views import Views, Window
from assay.market.compare_folder import unproved
from assay.market.download import JobResult
from assay.market.manifest import Manifest, fetch_manifest
from assay.market.model_card import model_card
from assay.models.export import Package, check_names
from assay.models.loading import load_model
from assay_engine.backends import open_backend
from assay_engine.compiler.graph import Graph
from assay_engine.compiler.learner import Learner
from assay_engine.compiler.matmul import Precision
from assay_engine.tensor import signature_of
from assay_protocol.errors import UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_verifier import verifier
from helpers.command_line import User
from helpers.posted_jobs import Crew, check_books, flipper, small_job

MIXTRAL = {"model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 2, "num_experts_per_tok": 1}
STOCK = """
import json, sys, warnings
sys.modules["assay"] = sys.modules["assay_engine"] = None
import peft, safetensors, torch, transformers
out, tokens, is_lora = sys.argv[1], torch.tensor(json.loads(sys.argv[2])), sys.argv[3] == "True"
assert transformers.AutoTokenizer.from_pretrained(out).chat_template
if is_lora:
    model = peft.AutoPeftModelForCausalLM.from_pretrained(out)
    saved = safetensors.safe_open(f"{out}/adapter_model.safetensors", "pt").keys()
    assert set(saved) == set(peft.get_peft_model_state_dict(model, save_embedding_layers=False))
else:
    model, report = transformers.AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
print(json.dumps(model(tokens).logits.tolist()))
"""


def trained(network, client, tmp_path, **options):
    job = small_job(tmp_path / "job", **options)
    crew = Crew(network, tmp_path, client.submit(job).job)
    crew.nodes = crew.verifier(), crew.solver()
    crew.run(*crew.nodes)
    return job, crew


def our_logits(job, weights, tokens):
    """By the exact engine, one probe at a time: the loss that it is given here is a weighted sum of them."""
    probes = np.random.default_rng(0).normal(size=(4, tokens.shape[1], 400)).astype(np.float32)
    learner = Learner(load_model(load_job(job)).module, lambda m, x, p: (m(x, use_cache=False).logits * p).mean())
    inputs = [weights, [*learner.constant_arrays(), np.zeros(1, np.int8)], [tokens, probes[0]]]
    graph = Graph((), signature_of(inputs))
    program = graph.finish([[learner.loss(graph.inputs[0], graph.inputs[1][:-1], graph.inputs[2], Precision.PRECISE)]])
    runs = (open_backend("reference").run(program, [], [*inputs[:2], [tokens, each]]) for each in probes)
    return probes, np.array([each[0][0] for each in runs])


@pytest.mark.full
@pytest.mark.parametrize("model", ["", "lora_rank = 2"], ids=["whole", "LoRA"])
def test_a_download_loads_without_assay_and_has_our_logits(network, user, client, tmp_path, model):
    load_model(load_job(small_job(tmp_path / "job"))).module.save_pretrained(tmp_path / "job" / "model")
    (job, crew), out = trained(network, client, tmp_path, model=model), tmp_path / "out"
    assert (
        user.report("job", "download", "--out", out)["model_root"] == assay.run_job(job, backend="reference").model_root
    )

    tokens = np.arange(5, 17)[None]
    done = subprocess.run(
        [sys.executable, "-c", STOCK, out, json.dumps(tokens.tolist()), str(bool(model))],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    stock, manifest = np.array(json.loads(done.stdout)), fetch_manifest(crew.new_store(), crew.job)
    saved = safetensors.numpy.load_file(next(out.glob("*.safetensors")))
    probes, ours = our_logits(job, [saved[name] for name in manifest.tensors], tokens)
    with torch.no_grad():
        base = load_model(load_job(job)).module(torch.tensor(tokens)).logits.numpy()
    assert np.abs((stock * probes).mean((1, 2)) - ours).max() < np.abs((base * probes).mean((1, 2)) - ours).max() / 100

    assert client.verify(model=out, sample=0).verified
    published = [each.read_bytes() for each in (user.home / "builder" / "store").rglob("*") if each.is_file()]
    assert len(published) > len(manifest.files)
    assert not any(str(tmp_path).encode() in each for each in published)


@pytest.mark.full
def test_a_mixture_of_experts_downloads_in_the_hubs_layout_and_verifies(network, client, tmp_path):
    small_job(tmp_path / "job")
    config, out = tmp_path / "job/model/config.json", tmp_path / "out"
    config.write_text(json.dumps(json.loads(config.read_text()) | MIXTRAL))
    job, _ = trained(network, client, tmp_path, lanes=1, rounds=1)
    root = client.download(out=out).model_root
    assert "model.layers.0.block_sparse_moe.experts.1.w3.weight" in safetensors.numpy.load_file(
        out / "model.safetensors"
    )
    found = client.verify(model=out, sample=0, job_file=job)
    assert (found.faults, found.model_root) == ([], root)

    assay.run_job(job, tmp_path / "local")
    assert (tmp_path / "local/model.safetensors").read_bytes() == (out / "model.safetensors").read_bytes()


def test_anyone_can_verify_a_download_and_any_change_to_it_is_caught(network, user, client, tmp_path, monkeypatch):
    (job, crew), out = trained(network, client, tmp_path, lanes=1, rounds=2), tmp_path / "out"
    status = list(client.watch())[-1]
    assert (status.phase, [each.round for each in status.losses]) == ("settling", [1, 2])
    assert not client.download(out=out).is_settled
    assert "could still be challenged" in (out / "README.md").read_text()
    crew.finish(*crew.nodes)
    done = client.download(out=out)
    assert (done.is_settled, done.warnings, done.kept_until) == (True, [], client.status().kept_until)
    assert all(each in (out / "README.md").read_text() for each in (done.model_root, user.owner.address))

    onlooker = User(tmp_path / "onlooker", **{k: v for k, v in user.variables.items() if k != "ASSAY_HOME"})
    found = onlooker.report("job", "verify", out, "--all", "--backend", "reference")
    assert (found["verified"], found["replayed_segments"], found["replayed_share"]) == (True, found["segments"], 1)
    assert client.verify(1, sample=0, job_file=job).verified
    assert "model.safetensors is missing" in client.verify(1, "", sample=0).faults
    (fault,) = client.verify(1, sample=0, job_file=small_job(tmp_path / "other", lanes=1, rounds=1)).faults
    assert "another plan: rounds is 2 in the job and 1 in the file" in fault
    with monkeypatch.context() as later:
        later.setattr("assay.training.plans.stakes.STAKE_PER_WORK", 33)
        assert "another release" in client.verify(1, sample=0, job_file=job).faults[0]
        assert client.verify(1, sample=1).verified

    weights = (out / "model.safetensors").read_bytes()
    for name, content in [
        ("model.safetensors", weights[:-1] + bytes([weights[-1] ^ 1])),
        ("model.safetensors", weights[:100]),
        ("chat_template.jinja", b"{{ 1 }}"),
        ("adapter_config.json", b"{}"),
        ("added_tokens.json", b"{}"),
    ]:
        (shutil.copytree(out, tmp_path / "changed") / name).write_bytes(content)
        refused = onlooker.run("job", "verify", tmp_path / "changed", "--sample", "0")
        assert (refused.status, "NOT verified" in refused.out, name in refused.out) == (1, True, True)
        shutil.rmtree(tmp_path / "changed")
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "README.md").write_text("Mine")
    assert "would replace" in user.refusal("job", "download", "--out", tmp_path / "notes")
    (tmp_path / "notes" / "README.md").rename(tmp_path / "notes" / "vocab.txt")
    with pytest.raises(assay.InputError, match=r"would replace .*vocab\.txt"):
        check_names(tmp_path / "notes", ["config.json", "vocab.txt"])
    assert "has no assay.json" in user.refusal("job", "verify", tmp_path / "notes")


@pytest.mark.full
def test_verify_finds_a_false_claim_that_has_settled(network, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(job := small_job(tmp_path / "job", lanes=1, rounds=1)).job)
    crew.finish(crew.verifier(decide=rubber_stamping(verifier.decide)), cheat := crew.solver(flipper(job)))
    assert client.download(out=tmp_path / "out").is_settled
    found = client.verify(model=tmp_path / "out", sample=None, backend="reference")
    assert not found.verified
    assert found.faults == [f"segment 1 of task 0 (round 1, lane 1) gives other bits than {cheat.address} claimed"]


@pytest.mark.full
def test_a_conviction_shows_in_the_watch_and_its_rerun_costs_the_builder_nothing(network, user, client, tmp_path):
    quote, crew = client.quote(job := small_job(tmp_path / "job")), Crew(network, tmp_path, client.submit(job).job)
    auditor, cheat = crew.verifier(), crew.solver(flipper(job))
    crew.run(auditor, cheat, until=lambda: bool(crew.state.disputes))
    assert check_books(client, network, 1).phase == "disputed"
    crew.run(auditor, cheat)
    check_books(client, network, 1)
    crew.finish(auditor, honest := crew.solver())
    status, accounts = check_books(client, network, 1), client.network_view.indexer.accounting.accounts
    assert (status.phase, status.disputes[0].verdict) == ("finished", "convicted")
    assert status.money.spent <= quote.total
    for node in (auditor, cheat, honest):
        book = accounts[node.address]
        assert book.earned - book.slashed - book.forfeited == node.net
    assert f"{cheat.address}'s claim on task 0 is convicted" in user.run("job", "watch").err
    assert client.verify(1, sample=None, backend="reference").verified


@pytest.mark.full
def test_a_download_takes_no_wrong_byte_and_goes_on_from_where_it_stopped(network, user, client, tmp_path, monkeypatch):
    _, crew = trained(network, client, tmp_path, lanes=1, rounds=1)
    shutil.rmtree(user.home / "builder" / "store")
    real, fetched, out = Ipfs.cat, [], tmp_path / "out"

    def damaging(self, cid, max_bytes):
        data = real(self, cid, max_bytes)
        # A download also looks at the job's losses, for its warnings.
        if "glances" in self._prefix:
            return data
        is_weights = len(data) > 100_000
        fetched.append(len(data))
        return data[:-1] + bytes([data[-1] ^ 1]) if is_weights and fetched.count(len(data)) == 1 else data

    monkeypatch.setattr(Ipfs, "cat", damaging)
    first = user.run("job", "download", "--out", out)
    assert (first.status, "it has another root. Nothing was written" in first.err, out.exists()) == (1, True, False)
    before = len(fetched)
    assert user.run("job", "download", "--out", out).status == 0
    catalogue_bytes = len(real(crew.blobs, crew.job.latest[1].claim.catalogue, 1 << 20))
    assert set(fetched[before:]) == {catalogue_bytes, max(fetched)}


@pytest.mark.full
def test_verify_computes_again_the_inputs_that_nobody_serves(network, client, tmp_path, monkeypatch):
    _, crew = trained(network, client, tmp_path)
    gone, real = {each.claim.catalogue for each in crew.job.latest.values()}, Ipfs.cat

    def forgetting(self, cid, max_bytes):
        if cid in gone:
            raise UnavailableError("gone")
        return real(self, cid, max_bytes)

    monkeypatch.setattr(Ipfs, "cat", forgetting)
    later_first = itertools.count(0, -1)
    monkeypatch.setattr("random.SystemRandom.expovariate", lambda *_: next(later_first))
    found = client.verify(1, sample=1, backend="reference")
    assert (found.verified, found.replayed_segments) == (True, found.segments)


@pytest.mark.full
def test_a_builder_with_no_kubo_serves_its_job_while_it_watches(network, user, tmp_path):
    job, port = small_job(tmp_path / "job", lanes=1, rounds=1), free_ports()
    del user.variables["ASSAY_IPFS"]
    assert "no open IPFS port" in user.refusal("job", "submit", job, "--yes")
    assert user.report("job", "submit", job, "--yes", "--listen", f"127.0.0.1:{port}")["needs_serving"]
    crew = Crew(network, tmp_path, 1)
    with ExitStack() as stack:
        stack.enter_context(pytest.MonkeyPatch.context()).delenv("ASSAY_IPFS")
        crew.blobs = Ipfs(stack.enter_context(servers.kubo(provision(), tmp_path / "kubo")).address)
        watching = stack.enter_context(assay.Client()).watch(poll_s=0.1)
        next(watching)
        crew.blobs.connect(crew.state.accounts.contacts[user.owner.address][user.owner.address].ipfs)
        crew.run(crew.verifier(), crew.solver())
        assert list(watching)[-1].is_trained
        assert user.report("job", "download", "--out", tmp_path / "out")["job"] == 1


def test_a_strangers_description_writes_no_code_and_no_markup(network, client, tmp_path):
    crew = Crew(network, tmp_path, client.submit(small_job(tmp_path / "job", lanes=1, rounds=1)).job)
    fields = fetch_manifest(crew.new_store(), crew.job).model_dump()
    for name in ("../x.json", "/x.json", "x.py", "x.bin", ".bashrc.txt", "assay.json", "x.json\n", "base/../../x.json"):
        with pytest.raises(ValidationError):
            Manifest.model_validate(fields | {"files": fields["files"] | {name: fields["files"]["config.json"]}})
    planted = Package({"model.safetensors": safetensors.numpy.save({"whole": np.ones(10**5, np.float32)})}, [])
    assert "supplied by its builder" in unproved(JobResult(crew.job, Manifest(**fields), None), planted)[0][0]
    trick = "`\n---\n<script>|[x](y)\x1b"
    hostile = Manifest.model_validate(fields | {"name": trick, "base": trick, "base_source": "hub"})
    cards = [model_card(each, {"job": 1, "is_settled": True}, "0x") for each in (hostile, Manifest(**fields))]
    assert len({tuple(map(card.count, "\n`|<\x1b")) for card in cards}) == 1


@pytest.mark.full
@pytest.mark.parametrize("method", ["powersgd", "async-diloco", "swarm"])
def test_a_plan_with_other_kinds_of_task_is_watched_verified_and_repeated(network, user, client, tmp_path, method):
    (job, crew), out = trained(network, client, tmp_path, method=method), tmp_path / "out"
    # One solver takes another stage of a pipeline only once that has waited.
    crew.finish(*crew.nodes, until=lambda: crew.job.is_complete)
    root = client.download(crew.number, out).model_root
    assert client.verify(model=out, sample=None, job_file=job).faults == []
    assert client.status(crew.number).is_trained
    assert user.report("job", "run", job, "--backend", "reference", "--order", out / "assay.json")["model_root"] == root
    labels = {each.label for each in Views(client.network_view).tasks(crew.number, Window(0, 500)).items}
    assert ("round 1, lane 2, stage 2" in labels) == (method == "swarm")
