"""Compiles the contracts through py-solc-x, once for each version of their sources."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import solcx
from filelock import FileLock
from solcx.exceptions import SolcError

from assay.localnet.tools import ToolError, Tools
from assay_protocol.deployment import ContractName

SETTINGS = {"evmVersion": "prague", "viaIR": True, "optimizer": {"enabled": True, "runs": 200}}

_SOURCES = Path(__file__).parent / "contracts"


@dataclass(frozen=True)
class Artifact:
    abi: list[Any]
    creation_code: str


def compile_contracts(tools: Tools, report: Callable[[str], None] = lambda _: None) -> dict[ContractName, Artifact]:
    sources = {
        f"contracts/{path.relative_to(_SOURCES).as_posix()}": {"content": path.read_text()}
        for path in sorted(_SOURCES.rglob("*.sol"))
    }
    selection = {"*": {name: ["abi", "evm.bytecode.object"] for name in get_args(ContractName)}}
    request = {"language": "Solidity", "sources": sources, "settings": {**SETTINGS, "outputSelection": selection}}
    digest = hashlib.sha256(json.dumps(request).encode()).hexdigest()
    # Reinstalling the tools empties this folder, so another solc never finds these.
    cached = tools.folder / "npm" / f"contracts-{digest[:32]}.json"
    with FileLock(tools.folder / "lock"):
        if not cached.exists():
            report("Compiling the contracts")
            partial = cached.with_suffix(".partial")
            partial.write_text(json.dumps(_compile(tools, request)))
            partial.replace(cached)
    return {name: Artifact(**fields) for name, fields in json.loads(cached.read_text()).items()}


def _compile(tools: Tools, request: dict[str, Any]) -> dict[str, Any]:
    try:
        output = solcx.compile_standard(request, solc_binary=tools.solc)
    except SolcError as error:
        raise ToolError(f"the contracts do not compile:\n{error.message}") from error
    return {
        name: {"abi": contract["abi"], "creation_code": contract["evm"]["bytecode"]["object"]}
        for contracts in output["contracts"].values()
        for name, contract in contracts.items()
    }
