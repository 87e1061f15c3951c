"""A private anvil and a private kubo, on loopback ports that the system picks."""

import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from assay.chain.toolchain.install import ToolError, Tools
from assay_node.kubo import Exposure, Kubo
from assay_node.processes import supervised
from assay_protocol.peer_addresses import HostPort

_START_TIMEOUT_S = 60


class Server(NamedTuple):
    address: str
    process: subprocess.Popen[bytes]


@contextmanager
def anvil(
    tools: Tools,
    folder: Path,
    block_time_s: float | None = None,
    port: int = 0,
    flags: Sequence[str] = (),
    patience_s: float = _START_TIMEOUT_S,
) -> Iterator[Server]:
    """Its address is a URL. Each transaction is mined at once, and with a block time, empty blocks are too."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [str(tools.anvil), "--host", "127.0.0.1", "--port", str(port), "--accounts", "0", *flags]
    command += ["--cache-path", str(folder), "--hardfork", "osaka", "--enable-tx-gas-limit"]
    command += ["--block-time", str(block_time_s), "--mixed-mining"] if block_time_s else []
    log = folder / "log"

    def url() -> str | None:
        found = re.search(r"Listening on (127\.0\.0\.1:\d+)\n", log.read_text())
        return f"http://{found[1]}" if found else None

    with log.open("w") as output, supervised(command, stdout=output, stderr=output) as process:
        yield _await("anvil", process, log, url, patience_s)


@contextmanager
def kubo(tools: Tools, folder: Path, port: int = 0) -> Iterator[Server]:
    """Its address is its API's multiaddress. It takes peers on `port`, and dials nobody."""
    node = Kubo(tools.ipfs, folder, Exposure(HostPort(IPv4Address("127.0.0.1"), port), allows_private=True))
    try:
        yield Server(node.address, node.process)
    finally:
        node.close()


def _await(
    name: str,
    process: subprocess.Popen[bytes],
    log: Path,
    address: Callable[[], str | None],
    patience_s: float = _START_TIMEOUT_S,
) -> Server:
    deadline = time.monotonic() + patience_s
    while process.poll() is None and time.monotonic() < deadline:
        if found := address():
            return Server(found, process)
        time.sleep(0.02)
    raise ToolError(f"{name} did not start:\n{log.read_text().strip()}")
