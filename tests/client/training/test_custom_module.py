import re
import runpy
import subprocess
import sys

import pytest
import torch
from torch import nn

import assay
from assay_engine.commitments import bundle_root
from helpers.in_process_market import Marketplace
from helpers.paths import ROOT

EXAMPLE = ROOT / "examples" / "shapes.py"
INPUTS = torch.arange(60.0).reshape(20, 3).sin()
DATA = [INPUTS, INPUTS.sum(1, keepdim=True)]


def squared_error(module, inputs, targets):
    return nn.functional.mse_loss(module(inputs), targets)


def line():
    with assay.ExactInit(0):
        return nn.Linear(3, 1)


def test_the_example_learns_to_tell_shapes_apart(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert float(re.search(r"accuracy ([\d.]+)%", capsys.readouterr().out)[1]) > 90


def test_importing_the_package_loads_no_torch():
    check = "import sys, assay; assay.Training, assay.AssayError; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
    assert all(getattr(assay, name) for name in assay.__all__)


def test_a_loss_that_suits_only_training_mode_does_not_lose_the_run():
    def loss(module, inputs, targets):
        assert module.training
        return squared_error(module, inputs, targets)

    run = assay.compile_module(line(), loss, DATA, assay.Training(rounds=1, steps=1)).run("reference")
    assert not torch.equal(run.module.weight, line().weight)
    assert "could not be compared" in run.warnings[0]


def test_full_batches_train_as_stock_adamw_does_and_leave_the_builders_module_alone():
    options = {"rounds": 1, "steps": 1, "batch_size": 5, "accumulation": 4, "learning_rate": 0.1}
    module, stock = line(), line()
    run = assay.compile_module(module, squared_error, DATA, assay.Training(method="lofi", **options)).run("reference")
    assert torch.equal(module.weight, stock.weight)

    loss = squared_error(stock, *DATA)
    loss.backward()
    torch.optim.AdamW([stock.weight], 0.1, weight_decay=0.1).step()
    assert run.losses == [pytest.approx(loss.item(), rel=1e-3)]
    torch.testing.assert_close(run.module.weight, stock.weight)


def test_the_network_trains_a_module_to_the_same_bits(network, tmp_path):
    job = assay.compile_module(line(), squared_error, DATA, assay.Training(lanes=1, rounds=1, steps=2))
    market = Marketplace(network, tmp_path, job.plan_builder)
    market.finish(market.solver(), market.verifier())
    weights, local = market.output(job.model), job.run("reference")
    assert f"0x{bundle_root(weights).hex()}" == local.model_root
    assert torch.equal(job.with_weights(weights).weight, local.module.weight)
    with pytest.raises(assay.AssayError, match="types and shapes"):
        job.with_weights(weights[:1])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data": INPUTS}, "data: it must be a list"),
        ({"data": [INPUTS, INPUTS[:5]]}, r"data\[1\]: it has 5 rows"),
        ({"data": [INPUTS.double()]}, r"data\[0\]: it holds torch.float64"),
        ({"data": [INPUTS.numpy()]}, r"data\[0\]: it must be a tensor"),
        ({"data": [INPUTS]}, "the loss cannot be traced.*missing 1 required"),
        ({"module": line().requires_grad_(False)}, "no parameter that requires a gradient"),
        ({"loss": lambda m, x, y: m(x) - y}, "a tensor of one f32"),
        ({"loss": lambda m, x, y: y.sum()}, "does not depend on any parameter"),
    ],
)
def test_what_cannot_train_is_refused_with_its_cause(changes, message):
    with pytest.raises(assay.AssayError, match=message):
        assay.compile_module(**{"module": line(), "loss": squared_error, "data": DATA} | changes)
