"""Starts, checks and reports on the node that a machine's owner runs."""
