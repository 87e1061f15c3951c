"""Runs a private anvil and a private kubo, on loopback ports that the system picks."""

import re
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from assay.chain.toolchain.install import ToolError, Tools
from assay_node.kubo import Kubo, PortSettings
from assay_node.processes import supervised
from assay_protocol.peer_addresses import HostPort
from assay_protocol.polling import attempts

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
    timeout_s: float = _START_TIMEOUT_S,
) -> Iterator[Server]:
    """Runs anvil, whose address is a URL. It mines each transaction at once, and empty blocks at `block_time_s`."""
    folder.mkdir(parents=True, exist_ok=True)
    command = [str(tools.anvil), "--host", "127.0.0.1", "--port", str(port), "--accounts", "0", *flags]
    command += ["--cache-path", str(folder), "--hardfork", "osaka", "--enable-tx-gas-limit"]
    command += ["--block-time", str(block_time_s), "--mixed-mining"] if block_time_s else []
    log = folder / "log"
    with log.open("w") as output, supervised(command, stdout=output, stderr=output) as process:
        yield Server(_wait_for_url(process, log, timeout_s), process)


@contextmanager
def kubo(tools: Tools, folder: Path, port: int = 0) -> Iterator[Server]:
    """Runs kubo, whose address is its API's multiaddress. It takes peers on `port`, and dials nobody."""
    node = Kubo(tools.ipfs, folder, PortSettings(HostPort(IPv4Address("127.0.0.1"), port), allows_private=True))
    try:
        yield Server(node.address, node.process)
    finally:
        node.close()


def _wait_for_url(process: subprocess.Popen[bytes], log: Path, timeout_s: float) -> str:
    for _ in attempts(timeout_s, interval_s=0.02):
        if process.poll() is not None:
            break
        if found := re.search(r"Listening on (127\.0\.0\.1:\d+)\n", log.read_text()):
            return f"http://{found[1]}"
    raise ToolError(f"anvil did not start:\n{log.read_text().strip()}")
