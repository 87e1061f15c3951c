"""The base of the back ends on torch devices, whose tensors stay on the device from a run's first step to its last.

On a device, a tensor is flat and a float is its 32 bits in an integer, so only arithmetic can change one.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from assay_engine.errors import BackendError
from assay_engine.floating_point import require_exact_mode
from assay_engine.isa import Name, OperandSource, traced
from assay_engine.program import Program
from assay_engine.tensor import Array, Bundles, DType, Spec
from assay_engine.validation import check_arguments, validate

STORAGE = {DType.F32: torch.int32, DType.I8: torch.int8, DType.I32: torch.int32, DType.I64: torch.int64}

Tensors: TypeAlias = Sequence[Sequence[Tensor]]
Memory: TypeAlias = dict[Name, Tensor]
Step: TypeAlias = Callable[[Memory], None]
"""Adds a program's results to a memory that holds its arguments. It must not keep the program alive."""


class ResidentBackend(ABC):
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._steps: WeakKeyDictionary[Program, Step] = WeakKeyDictionary()
        self._turn = threading.Lock()

    @abstractmethod
    def _compile(self, program: Program) -> Step:
        """One step of a valid program."""

    def prepare(self, program: Program) -> None:
        with self._turn:
            if program not in self._steps:
                # Kernels check no bounds, so nothing is compiled that has not been validated.
                validate(program)
                self._steps[program] = self._compile(program)

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        self.prepare(program)
        check_arguments(program, state, inputs, steps)
        try:
            results = self.advance(program, self._upload(state), self._upload(inputs), steps)
        except torch.OutOfMemoryError as error:
            remedy = "use more --devices, or --backend cpu"
            raise BackendError(f"the program does not fit in the memory of {self.device}: {remedy}") from error
        bundles = zip(results, program.result_signature, strict=True)
        return [list(map(self.download, tensors, specs)) for tensors, specs in bundles]

    def advance(self, program: Program, state: Tensors, inputs: Tensors, steps: int) -> Tensors:
        """As `run`, for a caller who keeps its tensors on the device, and has checked them."""
        self.prepare(program)
        require_exact_mode()
        constants = _named(OperandSource.INPUT, inputs)
        with self._turn:
            for _ in range(steps):
                memory = constants | _named(OperandSource.STATE, state)
                self._steps[program](memory)
                indices = iter(range(len(program.body), len(program.instructions)))
                state = [[memory.pop(traced(next(indices))) for _ in bundle] for bundle in program.results]
        return state

    def upload(self, array: Array) -> Tensor:
        return torch.tensor(_flat_bits(array), device=self.device)

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        return tensor.cpu().numpy().view(spec.dtype.numpy).reshape(spec.shape)

    def _upload(self, bundles: Bundles) -> Tensors:
        return [list(map(self.upload, bundle)) for bundle in bundles]


def _named(source: OperandSource, bundles: Tensors) -> Memory:
    return {(source, at, index): each for at, bundle in enumerate(bundles) for index, each in enumerate(bundle)}


def _flat_bits(array: Array) -> Array:
    # Through a buffer, as NumPy calls one element with a negative stride contiguous and torch refuses it.
    flat = np.require(array, requirements=("C", "A")).reshape(-1)
    return np.frombuffer(flat.data, f"<i{array.itemsize}")
