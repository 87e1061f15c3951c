"""Reads an operator's file of jobs and builders to refuse."""

import logging
import re
import stat
import time
from pathlib import Path

from assay.util.addresses import parse_address
from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay_node.logs import event
from assay_node.refusal_list import RefusalList

MAX_LIST_BYTES = 1 << 20

_RETRY_S = 30.0
_ENTRY = re.compile(r"(?:job\s+)?(?P<job>[1-9][0-9]{0,18})|(?:builder\s+)?(?P<builder>0x\w+)", re.IGNORECASE)

log = logging.getLogger(__name__)


def read_list(path: Path) -> RefusalList:
    """A line that is not understood is an error, as skipping it would admit what it was meant to refuse."""
    if _stamp(path) is None:
        raise InputError(f"{path}: there is no such plain file. Check the path")
    text, jobs, builders = read_text(path, MAX_LIST_BYTES), set(), set()
    if not text.strip():
        raise InputError(f"{path}: it is empty, as after a failed save. To refuse nothing, write a line `# none`")
    for number, line in enumerate(text.splitlines(), 1):
        if not (entry := line.partition("#")[0].strip()):
            continue
        # The line is not repeated, as the file may be a key's, named by mistake.
        if (found := _ENTRY.fullmatch(entry)) is None:
            raise InputError(f"{path}, line {number}: it is no entry. Write `job 12` or `builder 0x…`, one on a line")
        try:
            if found["job"]:
                jobs.add(int(found["job"]))
            else:
                builders.add(parse_address(found["builder"]))
        except InputError as error:
            raise InputError(f"{path}, line {number}: {error}") from None
    return RefusalList(jobs, builders)


def summary_of(listed: RefusalList) -> str:
    jobs, builders = len(listed.jobs), len(listed.builders)
    return f"{jobs:,} job{'' if jobs == 1 else 's'} and {builders:,} builder{'' if builders == 1 else 's'} are refused"


class RefusalFile:
    """Rereads the file when it changes. A broken file is reported and does not stop the node, which may have claims."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._stamp, self._listed, self._read_at = _stamp(path), self._read(), time.monotonic()

    def __call__(self) -> RefusalList:
        # Taken first, so that a change during the read is seen by the next call.
        stamp, now = _stamp(self._path), time.monotonic()
        if stamp != self._stamp or (self._listed.fault and now > self._read_at + _RETRY_S):
            self._stamp, self._listed, self._read_at = stamp, self._read(), now
        return self._listed

    def _read(self) -> RefusalList:
        try:
            listed = read_list(self._path)
        except InputError as error:
            return RefusalList(fault=f"--refuse: {error}")
        log.info("read %s: %s", self._path, summary_of(listed), extra=event("refusing"))
        return listed


def _stamp(path: Path) -> tuple[int, ...] | None:
    """Returns what changes with the file, or None unless it is a plain one. Reading a pipe could block for ever."""
    try:
        found = path.stat()
    except OSError:
        return None
    return (found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns) if stat.S_ISREG(found.st_mode) else None
