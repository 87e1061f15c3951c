"""Whether cheating pays and what auditing costs: a model, and its check against the contracts."""
