"""A model that no one task holds, as the outputs that it lies in."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from assay.training.plans.plan_builder import Output

T = TypeVar("T")


@dataclass(frozen=True)
class ModelShards:
    outputs: tuple[Output, ...]
    homes: tuple[int, ...] = ()
    """For each tensor, which of the outputs has it. Each has its own in the model's order. One output needs none."""

    @staticmethod
    def of(model: "Output | ModelShards") -> "ModelShards":
        return model if isinstance(model, ModelShards) else ModelShards((model,))

    def split(self, tensors: Sequence[T]) -> list[list[T]]:
        return split(self.homes, tensors)

    def joined(self, pieces: Sequence[Sequence[T]]) -> list[T]:
        return joined(self.homes, pieces)


def split(homes: Sequence[int], tensors: Sequence[T]) -> list[list[T]]:
    pieces: list[list[T]] = [[] for _ in range(max(homes, default=0) + 1)]
    for home, each in zip(homes or [0] * len(tensors), tensors, strict=True):
        pieces[home].append(each)
    return pieces


def joined(homes: Sequence[int], pieces: Sequence[Sequence[T]]) -> list[T]:
    left = list(map(iter, pieces))
    return [next(left[home]) for home in homes] if homes else list(pieces[0])
