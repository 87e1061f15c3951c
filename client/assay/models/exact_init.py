"""Builds a torch model with the same bits on every processor.

torch's own random numbers and elementary functions differ between vector instruction sets, and a model's first
weights and its rotary frequencies come from them.
"""

import math
from typing import Any

import numpy as np
import torch

from assay_engine.compiler.pytrees import leaves, map_leaves
from assay_engine.compiler.torch_extension import TorchDispatchMode

_ELEMENTARY = {"pow", "exp", "expm1", "log", "log1p", "log2", "sin", "cos", "tanh", "sqrt", "rsqrt", "erfinv"}
_BLOCK = 1 << 20


class ExactInit(TorchDispatchMode):
    """A context manager within which new modules get the same initial weights on every processor.

    Build a model inside `with assay.ExactInit(0):`, so that its plan has the same root on any machine.

    Args:
        seed: The seed of the uniform and normal draws that replace torch's own.

    Raises:
        ValueError: The seed is negative.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        # NumPy keeps a bit generator's raw stream the same in every version.
        self._bits = np.random.PCG64(seed)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        tensors = [each for each in leaves(args) if isinstance(each, torch.Tensor)]
        if any(each.is_meta for each in tensors):
            return func(*args, **kwargs)
        if name in ("normal_", "uniform_"):
            defaults = {"mean": 0.0, "std": 1.0} if name == "normal_" else {"from": 0.0, "to": 1.0}
            given = dict(zip(defaults, args[1:], strict=False)) | kwargs
            first, second = (given.get(key, default) for key, default in defaults.items())
            return self._fill(args[0], name == "normal_", first, second if name == "normal_" else second - first)

        is_in_place = name.endswith("_")
        if name.removesuffix("_") in _ELEMENTARY and any(each.dtype is torch.float32 for each in tensors):
            # Processors differ in the last bits of an f64 result, which rounding to f32 all but always hides.
            wide = func(*map_leaves(torch.Tensor.double, torch.Tensor, args), **kwargs)
            return args[0].copy_(wide) if is_in_place else wide.float()
        result = func(*args, **kwargs)
        if name in ("randn", "randn_like", "rand", "rand_like") and not result.is_meta:
            return self._fill(result, name.startswith("randn"), 0.0, 1.0)
        return result

    def _fill(self, tensor: torch.Tensor, is_normal: bool, shift: float, scale: float) -> torch.Tensor:
        values = np.empty(tensor.numel(), np.float32)
        for start in range(0, len(values), _BLOCK):
            block = values[start : start + _BLOCK]
            block[:] = (self._normal if is_normal else self._uniform)(len(block)) * scale + shift
        return tensor.copy_(torch.from_numpy(values).reshape(tensor.shape))

    def _uniform(self, count: int) -> Any:
        return (self._bits.random_raw(count) >> np.uint64(11)) * 2.0**-53

    def _normal(self, count: int) -> Any:
        """A sum of eight uniform numbers: close to normal, and made of integer additions alone."""
        words = self._bits.random_raw(2 * count).astype("<u8", copy=False).view("<u2").reshape(8, count)
        return (words.sum(axis=0, dtype=np.int32) - 4 * 0xFFFF) * (math.sqrt(12 / 8) / 0x10000)
