"""An NVIDIA GPU, which loads compiled kernels and launches them."""

from collections.abc import Sequence
from importlib.util import find_spec

import torch
from torch import Tensor

from assay_engine.cuda.backend import Launch
from assay_engine.cuda.source import Kernel
from assay_engine.errors import BackendError

# Triton's int8 products use tensor cores from Ampere on.
_LEAST_ARCHITECTURE = 80


class Gpu:
    """The current CUDA device of torch, which `CUDA_VISIBLE_DEVICES` chooses."""

    def __init__(self) -> None:
        if torch.version.cuda is None:
            raise BackendError(f"torch {torch.__version__} was built without CUDA")
        if not torch.cuda.is_available():
            raise BackendError("torch finds no NVIDIA GPU with a working driver")
        self.device = torch.device("cuda", torch.cuda.current_device())
        major, minor = torch.cuda.get_device_capability(self.device)
        self.architecture = 10 * major + minor
        if self.architecture < _LEAST_ARCHITECTURE:
            raise BackendError(f"the GPU is sm_{self.architecture}, and sm_{_LEAST_ARCHITECTURE} or later is needed")
        if find_spec("triton") is None:
            raise BackendError("Triton is not installed: install Assay with its `cuda` extra")

    def load(self, kernel: Kernel) -> Launch:
        from assay_engine.cuda.compiler import compile_for

        compiled = compile_for(kernel, self.architecture)

        def launch(first: int, blocks: int, tensors: Sequence[Tensor]) -> None:
            # Triton launches on the calling thread's device, in the stream that orders torch's allocations.
            with torch.cuda.device(self.device):
                compiled[blocks, 1, 1](first, *tensors)

        return launch
