"""The `cuda` back end: int8 tensor-core products and fused kernels, generated for Triton."""
