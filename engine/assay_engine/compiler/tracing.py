"""Runs a torch function, gradients and all, on tensors that write what it does into a graph."""

from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from assay_engine.compiler.graph import Value
from assay_engine.compiler.lowering import Lowering
from assay_engine.compiler.matmul import Precision
from assay_engine.compiler.module_tracker import ModuleTracker
from assay_engine.compiler.random_numbers import Noise
from assay_engine.compiler.symbolic import TO_TORCH, Storage, StridedLayout, Symbolic
from assay_engine.errors import AssayError, UnsupportedModelError
from assay_engine.tensor import row_major


def trace(
    function: Callable[[list[torch.Tensor]], Sequence[torch.Tensor]],
    arguments: Sequence[Value],
    precision: Precision,
    differentiable: int = 0,
    noise: Noise | None = None,
    module: torch.nn.Module | None = None,
    delicate: Container[torch.nn.Module | None] = (),
) -> list[Value]:
    """The function's results on `arguments`. It may take gradients with respect to the first few of them.

    An error names the part of `module` that caused it. The products of `delicate` parts are always precise.
    """
    tensors: list[torch.Tensor] = [
        Symbolic(
            Storage(each, is_writable=False), StridedLayout(each.shape, row_major(each.shape), TO_TORCH[each.dtype])
        )
        for each in arguments
    ]
    for each in tensors[:differentiable]:
        each.requires_grad_()
    tracker = ModuleTracker(module)

    def current_precision() -> Precision:
        return Precision.PRECISE if delicate and tracker.module() in delicate else precision

    with (
        tracker.watching(),
        _as_if_compiling(),
        torch.enable_grad(),
        sdpa_kernel(SDPBackend.MATH),
        _no_fused_layers(),
        Lowering(arguments[0].graph, current_precision, noise, tracker),
    ):
        try:
            results = [each.clone() for each in function(tensors)]
        except AssayError:
            raise
        except Exception as error:  # A model's own code can raise anything.
            reason = str(error).strip().partition("\n")[0] or type(error).__name__
            raise UnsupportedModelError(
                f"{tracker.current()} cannot be traced into a fixed program: {reason}"
            ) from error
    return [value_of(each) for each in results]


@contextmanager
def _as_if_compiling() -> Iterator[None]:
    """Libraries ask `is_compiling`, and then leave out checks and short cuts that look at the data.

    torch has no public way to set its answer, so the function is replaced.
    """
    original, is_open = torch.compiler.is_compiling, True
    # A module that is first imported meanwhile may keep the replacement.
    torch.compiler.is_compiling = lambda: is_open or original()
    try:
        yield
    finally:
        torch.compiler.is_compiling, is_open = original, False


@contextmanager
def _no_fused_layers() -> Iterator[None]:
    """In evaluation mode, torch would run its attention layers as single operators."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


def value_of(tensor: torch.Tensor) -> Value:
    assert isinstance(tensor, Symbolic)
    content = tensor.cell.read()
    if not isinstance(content, Value):
        raise content
    return content
