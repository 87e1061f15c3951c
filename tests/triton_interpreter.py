"""Triton's interpreter as a processor for the cuda back end, with every access checked against its tensor."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, interpreter_builder

from assay_engine.cuda.compiler import defined
from assay_engine.cuda.source import ALIGNMENT


class Interpreter:
    device = torch.device("cpu")

    def __init__(self):
        self.loaded = []

    def load(self, kernel):
        self.loaded.append(kernel)
        with defined(kernel) as function:
            # The interpreter takes over the modules that a kernel can see, and `tl.max` calls into this one.
            function.__globals__["core"] = tl.core
            interpreted = InterpretedFunction(function)
            interpreted.rewrite()

        def launch(first, blocks, tensors):
            for pointer, tensor in zip(kernel.pointers, tensors, strict=True):
                assert pointer.bits == 8 * tensor.element_size()
                assert not pointer.aligned or tensor.data_ptr() % ALIGNMENT == 0
            with _confined_to(tensors), np.errstate(all="ignore"):
                interpreted[(blocks,)](first, *tensors)

        return launch


def _confined_to(tensors):
    """Follows each pointer from its parameter, so that straying into a neighbouring tensor is caught too."""
    ends = {tensor.data_ptr(): tensor.data_ptr() + tensor.nbytes for tensor in tensors}

    def bounds_of(pointers):
        if "bounds" in pointers.attr:
            return pointers.attr["bounds"]
        start = int(pointers.data.flat[0])
        return start, ends[start]

    def deriving(original, position):
        def derive(*arguments):
            result, source = original(*arguments), arguments[position]
            if source.dtype.is_ptr():
                result.attr["bounds"] = bounds_of(source)
            return result

        return derive

    def checking(original, pointers_at, mask_at):
        def access(*arguments):
            start, end = bounds_of(arguments[pointers_at])
            used = arguments[pointers_at].data[arguments[mask_at].data]
            assert ((start <= used) & (used < end)).all(), "an access is out of bounds"
            return original(*arguments)

        return access

    wrappers = {
        "create_addptr": (deriving, 0),
        "create_broadcast": (deriving, 0),
        "create_splat": (deriving, 1),
        "create_masked_load": (checking, 0, 1),
        "create_masked_store": (checking, 0, 2),
        "create_atomic_rmw": (checking, 1, 3),
    }
    stack = ExitStack()
    for name, (wrap, *positions) in wrappers.items():
        wrapped = wrap(getattr(interpreter_builder, name), *positions)
        stack.enter_context(patch.object(interpreter_builder, name, wrapped))
    # TRITON_INTERPRET would unwrap these for the whole process, which could then compile nothing.
    for name in ("sum", "max"):
        stack.enter_context(patch.object(tl, name, getattr(tl, name).fn))
    return stack
