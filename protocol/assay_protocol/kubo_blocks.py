"""Makes an embedded kubo's blocks hard links to the file store's files, so that a value takes its size once on disk.

Either side can delete its link, and the other keeps the bytes. kubo's own `add --nocopy` has no such safety: it reads
a block that two values share from the first one's file only, and cannot serve the second once that file has gone.
"""

import os
from base64 import b32encode
from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from assay_protocol.ipfs import SHA256_MULTIHASH


class KuboBlocks:
    def __init__(self, folder: Path) -> None:
        """`folder` is the `blocks` of a repository with kubo's default layout, which its `_README` describes."""
        self._folder = folder

    def link(self, files: Iterable[Path]) -> None:
        """Puts each file in the place of kubo's own copy of it. That copy stays if the disk has no hard links."""
        # kubo empties this folder when it starts.
        partial = self._folder / ".temp" / os.urandom(16).hex()
        with suppress(OSError):
            for file in files:
                try:
                    partial.hardlink_to(file)
                    partial.replace(self._place_of(partial))
                finally:
                    partial.unlink(missing_ok=True)

    def remove_damaged(self, files: Iterable[Path]) -> None:
        """Removes the blocks that are links to these files and no longer match their names.

        kubo does not check a block that it reads, and asks no peer for one that it has.
        """
        with suppress(OSError):
            shared = {status.st_ino for status in map(os.stat, files) if status.st_nlink > 1}
            for shard in self._folder.glob("??/") if shared else ():
                with os.scandir(shard) as entries:
                    blocks = [Path(each) for each in entries if each.inode() in shared]
                for block in (each for each in blocks if each != self._place_of(each)):
                    block.unlink(missing_ok=True)

    def _place_of(self, file: Path) -> Path:
        key = b32encode(SHA256_MULTIHASH + sha256(file.read_bytes()).digest()).decode().rstrip("=")
        return self._folder / key[-3:-1] / f"{key}.data"
