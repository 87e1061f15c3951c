"""Faults to inject between a node and what it depends on. For tests and benchmarks."""
