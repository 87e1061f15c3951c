"""How much more memory this process can really get."""

import resource
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For each version of control groups: its folder, its files for the limit and the use, and its statistics' prefix.
_UNIFIED = "", "memory.max", "memory.current", ""
_FIRST_VERSION = "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"


def available_bytes() -> int:
    """The least of what the machine has free, what a container's limit leaves, and what `ulimit` leaves."""
    return max(0, min([psutil.virtual_memory().available, *_left_in_groups(), *_left_by_ulimit()]))


def _left_by_ulimit() -> Iterator[int]:
    used = psutil.Process().memory_info()
    for kind, taken in ((resource.RLIMIT_AS, used.vms), (resource.RLIMIT_DATA, getattr(used, "data", 0))):
        if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield limit - taken


def _left_in_groups() -> Iterator[int]:
    """The limit of each group above this process's binds it too."""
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
