"""Mistakes that a user can put right."""

from assay_engine.errors import AssayError


class InputError(AssayError):
    """A bad file, folder or option. Its message names the place and the remedy."""
