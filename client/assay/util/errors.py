"""The error for a mistake that the user can correct."""

from assay_engine.errors import AssayError


class InputError(AssayError):
    """A bad file, folder or option. Its message names the place and the remedy."""
