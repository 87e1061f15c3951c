"""Keeps a devnet's chain and clock across restarts.

anvil can save its own state, but it overwrites the file in place, so a kill at the wrong time loses the whole chain.
It also resumes at the real time. So it starts with mining off, and this module mines, saves and sets the clock.

BLOCKHASH gives a stand-in for a block from before a restart. It is not zero, so a draw that was due still works.
"""

import gzip
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import requests

from assay.chain.devnet_dir import DevnetDir, DevnetRecord
from assay.chain.toolchain.install import Tools
from assay.devnet import servers
from assay.util.secret_files import write_private
from assay_protocol.chain import Block
from assay_protocol.errors import ChainError
from assay_protocol.rpc import Rpc, bytes_of, connect

# The clock's file is always ahead of the chain by up to this, so it is written seldom and is never behind.
_CLOCK_LEAD_S = 10
_DUMP_S = 600
_LOAD_S, _LOAD_BYTES_PER_SECOND = 60, 100_000
# Otherwise anvil writes a whole state to disk for each block, a gigabyte in all.
_STATES_KEPT = 256


class ChainSaver:
    def __init__(self, folder: DevnetDir, rpc_url: str) -> None:
        self.rpc, self.rpc_url, self._folder = Rpc(connect(rpc_url)), rpc_url, folder

    def mine(self, ahead_s: int = 0) -> Block:
        with self._folder.lock("chain"):
            if ahead_s:
                self._reserve_time(self.rpc.block().time + ahead_s)
                self.rpc.request("evm_increaseTime", hex(ahead_s))
            self.rpc.request("evm_mine")
            self._reserve_time((head := self.rpc.block()).time)
        return head

    def resume(self) -> None:
        """Restarts the clock later than every block so far, even one that a kill lost, and never behind real time."""
        with self._folder.lock("chain"):
            now = max(self._reserved_time(), self.rpc.block().time, int(time.time())) + 1
            self._reserve_time(now)
            self.rpc.request("evm_setNextBlockTimestamp", now)
            self.rpc.request("evm_mine")
            self.rpc.request("evm_setAutomine", True)

    def save(self) -> None:
        with self._folder.lock("chain"):
            # anvil reads the blocks and the accounts at different moments, so nothing may be mined meanwhile.
            self.rpc.request("evm_setAutomine", False)
            try:
                before, dump = self.rpc.block(), self._dump()
                while (after := self.rpc.block()) != before:
                    before, dump = after, self._dump()
            finally:
                self.rpc.request("evm_setAutomine", True)
            write_private(self._folder.state, dump)

    def _dump(self) -> bytes:
        """Fetches the state directly, as Rpc limits the size of a reply."""
        request = {"jsonrpc": "2.0", "id": 0, "method": "anvil_dumpState", "params": []}
        with requests.Session() as session:
            session.trust_env = False
            try:
                return bytes_of(session.post(self.rpc_url, json=request, timeout=_DUMP_S).json()["result"])
            except (requests.RequestException, KeyError) as error:
                raise ChainError(f"anvil did not give its state: {error}") from error

    def _reserved_time(self) -> int:
        text = self._folder.clock.read_text().strip() if self._folder.clock.exists() else ""
        return int(text) if text.isdecimal() else 0

    def _reserve_time(self, now: int) -> None:
        if self._reserved_time() < now + _CLOCK_LEAD_S // 2:
            write_private(self._folder.clock, f"{now + _CLOCK_LEAD_S}\n")


@contextmanager
def persistent_anvil(
    tools: Tools, folder: DevnetDir, record: DevnetRecord | None, port: int, genesis_time: int
) -> Iterator[tuple[servers.Server, ChainSaver]]:
    # anvil makes a block 0 beside the one that it loads. With the same time, they are the same block.
    flags = ["--no-mining", "--timestamp", str(genesis_time), "--prune-history", str(_STATES_KEPT)]
    unpacked, timeout_s = folder.path / "loading.json", _LOAD_S
    if record:
        try:
            with gzip.open(folder.state) as packed, unpacked.open("wb") as file:
                shutil.copyfileobj(packed, file)
        except (FileNotFoundError, gzip.BadGzipFile, EOFError, zlib.error):
            raise folder.unusable(f"{folder.state.name} is missing or damaged") from None
        flags += ["--load-state", str(unpacked)]
        timeout_s += unpacked.stat().st_size // _LOAD_BYTES_PER_SECOND
    with servers.anvil(tools, folder.path / "anvil", None, port, flags, timeout_s) as server:
        unpacked.unlink(missing_ok=True)
        saver = ChainSaver(folder, server.address)
        saver.resume()
        yield server, saver
