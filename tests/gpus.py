"""What this machine's GPU can run, for tests to add to their cases."""

from functools import cache

import pytest
import torch

from assay_engine.backends import open_backend
from assay_engine.eager.backend import gpu
from assay_engine.eager.floats import EMULATED, NATIVE

CPU = torch.device("cpu")
HAS_CUDA = bool(torch.version.cuda) and torch.cuda.is_available() and torch.cuda.get_device_capability() >= (8, 0)
GPU_BACKENDS = [*["torch"] * bool(gpu()), *["cuda"] * HAS_CUDA]
# A GPU's own floats may flush subnormals, which is for the self-test to find.
TORCH_SETUPS = {"cpu-native": (CPU, NATIVE), "cpu-emulated": (CPU, EMULATED)}
if gpu():
    TORCH_SETUPS["gpu-emulated"] = gpu(), EMULATED
    if gpu().type == "cuda":
        TORCH_SETUPS["gpu-native"] = gpu(), NATIVE

needs_cuda = pytest.mark.skipif(not HAS_CUDA, reason="needs an NVIDIA GPU of sm_80 or later")
opened = cache(open_backend)
