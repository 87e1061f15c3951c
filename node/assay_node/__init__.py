"""The daemon loop, and the solver."""
