"""Splits a model's tensors across several task outputs, and joins them again."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

from assay.training.plans.plan_builder import Output

T = TypeVar("T")


@dataclass(frozen=True)
class ModelShards:
    outputs: tuple[Output, ...]
    homes: tuple[int, ...] = ()
    """Which output holds each tensor, or nothing if there is one output. Each keeps the model's order."""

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
