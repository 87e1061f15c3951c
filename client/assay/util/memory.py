"""Measures the memory that this process can still get, and recognises a failed allocation."""

import errno
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: its folder, its files for the limit and the use, and its statistics' prefix.
_UNIFIED = "", "memory.max", "memory.current", ""
_FIRST_VERSION = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
# PyTorch, C++, the dynamic loader and Python's threads have no type of error for it.
_FAILED_ALLOCATION = re.compile(
    r"can(no|')t allocate memory|DefaultCPUAllocator|out of memory|bad_alloc|failed to map segment|"
    r"cannot map zero-fill pages|can't start new thread",
    re.IGNORECASE,
)


def available_bytes() -> int:
    """The least of what the machine has free, what a container's limit leaves, and what `ulimit` leaves."""
    # Imported here to keep `assay --help` quick.
    import psutil

    used = psutil.Process().memory_info()
    by_ulimit = _left_by_ulimit(used.vms, getattr(used, "data", 0))
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *by_ulimit]))


def _left_by_ulimit(virtual_bytes: int, data_bytes: int) -> Iterator[int]:
    for kind, taken in ((resource.RLIMIT_AS, virtual_bytes), (resource.RLIMIT_DATA, data_bytes)):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - taken


def _left_in_groups() -> Iterator[int]:
    """The limits of parent control groups apply too."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, limit, use, prefix = _FIRST_VERSION if controllers else _UNIFIED
        own = Path(path.lstrip("/"))
        for group in (_GROUPS / mount / each for each in (own, *own.parents)):
            # A container sees only some of these folders, and a group with no limit says "max".
            with suppress(OSError, ValueError):
                left = int((group / limit).read_text()) - int((group / use).read_text())
                statistics = dict(each.split() for each in (group / "memory.stat").read_text().splitlines())
                # The kernel gives up cached files before it refuses memory.
                yield left + sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that caused it, is a failed allocation."""
    if error is None:
        return False
    if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno == errno.ENOMEM):
        return True
    has_words = isinstance(error, RuntimeError | ImportError | OSError) and _FAILED_ALLOCATION.search(str(error))
    return bool(has_words) or is_out_of_memory(error.__cause__ or error.__context__)
