"""Which module is running, or ran the operation whose gradient is being taken."""

from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook


class Callers:
    def __init__(self, root: torch.nn.Module | None) -> None:
        modules = root.named_modules() if root else ()
        self._names = {id(each): f"{name or 'the model'} ({type(each).__name__})" for name, each in modules}
        self._stack: list[torch.nn.Module | None] = [None]
        # Autograd numbers its nodes as it makes them, which ties a gradient to the module of that moment.
        self._history = [(-1, self._stack[-1])]

    @contextmanager
    def watching(self) -> Iterator[None]:
        with register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave):
            yield

    def module(self) -> torch.nn.Module | None:
        """None in the loss. After an exception, the module that raised it."""
        node = torch._C._current_autograd_node()
        if node is None:
            return self._stack[-1]
        return self._history[bisect_right(self._history, node._sequence_nr(), key=lambda entry: entry[0]) - 1][1]

    def current(self) -> str:
        name = self._names.get(id(self.module()), "the loss")
        return name if torch._C._current_autograd_node() is None else f"the gradient of {name}"

    def _enter(self, module: torch.nn.Module, *_: object) -> None:
        self._stack.append(module if id(module) in self._names else self._stack[-1])
        self._note()

    def _leave(self, *_: object) -> None:
        self._stack.pop()
        self._note()

    def _note(self) -> None:
        self._history.append((torch.autograd._get_sequence_nr(), self._stack[-1]))  # type: ignore[attr-defined]
