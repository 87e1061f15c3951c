"""Measures what it costs in loss to keep the work that was built on a false update, and the drift that nodes see.

.venv/bin/python benchmarks/kept_work.py [ROUNDS [LANES ...]]

The first lane cheats in the first round, and is convicted after the last. There is no chain.
"""

import sys
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

from assay.config.job_file import load_job
from assay.devnet.cheats.machines import Poisoner, Skipper, later_half
from assay.devnet.cheats.worker import flipper
from assay.devnet.demo.sample_job import write_sample_job
from assay.training.compile_job import compile_job
from assay.training.plans.plan_builder import PlanBuilder
from assay.util.home import compile_cache, scratch_folder
from assay_engine.backends import open_backend
from assay_engine.tensor import Bundles
from assay_node.drift import Step, drift
from assay_protocol.computation import Computation, ExactMachine, Machine
from assay_protocol.task import Origin, Task

ROUNDS, LANES = 4, (3, 8, 16)
CONFIG = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 1}
TRAINING = {"steps": 32, "batch_size": 4}


def solve(plan_builder: PlanBuilder, machine: Machine, task: Task, outputs: Mapping[int, Bundles]) -> Bundles:
    inputs = [
        outputs[each.source][each.output] if each.origin is Origin.OUTPUT else plan_builder.given(task.index, each)
        for each in task.inputs
    ]
    computation = Computation.of(plan_builder.recipes[task.recipe].stages, inputs, presence=-1)
    return machine.advance(computation, [], range(computation.steps))


def completed(plan_builder: PlanBuilder, machine: Machine, given: Mapping[int, Bundles]) -> dict[int, Bundles]:
    """Runs every task whose outputs are not given."""
    outputs = dict(given)
    for task in (each for each in plan_builder.tasks if each.index not in given):
        outputs[task.index] = solve(plan_builder, machine, task, outputs)
    return outputs


def measure(folder: Path, rounds: int, lanes: int) -> None:
    compiled = compile_job(load_job(write_sample_job(folder, CONFIG, TRAINING | {"lanes": lanes, "rounds": rounds})))
    backend, plan_builder = open_backend("cpu", cache=compile_cache()), compiled.plan_builder
    honest, first = ExactMachine(backend), plan_builder.tasks[0]
    clean = completed(plan_builder, honest, {})
    merges = [task for task, (_, lane) in enumerate(plan_builder.places) if lane is None]
    clean_loss = compiled.held_out_loss(backend, clean[merges[-1]][0])
    start, gradients = plan_builder.constants[first.inputs[0].root], compiled.lanes.gradient_indices
    cheats = {
        "flip": solve(plan_builder, flipper(honest, gradients[len(gradients) // 2]), first, {}),
        "skip": solve(plan_builder, Skipper(honest, later_half), first, {}),
        "copy": clean[1],
        "poison": solve(plan_builder, Poisoner(honest, -4), first, {}),
    }
    for name, false in cheats.items():
        spoiled = completed(plan_builder, honest, {0: false} | {task: clean[task] for task in range(1, lanes)})
        kept = completed(plan_builder, honest, {at: x for at, x in spoiled.items() if plan_builder.places[at][1]})
        # Nothing is built on the last merge, so no node looks at that.
        steps = (pairwise([start, *(run[each][0] for each in merges[:-1])]) for run in (kept, spoiled))
        drifts = [drift(Step(*new), Step(*old)) for new, old in zip(*steps, strict=True)]
        losses = [compiled.held_out_loss(backend, each[merges[-1]][0]) / clean_loss - 1 for each in (spoiled, kept)]
        print(
            f"{lanes} lanes, {name}: drift {drifts[0]:.3f} at first and {max(drifts):.3f} at most. "
            f"Against the clean {clean_loss:.3f}, unhealed {losses[0]:+.2%} and kept {losses[1]:+.2%}",
            flush=True,
        )


def main(folder: Path, rounds: int, lanes: Sequence[int]) -> None:
    for count in lanes:
        measure(folder / str(count), rounds, count)


if __name__ == "__main__":
    with scratch_folder("kept-work") as scratch:
        main(scratch, int(sys.argv[1]) if sys.argv[1:] else ROUNDS, [int(each) for each in sys.argv[2:]] or LANES)
