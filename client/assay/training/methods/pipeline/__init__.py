"""A model cut into stages: where it can be cut, and the programs that each stage runs."""
