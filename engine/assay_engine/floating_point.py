"""Checks the processor's floating-point mode, which any library in the process can change at any time."""

import numpy as np

from assay_engine.errors import BackendError

# Ties either side of one, and sums just past a tie: each directed rounding gets one of them wrong.
_AUGENDS = np.array([0x3F800000, 0xBF800000, 0x3F800000], np.uint32).view(np.float32)
_ADDENDS = np.array([0x33800000, 0xB3800000, 0x33800001], np.uint32).view(np.float32)
_SUMS = [0x3F800000, 0xBF800000, 0x3F800001]


def keeps_subnormals() -> bool:
    least = np.array([1], np.int32).view(np.float32)
    return int((least + least).view(np.int32)[0]) == 2


def require_exact_mode() -> None:
    """The interpreter shares the thread's mode with every back end, so comparing with it cannot reveal this."""
    if not keeps_subnormals():
        raise BackendError("a library has set this process to flush subnormals to zero, so no result is exact")
    if (_AUGENDS + _ADDENDS).view(np.uint32).tolist() != _SUMS:
        raise BackendError("a library has changed how this process rounds floats, so no result is exact")
