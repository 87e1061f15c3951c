"""The optimisers that apply a gradient in a lane or a merge, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import torch

from assay_engine.compiler.adamw import AdamW, clip_scale
from assay_engine.compiler.graph import Value
from assay_engine.compiler.learner import Learner
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.muon import Muon
from assay_engine.tensor import DType, Spec

if TYPE_CHECKING:
    from assay.config.job_file import TrainingTable

SCALAR = Spec(DType.F32, ())


class Optimiser(Protocol):
    """Its `repr` keys the compile cache, so it must hold every setting."""

    def state_specs(self, weights: Sequence[Spec]) -> tuple[Spec, ...]:
        """One or more. All zeros is a fresh start."""

    def step_norm(self, weights: Sequence[Spec]) -> float:
        """About the longest step that it takes at a learning rate of 1."""

    def step(
        self,
        weights: Sequence[Value],
        gradients: Sequence[Value],
        state: Sequence[Value],
        rate: Value,
        clip: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        """`clip` is for gradients that are only part of a model's."""


@dataclass(frozen=True)
class Sgd:
    """SGD with AdamW's clipping and decay. Its state is one unused number."""

    weight_decay: float

    def state_specs(self, weights: Sequence[Spec]) -> tuple[Spec, ...]:
        return (SCALAR,)

    def step_norm(self, weights: Sequence[Spec]) -> float:
        return 1.0

    def step(
        self,
        weights: Sequence[Value],
        gradients: Sequence[Value],
        state: Sequence[Value],
        rate: Value,
        clip: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        size = rate * (clip or clip_scale(gradients))
        return apply_steps(weights, [each * size for each in gradients], rate * self.weight_decay), list(state)


@dataclass(frozen=True)
class GradientOnly:
    """Takes no step, and returns the gradient in place of the weights. It is for tasks of one step."""

    def state_specs(self, weights: Sequence[Spec]) -> tuple[Spec, ...]:
        return (SCALAR,)

    def step_norm(self, weights: Sequence[Spec]) -> float:
        return 0.0

    def step(
        self,
        weights: Sequence[Value],
        gradients: Sequence[Value],
        state: Sequence[Value],
        rate: Value,
        clip: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        return list(gradients), list(state)


def apply_steps(weights: Sequence[Value], steps: Sequence[Value], decay: Value) -> list[Value]:
    """Only matrices decay."""
    return [(x * (1.0 - decay) if x.rank > 1 else x) - step for x, step in zip(weights, steps, strict=True)]


def optimiser_for(training: "TrainingTable", learner: Learner, places: Sequence[int] | None = None) -> Optimiser:
    """The job's optimiser, for the weights at these indices or for all of them."""
    adamw = AdamW(weight_decay=training.weight_decay)
    if training.optimiser == "muon":
        hidden = _hidden_matrices(learner)
        hidden = hidden if places is None else tuple(at for at, index in enumerate(places) if index in hidden)
        return Muon(hidden, training.muon_rate_factor, Precision(training.precision), adamw)
    return Sgd(training.weight_decay) if training.optimiser == "sgd" else adamw


def _hidden_matrices(learner: Learner) -> tuple[int, ...]:
    """The indices of all matrices but embeddings and a language model's head."""
    module = learner.module
    ends = [each for each in module.modules() if isinstance(each, torch.nn.Embedding | torch.nn.EmbeddingBag)]
    ends += filter(None, [getattr(module, "get_output_embeddings", lambda: None)()])
    outer = {id(weight) for each in ends for weight in each.parameters()}
    weights = enumerate(learner.weights.values())
    return tuple(index for index, x in weights if x.ndim == 2 and min(x.shape) > 1 and id(x) not in outer)
