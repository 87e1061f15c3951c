"""A loss with no matrix product, so its gradient is exact, and a method's own arithmetic is all that is compared."""

import torch
from torch import nn

import assay
from assay.training.custom_module import TensorWorkload, _columns
from assay.training.methods.registry import write_tasks
from assay.training.plans.plan_builder import PlanBuilder
from assay_engine.compiler.learner import Learner

DATA = [torch.rand(64, 3, generator=torch.Generator().manual_seed(0)) * 2]
TRAINING = {"lanes": 3, "rounds": 3, "steps": 4, "batch_size": 2, "learning_rate": 0.02}


class Toy(nn.Module):
    """Tiles of several sizes, a stack of two, an embedding, a side that is prime, and tensors of other ranks."""

    def __init__(self, shapes=((70, 48), (70, 48), (8, 67), (5,), (), (6, 2, 3))):
        super().__init__()
        self.layers = nn.ParameterList(torch.empty(shape) for shape in shapes)
        self.table = nn.Embedding(12, 10)
        generator = torch.Generator().manual_seed(1)
        for number, each in enumerate(self.parameters()):
            each.data = torch.randn(each.shape, generator=generator) * 0.3
            self.register_buffer(f"aims{number}", torch.randn((3, *each.shape), generator=generator))


def loss(module, rows):
    """Each weight is drawn to a mix of three aims, and the batch says which mix."""
    mix = rows.mean(0)
    aims = (each[0] * mix[0] + each[1] * mix[1] + each[2] * mix[2] for each in module.buffers())
    return sum((x - aim).square().sum() for x, aim in zip(module.parameters(), aims, strict=True)) * 0.005


def toy_plan(module=None, *, screened=False, fan_in=None, objective=loss, hardware=None, **options):
    """The plan's builder, the outcome and the settings."""
    plan_builder, training = PlanBuilder(hardware=hardware), assay.Training(**TRAINING | options)
    workload = TensorWorkload(Learner(module or Toy(), objective), _columns(DATA))
    tree = {"fan_in": fan_in} if fan_in else {}
    return plan_builder, write_tasks(plan_builder, workload, training, screened=screened, **tree), training
