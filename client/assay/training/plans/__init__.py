"""Builds a plan, and runs one with no chain."""
