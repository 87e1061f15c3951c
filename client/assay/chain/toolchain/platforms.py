"""Checks that anvil and kubo run here. It uses only the standard library, as set-up reads it before installing."""

import platform
import sys

LEAST_GLIBC = (2, 35)
_PROCESSORS = {"x86_64": "amd64", "arm64": "arm64", "aarch64": "arm64"}


def platform_fault() -> str | None:
    if sys.platform not in ("linux", "darwin") or platform.machine() not in _PROCESSORS:
        found = f"{sys.platform} on {platform.machine()}"
        return f"Assay needs Linux or macOS on x86-64 or 64-bit Arm, and this is {found}. On Windows, use WSL 2"
    library, version = platform.libc_ver()
    if sys.platform == "linux" and (library != "glibc" or tuple(map(int, version.split(".")[:2])) < LEAST_GLIBC):
        found = version if library == "glibc" else "another C library"
        return f"Assay needs glibc 2.35 (Debian 12, Ubuntu 22.04) or later, and this system has {found}"
    return None


def platform_name() -> str:
    """The system and the processor, as Foundry's packages name them."""
    return f"{sys.platform}-{_PROCESSORS[platform.machine()]}"
