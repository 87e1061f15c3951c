"""Compiles a job file into a plan, and runs that plan on this machine."""
