"""Small helpers that know nothing of jobs or of the chain."""
