"""Runs an unmodified model before it is traced, to see whether it can be used."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from assay_engine.errors import UnsupportedModelError


@contextmanager
def probing(failure: str) -> Iterator[None]:
    """Runs the block with no gradients. Any exception refuses the model, with `failure` before the reason."""
    try:
        with torch.no_grad():
            yield
    except UnsupportedModelError:
        raise
    except Exception as error:  # A model's own code can raise anything.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UnsupportedModelError(f"{failure}: {reason}") from error
