"""Traces any torch module and its loss into graph values: the loss and its gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch

from assay_engine.compiler.graph import Value
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.random_numbers import Noise
from assay_engine.compiler.symbolic import FROM_TORCH
from assay_engine.compiler.tracing import trace
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import Array

Loss = Callable[..., torch.Tensor]
"""From the module and a batch's tensors to one number."""


class Learner:
    """Splits a module's tensors into the weights that train, and the constants that do not."""

    def __init__(self, module: torch.nn.Module, loss: Loss, delicate: Sequence[torch.nn.Module] = ()) -> None:
        self.module, self._objective, self._delicate = module, _Objective(module, loss), delicate
        self.weights = {name: each for name, each in module.named_parameters() if each.requires_grad}
        frozen = {name: each for name, each in module.named_parameters() if not each.requires_grad}
        self.constants = {name: each for name, each in (frozen | dict(module.named_buffers())).items() if each.numel()}
        if not self.weights:
            raise UnsupportedModelError("the model has no parameter that requires a gradient")
        for name, each in (self.weights | self.constants).items():
            if each.dtype not in FROM_TORCH or each.device.type != "cpu" or not each.numel():
                kind = f"{each.numel():,} of {each.dtype} on {each.device}"
                raise UnsupportedModelError(f"{name} holds {kind}, and programs take f32 and integers from the CPU")

    def weight_arrays(self) -> list[Array]:
        return [each.detach().numpy().copy() for each in self.weights.values()]

    def constant_arrays(self) -> list[Array]:
        """These share the module's memory."""
        return [
            (each.to(torch.int8) if each.dtype is torch.bool else each).detach().numpy()
            for each in self.constants.values()
        ]

    def loss(
        self,
        weights: Sequence[Value],
        constants: Sequence[Value],
        batch: Sequence[Value],
        precision: Precision,
        key: Value | None = None,
    ) -> Value:
        """In evaluation mode, so with no dropout. The key is for a loss that draws random numbers even then."""
        with self.in_mode(training=False):
            arguments = [*weights, *constants, *batch]
            noise = Noise(key) if key else None
            return trace(lambda x: [self._loss(x)], arguments, precision, 0, noise, self.module, self._delicate)[0]

    def loss_and_gradients(
        self,
        weights: Sequence[Value],
        constants: Sequence[Value],
        batch: Sequence[Value],
        precision: Precision,
        key: Value | None = None,
    ) -> tuple[Value, list[Value]]:
        """In training mode if there is a key for its random numbers, and otherwise in evaluation mode."""

        def both(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            loss = self._loss(tensors)
            if not loss.requires_grad:
                raise UnsupportedModelError("the loss does not depend on any parameter that requires a gradient")
            return [loss, *torch.autograd.grad(loss, tensors[: len(weights)], materialize_grads=True)]

        with self.in_mode(training=key is not None):
            arguments = [*weights, *constants, *batch]
            noise = Noise(key) if key else None
            loss, *gradients = trace(both, arguments, precision, len(weights), noise, self.module, self._delicate)
        return loss, gradients

    @contextmanager
    def in_mode(self, training: bool) -> Iterator[None]:
        """Afterwards every submodule has its old mode, and none of the tensors that it cached meanwhile."""
        attributes = [vars(each) for each in self.module.modules()]
        # A module keeps its buffers in one of its dicts.
        inner = [each for held in attributes for each in held.values() if type(each) is dict]
        saved = [(each, dict(each)) for each in attributes + inner]
        self.module.train(training)
        try:
            yield
        finally:
            for current, old in saved:
                current.clear()
                current.update(old)

    def _loss(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        own = self.weights | self.constants
        named = {f"module.{name}": given.to(own[name].dtype) for name, given in zip(own, tensors, strict=False)}
        # Copies, as a loss is free to change its batch in place.
        batch = tuple(each.clone() for each in tensors[len(own) :])
        passed = dict(named)
        loss = torch.func.functional_call(self._objective, passed, batch)
        if replaced := [name for name in named if passed[name] is not named[name]]:
            raise UnsupportedModelError(f"{replaced[0].removeprefix('module.')} is replaced as the model runs")
        if not isinstance(loss, torch.Tensor) or loss.numel() != 1 or loss.dtype is not torch.float32:
            raise UnsupportedModelError("the loss must be a tensor of one f32")
        return loss.reshape(())


class _Objective(torch.nn.Module):
    """Keeps the traced parameters in place while the loss runs, which may read them too."""

    def __init__(self, module: torch.nn.Module, loss: Loss) -> None:
        super().__init__()
        self.module, self._loss = module, [loss]

    def forward(self, *batch: torch.Tensor) -> torch.Tensor:
        return self._loss[0](self.module, *batch)
