"""Runs the same nodes through job after job, to see whether their memory, disk or open files grow."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

from assay.bench.harness.fleet import FleetNode
from assay.bench.harness.in_process import RATE
from assay.bench.network.jobs import llama
from assay.bench.network.testbed import Testbed, false_challenger, losses_of
from assay.devnet.local_network import localnet
from assay.training.run_job import Say

_COLLECT_AFTER_S, _IDLE_S, _DISPUTE_EVERY, _PARTS = 30, 30, 4, 4


class SoakSample(NamedTuple):
    """What a node and all its children use, kubo among them."""

    memory_bytes: int
    disk_bytes: int
    open_files: int


@dataclass(frozen=True)
class Idling:
    blocks: int
    events: int
    calls_per_minute: float
    """The busiest node's RPC calls."""


@dataclass(frozen=True)
class Soak:
    seconds: float
    jobs: int
    disputes: int
    honest_stake_lost: float
    deposits_lost: float
    nodes: dict[str, dict[str, list[int]]]
    """Each measure's median in each quarter of the run. There is a sample after each job."""
    idle: list[Idling]
    """Measured before the jobs, and after them."""


def soak(folder: Path, seconds: float, say: Say) -> Soak:
    with ExitStack() as stack:
        testbed = Testbed(stack.enter_context(localnet(folder / "network", block_time_s=2)), folder, stack)
        options = "--backend", "cpu", "--collect-after", str(_COLLECT_AFTER_S)
        testbed.start(*(testbed.join(role, *options) for role in ("solve", "solve", "verify")))
        idle, samples, started = [_idling(testbed)], list[list[SoakSample]](), time.monotonic()
        while time.monotonic() < started + seconds or len(samples) < _PARTS:
            _run_a_job(testbed, len(samples))
            samples.append([sample(each) for each in testbed.members])
            if len(samples) % _DISPUTE_EVERY == 0:
                say(f"  {len(samples)} jobs in {time.monotonic() - started:,.0f} s")
        took_s, state = time.monotonic() - started, testbed.state
        idle.append(_idling(testbed))
        slashed, deposits = map(sum, zip(*(losses_of(state, m.address) for m in testbed.members), strict=True))
        nodes = {
            m.name: _medians_by_quarter(each)
            for m, each in zip(testbed.members, zip(*samples, strict=True), strict=True)
        }
    return Soak(took_s, len(samples), len(state.disputes), slashed / RATE, deposits / RATE, nodes, idle)


def sample(member: FleetNode) -> SoakSample:
    assert member.process is not None
    memory = disk = files = 0
    for process in [psutil.Process(member.process.pid), *member.children()]:
        with suppress(psutil.Error):
            memory, files = memory + process.memory_info().rss, files + process.num_fds()
    for path in member.data_dir.folder.rglob("*"):
        with suppress(OSError):
            disk += path.stat().st_size if path.is_file() else 0
    return SoakSample(memory, disk, files)


def _run_a_job(testbed: Testbed, number: int) -> None:
    """Each job has other weights and other data, so that none finds its files on a node's disk."""
    compiled = llama(testbed.folder / f"model{number}", 32, 1, screened=True, rounds=2, steps=8, seed=number)
    market = testbed.post(compiled.plan_builder)
    if number % _DISPUTE_EVERY == 0:
        testbed.finish_dispute(false_challenger(market))
    testbed.finish(market)


def _idling(testbed: Testbed) -> Idling:
    def calls() -> list[int]:
        reports = testbed.wait(lambda: [r for each in testbed.members if (r := each.report())])
        return [sum(each.rpc_calls.values()) for each in reports]

    testbed.wait(lambda: all((report := each.report()) and report.is_safe_to_stop for each in testbed.members))
    before = calls()
    time.sleep(_IDLE_S)
    most, state = max(late - early for early, late in zip(before, calls(), strict=True)), testbed.state
    return Idling(state.block.number, state.events, most * 60 / _IDLE_S)


def _medians_by_quarter(samples: Sequence[SoakSample]) -> dict[str, list[int]]:
    parts = [samples[each * len(samples) // _PARTS : (each + 1) * len(samples) // _PARTS] for each in range(_PARTS)]
    return {name: [round(median(getattr(s, name) for s in part)) for part in parts] for name in SoakSample._fields}
