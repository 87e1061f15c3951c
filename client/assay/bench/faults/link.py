"""Simulates one machine's network link with TCP proxies on loopback, which limit speed, add latency and drop data."""

import asyncio
import math
import random
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack, suppress
from typing import Any, Self, TypeAlias, TypeVar

T = TypeVar("T")
IsBlocked: TypeAlias = Callable[[int], bool]
"""Takes the port that a connection comes from."""

_HOST = "127.0.0.1"
_CHUNK_BYTES, _CHUNKS_IN_FLIGHT = 1 << 16, 64
# Below those that Linux hands out, so that none is taken between its choice and its use.
_PORTS = range(12_000, 32_000, 2)


class Link:
    def __init__(self, bytes_per_s: float = math.inf, round_trip_s: float = 0) -> None:
        """All connections share the speed, which holds in each direction."""
        self._bytes_per_s, self._delay_s = bytes_per_s, round_trip_s / 2
        self._free_at = [0.0, 0.0]
        self._is_blocked: IsBlocked = lambda _: False
        self._connections: dict[asyncio.StreamWriter, int] = {}
        self._dead: set[asyncio.StreamWriter] = set()
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._await(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def forward(self, target: int, port: int = 0) -> int:
        """Returns the port that now leads to `target`."""
        server = self._await(asyncio.start_server(lambda *ends: self._serve(target, *ends), _HOST, port))
        self._servers.append(server)
        return int(server.sockets[0].getsockname()[1])

    def block(self, is_blocked: IsBlocked = lambda _: True) -> None:
        """Drops all data on the matching connections, old and new. Neither end is told."""
        self._await(self._block(is_blocked))

    def restore(self) -> None:
        """Ends the blocking, and resets the blocked connections, as a router that had forgotten them would."""
        self.block(lambda _: False)

    def _await(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    async def _block(self, is_blocked: IsBlocked) -> None:
        for writer in self._dead:
            writer.transport.abort()
        self._is_blocked = is_blocked
        self._dead |= {writer for writer, port in self._connections.items() if is_blocked(port)}

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _serve(self, target: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        port = self._connections[writer] = writer.get_extra_info("peername")[1]
        self._dead |= {writer} if self._is_blocked(port) else set()
        with ExitStack() as stack, suppress(OSError, ExceptionGroup, asyncio.CancelledError):
            stack.callback(self._forget, writer)
            await asyncio.sleep(2 * self._delay_s)
            far_reader, far_writer = await asyncio.open_connection(_HOST, target)
            stack.callback(far_writer.close)
            async with asyncio.TaskGroup() as group:
                for way, (source, sink) in enumerate([(reader, far_writer), (far_reader, writer)]):
                    wire: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_CHUNKS_IN_FLIGHT)
                    group.create_task(self._take(source, wire, way, writer))
                    group.create_task(self._deliver(wire, sink))

    def _forget(self, writer: asyncio.StreamWriter) -> None:
        del self._connections[writer]
        self._dead.discard(writer)
        writer.close()

    async def _take(
        self,
        source: asyncio.StreamReader,
        wire: asyncio.Queue[tuple[float, bytes]],
        way: int,
        key: asyncio.StreamWriter,
    ) -> None:
        while data := await source.read(_CHUNK_BYTES):
            if key not in self._dead:
                self._free_at[way] = max(self._free_at[way], time.monotonic()) + len(data) / self._bytes_per_s
                await wire.put((self._free_at[way] + self._delay_s, data))
        await wire.put((time.monotonic() + self._delay_s, b""))

    @staticmethod
    async def _deliver(wire: asyncio.Queue[tuple[float, bytes]], sink: asyncio.StreamWriter) -> None:
        while True:
            due, data = await wire.get()
            await asyncio.sleep(due - time.monotonic())
            if not data:
                sink.write_eof()
                return
            sink.write(data)
            await sink.drain()


def free_ports() -> int:
    """Returns the first of two free ports in a row."""
    while True:
        port = random.choice(_PORTS)
        with suppress(OSError), socket.create_server((_HOST, port)), socket.create_server((_HOST, port + 1)):
            return port
