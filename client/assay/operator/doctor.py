"""Checks a machine, its keys and its endpoints. Each check that fails says what to do."""

import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from assay.chain import connect, keys
from assay.chain.balances import coins_of
from assay.chain.toolchain.install import provision
from assay.operator.refusal_file import read_list, summary_of
from assay.operator.status import SILENCE
from assay.util.amounts import show_tokens
from assay.util.home import compile_cache, home, scratch_folder
from assay_engine.backend_interface import Accelerator
from assay_engine.backends import choose_backend
from assay_engine.errors import AssayError
from assay_node.benchmark import run_benchmark
from assay_node.kubo import Kubo, PortSettings
from assay_node.service.data_dir import DataDir
from assay_node.service.health import gas_shortage
from assay_protocol.background_sender import Sender
from assay_protocol.chain import Call, Chain
from assay_protocol.claims import Address
from assay_protocol.computation import ExactMachine
from assay_protocol.hardware import CPU_SPEED, SPEED_CLASSES
from assay_protocol.ipfs import Ipfs

_LEAST_MEMORY_BYTES, _LEAST_DISK_BYTES = 2 * 10**9, 10**9


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str
    """With the remedy, if it failed."""


@dataclass(frozen=True)
class DoctorReport:
    passed: bool
    checks: list[Check]


class _FailedError(AssayError):
    pass


@dataclass
class Doctor:
    data_dir: DataDir
    rpc_urls: list[str]
    deployment: Path | None
    ipfs: str | None
    backend: str
    threads: int
    devices: int = 1
    refuse: Path | None = None
    _chain: Chain | None = None

    def checks(self) -> Iterator[Check]:
        yield _check("memory", self._memory)
        yield _check("disk", self._disk)
        yield _check("back end", self._backend)
        yield _check("IPFS", self._ipfs)
        if path := self.refuse:
            yield _check("refusals", lambda: summary_of(read_list(path)))
        yield (key_check := _check("keys", self._keys))
        for number, url in enumerate(self.rpc_urls or [""]):
            name = f"endpoint {number + 1}" if len(self.rpc_urls) > 1 else "endpoint"
            yield _check(name, partial(self._endpoint, url))
        if key_check.passed and (chain := self._chain):
            yield _check("stake", lambda: self._stake(chain))
            yield _check("worker", lambda: self._worker(chain))
            yield _check("gas", lambda: self._gas(chain))
        if report := self.data_dir.report():
            faults = "; ".join([*report.faults.values(), *report.fallbacks])
            yield Check(
                "node", not faults, f"{faults}. See its log" if faults else f"a healthy {report.role} is running"
            )
        elif self.data_dir.is_occupied:
            yield Check("node", False, f"{SILENCE}. See its log")

    def _memory(self) -> str:
        total = psutil.virtual_memory().total
        _require(total >= _LEAST_MEMORY_BYTES, f"{total / 1e9:.1f} GB fits few jobs. Use a machine with 2 GB or more")
        return f"{total / 1e9:.0f} GB"

    def _disk(self) -> str:
        free = shutil.disk_usage(home()).free
        _require(free >= _LEAST_DISK_BYTES, f"{home()} has {free / 1e6:,.0f} MB free. Free 1 GB, or move ASSAY_HOME")
        return f"{free / 1e9:,.0f} GB free at {home()}"

    def _backend(self) -> str:
        backend, choice = choose_backend(self.backend, self.threads, compile_cache(), self.devices, has_deadlines=True)
        if choice.fallback:
            raise _FailedError(choice.fallback)
        speed = run_benchmark(ExactMachine(backend), self.threads, isinstance(backend, Accelerator)).speed
        slow = f"{choice} does {speed:.1f} units of work a second, and all but small jobs ask for {CPU_SPEED}"
        _require(speed >= CPU_SPEED, f"{slow}. Stop other work, or raise --threads, or try --backend auto")
        best = [name for name, least in SPEED_CLASSES.items() if least <= speed][-1]
        found = f'{choice} passed its self-test, and does {speed:,.0f} units of work a second, so it is a "{best}"'
        return "; ".join([found, *choice.passed_over])

    def _ipfs(self) -> str:
        if self.ipfs:
            try:
                return f"your kubo answers, as {Ipfs(self.ipfs).peer_id()}"
            except AssayError as error:
                raise _FailedError(f"{error}. Start kubo, or leave --ipfs out to use the embedded one") from error
        with scratch_folder("doctor") as folder:
            Kubo(provision().ipfs, folder, PortSettings()).close()
        return "the embedded kubo starts"

    def _keys(self) -> str:
        return f"worker {keys.unlock_worker().address}, for owner {keys.identity().owner}"

    def _endpoint(self, url: str) -> str:
        _require(bool(url), "none is named. Give --rpc-url, or set ETH_RPC_URL")
        if self.deployment is None:
            raise _FailedError("no deployment is named. Give --deployment, or set ASSAY_DEPLOYMENT")
        chain = connect.open_chain([url], self.deployment)
        connect.require_current(chain.deployment)
        head = chain.block()
        chain.events(head.number, head.number)
        self._chain = self._chain or chain
        return f"chain {chain.deployment.chain_id}, at block {head.number:,}, has the deployment's code"

    def _stake(self, chain: Chain) -> str:
        free, locked, *_ = chain.read(Call("Vault", "stakes", (keys.identity().staker,)))
        _require(free + locked > 0, "the owner has none. Run `assay stake add AMOUNT`")
        return f"{show_tokens(free + locked, chain.deployment.symbol)}"

    def _worker(self, chain: Chain) -> str:
        identity = keys.identity()
        is_authorised = chain.read(Call("Vault", "worksFor", (identity.worker, identity.staker)))
        remedy = "assay backing show" if identity.backing else f"assay key authorize {identity.worker}"
        _require(is_authorised, f"it is not authorised. As the owner, run `{remedy}`")
        return "the owner has authorised it"

    def _gas(self, chain: Chain) -> str:
        account = keys.unlock_worker()
        balance = coins_of(chain.rpc, account.address)
        if shortage := gas_shortage(
            Address(account.address), balance, Sender(chain, account).fee_wei(), chain.deployment.chain_id
        ):
            raise _FailedError(shortage)
        return f"{show_tokens(balance)} ETH, which covers a dispute"


def _require(holds: bool, failure: str) -> None:
    if not holds:
        raise _FailedError(failure)


def _check(name: str, run: Callable[[], str]) -> Check:
    try:
        return Check(name, True, run())
    except (AssayError, OSError) as error:
        return Check(name, False, str(error))
