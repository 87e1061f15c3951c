"""Tensors that hold graph values in place of elements. Writes through views reach the tensors behind them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch

from assay_engine.compiler.graph import Value
from assay_engine.compiler.torch_extension import make_wrapper_subclass
from assay_engine.errors import UnsupportedModelError
from assay_engine.tensor import DType, Shape

FROM_TORCH = {
    torch.float32: DType.F32,
    torch.bool: DType.I8,
    torch.int8: DType.I8,
    torch.int32: DType.I32,
    torch.int64: DType.I64,
}
TO_TORCH = {dtype: kind for kind, dtype in FROM_TORCH.items() if kind is not torch.bool}

_CPU = torch.device("cpu")

Content = Value | UnsupportedModelError
"""What cannot be lowered is an error only if a result depends on it, so the error flows like a value."""


class StridedLayout(NamedTuple):
    shape: Shape
    strides: Shape
    dtype: torch.dtype

    @staticmethod
    def of(tensor: torch.Tensor) -> "StridedLayout":
        return StridedLayout(tuple(tensor.shape), tensor.stride(), tensor.dtype)

    def empty(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device="meta")


@dataclass(frozen=True)
class TensorView:
    parent: "Storage"
    read: Callable[[Content], Content]
    """From the parent's content to the view's."""
    write: Callable[[Content, Content], Content]
    """From the parent's old content and the view's new one to the parent's new one."""


class Storage:
    """A tensor's content. A view's is read again whenever the tensor at the root of its chain has been written."""

    def __init__(self, content: Content, view: TensorView | None = None, is_writable: bool = True) -> None:
        self._content, self._view = content, view
        self._writes: list[int] = view.parent._writes if view else [0]
        self._seen = self._writes[0]
        self.is_writable: bool = view.parent.is_writable if view else is_writable

    def read(self) -> Content:
        if self._view and self._seen != self._writes[0]:
            self._content, self._seen = self._view.read(self._view.parent.read()), self._writes[0]
        return self._content

    def write(self, content: Content) -> None:
        if self._view:
            self._view.parent.write(self._view.write(self._view.parent.read(), content))
        else:
            self._writes[0] += 1
        self._content, self._seen = content, self._writes[0]


class Symbolic(torch.Tensor):
    cell: Storage
    form: StridedLayout

    def __new__(cls, cell: Storage, form: StridedLayout) -> Self:
        tensor = make_wrapper_subclass(cls, form.shape, form.strides, dtype=form.dtype, device=_CPU)
        tensor.cell, tensor.form = cell, form
        return tensor

    def __init__(self, cell: Storage, form: StridedLayout) -> None:
        pass

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return f"Symbolic({self.form.shape}, {self.form.dtype})"

    @classmethod
    def __torch_dispatch__(cls, *_: Any, **__: Any) -> Any:
        raise UnsupportedModelError("the model kept a tensor from one call to the next, outside its own modules")
