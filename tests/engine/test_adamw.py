import numpy as np
import pytest
import torch

from assay_engine.compiler.adamw import AdamW
from assay_engine.compiler.graph import Graph
from assay_engine.reference import ReferenceBackend
from assay_engine.tensor import DType, Spec

SPECS = (Spec(DType.F32, (5, 7)), Spec(DType.F32, (7,)), Spec(DType.F32, (2, 3, 4)))


@pytest.mark.parametrize("optimiser", [AdamW(), AdamW((0.8, 0.999), epsilon=1e-3, weight_decay=0.5)])
def test_steps_follow_torch_with_and_without_clipping(optimiser):
    graph = Graph((SPECS, optimiser.state_specs(SPECS)), (SPECS, (Spec(DType.F32, ()),)))
    program = graph.finish(optimiser.step(graph.state[0], graph.inputs[0], graph.state[1], graph.inputs[1][0]))
    generator = np.random.default_rng(0)
    weights = [generator.normal(size=spec.shape).astype(np.float32) for spec in SPECS]
    state = [weights, [spec.zeros() for spec in optimiser.state_specs(SPECS)]]

    parameters = [torch.tensor(each, dtype=torch.float64, requires_grad=True) for each in weights]
    groups = [{"params": [each], "weight_decay": optimiser.weight_decay * (each.ndim > 1)} for each in parameters]
    theirs = torch.optim.AdamW(groups, betas=optimiser.betas, eps=optimiser.epsilon)

    clipped = set()
    for step, scale in enumerate([0.01, 5, 0, 0.05, 100, 1e-6] * 4):
        rate = 0.05 / (1 + step)
        gradients = [generator.normal(0, scale, spec.shape).astype(np.float32) for spec in SPECS]
        state = ReferenceBackend().run(program, state, [gradients, [np.array(rate, np.float32)]])

        for parameter, gradient, group in zip(parameters, gradients, theirs.param_groups, strict=True):
            parameter.grad, group["lr"] = torch.tensor(gradient, dtype=torch.float64), rate
        clipped.add(bool(torch.nn.utils.clip_grad_norm_(parameters, 1.0) > 1.0))
        theirs.step()
        for ours, parameter in zip(state[0], parameters, strict=True):
            np.testing.assert_allclose(ours, parameter.detach(), rtol=2e-6, atol=2e-6)
    assert clipped == {True, False}


def test_the_moments_of_a_weight_with_no_gradient_end_at_zero_and_are_never_subnormal():
    specs = SPECS[1:2]
    graph = Graph((specs, AdamW().state_specs(specs)))
    zeros, rate = [graph.full(0, DType.F32, (7,))], graph.full(1e-3, DType.F32)
    program = graph.finish(AdamW().step(graph.state[0], zeros, graph.state[1], rate))
    state = [[np.full(spec.shape, 1e-20, np.float32) for spec in bundle] for bundle in program.state]
    for _ in range(20):
        state = ReferenceBackend().run(program, state, [], steps=20)
        moments = np.abs(state[1][:2])
        assert not ((moments > 0) & (moments < np.finfo(np.float32).tiny)).any()
    assert not moments.any()
