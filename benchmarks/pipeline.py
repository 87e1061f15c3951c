"""Real solvers train a model that none of them has the memory for, and one is killed in mid-task. Linux only.

Usage: python benchmarks/pipeline.py
"""

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

from assay.bench.harness.fleet import Fleet, FleetNode
from assay.bench.harness.in_process import Marketplace
from assay.bench.markdown import table
from assay.bench.network.jobs import llama
from assay.devnet.local_network import localnet
from assay.market.job_terms import AuditSettings
from assay.training.job_compiler import CompiledJob
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_protocol.contract_records import Status

WIDTH, BLOCKS, STAGES, CAP = 512, 12, 3, "1200MB"
TRAINING = {"lanes": 1, "rounds": 1, "steps": 2, "accumulation": 2, "batch_size": 2, "outer_momentum": None}
TIMEOUT_S = 1200
# The clock moves on only while no node is waiting for data, and all that there is lies on this machine.
QUICK_FETCHES = "--fetch-patience", "6"


class Peaks:
    """Records each process's peak memory from its own high-water mark, which polling cannot miss."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._found = fleet, dict[str, dict[tuple[int, bool], int]]()

    def wait(self, until: Callable[[], object], skips: bool = False) -> None:
        def poll() -> object:
            for member in self._fleet.members:
                self._note(member)
            return until()

        self._fleet.wait(poll, TIMEOUT_S, skips)

    def _note(self, member: FleetNode) -> None:
        workers = member.children("assay_node.worker_main")
        for process in [psutil.Process(member.process.pid), *member.children()] if member.process else ():
            with suppress(OSError, StopIteration):
                lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
                size = next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))
                self._found.setdefault(member.name, {})[process.pid, process in workers] = size

    def of(self, member: FleetNode) -> tuple[int, int]:
        """Returns the peak of the node's largest worker, and the sum over all of its processes."""
        found = self._found[member.name]
        return max(size for (_, is_worker), size in found.items() if is_worker), sum(found.values())


def post(fleet: Fleet, compiled: CompiledJob) -> Marketplace:
    backend = open_backend("cpu", cache=compile_cache())
    for program in compiled.plan_builder.programs.values():
        backend.prepare(program)
    return fleet.post(compiled.plan_builder, AuditSettings(verifiers=1))


def unsplit(folder: Path) -> tuple[list[bytes], tuple[int, int]]:
    """The model's tensors, and the peaks of a solver with no cap. One with the cap must refuse the job."""
    compiled = llama(folder / "job", WIDTH, BLOCKS, screened=False, method="lofi", **TRAINING)
    with localnet(folder / "network", block_time_s=1) as network, Fleet(network, folder) as fleet:
        peaks, capped, free = Peaks(fleet), fleet.add_node("solve", "--max-memory", CAP), fleet.add_node("solve")
        fleet.start(fleet.add_node("verify"), capped, free)
        market = post(fleet, compiled)
        peaks.wait(lambda: market.job.is_complete and capped.events("failed"))
        print("Unsplit, a solver with the cap says:", capped.events("failed")[0]["message"])
        return tensors(market, compiled), peaks.of(free)


def split(folder: Path) -> tuple[list[bytes], dict[str, tuple[int, int]]]:
    compiled = llama(folder / "job", WIDTH, BLOCKS, screened=False, method="swarm", stages=STAGES, **TRAINING)
    with localnet(folder / "network", block_time_s=1) as network, Fleet(network, folder) as fleet:
        names = {f"Stage {each + 1}": each + 1 for each in range(STAGES)} | {"Stage 2, after the kill": 2}
        solvers = {
            name: fleet.add_node("solve", *QUICK_FETCHES, "--max-memory", CAP, "--stage", str(n))
            for name, n in names.items()
        }
        *firsts, replacement = solvers.values()
        fleet.start(fleet.add_node("verify", *QUICK_FETCHES), *firsts)
        peaks, market = Peaks(fleet), post(fleet, compiled)
        task = compiled.plan_builder.labels.index("round 1, step 2, stage 2 forward")
        peaks.wait(lambda: task in market.job.latest)
        firsts[1].end(signal.SIGKILL)
        was_leased = market.job.latest[task].status is Status.LEASED
        print(f"Stage 2's solver was killed in step 2, {'holding a lease' if was_leased else 'between tasks'}")
        fleet.start(replacement)
        peaks.wait(lambda: market.job.is_complete, skips=True)
        dropped = sum(bool(each.was_claimed and each.lost_deposit) for each in market.state.attempts.values())
        print(f"The job finished, with {len(market.job.convicted)} convictions and {dropped} dropped claims")
        return tensors(market, compiled), {name: peaks.of(each) for name, each in solvers.items()}


def tensors(market: Marketplace, compiled: CompiledJob) -> list[bytes]:
    return [each.tobytes() for each in market.output(compiled.outcome.model)]


if __name__ == "__main__":
    with scratch_folder("pipeline") as scratch:
        (whole, limits), (pieces, found) = unsplit(scratch / "unsplit"), split(scratch / "split")
    print(f"{sum(map(len, whole)) // 4:,} weights. The models have {'the same' if whole == pieces else 'OTHER'} bits")
    rows = [
        [name, *(f"{size / 1e6:,.0f} ({size / limit:.0%})" for size, limit in zip(sizes, limits, strict=True))]
        for name, sizes in ({"Unsplit": limits} | found).items()
    ]
    print(table(["Solver", "Its trainer, MB", "All of its processes, MB"], rows))
