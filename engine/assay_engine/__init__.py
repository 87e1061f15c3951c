"""Exact tensor programs: the instruction set, its back ends, the compiler and commitments."""
