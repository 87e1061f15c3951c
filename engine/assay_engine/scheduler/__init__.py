"""Schedules a program as kernels, for the `cpu` and `cuda` back ends: what is fused, and where each value is stored."""
