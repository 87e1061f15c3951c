"""Recognises a failed allocation, in whichever form a library reports it."""

import errno
import re

# PyTorch, C++, the dynamic loader and Python's threads have no type of error for it.
_WORDS = re.compile(
    r"can(no|')t allocate memory|DefaultCPUAllocator|out of memory|bad_alloc|failed to map segment|"
    r"cannot map zero-fill pages|can't start new thread",
    re.IGNORECASE,
)


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is a failed allocation."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    has_words = isinstance(error, RuntimeError | ImportError | OSError) and _WORDS.search(str(error))
    return bool(has_words) or is_out_of_memory(error.__cause__ or error.__context__)
