"""Benchmarks. Each reports ratios from one run, as times alone say more of the machine than of the code."""
