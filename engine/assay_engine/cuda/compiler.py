"""Turns a kernel's source into machine code for an NVIDIA architecture. This needs no GPU."""

import hashlib
import linecache
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from assay_engine.cuda.ptx import hazards
from assay_engine.cuda.source import ALIGNMENT, Kernel
from assay_engine.errors import BackendError

# Each is stated, as Triton takes some of its defaults from the environment.
OPTIONS = {
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
    "sanitize_overflow": False,
    "debug": False,
    "ptx_options": "",
    "num_stages": 3,
}


@contextmanager
def defined(kernel: Kernel) -> Iterator[Callable[..., None]]:
    """The kernel as a Python function, whose source Triton can look up until the block ends."""
    name = f"<kernel {hashlib.sha256(kernel.source.encode()).hexdigest()}>"
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(kernel.source, name, "exec"), scope)
    linecache.cache[name] = (len(kernel.source), None, kernel.source.splitlines(keepends=True), name)
    try:
        yield scope["kernel"]
    finally:
        linecache.cache.pop(name, None)


def compile_for(kernel: Kernel, architecture: int) -> CompiledKernel:
    """Compiles for `sm_<architecture>`, through Triton's cache on disk, and refuses code that could be inexact."""
    signature = {"first": "i64"} | {f"p{at}": f"*i{each.bits}" for at, each in enumerate(kernel.pointers)}
    hints = {(at,): [["tt.divisibility", ALIGNMENT]] for at, each in enumerate(kernel.pointers, 1) if each.aligned}
    with defined(kernel) as function:
        source = ASTSource(triton.JITFunction(function), signature, attrs=hints)
        compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), OPTIONS | {"num_warps": kernel.warps})
    if found := hazards(compiled.asm["ptx"]):
        raise BackendError(f"Triton {triton.__version__} made a kernel that may be inexact: it has {', '.join(found)}")
    return compiled
