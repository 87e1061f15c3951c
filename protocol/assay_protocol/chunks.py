"""Cuts a stream of bytes into chunks of one size."""

from collections.abc import Iterable, Iterator


def chunks_of(parts: Iterable[bytes | memoryview], chunk_bytes: int) -> Iterator[bytes]:
    """Only one chunk is copied at a time. The last is never full, and may be empty."""
    held, room = list[memoryview](), chunk_bytes
    for part in (memoryview(each).cast("B") for each in parts if len(each)):
        start = 0
        while len(part) - start >= room:
            yield b"".join([*held, part[start : start + room]])
            held, start, room = [], start + room, chunk_bytes
        held.append(part[start:])
        room -= len(held[-1])
    yield b"".join(held)
