"""Poisons one lane in round 1 of 4 on a private chain, convicts it after round 3, and lets the nodes heal the job.

.venv/bin/python benchmarks/healing.py [FACTOR]

The cheat multiplies its update by FACTOR, and holds its lane until the conviction.
"""

import sys
from pathlib import Path

from assay.bench.harness.in_process import Marketplace
from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Poisoner
from assay.devnet.cheats.roles import taking
from assay.devnet.demo.sample_job import write_sample_job
from assay.devnet.local_network import localnet
from assay.training.compile_job import compile_job
from assay.training.job_compiler import CompiledJob
from assay.training.methods.parts.step_graph import SCHEDULE_INPUT
from assay.training.plans.local_runner import run_plan
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_engine.commitments import bundle_root
from assay_engine.tensor import Bundle
from assay_node import solver
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.contract_records import Status
from assay_protocol.ipfs import Ipfs

LANES, ROUNDS, STEPS, POISONED_ROUND, CONVICTED_ROUND = 3, 4, 32, 1, 3
TASKS_A_ROUND = LANES + 1
RATE = 10**15


def heal(compiled: CompiledJob, honest: Machine, poisoner: Machine, folder: Path) -> tuple[Bundle, float, float]:
    """The model, and the shares that were kept and were paid of the honest work done before the conviction."""
    with localnet(folder) as network:
        blobs, seat = Ipfs(network.ipfs_address), RATE * compiled.plan.peak.exposure
        market = Marketplace(network, folder, compiled.plan_builder, honest, blobs, rate=RATE, verifier_stake=seat)
        last = CONVICTED_ROUND * TASKS_A_ROUND - 1
        in_lane = taking(solver.decide, lambda _, task: task.index % TASKS_A_ROUND == 0 and task.index < last)
        verifier, cheat, worker = market.verifier(), market.solver(poisoner, in_lane), market.solver()
        market.run(verifier)
        market.run(cheat, worker, until=lambda: last in market.job.latest and market.job.latest[last].was_claimed)
        held = [each for each in market.state.attempts.values() if each.solver == cheat.address]
        earlier = [each.id for each in market.state.attempts.values() if each.solver == worker.address]
        market.finish(verifier, cheat, until=lambda: bool(market.state.convicted))
        market.finish(verifier, worker)

        attempts = market.state.attempts
        assert len(held) == CONVICTED_ROUND
        assert [each.claim.task for each in market.state.convicted] == [(POISONED_ROUND - 1) * TASKS_A_ROUND]
        work = {each: compiled.plan.tasks[each.task].work for each in earlier}
        kept = sum(units for each, units in work.items() if attempts[each].stands)
        paid = sum(units for each, units in work.items() if attempts[each].status is Status.SETTLED)
        return market.output(compiled.outcome.model), kept / sum(work.values()), paid / sum(work.values())


def main(factor: float, folder: Path, steps: int = STEPS) -> None:
    job = load_job(write_sample_job(folder / "job"))
    training = job.training.model_copy(update={"lanes": LANES, "rounds": ROUNDS, "steps": steps})
    compiled = compile_job(job.model_copy(update={"training": training}))
    backend = open_backend("cpu", cache=compile_cache())
    schedule = compiled.plan.tasks[(POISONED_ROUND - 1) * TASKS_A_ROUND].inputs[SCHEDULE_INPUT].root

    def is_target(computation: Computation) -> bool:
        return computation.steps > 1 and bundle_root(computation.inputs[SCHEDULE_INPUT]) == schedule

    honest = ExactMachine(backend)
    poisoner = Poisoner(honest, factor, is_target)
    clean, unhealed = (
        run_plan(compiled.plan_builder, each, compiled.outcome.model).bundle for each in (honest, poisoner)
    )
    healed, kept, paid = heal(compiled, honest, poisoner, folder)
    print(f"The healed model {'has' if bundle_root(healed) == bundle_root(clean) else 'lacks'} the clean run's bits")
    print(f"Of the honest work before the conviction, {kept:.1%} was kept and {paid:.1%} was paid")
    losses = [compiled.held_out_loss(backend, each) for each in (clean, healed, unhealed)]
    for name, loss in zip(("clean", "healed", "unhealed"), losses, strict=True):
        print(f"Held-out loss, {name}: {loss:.4f} ({loss / losses[0] - 1:+.2%})")


if __name__ == "__main__":
    with scratch_folder("healing") as scratch:
        main(float(sys.argv[1]) if sys.argv[1:] else -4, scratch)
