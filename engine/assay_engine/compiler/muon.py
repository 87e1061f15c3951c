"""Muon as MuLoCo (arXiv 2505.23725) has it: orthogonalised Nesterov momentum for hidden matrices, and AdamW."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from assay_engine.compiler.adamw import AdamW, clip_scale, flushed
from assay_engine.compiler.graph import Value
from assay_engine.compiler.matmul import Precision, matmul
from assay_engine.compiler.reductions import total_of_all
from assay_engine.tensor import Spec

T = TypeVar("T")

_MOMENTUM = 0.95
_NEWTON_SCHULZ = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)


@dataclass(frozen=True)
class Muon:
    """Its state is each hidden matrix's momentum, and then AdamW's."""

    hidden: tuple[int, ...]
    """The places of the hidden matrices among the weights."""
    rate_factor: float
    """Their learning rate, as a multiple of AdamW's."""
    precision: Precision
    rest: AdamW

    def state_specs(self, weights: Sequence[Spec]) -> tuple[Spec, ...]:
        return (*(weights[index] for index in self.hidden), *self.rest.state_specs(self._others(weights)))

    def step_norm(self, weights: Sequence[Spec]) -> float:
        shapes = (weights[index].shape for index in self.hidden)
        squares = sum(min(rows, columns) * rows / columns for rows, columns in shapes)
        return math.sqrt(squares * self.rate_factor * self.rate_factor + sum(x.count for x in self._others(weights)))

    def step(
        self,
        weights: Sequence[Value],
        gradients: Sequence[Value],
        state: Sequence[Value],
        rate: Value,
        clip: Value | None = None,
    ) -> tuple[list[Value], list[Value]]:
        clip, retained = clip or clip_scale(gradients), 1.0 - rate * self.rest.weight_decay
        others = self._others(weights), self._others(gradients), state[len(self.hidden) :]
        new_weights, moments = self.rest.step(*others, rate, clip)
        momenta = []
        for index, old in zip(self.hidden, state, strict=False):
            rows, columns = old.shape
            gradient = gradients[index] * clip
            momenta.append(flushed(old * _MOMENTUM + gradient))
            direction = orthogonalised(momenta[-1] * _MOMENTUM + gradient, self.precision)
            size = rate * (self.rate_factor * math.sqrt(rows / columns))
            new_weights.insert(index, weights[index] * retained - direction * size)
        return new_weights, [*momenta, *moments]

    def _others(self, items: Sequence[T]) -> list[T]:
        hidden = set(self.hidden)
        return [each for index, each in enumerate(items) if index not in hidden]


def orthogonalised(matrix: Value, precision: Precision) -> Value:
    """The same singular vectors, with all but the tiny singular values near 1."""
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = matrix * (1.0 / (total_of_all(matrix * matrix).sqrt() + 1e-8))
    x = x.swap(0, 1).copy() if is_tall else x
    for a, b, c in _NEWTON_SCHULZ:
        gram = matmul(x, x.swap(0, 1), precision)
        # It is symmetric, so its rows serve for both operands and are quantised once.
        x = x * a + matmul(gram * b + matmul(gram, gram.swap(0, 1), precision) * c, x, precision)
    return x.swap(0, 1) if is_tall else x
