"""Assay: bit-exact training among strangers."""
