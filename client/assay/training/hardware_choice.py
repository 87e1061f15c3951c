"""Picks the hardware that a job asks of nodes, from the size of its model and the length of its training."""

import re
from typing import TYPE_CHECKING, NamedTuple

from assay.config.job_file import JobFile
from assay_protocol.hardware import LEAST_BANDWIDTH, SPEED_CLASSES, Hardware
from assay_protocol.pricing import OPERATIONS_PER_UNIT

if TYPE_CHECKING:
    import torch

# Counted for each weight and token in `precise`, with and without adapters.
_OPERATIONS = {True: 9, False: 15}
_LAYER = re.compile(r"\.\d+\.")
# A job asks for no more than it needs, so that the most nodes can take it.
_LONGEST_ROUND_S, _LONGEST_JOB_S, _LONGEST_DOWNLOAD_S = 12 * 3600, 3 * 24 * 3600, 1200
# A link measures somewhat under its nominal figure, so these are half of the usual 100 and 1,000.
_BANDWIDTHS = (LEAST_BANDWIDTH, 50, 500)


class ModelSize(NamedTuple):
    weights: int
    layer_sides: int
    """The rows and columns of all the layers' matrices. Adapters have this many weights for each unit of rank."""

    @staticmethod
    def of(module: "torch.nn.Module") -> "ModelSize":
        matrices = (each for name, each in module.named_parameters() if each.ndim == 2 and _LAYER.search(name))
        return ModelSize(sum(each.numel() for each in module.parameters()), sum(sum(each.shape) for each in matrices))

    def step_work(self, job: JobFile) -> float:
        """Estimates one step's units of work from the shapes alone, as tracing the model would take a minute."""
        tokens = job.training.batch_size * job.training.accumulation * job.data.sequence_length
        return self.weights * tokens * _OPERATIONS[job.model.lora_rank is not None] / OPERATIONS_PER_UNIT


def hardware_for(job: JobFile, size: ModelSize) -> Hardware:
    """Returns what the job file states, and for the rest the least class that gets the job done in good time."""
    training = job.training
    solvers = training.stages if training.method == "swarm" else 1
    round_work = size.step_work(job) * training.steps / solvers
    needed_speed = max(round_work / _LONGEST_ROUND_S, round_work * training.rounds / _LONGEST_JOB_S)
    needed_bandwidth = size.weights * 32 / 1e6 / solvers / _LONGEST_DOWNLOAD_S
    return Hardware(
        job.hardware.speed or _least_of(tuple(SPEED_CLASSES.values()), needed_speed),
        job.hardware.bandwidth or _least_of(_BANDWIDTHS, needed_bandwidth),
    )


def speed_text(speed: float) -> str:
    """Returns a speed as a job file would have it."""
    return next((f'"{name}"' for name, each in SPEED_CLASSES.items() if each == speed), f"{speed:.0f}")


def _least_of(choices: tuple[int, ...], needed: float) -> int:
    return next((each for each in choices if each >= needed), choices[-1])
