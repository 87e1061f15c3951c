"""Installs the pinned anvil, forge, solc and kubo beside the Python environment, on first use."""

import asyncio
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from assay.chain.toolchain.platforms import platform_fault, platform_name
from assay_engine.errors import AssayError

CONDA_PACKAGES = {"kubo": "0.40.1", "nodejs": "22.22.3"}
# The builds that the tests ran with. Other builds, and the libraries under these, are checked against the channel.
CONDA_DIGESTS = {
    "linux-amd64": {
        "kubo": "ca5111872d9d685248abaab677b868004290026e73861ce2e4916f8d8af20312",
        "nodejs": "9516dbc3101c01d319286f4d8c51623b9ff7484614aafa66edcb35eccfef0b85",
    }
}

_NPM_FILES = Path(__file__).parent / "npm"
_INSTALL_TIMEOUT_S = 900
_LIBRARY_SCOPES = ("@kevincharm", "@openzeppelin")


class ToolError(AssayError):
    """A tool that could not be installed, or does not run here."""


@dataclass(frozen=True)
class Tools:
    folder: Path

    @property
    def anvil(self) -> Path:
        return self.folder / "bin" / "anvil"

    @property
    def forge(self) -> Path:
        return self.folder / "bin" / "forge"

    @property
    def solc(self) -> Path:
        return self.folder / "bin" / "solc"

    @property
    def ipfs(self) -> Path:
        return self.folder / "conda" / "bin" / "ipfs"

    @property
    def forge_environment(self) -> dict[str, str]:
        """The variables that point forge at the pinned compiler and libraries."""
        libraries = "\n".join(f"{scope}/={self.folder}/npm/node_modules/{scope}/" for scope in _LIBRARY_SCOPES)
        return {"FOUNDRY_SOLC": str(self.solc), "FOUNDRY_REMAPPINGS": libraries}


def provision(report: Callable[[str], None] = lambda _: None) -> Tools:
    """Returns the tools, and first installs them unless these versions are there. An interrupted install restarts."""
    if fault := platform_fault():
        raise ToolError(fault)
    tools = Tools(Path(os.environ.get("ASSAY_TOOLS") or Path(sys.prefix) / "assay-tools").resolve())
    pins = [repr((_conda_specs(), tools)).encode(), *(each.read_bytes() for each in sorted(_NPM_FILES.iterdir()))]
    wanted, stamp = hashlib.sha256(b"\0".join(pins)).hexdigest(), tools.folder / "installed"
    tools.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(tools.folder / "lock"):
        if not stamp.exists() or stamp.read_text() != wanted:
            stamp.unlink(missing_ok=True)
            _install(tools, report)
            stamp.write_text(wanted)
    return tools


def _install(tools: Tools, report: Callable[[str], None]) -> None:
    system = platform_name()
    for part in ("bin", "conda", "npm"):
        shutil.rmtree(tools.folder / part, ignore_errors=True)

    report("Installing kubo and Node.js from conda-forge")
    asyncio.run(_install_conda(tools.folder / "conda"))

    report("Installing anvil, forge, solc and the Solidity libraries with npm")
    node_bin, npm = tools.folder / "conda" / "bin", tools.folder / "npm"
    shutil.copytree(_NPM_FILES, npm)
    environment = {**os.environ, "PATH": f"{node_bin}{os.pathsep}{os.environ.get('PATH', '')}"}
    # Only the BLS library's JavaScript needs its peers, and that is never run.
    flags = ["--ignore-scripts", "--legacy-peer-deps"]
    _run([node_bin / "node", node_bin / "npm", "ci", *flags, "--prefix", npm], environment)

    tools.solc.parent.mkdir()
    for binary in (tools.anvil, tools.forge):
        binary.symlink_to(npm / "node_modules" / "@foundry-rs" / f"{binary.name}-{system}" / "bin" / binary.name)
    tools.solc.write_text(f'#!/bin/sh\nexec {shlex.join([str(node_bin / "node"), str(npm / "solc.js")])} "$@"\n')
    for binary in (tools.anvil, tools.forge, tools.solc, tools.ipfs):
        binary.chmod(0o755)
        _run([binary, "--version"])


def _conda_specs() -> list[str]:
    digests = {name: f"[sha256={each}]" for name, each in CONDA_DIGESTS.get(platform_name(), {}).items()}
    return [f"{name} =={version}{digests.get(name, '')}" for name, version in CONDA_PACKAGES.items()]


async def _install_conda(prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(["conda-forge"], _conda_specs(), virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())
    except Exception as error:  # Its errors share no base class.
        raise ToolError(f"could not install kubo from conda-forge: {error}. Check the network, and retry") from error


def _run(command: list[Path | str], environment: dict[str, str] | None = None) -> None:
    try:
        subprocess.run(command, env=environment, check=True, capture_output=True, text=True, timeout=_INSTALL_TIMEOUT_S)
    except subprocess.CalledProcessError as error:
        raise ToolError(f"{shlex.join(map(str, command))} failed:\n{error.stderr.strip()}") from error
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolError(f"{shlex.join(map(str, command))} failed: {error}") from error
