"""`dipaco` and `dmoe` against their rules in plain PyTorch, and their exports against their reports."""

import copy
import json
import math
import shutil
from itertools import product

import numpy as np
import pytest
import safetensors.numpy
import torch
import transformers

import assay
from assay.blueprint import Output
from assay.cheats.forgers import Poisoner
from assay.compiled import compile_job
from assay.errors import InputError
from assay.export import export
from assay.jobfile import load_job
from assay.language import LanguageWorkload
from assay.local import run_plan
from assay.methods.mixing.routing import levels_of, route
from assay.mixtures.router import NO_TOKEN, fit_router
from assay.models import load_model
from assay_engine.commitments import bundle_root
from assay_engine.compiler.learner import Learner
from assay_engine.reference import ReferenceBackend
from assay_engine.validation import signature_bytes
from assay_protocol.computation import ExactMachine
from assay_protocol.plan import Need, Origin
from data_jobs import corpus_of, data_job, jsonl
from tiny_jobs import CONFIG, TEXT, write_job

BACKEND = ReferenceBackend()
REFERENCE = ExactMachine(BACKEND)
GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 17}
SHORT = {"steps": 2, "prefix": 6, "data": {"held_out": 0.02}}
DIPACO, DMOE = SHORT | {"method": "dipaco"}, SHORT | {"method": "dmoe", "lanes": 3}


class Trained:
    def __init__(self, folder, config=CONFIG, **options):
        self.folder, self.compiled = folder, compile_job(load_job(write_job(folder, config, **options)))
        self.blueprint, self.outcome = self.compiled.blueprint, self.compiled.outcome
        self.model = self.run()

    def run(self, machine=REFERENCE, absences=None, out="out"):
        run = run_plan(self.blueprint, machine, self.outcome.model, absences=absences)
        export(self.compiled.package(), run.bundle, run.root, self.folder / out)
        return self.outcome.mixture.holding(run.bundle)

    def loss(self, model=None):
        return self.compiled.held_out_loss(BACKEND, list((model or self.model).tensors.values()))

    def windows(self, places):
        return torch.from_numpy(self.compiled.corpus.whole.tokens[places.reshape(-1, 1) + np.arange(17)]).long()

    def without(self, *labels):
        gone = {self.blueprint.labels.index(each) for each in labels}
        return {
            task.index: [at for at, x in enumerate(task.inputs) if x.need is Need.OPTIONAL and x.source in gone]
            for task in self.blueprint.tasks
        }


@pytest.fixture(scope="module")
def paths(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("paths"), **DIPACO)


@pytest.fixture(scope="module")
def experts(tmp_path_factory):
    return Trained(tmp_path_factory.mktemp("experts"), **DMOE)


class Worker:
    """Stock AdamW on one lane's batches."""

    def __init__(self, trained, lane):
        self.module, self._trained, self._lane = copy.deepcopy(trained.compiled.model.module), trained, lane
        groups = [{"params": [x], "weight_decay": 0.1 * (x.ndim > 1)} for x in self.module.parameters()]
        self.optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.95))

    def train(self, round_):
        lanes = self._trained.outcome.lanes
        for places, rate in zip(lanes.places[round_, :, self._lane], lanes.rates[round_], strict=True):
            for group in self.optimiser.param_groups:
                group["lr"] = float(rate)
            self.optimiser.zero_grad()
            self.module(windows := self._trained.windows(places), labels=windows).loss.backward()
            torch.nn.utils.clip_grad_norm_(self.module.parameters(), 1.0)
            self.optimiser.step()


def distance(trained, ours, theirs):
    """As a share of how far they have moved."""
    first = trained.outcome.mixture.tensors
    gaps = [[(x.detach().numpy() - each[name]).ravel() for name, x in theirs.items()] for each in (ours, first)]
    return np.linalg.norm(np.concatenate(gaps[0])) / np.linalg.norm(np.concatenate(gaps[1]))


def plain_dipaco(trained, counts, level_of, late=()):
    """`late` has the round and the lane of each update that misses its merges."""
    routes = list(product(*map(range, counts)))
    workers = [Worker(trained, lane) for lane in range(len(routes))]
    first = dict(workers[0].module.named_parameters())
    shared = {(name, n): x.detach().clone() for name, x in first.items() for n in range(counts[level_of(name)])}
    outer = torch.optim.SGD(shared.values(), 0.7, 0.9, nesterov=True)
    for round_ in range(2):
        moves = {key: [] for key in shared}
        for lane, (path, worker) in enumerate(zip(routes, workers, strict=True)):
            own = {(name, path[level_of(name)]): x for name, x in worker.module.named_parameters()}
            for key, weight in own.items():
                weight.data = shared[key].clone()
            worker.train(round_)
            for key, weight in own.items():
                moves[key] += [shared[key] - weight.detach()] * ((round_, lane) not in late)
        for key, weight in shared.items():
            weight.grad = torch.stack(moves[key]).mean(0)
        outer.step()
    return {f"level{level_of(name) + 1}.module{n + 1}.{name}": x for (name, n), x in shared.items()}


def head_or_not(name):
    return int(name.startswith(("model.norm", "lm_head")))


def loaded_loss(trained, out="out", **options):
    model, tokens = assay.load_mixture(trained.folder / out, **options), trained.compiled.corpus.held_out.tokens
    return loss_of(model, tokens)


def loss_of(model, tokens):
    windows = [torch.from_numpy(tokens[None, at : at + 17]).long() for at in range(0, len(tokens) - 1, 16)]
    return -sum(model(x[:, :-1]).gather(-1, x[:, 1:, None]).sum().item() for x in windows) / (len(tokens) - 1)


def is_same(first, second):
    return first.keys() == second.keys() and all(first[name].tobytes() == second[name].tobytes() for name in first)


def test_dipaco_is_stock_adamw_on_each_path_and_stock_nesterov_on_each_module(paths):
    expected = plain_dipaco(paths, (2, 2), head_or_not)
    assert expected.keys() == paths.model.tensors.keys()
    assert distance(paths, paths.model.tensors, expected) < 0.02


@pytest.mark.full
def test_a_module_is_merged_over_the_paths_that_came(paths):
    ours = paths.run(absences=paths.without("round 1, lane 3"), out="late").tensors
    expected = plain_dipaco(paths, (2, 2), head_or_not, late=[(0, 2)])
    assert distance(paths, ours, expected) < 0.02 < distance(paths, paths.model.tensors, expected) / 5


@pytest.mark.full
def test_three_levels_of_a_tied_model_in_8_bits(tmp_path):
    config = GPT2 | dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0)
    trained = Trained(tmp_path, config, **DIPACO, modules=[2, 1, 2], bits=8)

    def level_of(name):
        return int(name.split(".")[2]) if ".h." in name else 2 * ("ln_f" in name)

    assert distance(trained, trained.model.tensors, plain_dipaco(trained, (2, 1, 2), level_of)) < 0.04
    assert loaded_loss(trained) == pytest.approx(trained.loss(), abs=1e-3)


def test_an_expert_is_stock_adamw_on_its_own_rows(experts):
    for lane in range(3):
        worker = Worker(experts, lane)
        worker.train(0), worker.train(1)
        expected = {f"expert{lane + 1}.{name}": x for name, x in worker.module.named_parameters()}
        assert distance(experts, experts.model.tensors, expected) < 0.02


def plain_gate(trained, present):
    """Stock Adam on the loss of the best two of the experts that are present."""
    answer = trained.blueprint.tasks[trained.blueprint.labels.index("round 2, lane 1 answer")]
    windows, router = (
        trained.windows(trained.blueprint.constants[answer.inputs[1].root][0]),
        trained.model.mixture.router,
    )
    model = assay.load_mixture(trained.folder / "out")
    chances = [
        model.member(each)(windows[:, :-1]).logits.softmax(-1).gather(-1, windows[:, 1:, None]) for each in (1, 2, 3)
    ]
    scores = (torch.from_numpy(router.table)[windows[:, :-1]] * (torch.arange(16) < 6)[:, None]).cumsum(1).double()
    lags = (scores.amax(-1, keepdim=True) - scores) / router.unit
    best = lags.masked_fill(~torch.tensor(present), math.inf).argsort(stable=True)[..., :2]
    gate = torch.tensor([[0.0] * 3, [1.0] * 3], requires_grad=True)
    optimiser = torch.optim.Adam([gate], betas=(0.9, 0.95))
    for step in range(100):
        shares = (gate[0] - gate[1] * lags).gather(-1, best).softmax(-1)
        optimiser.zero_grad()
        (shares * torch.cat(chances, -1).detach().gather(-1, best)).sum(-1).log().mean().neg().backward()
        optimiser.param_groups[0]["lr"] = 0.1 * (1 - step / 100)
        optimiser.step()
    return torch.cat([torch.ones(1, 3), gate.detach()]).T.numpy() * np.array(present)[:, None]


def gate_of(model):
    return np.stack([model.tensors[name] for name in model.mixture.gates])


def test_the_gate_is_stock_adam_on_the_mixtures_loss(experts):
    assert np.abs(gate_of(experts.model) - (1, 0, 1)).max() > 0.5
    assert np.allclose(gate_of(experts.model), plain_gate(experts, [True] * 3), atol=0.02)


@pytest.mark.parametrize("fate", ["is late", pytest.param("diverges", marks=pytest.mark.full)])
def test_a_missing_expert_is_left_out_of_the_mixture(experts, fate):
    last = experts.blueprint.tasks[experts.blueprint.labels.index("round 2, lane 2")].inputs[2].root
    ruin = Poisoner(REFERENCE, math.nan, lambda x: len(x.inputs) > 2 and bundle_root(x.inputs[2]) == last)
    absences = experts.without("round 2, lane 2", "round 2, lane 2 answer")
    model = experts.run(**{"absences": absences} if fate == "is late" else {"machine": ruin}, out="fewer")

    assert np.allclose(gate_of(model), plain_gate(experts, [True, False, True]), atol=0.02)
    assert is_same(model.member(1), experts.outcome.mixture.member(1))
    assert all(is_same(model.member(each), experts.model.member(each)) for each in (0, 2))
    assert assay.load_mixture(experts.folder / "fewer").members == [1, 3]
    assert loaded_loss(experts, "fewer") == pytest.approx(experts.loss(model), abs=1e-3)


@pytest.mark.full
def test_a_mixture_with_no_expert_has_no_loss_and_does_not_load(experts):
    model = experts.run(absences=experts.without(*(f"round 2, lane {each} answer" for each in (1, 2, 3))), out="none")
    assert math.isnan(experts.loss(model))
    with pytest.raises(InputError, match=r"no member .* is left"):
        assay.load_mixture(experts.folder / "none")


@pytest.mark.parametrize("name", ["paths", "experts"])
def test_the_loader_has_the_reported_loss(request, name):
    trained = request.getfixturevalue(name)
    assert loaded_loss(trained) == pytest.approx(trained.loss(), abs=1e-4)
    assert trained.loss() < trained.loss(trained.outcome.mixture) - 0.5
    assert {each.suffix for each in (trained.folder / "out").iterdir()} == {".json", ".safetensors"}


@pytest.mark.full
@pytest.mark.parametrize("method", ["swarm", "dipaco", "dmoe"])
def test_job_run_reports_the_loss_of_what_it_exports(tmp_path, method):
    options = {"dipaco": DIPACO, "dmoe": DMOE}.get(method, {"method": method, "steps": 1, "data": SHORT["data"]})
    report = assay.run_job(write_job(tmp_path, **options), tmp_path / "out", "reference")
    if method == "swarm":
        stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    model = (lambda x: stock(x).logits.log_softmax(-1)) if method == "swarm" else assay.load_mixture(tmp_path / "out")
    tokens = np.frombuffer(TEXT.encode(), np.uint8).copy()
    assert report.eval_loss_end == pytest.approx(loss_of(model, tokens[-(len(tokens) // 50) :]), abs=1e-4)


@pytest.mark.parametrize(("name", "mixed"), [("paths", 1), ("experts", 2)])
@pytest.mark.parametrize("without", [(), (1,)])
def test_no_prediction_depends_on_its_target_or_on_what_follows(request, name, mixed, without):
    model = assay.load_mixture(request.getfixturevalue(name).folder / "out", without)
    tokens = torch.tensor(list(TEXT.encode()[:640])).reshape(40, 16)
    whole, shares = model(tokens), model.shares(tokens)
    assert torch.allclose(whole.exp().sum(-1), torch.ones(()))
    assert ((shares > 0).sum(-1) == mixed).all()
    assert (shares.sum((0, 1)).nonzero()[:, 0] + 1).tolist() == model.members
    assert (shares[:, 5:] == shares[:, 5:6]).all()
    for seen in (1, 3, 6, 9):
        assert torch.allclose(model(tokens[:, :seen]), whole[:, :seen], atol=1e-5)


def test_a_path_is_a_stock_model(paths, tmp_path):
    model = assay.load_mixture(paths.folder / "out")
    tokens = model.tokenizer("A class can", return_tensors="pt").input_ids
    model.member(int(model.shares(tokens)[0, -1].argmax()) + 1).save_pretrained(tmp_path)
    stock = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert torch.allclose(stock(tokens).logits[0, -1].log_softmax(-1), model(tokens)[0, -1], atol=1e-5)


@pytest.mark.parametrize("name", ["paths", "experts"])
def test_a_lane_trains_on_the_rows_that_the_loader_sends_it(request, name):
    trained = request.getfixturevalue(name)
    router, places = trained.model.mixture.router, trained.outcome.lanes.places
    for lane in range(places.shape[2]):
        assert (router.scores(trained.windows(places[:, :, lane]).numpy())[:, -1].argmax(1) == lane).all()


def test_no_task_holds_more_than_one_path_or_expert(paths, experts):
    for trained in (paths, experts):
        tasks, places = trained.blueprint.tasks, trained.blueprint.places
        size = signature_bytes((trained.outcome.lanes.weight_specs,))
        for task in tasks:
            outputs = [x for x in task.inputs if x.origin is Origin.OUTPUT and x.need is not Need.CARRY]
            read = [
                (x.source, signature_bytes((trained.blueprint.specs_of(Output(x.source, x.output)),))) for x in outputs
            ]
            if trained is experts:
                assert len({places[source][1] for source, each in read if each > size / 100}) <= 1
            elif places[task.index][1] is None:
                assert max(each for _, each in read) < 0.7 * size
            else:
                assert sum(each for _, each in read) in (0, size)


@pytest.mark.full
@pytest.mark.parametrize("options", [DIPACO, DMOE], ids=["dipaco", "dmoe"])
def test_a_screen_judges_an_update_on_its_lanes_own_rows(tmp_path, options):
    job = compile_job(load_job(write_job(tmp_path, **options | {"steps": 4, "batch_size": 6})), screened=True)
    blueprint, made = job.blueprint, {}
    run_plan(blueprint, REFERENCE, job.outcome.model, lambda task, outputs: made.update({task.index: outputs}))
    task = blueprint.tasks[blueprint.labels.index("round 2, lane 2")]
    inputs = [
        made[x.source][x.output] if x.origin is Origin.OUTPUT else blueprint.constants[x.root] for x in task.inputs
    ]
    honest = made[task.index]
    if options is DIPACO:
        false = [[-x for x in honest[0]], *honest[1:3], [-x for x in honest[3]]]
    else:
        false = [[2 * old - new for old, new in zip(inputs[0], honest[0], strict=True)], *honest[1:]]
    # All other rows become a byte that training has made less likely.
    (tokens, *rest), own = inputs[3], inputs[2][0].reshape(-1, 1) + np.arange(17)
    inputs[3] = [np.where(np.isin(np.arange(len(tokens)), own), tokens, 255), *rest]
    for key, (outputs, is_harmful) in product(range(3), [(honest, 0), (false, 1)]):
        given = [*inputs, [np.ones(len(inputs), np.int8)], *outputs, [np.array([key, 7], np.int32)]]
        assert BACKEND.run(blueprint.programs[task.screen], [], given)[0][0] == is_harmful


@pytest.fixture(scope="module")
def going_on(experts):
    """Options for a job that starts from the experts' export."""
    return lambda base="out", **replaced: DMOE | {"model": {"base": str(experts.folder / base), **replaced}}


def replacing(path, number, folder):
    path.write_text(path.read_text().replace("[data]", f"replace = {{{number} = {json.dumps(str(folder))}}}\n[data]"))
    return path


@pytest.mark.full
def test_one_expert_is_trained_again_without_the_rest(experts, going_on, tmp_path):
    further = Trained(tmp_path, **going_on(), retrain=[2])
    assert [is_same(further.model.member(each), experts.model.member(each)) for each in range(3)] == [True, False, True]
    assert further.compiled.tokens_trained * 3 == experts.compiled.tokens_trained
    assert further.loss(further.outcome.mixture) == experts.loss() > further.loss()
    assert further.blueprint.tasks[further.blueprint.labels.index("round 2, gate")].quorum == 1

    # From its first weights again it comes to the same bits, so it never depended on the others.
    job = replacing(write_job(tmp_path, **going_on(), retrain=[2]), 2, tmp_path / "model")
    again = compile_job(load_job(job))
    assert run_plan(again.blueprint, REFERENCE, again.outcome.model).root == bundle_root(
        [*experts.model.tensors.values()]
    )


@pytest.mark.full
def test_an_expert_that_was_missing_stays_out_until_it_is_trained(experts, going_on, tmp_path):
    experts.run(absences=experts.without("round 2, lane 2 answer"), out="lacking")
    assert Trained(tmp_path, **going_on("lacking"), retrain=[]).model.answered.tolist() == [True, False, True]
    assert is_same(Trained(tmp_path, **going_on("lacking"), retrain=[2]).model.tensors, experts.model.tensors)


@pytest.mark.full
def test_an_expert_is_replaced_with_no_training_and_the_gate_learns_what_it_is_worth(experts, going_on, tmp_path):
    tokens = experts.windows(np.arange(0, 3000, 50))
    share, best = assay.load_mixture(experts.folder / "out").shares(tokens).mean((0, 1)).max(0)
    job = replacing(write_job(tmp_path, **going_on(), retrain=[]), int(best) + 1, tmp_path / "model")
    report, model = assay.run_job(job, tmp_path / "out", "reference"), assay.load_mixture(tmp_path / "out")
    untrained = {name: x.detach().numpy() for name, x in model.member(int(best) + 1).named_parameters()}
    assert is_same(untrained, experts.outcome.mixture.member(0))
    assert report.tokens_trained == assay.check_job(job).passes == 0
    assert report.eval_loss_end < report.eval_loss_start
    assert model.shares(tokens)[..., best].mean() < share / 4


def test_a_job_that_cannot_go_on_from_a_folder_is_refused(paths, going_on, tmp_path):
    wider = write_job(tmp_path / "wider", CONFIG | {"rms_norm_eps": 0.1}).parent / "model"
    for options, folder, message in [
        (going_on() | {"lanes": 4}, None, "training.lanes: .* has 3 experts"),
        (going_on() | {"prefix": 7}, None, "training.prefix: .* is routed by 6 tokens"),
        ({"model": going_on()["model"]}, None, "model.base: .* is a mixture"),
        (going_on(paths.folder / "out"), None, "model.base: .* is a mixture"),
        (going_on(), wider, "model.replace: .* has another rms_norm_eps"),
        (going_on(), tmp_path / "nowhere", "model.replace: there is no .*config.json"),
        (going_on(), paths.folder / "out", "model.replace: .* is a mixture"),
        (DMOE, wider, "model.replace: it needs model.base to be"),
        (DMOE | {"retrain": [1]}, None, "training.retrain: it needs model.base to be"),
    ]:
        job = write_job(tmp_path, **options)
        with pytest.raises(InputError, match=message):
            assay.check_job(replacing(job, 1, folder) if folder else job)


def test_the_router_finds_kinds_of_text_in_even_shares():
    kinds = np.arange(900) // 300
    tokens = np.random.default_rng(0).integers(0, 20, (900, 12)) + 15 * kinds[:, None]
    tokens[::3, 8:] = NO_TOKEN
    choices = fit_router(tokens, 3, 50_000, 12).choices(tokens)
    found = np.bincount(3 * kinds + choices, minlength=9).reshape(3, 3)
    assert sorted(found.argmax(1)) == [0, 1, 2]
    assert found.max(1).min() > 290

    text = np.frombuffer(TEXT.encode(), np.uint8)[np.arange(4000)[:, None] + np.arange(16)].astype(np.int64)
    for members in (2, 5, 16):
        assert np.allclose(np.bincount(fit_router(text, members, 256, 16).choices(text)), 4000 / members, rtol=0.1)


def test_the_router_is_the_same_on_every_machine():
    tokens = (np.random.PCG64(0).random_raw((500, 8)) % np.uint64(3000)).astype(np.int64)
    router = fit_router(tokens, 4, 3000, 8)
    assert (bundle_root([router.table]).hex()[:16], router.unit) == ("d0c203c1a6a6a996", 13281395)


def test_rows_are_routed_by_their_own_tokens_and_not_by_their_padding(tmp_path):
    rows = jsonl({"text": ("abc " if n % 2 else "XYZ ") * (1 + n // 2 % 5)} for n in range(60))
    more = '[training]\nmethod = "dmoe"\nlanes = 2\n'
    with pytest.raises(InputError, match=r"Set data\.packing = false"):
        assay.check_job(data_job(tmp_path, "rows.jsonl", rows, length=32, more=more))
    job = load_job(data_job(tmp_path, "rows.jsonl", rows, "packing = false", 32, more))
    corpus = corpus_of(job.path)
    router, places = route(LanguageWorkload(job, load_model(job), corpus), job.training)
    for lane in range(2):
        for place in np.unique(places[:, :, lane]):
            row = corpus.whole[32 * place : 32 * place + 32]
            assert router.scores(row.tokens[None, : row.positions.max() + 1])[0, -1].argmax() == lane


@pytest.mark.parametrize(
    ("options", "levels"),
    [({}, "00011"), ({"cuts": [3]}, "00001"), ({"modules": [1, 2, 2]}, "00122"), ({"cuts": [1]}, "00111")],
)
def test_blocks_are_dealt_to_levels(options, levels):
    """The embedding, three blocks, and the head."""
    blocks = torch.nn.ModuleList(torch.nn.Linear(4, 4, bias=False) for _ in range(3))
    module = torch.nn.ModuleDict({"a": torch.nn.Embedding(2, 4), "b": blocks, "c": torch.nn.Linear(4, 2, bias=False)})
    assert levels_of(Learner(module, None), assay.Training(method="dipaco", **options)) == tuple(map(int, levels))


@pytest.mark.parametrize(
    ("given", "modules", "lanes"),
    [({}, [2, 2], 4), ({"lanes": 6}, [2, 3], 6), ({"lanes": 2}, [1, 2], 2), ({"modules": [2, 1, 4]}, [2, 1, 4], 8)],
)
def test_lanes_and_modules_follow_from_each_other(given, modules, lanes):
    training = assay.Training(method="dipaco", **given)
    assert (training.modules, training.lanes) == (modules, lanes)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (DIPACO | {"modules": [2, 3], "lanes": 4}, "modules makes 6 paths"),
        (DIPACO | {"modules": [4]}, "2 to 8 levels"),
        (DIPACO | {"modules": []}, "2 to 8 levels"),
        (DIPACO | {"modules": [2, 0]}, "training.modules.1"),
        (DIPACO | {"modules": ["2", 2]}, "training.modules.0"),
        (DIPACO | {"modules": [200, 200]}, "2 to 256 paths, not 40,000"),
        (DIPACO | {"lanes": 1}, "2 to 256 paths, not 1"),
        (DIPACO | {"lanes": 300}, "2 to 256 paths, not 300"),
        (DIPACO | {"cuts": [1, 2]}, "2 levels need 1 cut"),
        (DIPACO | {"cuts": [2]}, "level 2 would have no weights"),
        (DIPACO | {"modules": [2, 1, 1]}, "level 2 would have no weights"),
        (DIPACO | {"retrain": [1]}, 'retrain does nothing in "dipaco"'),
        (DIPACO | {"model": {"lora_rank": 2}}, "trains every weight"),
        (DIPACO | {"text": "a" * 2000}, "no row's first 6 tokens lead to lane 2. Raise prefix"),
        (DMOE | {"lanes": 60}, "2 to 59 experts, not 60"),
        (DMOE | {"top_k": 4}, "more than the 3 experts"),
        (DMOE | {"retrain": [0]}, "from 1 to 3"),
        (DMOE | {"prefix": 2000}, "training.prefix"),
        ({"prefix": 4}, 'prefix does nothing in "diloco"'),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_key_that_does_not_fit_is_named(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        assay.check_job(write_job(tmp_path, **options))


def test_a_module_of_ones_own_has_no_text_to_route():
    with pytest.raises(InputError, match="routes text by its first tokens"):
        assay.compile_module(torch.nn.Linear(2, 2), None, [torch.ones(4, 2)], assay.Training(method="dmoe"))


def test_a_damaged_folder_is_refused(experts, tmp_path):
    design, tensors = json.loads((experts.folder / "out" / "mixture.json").read_text()), experts.model.tensors
    save = safetensors.numpy.save
    for name, content, message in [
        ("mixture.json", b"[" * 100_000, "mixture.json"),
        ("mixture.json", json.dumps(design | {"top_k": 4}).encode(), "do not suit"),
        ("mixture.json", json.dumps(design | {"modules": [4]}).encode(), "is not the router"),
        ("router.safetensors", b"", "missing or damaged"),
        ("mixture.safetensors", save({k: x for k, x in tensors.items() if k != "gate.expert2"}), "of its gate"),
        ("mixture.safetensors", save({**tensors, "expert3.lm_head.weight": np.ones(1)}), "gives member 3"),
        ("mixture.safetensors", save({**tensors, "gate.expert1": np.full(3, np.nan, np.float32)}), "of its gate"),
        ("config.json", b"{", "does not load"),
    ]:
        shutil.copytree(experts.folder / "out", tmp_path, dirs_exist_ok=True)
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match=message):
            assay.load_mixture(tmp_path)
    with pytest.raises(InputError, match="no member 4"):
        assay.load_mixture(experts.folder / "out", without=[4])
    with pytest.raises(InputError, match="Name the folder of a dipaco or a dmoe job"):
        assay.load_mixture(experts.folder / "model")
