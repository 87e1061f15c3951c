"""The interface of a cache for compiled kernels."""

from typing import Protocol


class Cache(Protocol):
    def get(self, key: str) -> bytes | None:
        """Exactly what was put, or None. A back end runs it as machine code, so damage must never get through."""

    def put(self, key: str, data: bytes) -> None: ...


class MemoryCache(dict[str, bytes]):
    """A cache that ends with its process, for checks that must compile everything afresh."""

    def put(self, key: str, data: bytes) -> None:
        self[key] = data
