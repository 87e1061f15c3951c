"""Connects to a chain, and checks that it holds exactly the contracts that the deployment file names."""

import hashlib
import json
import os
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from pydantic import ValidationError

from assay.util.defaults import MAX_FEE_GWEI
from assay.util.errors import InputError
from assay.util.format_version import format_fault
from assay.util.text_files import read_text
from assay.util.validation import JSON_OBJECT, first_fault
from assay.util.warning_log import warn
from assay_protocol.chain import Call, Chain, connect
from assay_protocol.deployment import FORMAT, RUNTIME, Deployment, code_hash
from assay_protocol.errors import ChainError, RefusalError
from assay_protocol.fees import GWEI, FeeLimits
from assay_protocol.rpc import Rpc, bytes_of, quantity

_MAX_FILE_BYTES = 1 << 22
_MAX_ENDPOINTS = 8
_GET_ANOTHER = "Get the file from whoever ran `assay deploy`"


def open_chain(
    rpc_urls: Sequence[str],
    deployment_path: Path,
    max_fee_gwei: float | None = None,
    confirmations: int | None = None,
    has_run: bool = False,
) -> Chain:
    """Each endpoint that answers is checked. If none does, the error is a ChainError, and worth waiting out.

    A node that `has_run` may have stake at risk, so it does without an endpoint that fails the check.
    """
    check_urls(rpc_urls)
    limits, deployment = limits_of(max_fee_gwei, confirmations), load_deployment(deployment_path)
    faults, usable = [], list(rpc_urls)
    for url in rpc_urls:
        try:
            _check(url, deployment, deployment_path)
        except ChainError as error:
            faults.append(f"{_name_of(url)} is down: {error}")
        except InputError as error:
            if not has_run:
                raise
            faults.append(str(error))
            usable.remove(url)
    if len(faults) == len(rpc_urls):
        remedy = ", or start `assay devnet` again" if "ASSAY_DEVNET" in os.environ else ""
        raise ChainError(f"{'; '.join(faults)}. Check --rpc-url{remedy}")
    for fault in faults:
        warn(fault)
    return Chain(connect(*usable), deployment, limits)


def limits_of(max_fee_gwei: float | None, confirmations: int | None) -> FeeLimits:
    if max_fee_gwei is not None and not 1e-9 <= max_fee_gwei <= MAX_FEE_GWEI:
        raise InputError(f"--max-fee is in gwei, not wei. Give more than 0, and at most {MAX_FEE_GWEI}")
    max_fee_wei = None if max_fee_gwei is None else round(max_fee_gwei * GWEI)
    return FeeLimits(max_fee_wei, confirmations or FeeLimits.confirmations)


def check_urls(rpc_urls: Sequence[str]) -> None:
    if not 1 <= len(rpc_urls) <= _MAX_ENDPOINTS:
        raise InputError(
            f"{len(rpc_urls)} endpoints are named. Give 1 to {_MAX_ENDPOINTS}, in --rpc-url or ETH_RPC_URL"
        )
    for url in rpc_urls:
        try:
            parts = urlsplit(url)
            is_usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_usable = False
        if not is_usable:
            raise InputError("--rpc-url: one is not an HTTP address. Write it as http://HOST:PORT or https://HOST/PATH")


def load_deployment(path: Path) -> Deployment:
    try:
        fields = JSON_OBJECT.validate_json(read_text(path, _MAX_FILE_BYTES))
        if "format" not in fields:
            raise InputError(f"{path}: this is not a deployment file (it names no format). {_GET_ANOTHER}")
        if fault := format_fault(fields["format"], FORMAT):
            raise InputError(f"{path}: {fault}")
        deployment = Deployment.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"{path}: this is not a deployment file ({first_fault(error)}). {_GET_ANOTHER}") from None
    if "checksum" in fields and fields["checksum"] != _checksum(deployment):
        raise InputError(f"{path}: its first_block or an abi has been changed, so its checksum fails. {_GET_ANOTHER}")
    return deployment


def require_current(deployment: Deployment) -> None:
    """Refuses the contracts of an earlier release, for all but the commands that take models and tokens out of them."""
    if deployment.format < FORMAT:
        raise InputError(
            f"this deployment has format {deployment.format}, on which only `job list`, `job download`, `job cancel`, "
            "`stake show`, `stake exit` and `withdraw` work. Upgrade by getting a new deployment file, or make one "
            "with `assay deploy`. For a new devnet, stop this one, move its folder away and run `assay devnet` again"
        )


def deployment_text(deployment: Deployment) -> str:
    return json.dumps({"checksum": _checksum(deployment), **deployment.model_dump(mode="json")}, indent=1) + "\n"


def _checksum(deployment: Deployment) -> str:
    """Covers what the chain cannot confirm. With either part damaged, a node would miss events, and so deadlines."""
    abis = {name: contract.abi for name, contract in deployment.contracts.items()}
    return hashlib.sha256(json.dumps([deployment.first_block, abis], sort_keys=True).encode()).hexdigest()


def _name_of(url: str) -> str:
    """The URL's host, without the path and the user, where providers put API keys."""
    return urlsplit(url).netloc.rpartition("@")[2]


def _is_syncing(rpc: Rpc) -> bool:
    try:
        return bool(rpc.request("eth_syncing"))
    except RefusalError:
        return False


def _check(url: str, deployment: Deployment, path: Path) -> None:
    rpc, endpoint, remedy = Rpc(connect(url)), _name_of(url), "Check --rpc-url and --deployment"
    if (chain_id := rpc.ask(quantity, "eth_chainId")) != deployment.chain_id:
        fault = f"its contracts are not on the chain at {endpoint}, whose id is {chain_id}, not {deployment.chain_id}"
        raise InputError(f"{path}: {fault}. {remedy}")
    for name, contract in deployment.contracts.items():
        code = rpc.ask(bytes_of, "eth_getCode", contract.address, "latest")
        if not code and _is_syncing(rpc):
            raise ChainError("it is still syncing")
        if code_hash(code) != contract.code_hash:
            found = "other code" if code else "no code"
            raise InputError(f"{path}: {endpoint} has {found} at {name}'s address, {contract.address}. {remedy}")
    # With the wrong decimals, every approval and balance would be out by a power of ten.
    if deployment.format < FORMAT:
        return
    if Chain(rpc.web3, deployment).read(Call("Vault", "unit")) != deployment.unit:
        raise InputError(f"{path}: its decimals are not those of its vault. {_GET_ANOTHER}")
    chain = Chain(rpc.web3, deployment)
    for field in ("genesis", "period", "epoch", "lead"):
        if (value := chain.read(Call("Beacon", field))) != getattr(deployment.beacon, field):
            raise InputError(f"{path}: its beacon's {field} is not the contract's, which is {value}. {_GET_ANOTHER}")
    if (runtime := chain.read(Call("Referee", "RUNTIME"))) != RUNTIME:
        fault = f"its referee plays runtime {runtime}, and this Assay plays runtime {RUNTIME}"
        raise InputError(f"{path}: {fault}. Install the release that matches")
