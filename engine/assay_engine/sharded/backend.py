"""The coordinator. It hands each rank its part of a program and of the arguments, and gathers the results."""

import logging
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import numpy as np

from assay_engine.cache import Cache
from assay_engine.errors import BackendError
from assay_engine.program import Program
from assay_engine.selftest import failures
from assay_engine.sharded.channel import Channel
from assay_engine.sharded.parts import Part
from assay_engine.sharded.processes import RankProcesses
from assay_engine.sharded.strategy import divide, divide_in_time, step_seconds
from assay_engine.tensor import Array, Bundles, Spec, raw_bytes
from assay_engine.validation import check_arguments, signature_bytes, validate

Divide = Callable[[Program, int], list[Part]]

# Generous, as they only tell a hang from slow work: opening a back end, compiling, and a step against a slow machine's.
_OPENING_S, _COMPILING_S_PER_INSTRUCTION, _SLOWNESS = 1800, 0.1, 100
_NOTABLE_BYTES = 1 << 26

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Loaded:
    """All that the coordinator remembers of a program that the ranks have."""

    number: int
    arguments: list[Sequence[int]]
    results: list[Sequence[int]]
    is_whole: bool
    step_s: float
    compiling_s: float
    """The time that a run may still have to spend on compiling."""


class ShardedBackend:
    """Any error ends the ranks, and the next call starts new ones. Callers on different threads take turns."""

    def __init__(
        self, name: str, ranks: int, threads: int = 1, cache: Cache | None = None, has_deadlines: bool = False
    ) -> None:
        """`name` is the back end that each rank opens."""
        self._name, self._ranks, self._threads, self._cache = name, ranks, max(1, threads // ranks), cache
        self._divide = divide_in_time if has_deadlines else divide
        self._lock, self._numbers = threading.RLock(), count()
        self._processes: RankProcesses | None = None
        self._loaded: weakref.WeakKeyDictionary[Program, _Loaded] = weakref.WeakKeyDictionary()
        self._numbers_held: set[int] = set()
        with self._running_ranks():
            pass

    def prepare(self, program: Program, strategy: Divide | None = None) -> None:
        validate(program)
        with self._running_ranks() as processes:
            self._load(processes, program, strategy or self._divide, is_kept=True)

    def run(self, program: Program, state: Bundles, inputs: Bundles, steps: int = 1, spend: bool = False) -> Bundles:
        validate(program)
        check_arguments(program, state, inputs, steps)
        arguments = [array for bundle in (*state, *inputs) for array in bundle]
        specs = [spec for bundle in program.result_signature for spec in bundle]
        spent = dict(enumerate(array for bundle in state for array in bundle)) if spend else {}
        results = [_room_for(spec, spent.get(number)) for number, spec in enumerate(specs)]
        with self._running_ranks() as processes:
            loaded = self._load(processes, program, self._divide, is_kept=False)
            for rank, given in enumerate(loaded.arguments):
                processes.ask(
                    rank, "run", [raw_bytes(arguments[each]) for each in given], number=loaded.number, steps=steps
                )

            def gather(rank: int, channel: Channel) -> None:
                for number in loaded.results[rank]:
                    channel.read_into(results[number])

            processes.wait(loaded.compiling_s + _SLOWNESS * loaded.step_s * (steps if loaded.is_whole else 1), gather)
        gathered = iter(results)
        return [[next(gathered) for _ in bundle] for bundle in program.results]

    def close(self) -> None:
        with self._lock:
            if self._processes is not None:
                self._processes.close()
            self._processes = None
            self._loaded.clear()
            self._numbers_held.clear()

    @contextmanager
    def _running_ranks(self) -> Iterator[RankProcesses]:
        with self._lock:
            try:
                yield self._processes or self._open()
            # After an interrupt too: an answer that is left unread would be taken for the next one.
            except BaseException:
                self.close()
                raise

    def _open(self) -> RankProcesses:
        processes = self._processes = RankProcesses(self._ranks, self._cache)
        with tempfile.TemporaryDirectory(prefix="assay-ranks-") as folder:
            inner = {"name": self._name, "threads": self._threads, "has_cache": self._cache is not None}
            for rank in range(self._ranks):
                processes.ask(
                    rank, "open", meeting_file=str(Path(folder, "meeting")), rank=rank, ranks=self._ranks, **inner
                )
            processes.wait(_OPENING_S)
        if wrong := failures(self._run_divided):
            raise BackendError(f"the ranks failed their self-test together ({', '.join(wrong)}): use --devices 1")
        return processes

    def _run_divided(self, program: Program, state: Bundles, inputs: Bundles) -> Bundles:
        self.prepare(program, divide)
        return self.run(program, state, inputs)

    def _load(self, processes: RankProcesses, program: Program, strategy: Divide, is_kept: bool) -> _Loaded:
        if program in self._loaded:
            return self._loaded[program]
        parts, number = strategy(program, self._ranks), next(self._numbers)
        if parts[0].is_whole and signature_bytes((*program.state, *program.inputs)) > _NOTABLE_BYTES:
            log.warning("a program cannot be divided cheaply, so the first device runs all of it")
        alive = {each.number for each in self._loaded.values()}
        forgotten, self._numbers_held = sorted(self._numbers_held - alive), alive | {number}
        for rank, part in enumerate(parts):
            encoded = part.encode()
            sizes = list(map(len, encoded))
            processes.ask(rank, "load", encoded, number=number, sizes=sizes, is_kept=is_kept, forgotten=forgotten)
        compiling_s = _COMPILING_S_PER_INSTRUCTION * len(program.instructions)
        processes.wait(compiling_s)
        first = min(each for part in parts for each in part.results)
        loaded = self._loaded[program] = _Loaded(
            number,
            [part.arguments for part in parts],
            [[each - first for each in part.results] for part in parts],
            parts[0].is_whole,
            step_seconds(program),
            0 if is_kept else compiling_s,
        )
        return loaded


def _room_for(spec: Spec, spent: Array | None) -> Array:
    """Results go over a state that is spent, so that the coordinator holds one copy."""
    if spent is not None and Spec.of(spent) == spec and spent.flags.c_contiguous and spent.flags.writeable:
        return spent
    return np.empty(spec.shape, spec.dtype.numpy)
