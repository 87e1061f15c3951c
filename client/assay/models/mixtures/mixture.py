"""A mixture: which tensors make each of its members, and each member's share in a prediction."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from assay.models.mixtures.router import Router
from assay_engine.tensor import Array, Bundle

FIRST_GATE = (1.0, 0.0, 1.0)
"""An expert's part of the gate: 1 if it answered and 0 if it is missing, its bias, and its sharpness."""


@dataclass(frozen=True)
class Mixture:
    """A member is a whole model, with one module of each level. Experts are the modules of a single level."""

    method: str
    modules: tuple[int, ...]
    """The number of modules in each level."""
    top_k: int
    router: Router

    @cached_property
    def paths(self) -> list[tuple[int, ...]]:
        """Each member's modules."""
        return list(product(*map(range, self.modules)))

    @property
    def gates(self) -> list[str]:
        return [f"gate.expert{each + 1}" for each in range(self.modules[0]) if self.method == "dmoe"]

    def label(self, level: int, module: int) -> str:
        """The prefix of a module's tensor names."""
        return f"expert{module + 1}." if self.method == "dmoe" else f"level{level + 1}.module{module + 1}."


@dataclass(frozen=True)
class MixtureWeights:
    """A mixture with its trained tensors."""

    mixture: Mixture
    tensors: Mapping[str, Array]

    def holding(self, weights: Bundle) -> "MixtureWeights":
        return MixtureWeights(self.mixture, dict(zip(self.tensors, weights, strict=True)))

    def member(self, number: int) -> dict[str, Array]:
        """One member's tensors, under the model's own names."""
        labels = [self.mixture.label(*each) for each in enumerate(self.mixture.paths[number])]
        return {name.removeprefix(x): each for x in labels for name, each in self.tensors.items() if name.startswith(x)}

    def replacing(self, expert: int, weights: Mapping[str, Array]) -> "MixtureWeights":
        new = {self.mixture.label(0, expert) + name: each for name, each in weights.items()}
        new[self.mixture.gates[expert]] = np.array(FIRST_GATE, np.float32)
        return MixtureWeights(self.mixture, {**self.tensors, **new})

    @cached_property
    def _gate(self) -> Array:
        """The gate's parameters. Paths have none, and get the initial ones."""
        rows = [self.tensors[name] for name in self.mixture.gates]
        return np.array(rows or np.tile(FIRST_GATE, (len(self.mixture.paths), 1)), np.float64).T

    @property
    def answered(self) -> Array:
        """A flag for each member."""
        flags: Array = self._gate[0] == 1
        return flags

    def log_shares(self, tokens: Array, present: Array) -> Array:
        """For each row, position and member: a softmax over the `top_k` best ranked of those that are `present`."""
        (ranks, lags), (_, biases, sharpnesses) = self.mixture.router.standings(tokens), self._gate
        ranks = np.where(present, ranks, len(present))
        is_chosen = present & (ranks <= np.sort(ranks)[..., self.mixture.top_k - 1, None])
        logits = np.where(is_chosen, biases - sharpnesses * lags, -np.inf)
        shares: Array = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
        return shares
