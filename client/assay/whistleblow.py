"""Runs a whistleblower against a deployment, until it is stopped."""

import json
import logging
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import psutil
from eth_account import Account
from eth_account.signers.local import LocalAccount
from pydantic import ValidationError

from assay.errors import InputError
from assay.home import compile_cache, home
from assay.text import read_text
from assay_node.answers import Workers
from assay_node.daemon import Daemon
from assay_node.policy import Policy
from assay_node.worker import WorkerSettings
from assay_protocol.chain import Call, Chain, connect
from assay_protocol.deployment import Deployment
from assay_protocol.errors import ChainError, UnavailableError
from assay_protocol.ipfs import Ipfs
from assay_verifier import verifier, whistleblower

_MAX_FILE_BYTES = 1 << 22
_POLL_S = 2.0

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Access:
    rpc_url: str
    deployment: Path
    keystore: Path
    password_file: Path
    ipfs_address: str


def whistleblow(access: Access, share: float, backend: str, threads: int) -> None:
    account, chain = _unlock(access.keystore, access.password_file), _reach(access.rpc_url, access.deployment)
    try:
        Ipfs(access.ipfs_address).add(b"")
    except UnavailableError as error:
        raise InputError(f"--ipfs: {error}. Start kubo, and give its API's multiaddress") from error

    vault = chain.deployment.address("Vault")
    if chain.read(Call("Token", "allowance", (account.address, vault))) < 2**255:
        log.info("letting the vault take this account's bonds")
        chain.send(account, Call("Token", "approve", (vault, 2**256 - 1)))
    tokens = chain.read(Call("Token", "balanceOf", (account.address,)))
    log.info("watching %.0f%% of claims as %s, with %s for bonds", 100 * share, account.address, tokens / 10**18)

    settings = WorkerSettings(
        folder=home() / "store",
        cache=compile_cache().folder,
        ipfs_address=access.ipfs_address,
        memory_bytes=psutil.virtual_memory().total,
        backend=backend,
        threads=threads,
    )
    policy = Policy(watched_share=Fraction(share))
    Daemon(chain, account, whistleblower.decide, Workers(verifier.WORKER, settings), policy).run(_POLL_S)


def _unlock(keystore: Path, password_file: Path) -> LocalAccount:
    text, password = read_text(keystore, _MAX_FILE_BYTES), read_text(password_file, _MAX_FILE_BYTES).rstrip()
    try:
        account: LocalAccount = Account.from_key(Account.decrypt(json.loads(text), password))
    except (ValueError, KeyError, TypeError, AttributeError, NotImplementedError, RecursionError) as error:
        if "MAC mismatch" in str(error):
            raise InputError(f"{password_file}: this is not the password of {keystore}. Correct it") from None
        raise InputError(f"{keystore}: this is not a version 3 keystore. `cast wallet new` makes one") from None
    return account


def _reach(rpc_url: str, path: Path) -> Chain:
    try:
        deployment = Deployment.model_validate_json(read_text(path, _MAX_FILE_BYTES))
        chain = Chain(connect(rpc_url), deployment)
    except (ValidationError, KeyError, TypeError):
        raise InputError(f"{path}: this is not a deployment file. Get one from whoever deployed") from None
    try:
        chain_id = int(chain.request("eth_chainId"), 16)
        has_code = chain.request("eth_getCode", deployment.address("Market"), "latest") != "0x"
    except ChainError as error:
        raise InputError(f"--rpc-url: {error}. Check the address") from error
    if chain_id != deployment.chain_id or not has_code:
        raise InputError(f"{path}: its contracts are not on the chain at --rpc-url, which has id {chain_id}")
    return chain
