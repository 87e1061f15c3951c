"""Tracks which module is running, or ran the operation whose gradient is being taken."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch.autograd.graph import Node
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

from assay_engine.compiler.pytrees import leaves


class ModuleTracker:
    def __init__(self, root: torch.nn.Module | None) -> None:
        modules = root.named_modules() if root else ()
        self._names = {id(each): f"{name or 'the model'} ({type(each).__name__})" for name, each in modules}
        self._stack: list[torch.nn.Module | None] = [None]
        self._owners: dict[Node, torch.nn.Module | None] = {}
        self._running: list[Node] = []
        self._hooks = ExitStack()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with self._hooks, register_module_forward_pre_hook(self._enter), register_module_forward_hook(self._leave):
            yield

    def module(self) -> torch.nn.Module | None:
        """None in the loss. After an exception, the module that raised it."""
        return self._owners[self._running[-1]] if self._running else self._stack[-1]

    def current(self) -> str:
        name = self._names.get(id(self.module()), "the loss")
        return f"the gradient of {name}" if self._running else name

    def _enter(self, module: torch.nn.Module, arguments: object) -> None:
        self._claim(arguments)
        self._stack.append(module if id(module) in self._names else self._stack[-1])

    def _leave(self, module: torch.nn.Module, arguments: object, result: object) -> None:
        self._claim(result)
        self._stack.pop()

    def _claim(self, tensors: object) -> None:
        """The running module owns the autograd nodes behind these tensors that no module owns yet."""
        pending = [each.grad_fn for each in leaves(tensors) if isinstance(each, torch.Tensor)]
        while pending:
            node = pending.pop()
            if node is not None and node not in self._owners:
                self._owners[node] = self._stack[-1]
                self._hooks.enter_context(node.register_prehook(partial(self._start, node)))
                self._hooks.enter_context(node.register_hook(self._finish))
                pending += [earlier for earlier, _ in node.next_functions]

    def _start(self, node: Node, *_: object) -> None:
        self._running.append(node)

    def _finish(self, *_: object) -> None:
        self._running.pop()
