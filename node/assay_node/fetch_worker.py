"""The worker process that fetches new jobs, each on a thread of its own. A reply begins with its request's number."""

import sys
import threading
from collections.abc import Iterator

from assay_engine.reference import ReferenceBackend
from assay_node.job_fetch import FetchJob
from assay_node.task_runner import SPARE_DISK_BYTES, Capacity, NoRoomError, TaskRunner
from assay_node.worker_main import WorkerSettings, decode_request, open_pipes, reply_to
from assay_protocol.computation import ExactMachine
from assay_protocol.file_store import FileStore
from assay_protocol.ipfs import Cid, Ipfs
from assay_protocol.store import Store


class _SparingIpfs(Ipfs):
    """Stops all fetches before together they fill the disk."""

    def __init__(self, settings: WorkerSettings) -> None:
        super().__init__(settings.ipfs_address, settings.ipfs_patience_s, settings.pin_label)
        self._file_store = FileStore(settings.folder)

    def _chunks(self, cid: Cid, max_bytes: int) -> Iterator[bytes]:
        for chunk in super()._chunks(cid, max_bytes):
            if self._file_store.free_bytes() < SPARE_DISK_BYTES:
                raise NoRoomError("the disk has no room for a new job")
            yield chunk


def serve() -> None:
    settings, send = open_pipes()
    store = Store(settings.folder, _SparingIpfs(settings), kubo_blocks=settings.kubo_blocks)
    runner = TaskRunner(store, ExactMachine(ReferenceBackend()), settings.memory_bytes, Capacity(settings.disk_bytes))

    def answer(number: bytes, line: bytes) -> None:
        reply = b'failure "its fetch ended in an internal error"'
        try:
            reply = reply_to(decode_request(line, [FetchJob]), runner)
        finally:
            send(number + b" " + reply)

    for line in sys.stdin.buffer:
        threading.Thread(target=answer, args=line.split(b" ", 1), daemon=True).start()


if __name__ == "__main__":
    serve()
