"""What a devnet keeps on disk."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel, ValidationError

from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.secret_files import write_private
from assay.util.validation import Format, first_fault
from assay_node.service.run_lock import RunLock


class DevnetRecord(BaseModel):
    format: Format = FORMAT
    contracts: str
    """A digest of the code that was deployed."""
    genesis_time: int
    rpc_port: int
    swarm_port: int
    ipfs_api: str
    verifiers: int = 0
    """How many of its own it runs."""

    @property
    def rpc_url(self) -> str:
        return f"http://127.0.0.1:{self.rpc_port}"


class DevnetDir:
    def __init__(self, path: Path) -> None:
        self.path, self.env, self.deployment = path, path / "env", path / "deployment.json"
        self.state, self.clock = path / "chain.json.gz", path / "clock"
        self.treasury, self._record = path / "treasury", path / "devnet.json"
        self._running = RunLock(path / ".running.lock")

    @property
    def source_command(self) -> str:
        return f". {shlex.quote(str(self.env))}"

    @property
    def is_running(self) -> bool:
        return self._running.is_held

    @contextmanager
    def claimed(self) -> Iterator[None]:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        remedy = f"To use it, run `{self.source_command}`. For a second one, set another ASSAY_HOME"
        with self._running.held(InputError(f"{self.path}: its devnet is running already. {remedy}")):
            self.env.unlink(missing_ok=True)
            yield

    def lock(self, name: str) -> FileLock:
        return FileLock(self.path / f".{name}.lock", mode=0o600)

    def read(self) -> DevnetRecord | None:
        """It is written last, so a first start that was cut short leaves none, and begins again."""
        try:
            return DevnetRecord.model_validate_json(self._record.read_bytes()) if self._record.exists() else None
        except ValidationError as error:
            if error.errors()[0]["loc"] == ("format",):
                raise InputError(f"{self._record}: {first_fault(error)}") from None
            raise self.unusable(f"{self._record.name} is damaged") from None

    def write(self, record: DevnetRecord) -> None:
        write_private(self._record, record.model_dump_json(indent=1) + "\n")

    def unusable(self, fault: str) -> InputError:
        return InputError(f"{self.path}: {fault}. To start a new devnet, delete that folder")

    def variables(self, record: DevnetRecord) -> dict[str, str]:
        return {
            "ETH_RPC_URL": record.rpc_url,
            "ASSAY_DEPLOYMENT": os.fspath(self.deployment),
            "ASSAY_ALLOW_PRIVATE": "1",
            "ASSAY_TOKEN_PRICE": "1",
            "ASSAY_DEVNET": os.fspath(self.path),
        }

    def export(self, record: DevnetRecord) -> dict[str, str]:
        variables = self.variables(record)
        write_private(self.env, "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
        return variables
