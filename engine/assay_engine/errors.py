"""Failures that outside input can cause. A broken invariant asserts instead."""


class AssayError(Exception):
    """A failure whose message is written for the user, and needs no traceback."""


class MalformedError(AssayError):
    """Bytes that do not decode as what they should be."""


class InvalidProgramError(AssayError):
    """A program that breaks a rule of the instruction set, or does not fit its arguments."""


class UnsupportedModelError(AssayError):
    """A model that the compiler cannot turn into a program."""


class BackendError(AssayError):
    """A back end that is unknown, or cannot be trusted on this machine."""
