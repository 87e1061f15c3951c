"""Stacks a model's tensors of equal shape. Layers repeat, so a program then needs far fewer instructions."""

import math
from collections.abc import Sequence

from assay_engine.compiler.graph import Value, concatenate
from assay_engine.tensor import Spec

# What a program makes of a stack is in memory all at once.
_MAX_STACK_ELEMENTS = 1 << 23


class Stacks:
    def __init__(self, specs: Sequence[Spec]) -> None:
        self._specs, alike = specs, dict[tuple[int, int], list[int]]()
        for index, spec in enumerate(specs):
            rows = spec.shape[0] if len(spec.shape) > 1 else 1
            alike.setdefault((rows, spec.count // rows), []).append(index)
        self._members: list[list[int]] = []
        self.shapes: list[tuple[int, int, int]] = []
        """The matrices of each stack, and their rows and columns. A vector is one row."""
        for shape, indices in alike.items():
            most = max(_MAX_STACK_ELEMENTS // math.prod(shape), 1)
            for start in range(0, len(indices), most):
                self._members.append(indices[start : start + most])
                self.shapes.append((len(self._members[-1]), *shape))

    def stack(self, tensors: Sequence[Value]) -> list[Value]:
        pairs = zip(self._members, self.shapes, strict=True)
        return [
            concatenated([tensors[index].reshape((1, *shape[1:])) for index in members], 0) for members, shape in pairs
        ]

    def unstack(self, stacks: Sequence[Value]) -> list[Value]:
        pairs = zip(self._members, stacks, strict=True)
        found = {index: stack.at(0, place) for members, stack in pairs for place, index in enumerate(members)}
        return [found[index].reshape(spec.shape) for index, spec in enumerate(self._specs)]


def concatenated(parts: Sequence[Value], axis: int) -> Value:
    """By halves, as `concatenate` copies its whole result for each part."""
    half = len(parts) // 2
    return concatenate([concatenated(parts[:half], axis), concatenated(parts[half:], axis)], axis) if half else parts[0]
