"""What this machine's GPU can run, for tests to add to their cases."""

from functools import cache

import pytest
import torch

from assay_engine.backends import open_backend
from assay_engine.cache import MemoryCache
from assay_engine.cuda.driver import Driver
from assay_engine.eager.backend import gpu
from assay_engine.eager.floats import EMULATED, NATIVE
from assay_engine.errors import BackendError


def _has_cuda():
    try:
        Driver()
    except BackendError:
        return False
    return True


CPU = torch.device("cpu")
HAS_CUDA = _has_cuda()
GPU_BACKENDS = [name for name, is_here in (("torch", gpu()), ("cuda", HAS_CUDA)) if is_here]
# A GPU's own floats may flush subnormals, which is for the self-test to find.
TORCH_SETUPS = {"cpu-native": (CPU, NATIVE), "cpu-emulated": (CPU, EMULATED)}
if gpu():
    TORCH_SETUPS["gpu-emulated"] = gpu(), EMULATED
    if gpu().type == "cuda":
        TORCH_SETUPS["gpu-native"] = gpu(), NATIVE

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs an NVIDIA GPU of sm_80 or later")


@cache
def opened(name):
    return open_backend(name, cache=MemoryCache())
