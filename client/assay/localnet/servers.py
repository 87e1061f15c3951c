"""A private anvil and a private kubo, on loopback ports that the system picks."""

import json
import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from assay.localnet.tools import ToolError, Tools
from assay_node.processes import supervised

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
def kubo(tools: Tools, folder: Path) -> Iterator[Server]:
    """Its address is its API's multiaddress. It dials nobody and announces nothing."""
    folder.mkdir(parents=True)
    repository, log = folder / "repository", folder / "log"
    environment = {**os.environ, "IPFS_PATH": str(repository), "IPFS_TELEMETRY": "off"}

    def address() -> str | None:
        return (repository / "api").read_text().strip() if "Daemon is ready" in log.read_text() else None

    with log.open("w") as output:
        options = {"env": environment, "stdout": output, "stderr": output}
        with supervised([tools.ipfs, "init", "-e", "-p", "test"], **options) as init:
            if init.wait(_START_TIMEOUT_S):
                raise ToolError(f"kubo could not make its repository:\n{log.read_text().strip()}")
        _keep_private(repository / "config")
        with supervised([tools.ipfs, "daemon"], **options) as process:
            yield _await("kubo", process, log, address)


def _keep_private(path: Path) -> None:
    config = json.loads(path.read_text())
    config["Addresses"] |= {"API": "/ip4/127.0.0.1/tcp/0", "Swarm": ["/ip4/127.0.0.1/tcp/0"], "Gateway": []}
    config["Routing"] = {"Type": "none"}
    config["HTTPRetrieval"] = {"Enabled": False}
    config["Version"] = {"SwarmCheckEnabled": False}
    config["Plugins"] = {"Plugins": {"telemetry": {"Disabled": True}}}
    path.write_text(json.dumps(config))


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
