"""A worker request that makes a claim by any method, true or false, and serves any part of it."""

from dataclasses import dataclass

from assay.devnet.cheats.machines import Liar, Lie, Poisoner, Skipper, flip_bit, later_half
from assay.devnet.cheats.roles import NOWHERE
from assay_node.worker_requests import TaskRequest
from assay_protocol.claims import Result
from assay_protocol.computation import segment_ends
from assay_protocol.store import BUNDLE, STATE
from helpers.in_process_market import honest
from simulation.plans import POISON

WORK_DONE = {"works": 1, "skips": 0, "skips half": 0.5, "flips a bit": 1, "poisons": 1, "falsifies the carry": 1}
"""Each method, with the share of the task that it computes."""
HIDDEN = ("nothing", "the update", "the carry", "the checkpoints", "the inputs", "all")


@dataclass(frozen=True)
class Produce(TaskRequest):
    segments: int
    method: str
    hidden: str

    def execute(self, runner):
        store, computation = runner.store, runner.load(self.task_inputs)
        ends = segment_ends(_machine(self.method, computation), computation, self.segments)
        checkpoints, bundles = [store.put(STATE, next(ends)) for _ in range(self.segments - 1)], list(next(ends))
        if self.method == "falsifies the carry":
            bundles[-1] = [flip_bit(bundles[-1][0], 0, 22)]
        outputs, given = [store.put(BUNDLE, each) for each in bundles], runner.save_inputs(self.task_inputs)
        parts = {
            "the update": outputs[:1],
            "the carry": outputs[1:],
            "the checkpoints": checkpoints,
            "the inputs": given,
        }
        # No claim names this catalogue if a part is hidden. It lets the simulation recompute the claim.
        whole = store.publish(root for part in parts.values() for root in part)
        if self.hidden in parts:
            catalogue = store.publish(root for name, part in parts.items() if name != self.hidden for root in part)
        else:
            catalogue = NOWHERE if self.hidden == "all" else whole
        return Result(tuple(checkpoints), tuple(outputs)), catalogue


def _machine(method, computation):
    """A merge has one step, so one that skips it has only a made-up result to claim."""
    is_merge = computation.steps == 1
    if method == "poisons" or (is_merge and method.startswith("skips")):
        return Poisoner(honest(), POISON)
    if method == "flips a bit":
        last = computation.steps - 1
        lie = Lie(last, len(computation.program_at(last).instructions) - 1, lambda result: flip_bit(result, 0, 22))
        return Liar(honest(), lambda _: lie)
    if method.startswith("skips"):
        return Skipper(honest(), later_half if method == "skips half" else lambda each: range(1, each.steps - 1))
    return honest()
