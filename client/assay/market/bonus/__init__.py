"""Pools that add a tapering bonus to the pay of the jobs that their funders name."""
