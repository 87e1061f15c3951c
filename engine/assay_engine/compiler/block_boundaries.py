"""Finds where a model can be cut: the one tensor that passes from each of its blocks to the next, and its gradient."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from assay_engine.compiler.graph import Value
from assay_engine.compiler.tracing import value_of
from assay_engine.errors import UnsupportedModelError


@dataclass
class Boundaries:
    """Boundary n lies after block n, counting from 0."""

    values: dict[int, Value] = field(default_factory=dict)
    gradients: dict[int, Value] = field(default_factory=dict)
    """Where any weight before it trains."""


def blocks_of(module: torch.nn.Module) -> list[torch.nn.Module]:
    """The members that have weights, of the list or sequence that holds the most. The outermost wins a tie."""
    lists = [each for each in module.modules() if isinstance(each, torch.nn.ModuleList | torch.nn.Sequential)]
    return [each for each in max(lists, key=_size, default=()) if _size(each)]


def _size(module: torch.nn.Module) -> int:
    return sum(each.numel() for each in module.parameters())


@contextmanager
def watching(blocks: Sequence[torch.nn.Module]) -> Iterator[Boundaries]:
    """Notes what a trace passes into each block but the first, and out of the last."""
    found = Boundaries()

    def note(number: int, *candidates: Any) -> None:
        tensors = (each for each in candidates if isinstance(each, torch.Tensor) and each.is_floating_point())
        if number in found.values or (tensor := next(tensors, None)) is None:
            raise UnsupportedModelError("it cannot be cut, as its blocks do not each run once, on one tensor of floats")
        found.values[number] = value_of(tensor)
        if tensor.requires_grad:
            tensor.register_hook(lambda gradient: found.gradients.update({number: value_of(gradient)}))

    def before(number: int, _: torch.nn.Module, arguments: tuple[Any, ...], named: dict[str, Any]) -> None:
        note(number, named.get("hidden_states"), *arguments, *named.values())

    def after(_: torch.nn.Module, __: Any, result: Any) -> None:
        note(len(blocks) - 1, *(result if isinstance(result, tuple | list) else [result]))

    with ExitStack() as stack:
        for number, block in enumerate(blocks[1:]):
            stack.enter_context(block.register_forward_pre_hook(partial(before, number), with_kwargs=True))
        for block in blocks[-1:]:
            stack.enter_context(block.register_forward_hook(after))
        yield found
    if len(found.values) < len(blocks):
        raise UnsupportedModelError("it cannot be cut, as some of its blocks never run")
