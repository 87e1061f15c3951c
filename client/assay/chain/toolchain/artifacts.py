"""Loads the contracts' code. It ships compiled, and a contract whose sources have changed since is compiled here."""

import hashlib
import json
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import solcx
from filelock import FileLock
from solcx.exceptions import SolcError

from assay.chain.toolchain.install import ToolError, Tools
from assay_protocol.atomic_files import write_atomically
from assay_protocol.deployment import ContractName

SETTINGS = {"evmVersion": "prague", "viaIR": True, "optimizer": {"enabled": True, "runs": 200}}

_SOURCES = Path(__file__).parent / "contracts"
SHIPPED = Path(__file__).parent / "compiled"
_PINS = Path(__file__).parent / "npm" / "package-lock.json"
_IMPORT = re.compile(r'^import [^"]*"([^"]+)";', re.MULTILINE)
_MAX_COMPILERS = 4


@dataclass(frozen=True)
class Artifact:
    abi: list[Any]
    creation_code: str


def compile_contracts(tools: Tools, report: Callable[[str], None] = lambda _: None) -> dict[ContractName, Artifact]:
    return {name: Artifact(**json.loads(path.read_text())) for name, path in artifact_files(tools, report).items()}


def artifact_files(
    tools: Tools, report: Callable[[str], None] = lambda _: None, shipped: Path | None = SHIPPED
) -> dict[ContractName, Path]:
    """Each is named by a digest of its sources, its settings, and the pins of solc and the libraries."""
    sources = {
        f"contracts/{path.relative_to(_SOURCES).as_posix()}": path.read_text() for path in _SOURCES.rglob("*.sol")
    }
    requests, files = {name: _request(name, sources) for name in get_args(ContractName)}, {}
    for name, request in requests.items():
        file = f"{name}-{hashlib.sha256(json.dumps(request).encode() + _PINS.read_bytes()).hexdigest()[:32]}.json"
        files[name] = shipped / file if shipped and (shipped / file).exists() else tools.folder / "npm" / file
    if missing := [name for name, path in files.items() if not path.exists()]:
        report("Compiling the contracts")
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_COMPILERS)) as pool:
            list(pool.map(lambda name: _compile(tools, requests[name], files[name]), missing))
    return files


def _request(name: ContractName, sources: Mapping[str, str]) -> dict[str, Any]:
    """solc's input, with only the files that `name` imports, so that a change elsewhere does not compile it again."""
    (main,) = (path for path in sources if posixpath.basename(path) == f"{name}.sol")
    needed = [main]
    for path in needed:
        for relative in _IMPORT.findall(sources[path]):
            imported = posixpath.normpath(posixpath.join(posixpath.dirname(path), relative))
            if imported in sources and imported not in needed:
                needed.append(imported)
    return {
        "language": "Solidity",
        "sources": {path: {"content": sources[path]} for path in sorted(needed)},
        "settings": {**SETTINGS, "outputSelection": {main: {name: ["abi", "evm.bytecode.object"]}}},
    }


def _compile(tools: Tools, request: dict[str, Any], cached: Path) -> None:
    with FileLock(cached.with_suffix(".lock")):
        if cached.exists():
            return
        try:
            output = solcx.compile_standard(request, solc_binary=tools.solc)
        except SolcError as error:
            raise ToolError(f"the contracts do not compile:\n{error.message}") from error
        (contract,) = (contract for contracts in output["contracts"].values() for contract in contracts.values())
        artifact = {"abi": contract["abi"], "creation_code": contract["evm"]["bytecode"]["object"]}
        write_atomically(cached, json.dumps(artifact).encode())
        # Other users may share the tools' folder.
        cached.chmod(0o644)
