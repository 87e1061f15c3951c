"""A running devnet, from any process. What each method does is on disk when it returns."""

from collections.abc import Iterator
from contextlib import contextmanager

from eth_account.signers.local import LocalAccount

from assay.chain.devnet_dir import DevnetDir, DevnetRecord
from assay.chain.running_devnet import RunningDevnet
from assay.devnet.persistence import ChainSaver
from assay_protocol.chain import Block


class Devnet(RunningDevnet):
    def __init__(self, folder: DevnetDir, record: DevnetRecord) -> None:
        super().__init__(folder, record)
        self._saver = ChainSaver(folder, record.rpc_url)

    @contextmanager
    def treasury(self, tokens: int = 0) -> Iterator[LocalAccount]:
        with super().treasury(tokens) as account:
            yield account
        self._saver.save()

    def skip(self, seconds: int) -> Block:
        head = self._saver.mine(seconds)
        self._saver.save()
        return head
