"""A real, small file system under one node, which can be filled to the last byte. It needs no privilege."""

import shutil
import subprocess
from contextlib import suppress

from assay.bench.harness.fleet import FleetNode
from assay_engine.errors import AssayError

_SIZE = "512m"


class NoDiskError(AssayError):
    """This system lets no user mount a file system of their own."""


class SmallDisk:
    def __init__(self, member: FleetNode) -> None:
        """The disk is mounted when the node starts, and goes when the node ends."""
        member.data_dir.folder.mkdir(mode=0o700, exist_ok=True)
        script = f'mount -t tmpfs -o size={_SIZE},mode=700 disk "$0" && exec "$@"'
        prefix = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, str(member.data_dir.folder)]
        if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
            raise NoDiskError("it needs Linux's user namespaces, and `unshare --user --mount` fails here")
        self._member, member.prefix = member, prefix

    def fill(self) -> None:
        with suppress(OSError), (self._member.data_dir.folder / "ballast").open("ab", buffering=0) as file:
            while True:
                file.write(bytes(1 << 20))

    def empty(self) -> None:
        (self._member.data_dir.folder / "ballast").unlink()
