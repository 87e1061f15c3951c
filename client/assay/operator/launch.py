"""Starts a solver, a verifier or a whistleblower from its command's options."""

import hashlib
import logging
import shutil
import signal
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import psutil
from eth_account.signers.local import LocalAccount

from assay.chain import connect, keys, staking
from assay.chain.beacon_options import parse_relays
from assay.chain.ipfs_session import parse_exposure
from assay.chain.toolchain.install import provision
from assay.operator.refusal_file import RefusalFile
from assay.util.addresses import parse_address
from assay.util.amounts import TOKEN, parse_price
from assay.util.errors import InputError
from assay.util.home import compile_cache, data_dir
from assay.util.units import parse_size
from assay_node import logs, solver
from assay_node.private_job_trust import Trust
from assay_node.refusal_list import RefusalList
from assay_node.risk_policy import Policy
from assay_node.service.data_dir import OccupiedError
from assay_node.service.loop import Service
from assay_node.service.networking import NetworkSettings
from assay_node.service.settings import NodeSettings, Role
from assay_node.signals import ENDING
from assay_node.worker_main import WorkerSettings
from assay_protocol.chain import Chain
from assay_protocol.claims import Address
from assay_protocol.errors import ChainError
from assay_verifier import verifier, whistleblower

ROLES = {
    "solve": Role("solver", solver.decide, solver.WORKER),
    "verify": Role("verifier", verifier.decide, verifier.WORKER),
    "whistleblow": Role("whistleblower", whistleblower.decide, verifier.WORKER, is_staked=False),
}

_MEMORY_SHARE, _DISK_SHARE = 0.75, 0.5
_RETRY_S = 3

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Options:
    """The options of `daemon` in cli/nodes.py."""

    rpc_urls: list[str]
    deployment: Path
    keystore: Path | None
    password_file: Path | None
    owner: str | None
    token_price: str
    min_price: str
    share_value: list[str]
    max_fee: float | None
    confirmations: int | None
    backend: str
    threads: int
    devices: int
    max_memory: str | None
    max_disk: str | None
    bandwidth: float | None
    away: float
    sample: float
    stage: int | None
    private: bool
    private_from: list[str]
    refuse: Path | None
    listen: str | None
    announce: str | None
    allow_private: bool
    ipfs: str | None
    beacon_relay: list[str]
    listed_relays: bool
    gossip: bool
    metrics_port: int
    log_format: logs.LogFormat
    poll: float
    fetch_patience: float
    stall_after: float
    collect_after: float


def run_node(role: Role, options: Options) -> None:
    """Runs the node until a signal stops it."""
    logs.configure(options.log_format)
    with ExitStack() as stack:
        try:
            stack.enter_context(data_dir().occupied())
        except OccupiedError as error:
            raise InputError(f"{error}. Stop it, or give this one its own ASSAY_HOME and worker key") from error
        setup = _setup(role, options)
        account, owner = _signer(role, options)
        chain = _wait_for_chain(options, account, role)
        service = Service(setup, chain, account, owner, stack)
        for number in ENDING:
            signal.signal(
                number, lambda received, _: sys.exit(128 + received) if service.is_leaving else service.leave()
            )
        report = service.run()
    if report.duties:
        log.warning("stopped with stake at risk. Start it again soon: `assay status` has the deadlines")


def _signer(role: Role, options: Options) -> tuple[LocalAccount, Address]:
    """Returns the signing key and the owner. A whistleblower has no stake, so it signs and pays bonds as the owner."""
    named = parse_address(options.owner) if options.owner else None
    if options.keystore or not role.is_staked:
        account = keys.unlock_owner(options.keystore, options.password_file)
        return account, named or Address(account.address)
    return keys.unlock_worker(), named or keys.identity().staker


def _wait_for_chain(options: Options, account: LocalAccount, role: Role) -> Chain:
    """Retries until the chain answers, as a machine may boot before its network is up."""
    last = ""
    while True:
        try:
            limits, has_run = (options.max_fee, options.confirmations), data_dir().url() is not None
            chain = connect.open_chain(options.rpc_urls, options.deployment, *limits, has_run)
            connect.require_current(chain.deployment)
            if not role.is_staked:
                staking.send(chain, account, staking.approving_all(chain, Address(account.address)), log.info)
        except ChainError as error:
            if str(error) != last:
                log.warning("waiting for the chain: %s", last := str(error), extra=logs.event("fault", kind="chain"))
            time.sleep(_RETRY_S)
        else:
            return chain


def _setup(role: Role, options: Options) -> NodeSettings:
    folder, token_price = data_dir().folder, parse_price("--token-price", options.token_price)
    if not options.listed_relays and not options.beacon_relay:
        raise InputError("--no-listed-relays leaves this node no seeds. Give a relay with --beacon-relay")
    away_s = int(options.away * 3600)
    settings = WorkerSettings(
        folder=data_dir().store,
        lanes=data_dir().lanes,
        measurements=data_dir().measurements,
        bandwidth=options.bandwidth,
        cache=compile_cache().folder,
        ipfs_address="",
        memory_bytes=_size("--max-memory", options.max_memory, _MEMORY_SHARE * psutil.virtual_memory().total),
        disk_bytes=_size("--max-disk", options.max_disk, _DISK_SHARE * shutil.disk_usage(folder).total),
        backend=options.backend,
        threads=options.threads,
        devices=options.devices,
        away_s=away_s,
        ipfs_patience_s=options.fetch_patience,
        pin_label=hashlib.sha256(bytes(folder)).hexdigest()[:12] if options.ipfs else "",
        stall_s=options.stall_after,
        log_format=options.log_format,
    )
    least_rate = max(parse_price("--min-price", options.min_price, may_be_zero=True), 1)
    return NodeSettings(
        role=role,
        data_dir=data_dir(),
        network=_network(role, options),
        policy=Policy(
            least_rate=least_rate,
            share_values=dict(map(_share_value, options.share_value)),
            watched_share=Fraction(options.sample),
            away_s=away_s,
            stage=options.stage,
            speculates=True,
            skips_leases=True,
            trust=_trust(options),
        ),
        settings=settings,
        token_price=Fraction(token_price, TOKEN),
        metrics_port=options.metrics_port,
        poll_s=options.poll,
        grace_s=options.collect_after,
        refusal_list=RefusalFile(options.refuse) if options.refuse else RefusalList,
        relays=parse_relays(options.beacon_relay),
        uses_listed_relays=options.listed_relays,
    )


def _share_value(text: str) -> tuple[int | Address | None, int]:
    where, _, tokens = text.rpartition("=")
    value = parse_price("--share-value", tokens, may_be_zero=True)
    if where.isascii() and where.isdecimal() and len(where) < 20:
        return int(where), value
    try:
        return parse_address(where) if where else None, value
    except InputError:
        raise InputError("--share-value: write TOKENS, JOB=TOKENS or BUILDER=TOKENS, such as 7=0.004") from None


def _trust(options: Options) -> Trust:
    if options.private and options.private_from:
        raise InputError("--private takes any builder's private jobs, and --private-from only some. Choose one")
    try:
        return Trust(frozenset(map(parse_address, options.private_from)), options.private)
    except InputError as error:
        raise InputError(f"--private-from: {error}") from error


def _network(role: Role, options: Options) -> NetworkSettings:
    exposure = parse_exposure(options.listen, options.announce, options.allow_private, options.ipfs)
    if exposure.outside is None and role is ROLES["verify"]:
        raise InputError("a verifier must be reachable, as solvers behind NAT dial it. Give --listen IP:PORT")
    return NetworkSettings(options.ipfs or provision(log.info).ipfs, exposure, options.gossip)


def _size(option: str, text: str | None, default: float) -> int:
    return parse_size(option, text) if text else int(default)
