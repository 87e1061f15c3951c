"""Reads the contracts' events in ranges of blocks, and misses none.

An RPC server that lags may answer for blocks that it lacks with no logs and no error. So logs are asked for by their
block's hash, or else in one batch with the headers that show what the server has.
"""

from typing import Any, NamedTuple

from assay_protocol.chain import Chain
from assay_protocol.chain_types import Block, Event, Header
from assay_protocol.errors import OverloadError, RefusalError
from assay_protocol.rpc import LagError, NoBatchError, known_header

FINAL_DEPTH = 128
"""A block this far below the head is taken to be on every server, and to stay on the chain."""
MAX_BLOCKS = 10_000
_READS_BEFORE_WIDENING = 8
_READS_BEFORE_BATCHING_AGAIN = 256


class EventRange(NamedTuple):
    events: list[Event]
    last: Block


class LogReader:
    def __init__(self, chain: Chain) -> None:
        self._chain = chain
        self.width = MAX_BLOCKS
        """How many blocks the endpoint seems to allow in one request."""
        self._streak, self._unbatched = 0, 0

    def read(self, after: Block, head: Header) -> EventRange | None:
        """Some of the blocks from `after` to the head. None if `after` is not on the chain any more."""
        final = head.block.number - FINAL_DEPTH
        self._unbatched = max(self._unbatched - 1, 0)
        if after.number + 1 == head.block.number:
            return self._read_one(after, head)
        while True:
            if self._unbatched and after.number >= final:
                return self._read_one(after, self._chain.rpc.known_header(after.number + 1))
            blocks = min(self.width, (final if after.number < final else head.block.number) - after.number)
            try:
                event_range = self._read_range(after, after.number + blocks)
            except NoBatchError:
                self._unbatched = _READS_BEFORE_BATCHING_AGAIN
            except LagError:
                raise
            except (RefusalError, OverloadError) as error:
                self.width, self._streak = max(blocks // 2, 1), 0
                if blocks == 1 or isinstance(error, OverloadError):
                    raise
            else:
                self._streak += blocks == self.width
                if self._streak >= _READS_BEFORE_WIDENING:
                    self.width, self._streak = min(self.width * 3 // 2 + 1, MAX_BLOCKS), 0
                return event_range

    def _read_one(self, after: Block, header: Header) -> EventRange | None:
        block = header.block
        if header.parent != after.hash:
            return None
        if header.is_empty:
            return EventRange([], block)
        wanted = self._chain.log_filter(blockHash=f"0x{block.hash.hex()}")
        try:
            return self._chain.rpc.ask(lambda logs: self._event_range(after, block, logs), "eth_getLogs", wanted)
        except LagError:
            raise
        except RefusalError:
            if self._unbatched:
                raise
            return self._read_range(after, block.number)

    def _read_range(self, after: Block, last: int) -> EventRange | None:
        wanted = self._chain.log_filter(fromBlock=hex(after.number + 1), toBlock=hex(last))
        start, end = (("eth_getBlockByNumber", (hex(number), False)) for number in (after.number, last))

        def check(end_before: Any, start: Any, logs: Any, end_after: Any) -> EventRange | None:
            block = known_header(last, end_before).block
            if known_header(last, end_after).block != block:
                raise LagError(f"block {last} changed while its events were read")
            return self._event_range(after, block, logs) if known_header(after.number, start).block == after else None

        if not self._unbatched:
            return self._chain.rpc.ask_together(check, [end, start, ("eth_getLogs", (wanted,)), end])
        block = self._chain.rpc.block(last)
        event_range = self._chain.rpc.ask(lambda logs: self._event_range(after, block, logs), "eth_getLogs", wanted)
        return event_range if self._chain.rpc.block(after.number) == after else None

    def _event_range(self, after: Block, last: Block, logs: Any) -> EventRange:
        events = self._chain.events_of(logs)
        if not all(after.number < each.block <= last.number for each in events):
            raise ValueError("a log of another block")
        if any(each.block == last.number and each.block_hash != last.hash for each in events):
            raise LagError(f"block {last.number} changed while its events were read")
        return EventRange(events, last)
