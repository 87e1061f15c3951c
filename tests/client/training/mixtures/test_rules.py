"""`dipaco` and `dmoe` against their rules in plain PyTorch."""

import copy
import math
from itertools import product

import numpy as np
import pytest
import torch

import assay
from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Poisoner
from assay.training.compile_job import compile_job
from assay.training.plans.local_runner import run_plan
from assay.training.plans.plan_builder import Output
from assay.util.errors import InputError
from assay_engine.commitments import bundle_root
from assay_engine.validation import signature_bytes
from assay_protocol.task import Need, Origin
from helpers.tiny_jobs import write_job
from helpers.tiny_mixtures import BACKEND, DIPACO, DMOE, REFERENCE, Trained, is_same, loaded_loss

GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 16, "n_layer": 3, "n_head": 2, "n_positions": 17}


class Worker:
    """Stock AdamW on one lane's batches."""

    def __init__(self, trained, lane):
        self.module, self._trained, self._lane = copy.deepcopy(trained.compiled.setup.model.module), trained, lane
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
                if (round_, lane) not in late:
                    moves[key].append(shared[key] - weight.detach())
        for key, weight in shared.items():
            weight.grad = torch.stack(moves[key]).mean(0)
        outer.step()
    return {f"level{level_of(name) + 1}.module{n + 1}.{name}": x for (name, n), x in shared.items()}


def head_or_not(name):
    return int(name.startswith(("model.norm", "lm_head")))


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
    answer = trained.plan_builder.tasks[trained.plan_builder.labels.index("round 2, lane 1 answer")]
    windows, router = (
        trained.windows(trained.plan_builder.constants[answer.inputs[1].root][0]),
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
    last = experts.plan_builder.tasks[experts.plan_builder.labels.index("round 2, lane 2")].inputs[2].root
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


def test_no_task_holds_more_than_one_path_or_expert(paths, experts):
    for trained in (paths, experts):
        tasks, places = trained.plan_builder.tasks, trained.plan_builder.places
        size = signature_bytes((trained.outcome.lanes.weight_specs,))
        for task in tasks:
            outputs = [x for x in task.inputs if x.origin is Origin.OUTPUT and x.need is not Need.CARRY]
            read = [
                (x.source, signature_bytes((trained.plan_builder.specs_of(Output(x.source, x.output)),)))
                for x in outputs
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
    plan_builder, made = job.plan_builder, {}
    run_plan(plan_builder, REFERENCE, job.outcome.model, lambda task, outputs: made.update({task.index: outputs}))
    task = plan_builder.tasks[plan_builder.labels.index("round 2, lane 2")]
    inputs = [
        made[x.source][x.output] if x.origin is Origin.OUTPUT else plan_builder.given(task.index, x)
        for x in task.inputs
    ]
    honest = made[task.index]
    if options is DIPACO:
        false = [[-x for x in honest[0]], *honest[1:3], [-x for x in honest[3]]]
    else:
        false = [[2 * old - new for old, new in zip(inputs[0], honest[0], strict=True)], *honest[1:]]
    # All other rows become a byte that training has made less likely.
    (tokens, *rest), own = inputs[3], inputs[2][-1].reshape(-1, 1) + np.arange(17)
    inputs[3] = [np.where(np.isin(np.arange(len(tokens)), own), tokens, 255), *rest]
    for key, (outputs, is_harmful) in product(range(3), [(honest, 0), (false, 1)]):
        given = [*inputs, [np.ones(len(inputs), np.int8)], *outputs, [np.array([key, 7], np.int32)]]
        assert BACKEND.run(plan_builder.programs[task.screen], [], given)[0][0] == is_harmful
