"""Runs a kernel's source in Triton's interpreter, with every access checked against its tensor."""

from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import InterpretedFunction, TensorHandle, interpreter_builder

from assay_engine.cuda.compiler import defined
from assay_engine.cuda.elementwise import NEAREST_I32
from assay_engine.cuda.source import ALIGNMENT


def interpreted(kernel):
    """A function of the count of blocks, the arguments, and for each pointer the addresses that it may reach."""
    with defined(kernel) as function:
        # The interpreter takes over the modules that a kernel can see, and `tl.max` calls into this one.
        function.__globals__["core"] = tl.core
        # Triton 3.6 cannot count up to a value of a kernel under NumPy 2.5.
        function.__globals__["range"] = lambda count: range(
            count if isinstance(count, int) else count.handle.data.item()
        )
        rewritten = InterpretedFunction(function)
        rewritten.rewrite()

    def launch(blocks, arguments, bounds):
        numbers = [_scalar(each, np.int64, tl.int64) for each in arguments[: kernel.numbers]]
        pointers = []
        for pointer, address, within in zip(kernel.pointers, arguments[kernel.numbers :], bounds, strict=True):
            assert address % (ALIGNMENT if pointer.aligned else pointer.bits // 8) == 0
            pointers.append(_scalar(address, np.uint64, tl.pointer_type(getattr(tl, f"int{pointer.bits}"))))
            pointers[-1].handle.attr["bounds"] = within
        with _confined(), np.errstate(all="ignore"):
            rewritten[(blocks,)](*numbers, *pointers)

    return launch


def _scalar(value, numpy_type, triton_type):
    return tl.tensor(TensorHandle(np.array([value], np.uint64).astype(numpy_type), triton_type), triton_type)


def _nearest_i32(text, constraints, operands, *_):
    """The interpreter has no assembly, so this follows the PTX manual."""
    assert text == NEAREST_I32
    whole = np.nan_to_num(np.rint(operands[0].handle.data.view(np.float32)).astype(np.float64))
    data = np.clip(whole, -(2.0**31), 2.0**31 - 1).astype(np.int32)
    return tl.tensor(TensorHandle(data, tl.int32), operands[0].type)


def _confined():
    """Follows each pointer from its parameter, so that straying into a neighbouring tensor is caught too."""

    def deriving(original, position):
        def derive(*arguments):
            result, source = original(*arguments), arguments[position]
            if source.dtype.is_ptr():
                result.attr["bounds"] = source.attr["bounds"]
            return result

        return derive

    def choosing(original):
        def choose(condition, chosen, otherwise):
            if not chosen.dtype.is_ptr():
                return original(condition, chosen, otherwise)
            return chosen if condition.data.item() else otherwise

        return choose

    def checking(original, pointers_at, mask_at):
        def access(*arguments):
            start, end = arguments[pointers_at].attr["bounds"]
            used = arguments[pointers_at].data[arguments[mask_at].data]
            assert ((start <= used) & (used < end)).all(), "an access is out of bounds"
            return original(*arguments)

        return access

    wrappers = {
        "create_addptr": (deriving, 0),
        "create_broadcast": (deriving, 0),
        "create_splat": (deriving, 1),
        "create_select": (choosing,),
        "create_masked_load": (checking, 0, 1),
        "create_masked_store": (checking, 0, 2),
        "create_atomic_rmw": (checking, 1, 3),
    }
    stack = ExitStack()
    for name, (wrap, *positions) in wrappers.items():
        wrapped = wrap(getattr(interpreter_builder, name), *positions)
        stack.enter_context(patch.object(interpreter_builder, name, wrapped))
    stack.enter_context(patch.object(tl, "inline_asm_elementwise", _nearest_i32))
    # TRITON_INTERPRET would unwrap these for the whole process, which could then compile nothing.
    for name in ("sum", "max"):
        stack.enter_context(patch.object(tl, name, getattr(tl, name).fn))
    return stack
