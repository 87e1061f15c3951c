"""Turns a kernel's source into machine code for an NVIDIA architecture. This needs no GPU.

Run as a module, it compiles one kernel for each line of JSON that it reads.
"""

import hashlib
import json
import linecache
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel

from assay_engine.cuda.ptx import WARP_GROUP_PRODUCT, hazards, keeps_every_product
from assay_engine.cuda.source import ALIGNMENT, CudaKernel
from assay_engine.errors import BackendError

# Each is stated, as Triton takes some of its defaults from the environment.
OPTIONS = {
    "enable_fp_fusion": False,
    "enable_reflect_ftz": False,
    "sanitize_overflow": False,
    "debug": False,
    "ptx_options": "",
}


@contextmanager
def defined(kernel: CudaKernel) -> Iterator[Callable[..., None]]:
    """The kernel as a Python function, whose source Triton can look up until the block ends."""
    name = f"<kernel {hashlib.sha256(kernel.source.encode()).hexdigest()}>"
    scope: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(kernel.source, name, "exec"), scope)
    linecache.cache[name] = (len(kernel.source), None, kernel.source.splitlines(keepends=True), name)
    try:
        yield scope["kernel"]
    finally:
        linecache.cache.pop(name, None)


def compile_for(kernel: CudaKernel, architecture: int) -> CompiledKernel:
    """Compiles for `sm_<architecture>`, and refuses code that could be inexact."""
    types = ["i64"] * kernel.numbers + [f"*i{each.bits}" for each in kernel.pointers]
    aligned = (at for at, each in enumerate(kernel.pointers, kernel.numbers) if each.aligned)
    hints = {(at,): [["tt.divisibility", ALIGNMENT]] for at in aligned}
    options = OPTIONS | {"num_warps": kernel.warps, "num_stages": kernel.stages}
    with defined(kernel) as function:
        jitted = triton.JITFunction(function)
        source = ASTSource(jitted, dict(zip(jitted.arg_names, types, strict=True)), attrs=hints)
        compiled = triton.compile(source, GPUTarget("cuda", architecture, 32), options)
    if found := hazards(ptx := compiled.asm["ptx"]):
        raise BackendError(f"Triton {triton.__version__} made a kernel that may be inexact: it has {', '.join(found)}")
    if WARP_GROUP_PRODUCT in ptx and not keeps_every_product(ptx, compiled.asm["sass"]):
        raise BackendError(f"the assembler of Triton {triton.__version__} changed the number of a kernel's products")
    if compiled.metadata.global_scratch_size or compiled.metadata.profile_scratch_size:
        raise BackendError(f"Triton {triton.__version__} made a kernel that needs scratch memory")
    return compiled


def _serve(architecture: int) -> None:
    # Whatever a library prints must not land among the replies.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            compiled = compile_for(CudaKernel.decode(line), architecture)
            reply = [compiled.asm["cubin"].hex(), 32 * compiled.metadata.num_warps, compiled.metadata.shared]
        except Exception as error:  # A compiler raises errors of every type.
            reply = [str(error) if isinstance(error, BackendError) else f"Triton failed: {error!r}"[-2000:]]
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
