"""Runs the node's own kubo (the IPFS daemon). It joins no public network, and dials only whom it is told to."""

import json
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from assay_engine.errors import AssayError
from assay_node.processes import spawn, stop, supervised
from assay_protocol.atomic_files import write_atomically
from assay_protocol.peer_addresses import HostPort
from assay_protocol.polling import attempts

ANY_PORT = "/ip4/127.0.0.1/tcp/0"

_REPOSITORY = "repository"
_START_S, _RESTART_S = 120, 5
_BITSWAP = {
    # With no DHT to fall back on, every peer must be asked for a block.
    "BroadcastControl": {"Enable": False},
    # By default one peer gets a megabyte at a time, which leaves a distant link idle.
    "MaxOutstandingBytesPerPeer": 1 << 24,
    "TaskWorkerCount": 32,
}
# kubo learns more addresses from each peer that it meets, and would dial those unasked.
_PRIVATE_RANGES = (
    *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12", "192.0.0.0/24"),
    *("192.168.0.0/16", "198.18.0.0/15", "224.0.0.0/3", "::/3", "2002::/16", "4000::/2", "8000::/1"),
)


class KuboError(AssayError):
    """A kubo that did not start."""


@dataclass(frozen=True)
class PortSettings:
    listen: HostPort | None = None
    """Where it accepts connections. Without this it only dials out."""
    announce: HostPort | None = None
    """Where others find that port, if not at the same address."""
    allows_private: bool = False

    @property
    def outside(self) -> HostPort | None:
        return self.announce or self.listen


def blocks_folder(folder: Path) -> Path:
    """Where the `Kubo` of that folder keeps its blocks."""
    return folder / _REPOSITORY / "blocks"


class Kubo:
    """A kubo process, which keeps its identity and its pins in `folder`. Use it only from a long-lived thread."""

    def __init__(self, binary: Path, folder: Path, ports: PortSettings, api: str = ANY_PORT) -> None:
        self._binary, self._ports = binary, ports
        self._repository, self._log = folder / _REPOSITORY, folder / "log"
        self._environment = {**os.environ, "IPFS_PATH": str(self._repository), "IPFS_TELEMETRY": "off"}
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not (self._repository / "version").exists():
            self._initialise()
        self._configure(api)
        self._start()
        try:
            self.address = self._await_api()
            """Its API's multiaddress."""
            # Workers hold this address, so a restart must keep it.
            self._configure(self.address)
        except BaseException:
            self.close()
            raise

    def restart_if_ended(self) -> None:
        """It does not wait for the new process to be ready."""
        if self.process.poll() is not None and time.monotonic() > self._started_at + _RESTART_S:
            self._start()

    def close(self) -> None:
        stop(self.process)

    def _initialise(self) -> None:
        # A first start that was cut short leaves this, and kubo would then refuse to begin again.
        (self._repository / "config").unlink(missing_ok=True)
        command = [str(self._binary), "init", "-e", "-p", "test"]
        with supervised(command, env=self._environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as init:
            output, _ = init.communicate(timeout=_START_S)
        if init.returncode:
            raise KuboError(f"kubo could not make its repository:\n{output.decode(errors='replace').strip()}")

    def _configure(self, api: str) -> None:
        path, ports = self._repository / "config", self._ports
        config: dict[str, Any] = json.loads(path.read_text())
        listen, announce = ([each.multiaddress] if each else [] for each in (ports.listen, ports.announce))
        config["Addresses"] |= {"API": api, "Swarm": listen, "Announce": announce, "Gateway": []}
        ranges = () if ports.allows_private else _PRIVATE_RANGES
        config["Swarm"] |= {
            "AddrFilters": [f"/ip{6 if ':' in each else 4}/{each.replace('/', '/ipcidr/')}" for each in ranges],
            "Transports": {
                "Network": dict.fromkeys(("QUIC", "Websocket", "Relay", "WebTransport", "WebRTCDirect"), False)
            },
        }
        config |= {
            "Routing": {"Type": "none"},
            "AutoNAT": {"ServiceMode": "disabled"},
            "AutoTLS": {"Enabled": False},
            "HTTPRetrieval": {"Enabled": False},
            "Version": {"SwarmCheckEnabled": False},
            "Plugins": {"Plugins": {"telemetry": {"Disabled": True}}},
            "Internal": {"Bitswap": _BITSWAP},
        }
        write_atomically(path, json.dumps(config).encode())

    def _start(self) -> None:
        (self._repository / "api").unlink(missing_ok=True)
        self._started_at = time.monotonic()
        with self._log.open("wb") as log:
            self.process = spawn([self._binary, "daemon"], env=self._environment, stdout=log, stderr=log)

    def _await_api(self) -> str:
        for _ in attempts(_START_S, interval_s=0.02):
            if self.process.poll() is not None:
                break
            if "Daemon is ready" in self._log.read_text(errors="replace"):
                return (self._repository / "api").read_text().strip()
        raise KuboError(f"kubo did not start:\n{self._log.read_text(errors='replace').strip()[-2000:]}")
