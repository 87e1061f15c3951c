"""The `torch` back end: each instruction as a few PyTorch operations that are exact on any device."""
