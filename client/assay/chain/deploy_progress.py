"""Records a deployment's transactions before they are sent, so that one that is cut short can be resumed."""

import tempfile
from pathlib import Path

from pydantic import BaseModel, ValidationError

from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay_protocol.atomic_files import write_atomically

_MAX_FILE_BYTES = 1 << 26


class Progress(BaseModel):
    digest: str
    """Covers the chain, the deployer, and each contract's code and arguments."""
    first_nonce: int
    first_block: int
    signed: dict[str, list[str]] = {}
    """Each contract's raw transactions. They share a nonce, so at most one is mined."""


class DeploymentFiles:
    """The deployment file, and beside it, until that is written, the record of progress."""

    def __init__(self, out: Path) -> None:
        """Checks, before any money is spent, that there is somewhere to write the addresses."""
        self._out, self.record = out, out.parent / f"{out.name}.progress"
        self._check_unused()
        try:
            tempfile.TemporaryFile(dir=out.parent).close()
        except OSError as error:
            raise InputError(f"{out}: {error.strerror}. Give another --out") from error

    def load(self) -> Progress | None:
        if not self.record.exists():
            return None
        try:
            return Progress.model_validate_json(read_text(self.record, _MAX_FILE_BYTES))
        except ValidationError:
            raise InputError(f"{self.record} is not the record of a deployment. Give another --out") from None

    def save(self, progress: Progress) -> None:
        write_atomically(self.record, progress.model_dump_json().encode(), fsync=True)

    def finish(self, text: str) -> None:
        self._check_unused()
        write_atomically(self._out, text.encode(), fsync=True)
        # It holds no secret, and every node needs it.
        self._out.chmod(0o644)
        self.record.unlink(missing_ok=True)

    def _check_unused(self) -> None:
        if self._out.exists():
            raise InputError(f"{self._out} exists, and may be a deployment's only record. Give another --out")
