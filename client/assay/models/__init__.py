"""Loading a model to train, and exporting the trained one."""
