"""Building a plan, and running one with no chain."""
