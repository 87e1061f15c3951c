"""The `cpu` back end: programs fused into kernels, compiled for this processor by LLVM."""
