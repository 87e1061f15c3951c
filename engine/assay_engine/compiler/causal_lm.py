"""The loss of any `transformers` causal language model, and its gradient, as graph values."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from assay_engine.compiler.graph import Value
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.tracing import trace
from assay_engine.tensor import Array, DType


@dataclass(frozen=True)
class Batch:
    """Four tensors of [rows, length]."""

    tokens: Value
    targets: Value
    loss_mask: Value
    """Nonzero where the target counts towards the loss."""
    positions: Value
    """Each token's place in its document. Attention stops at the last 0, so packed documents stay apart."""


class CausalLm:
    """Splits a model's tensors into the weights that train, and the constants that do not."""

    def __init__(self, module: torch.nn.Module) -> None:
        self.module = module
        self.weights = {name: each for name, each in module.named_parameters() if each.requires_grad}
        frozen = {name: each for name, each in module.named_parameters() if not each.requires_grad}
        self._frozen = {name: each for name, each in (frozen | dict(module.named_buffers())).items() if each.numel()}

    def weight_arrays(self) -> list[Array]:
        return [each.detach().numpy().copy() for each in self.weights.values()]

    def constant_arrays(self) -> list[Array]:
        return [
            (each.to(torch.int8) if each.dtype is torch.bool else each).detach().numpy()
            for each in self._frozen.values()
        ]

    def loss(self, weights: Sequence[Value], constants: Sequence[Value], batch: Batch, precision: Precision) -> Value:
        """The mean cross-entropy of the counted targets, in nats."""
        return trace(lambda tensors: [self._loss(tensors)], _arguments(weights, constants, batch), precision)[0]

    def loss_and_gradients(
        self, weights: Sequence[Value], constants: Sequence[Value], batch: Batch, precision: Precision
    ) -> tuple[Value, list[Value]]:
        def both(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
            loss = self._loss(tensors)
            return [loss, *torch.autograd.grad(loss, tensors[: len(weights)], materialize_grads=True)]

        loss, *gradients = trace(both, _arguments(weights, constants, batch), precision, len(weights))
        return loss, gradients

    def _loss(self, tensors: list[torch.Tensor]) -> torch.Tensor:
        *own, tokens, targets, loss_mask, positions = tensors
        originals = self.weights | self._frozen
        named = {name: given.to(each.dtype) for (name, each), given in zip(originals.items(), own, strict=True)}
        columns = torch.arange(tokens.shape[1])
        distance = columns[:, None] - columns[None, :]
        visible = (distance >= 0) & (distance <= positions[:, :, None])
        attention_mask = torch.where(visible, 0.0, torch.finfo(torch.float32).min)[:, None]
        options = {"position_ids": positions, "attention_mask": attention_mask, "use_cache": False}
        logits = torch.func.functional_call(self.module, named, (tokens,), options).logits
        losses = torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten(), reduction="none")
        counted = (loss_mask.flatten() != 0).float()
        return (losses * counted).sum() / counted.sum().clamp(min=1)


def _arguments(weights: Sequence[Value], constants: Sequence[Value], batch: Batch) -> list[Value]:
    tokens, targets, positions = (each.to(DType.I64) for each in (batch.tokens, batch.targets, batch.positions))
    return [*weights, *constants, tokens, targets, batch.loss_mask, positions]
