"""Dishonest players, for the demo and the tests. Each wraps an honest role, which knows nothing of it."""
