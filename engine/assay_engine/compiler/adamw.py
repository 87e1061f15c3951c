"""One step of AdamW with gradient clipping, as `torch.optim.AdamW` and `clip_grad_norm_` define them."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

from assay_engine.compiler.graph import Value
from assay_engine.compiler.reductions import total_of_all
from assay_engine.tensor import DType, Spec

_SCALAR = Spec(DType.F32, ())
_NEGLIGIBLE = 2.0**-90
_MAX_NORM = 1.0


@dataclass(frozen=True)
class AdamW:
    """Its state is both moments of every weight, then 1 - β^t for each β. All zeros is a fresh start."""

    betas: tuple[float, float] = (0.9, 0.95)
    epsilon: float = 1e-8
    weight_decay: float = 0.1
    """Applied to matrices only: norms and biases are left alone."""

    def state_specs(self, weights: Sequence[Spec]) -> tuple[Spec, ...]:
        return (*weights, *weights, _SCALAR, _SCALAR)

    def step_norm(self, weights: Sequence[Spec]) -> float:
        """A step moves each weight by about the learning rate."""
        return math.sqrt(sum(spec.count for spec in weights))

    def step(
        self,
        weights: Sequence[Value],
        gradients: Sequence[Value],
        state: Sequence[Value],
        rate: Value,
        clip: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        """The new weights and the new state. `clip` is for gradients that are only part of a model's."""
        count, (beta1, beta2), clip = len(weights), self.betas, clip or clip_scale(gradients)
        corrections = [old * beta + (1 - beta) for old, beta in zip(state[-2:], self.betas, strict=True)]
        step_size, unbias = rate / corrections[0], 1.0 / corrections[1].sqrt()
        retained = 1.0 - rate * self.weight_decay

        new_weights, firsts, seconds = [], [], []
        for index, (weight, gradient) in enumerate(zip(weights, gradients, strict=True)):
            clipped = gradient * clip
            firsts.append(flushed(state[index] * beta1 + clipped * (1 - beta1)))
            seconds.append(flushed(state[count + index] * beta2 + clipped * clipped * (1 - beta2)))
            decayed = weight * retained if weight.rank > 1 else weight
            new_weights.append(decayed - firsts[-1] * step_size / (seconds[-1].sqrt() * unbias + self.epsilon))
        return new_weights, [*firsts, *seconds, *corrections]


def clip_scale(gradients: Sequence[Value]) -> Value:
    return clip_for(map(squared_norm, gradients))


def squared_norm(gradient: Value) -> Value:
    return total_of_all(gradient * gradient)


def clip_for(squared_norms: Iterable[Value]) -> Value:
    norm: Value = reduce(operator.add, squared_norms).sqrt()
    return (_MAX_NORM / (norm + 1e-6)).at_most(1.0)


def flushed(moment: Value) -> Value:
    """A rare token's moments would decay into subnormals and stay there, where processors are many times slower."""
    return ((moment < _NEGLIGIBLE) & (moment > -_NEGLIGIBLE)).where(0.0, moment)
