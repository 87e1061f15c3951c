"""The program with which verifiers look for harmful updates."""

import numpy as np
import pytest
import torch
from torch import nn

import assay
from assay.config.job_file import load_job
from assay.devnet.demo.sample_job import write_sample_job
from assay.training.compile_job import compile_job
from assay.training.methods.parts.step_graph import FROZEN_INPUT
from assay.training.plans.local_runner import run_plan
from assay_engine.backends import open_backend
from assay_engine.encoding import encode_program
from assay_engine.isa import OperandSource
from assay_engine.tensor import DType, Spec
from assay_protocol.computation import ExactMachine
from assay_protocol.pricing import demand_of
from assay_protocol.task import NO_SCREEN, SCREEN_KEY, Origin
from helpers.tiny_jobs import CONFIG, write_job

CPU = open_backend("cpu")
KEYS = np.random.default_rng(0).integers(-(2**31), 2**31, (200, 2)).astype(np.int32)
GPT2 = {"model_type": "gpt2", "vocab_size": 256, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 16}
INPUTS = torch.arange(60.0).reshape(20, 3).sin()
DATA = [INPUTS, INPUTS.sum(1, keepdim=True)]


@pytest.fixture(scope="module", params=["reference", "cpu"])
def backend(request):
    return open_backend(request.param)


class Claim:
    """An honest lane task, as a verifier's screen sees it."""

    def __init__(self, plan_builder, task, outputs):
        self.program, self.outputs = plan_builder.programs[task.screen], outputs[task.index]
        self.inputs = [
            outputs[each.source][each.output] if each.origin is Origin.OUTPUT else plan_builder.given(task.index, each)
            for each in task.inputs
        ]
        self.start, self.published = self.inputs[0], self.outputs[0]

    def flags(self, backend, published=None, keys=3):
        presence = [np.ones(len(self.inputs), np.int8)]
        bundles = [*self.inputs, presence, published or self.published, *self.outputs[1:]]
        return [bool(backend.run(self.program, [], [*bundles, [key]])[0][0]) for key in KEYS[:keys]]


def claims_of(plan_builder, model):
    outputs = {}
    run_plan(plan_builder, ExactMachine(CPU), model, lambda task, bundles: outputs.update({task.index: bundles}))
    return [Claim(plan_builder, task, outputs) for task in plan_builder.tasks if task.screen != NO_SCREEN]


def job(folder, config=CONFIG, screened=True, **options):
    return compile_job(
        load_job(write_job(folder, config, **{"batch_size": 24, "steps": 16} | options)), screened=screened
    )


def first_claim(folder, config=CONFIG, **options):
    compiled = job(folder, config, **options)
    return claims_of(compiled.plan_builder, compiled.outcome.model)[0]


def module_claim(module, loss, data=DATA, **options):
    training = assay.Training(**{"lanes": 1, "rounds": 1, "steps": 5, "learning_rate": 0.05} | options)
    compiled = assay.compile_module(module, loss, data, training, screened=True)
    return claims_of(compiled.plan_builder, compiled.model)[0]


def scaled(bundle, factor):
    return [each * np.float32(factor) for each in bundle]


def noise_like(bundle, factor):
    """With `factor` times the norm."""
    size, random = np.sqrt(np.mean(np.concatenate([each.ravel() for each in bundle]) ** 2)), np.random.default_rng(0)
    return [random.normal(0, factor * size, each.shape).astype(np.float32) for each in bundle]


def bundles_read(program):
    return {x.bundle for each in program.instructions for x in each.operands if x.source is OperandSource.INPUT}


def line():
    with assay.ExactInit(0):
        return nn.Linear(3, 1)


def squared_error(module, inputs, targets):
    return nn.functional.mse_loss(module(inputs), targets)


@pytest.fixture(scope="module")
def claim(tmp_path_factory):
    return first_claim(tmp_path_factory.mktemp("job"))


def test_a_screen_has_the_promised_shape_and_reads_no_carry(claim):
    program = claim.program
    assert (program.state, program.inputs[-1]) == ((), (SCREEN_KEY,))
    assert program.result_signature == ((Spec(DType.I8, ()),),)
    weights, data, published, key = 0, 3, 8, 11
    assert bundles_read(program) == {weights, data, FROZEN_INPUT, published, key}


@pytest.mark.parametrize("method", ["diloco", "lofi"])
def test_every_lane_task_has_one_only_if_asked_and_the_model_is_the_same(tmp_path, method, monkeypatch):
    screened = job(tmp_path, method=method)
    monkeypatch.setattr(
        "assay.training.methods.parts.lane_task.compile_screen", lambda *_: pytest.fail("it built a screen")
    )
    plain = job(tmp_path, screened=False, method=method)
    assert {task.screen for task in plain.plan.tasks} == {NO_SCREEN}
    is_lane = ["lane" in label for label in screened.plan_builder.labels]
    assert [task.screen != NO_SCREEN for task in screened.plan.tasks] == is_lane
    roots = {run_plan(each.plan_builder, ExactMachine(CPU), each.outcome.model).root for each in (screened, plain)}
    assert len(roots) == 1


def test_an_honest_update_passes_and_a_harmful_one_does_not(claim, backend):
    assert not any(claim.flags(backend))
    for harmful in (scaled(claim.published, -1), scaled(claim.published, -4), noise_like(claim.published, 30)):
        assert all(claim.flags(backend, harmful))


def test_a_loss_that_is_only_a_little_worse_passes(claim, backend):
    assert not any(claim.flags(backend, scaled(claim.published, -0.01)))


def test_lofi_publishes_weights_and_not_their_change(tmp_path, backend):
    claim = first_claim(tmp_path, method="lofi")
    assert not any(claim.flags(backend) + claim.flags(backend, claim.start))
    assert all(claim.flags(backend, [2 * old - new for old, new in zip(claim.start, claim.published, strict=True)]))


@pytest.mark.parametrize("value", [np.nan, np.inf, -3e38])
def test_what_a_merge_would_drop_is_flagged_even_where_no_row_reads_it(claim, backend, value):
    published = scaled(claim.published, 1)
    published[0][255, 0] = value  # The embedding of a byte that UTF-8 never uses.
    assert all(claim.flags(backend, published, keys=2))


def test_a_loss_that_is_not_a_number_is_flagged(backend):
    module = nn.Linear(1, 1, bias=False)
    nn.init.ones_(module.weight)
    claim = module_claim(module, lambda module, x: module(x).sqrt().mean(), [torch.ones(4, 1)])
    assert not any(claim.flags(backend))
    assert all(claim.flags(backend, [np.full((1, 1), 2, np.float32)]))


def test_an_update_that_starts_uphill_is_flagged_wherever_it_ends(backend):
    module = nn.Linear(1, 1, bias=False)
    nn.init.constant_(module.weight, 0.4)
    # Two valleys, at 1 and at -1.
    claim = module_claim(module, lambda module, x: (module(x).square() - 1).square().mean(), [torch.ones(4, 1)])
    assert not any(claim.flags(backend, [np.full((1, 1), -0.6, np.float32)]))
    assert all(claim.flags(backend, [np.full((1, 1), 1.4, np.float32)]))
    # This one starts downhill, and goes too far.
    assert all(claim.flags(backend, [np.full((1, 1), -2, np.float32)]))


def test_a_loss_that_takes_one_size_of_batch_is_screened_on_that(backend):
    def loss(module, inputs, targets):
        return (module(inputs).view(20) - targets.view(20)).square().mean()

    claim = module_claim(line(), loss, batch_size=20)
    assert not any(claim.flags(backend))
    assert all(claim.flags(backend, scaled(claim.published, -1)))


def test_the_margin_holds_for_a_loss_below_zero(backend):
    claim = module_claim(line(), lambda module, x, y: squared_error(module, x, y) - 100)
    assert not any(claim.flags(backend, scaled(claim.published, 0)))


def test_the_key_picks_the_rows_and_can_pick_any(backend):
    module = nn.Embedding(4, 1)
    nn.init.ones_(module.weight)
    claim = module_claim(module, lambda module, rows: module(rows).square().mean(), [torch.arange(4)], batch_size=1)
    # Each update spoils one row, so each key flags exactly one of them.
    flags = np.array([claim.flags(backend, [-each[:, None]], keys=200) for each in np.eye(4, dtype=np.float32)])
    assert (flags.sum(0) == 1).all()
    assert flags.sum(1).min() > 30


def test_dropout_is_off(tmp_path):
    plain, dropping = (job(tmp_path, config) for config in (CONFIG, CONFIG | {"attention_dropout": 0.5}))
    assert plain.plan.tasks[0].recipe != dropping.plan.tasks[0].recipe
    assert plain.plan.tasks[0].screen == dropping.plan.tasks[0].screen


def test_a_loss_that_always_draws_gets_the_same_numbers_twice(backend):
    claim = module_claim(line(), lambda module, x, y: squared_error(module, x, y + 9 * torch.rand_like(y)))
    assert not any(claim.flags(backend, scaled(claim.published, 0)))
    assert all(claim.flags(backend, scaled(claim.published, 1000)))


@pytest.mark.parametrize("precision", ["precise", "fast"])
@pytest.mark.parametrize("config", [CONFIG, GPT2], ids=["llama", "gpt2"])
def test_adapters_are_screened_on_the_frozen_weights_that_solvers_get(tmp_path, backend, config, precision):
    options = {"model": {"lora_rank": 2}, "precision": precision, "steps": 30, "learning_rate": 0.03}
    screened, plain = (job(tmp_path, config, screened=each, **options) for each in (True, False))
    assert screened.plan.tasks[0].inputs == plain.plan.tasks[0].inputs
    claim = claims_of(screened.plan_builder, screened.outcome.model)[0]
    assert not any(claim.flags(backend))
    # From the trained adapters, the way back is a real harm.
    claim.inputs[0] = [old - change for old, change in zip(claim.start, claim.published, strict=True)]
    assert all(claim.flags(backend, scaled(claim.published, -1)))


class Calibrated(nn.Linear):
    def __init__(self):
        super().__init__(3, 1)
        self.register_buffer("gain", torch.ones(3))
        self.register_buffer("sign", -torch.ones(1))

    def forward(self, inputs):
        outputs = super().forward(inputs * self.gain.sqrt())
        return outputs if self.training else outputs * self.sign


def test_a_constant_that_only_evaluation_reads_reaches_the_screen(backend):
    module = Calibrated()
    for each in module.parameters():
        nn.init.zeros_(each)
    claim = module_claim(module, squared_error, batch_size=20)
    # Evaluation negates the output, so here it is the honest update that does harm.
    assert all(claim.flags(backend))
    assert not any(claim.flags(backend, scaled(claim.published, -1)))


def test_torchs_own_transformer_layer_can_be_screened():
    with assay.ExactInit(0):
        layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    rows = torch.arange(240.0).reshape(20, 3, 4).sin()
    claim = module_claim(layer, squared_error, [rows, -rows], steps=30)
    assert not any(claim.flags(CPU))


def test_the_cache_keeps_screens_and_tells_them_apart(tmp_path, monkeypatch):
    def screen(**options):
        compiled = job(tmp_path, **options)
        return encode_program(compiled.plan_builder.programs[compiled.plan.tasks[0].screen])

    changes = [{}, {"method": "lofi"}, {"precision": "fast"}, {"batch_size": 3}]
    screens = [screen(**each) for each in changes]
    assert len(set(screens)) == len(changes)
    monkeypatch.setattr("assay_engine.compiler.learner.trace", lambda *_, **__: pytest.fail("it traced"))
    assert [screen(**each) for each in changes] == screens


@pytest.mark.full
def test_on_the_demos_job_it_is_cheap_and_seldom_wrong(tmp_path):
    compiled = compile_job(load_job(write_sample_job(tmp_path)), screened=True)
    claims = claims_of(compiled.plan_builder, compiled.outcome.model)
    assert demand_of([(claims[0].program, 1)], 1).work < 0.03 * compiled.lanes.recipe.demand.work

    def rate(change):
        return np.mean([each.flags(CPU, change(each.published), keys=20) for each in claims])

    assert rate(lambda update: update) < 0.02
    assert rate(lambda update: scaled(update, -1)) > 0.95
    assert rate(lambda update: scaled(update, -4)) > 0.95
    assert rate(lambda update: noise_like(update, 10)) > 0.95
