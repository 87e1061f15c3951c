"""Deals in which a sponsor stakes for an operator who has a machine and no tokens."""
