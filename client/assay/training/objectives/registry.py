"""Lists the training objectives. Each loads a job's model and data, and decides the loss."""

from collections.abc import Callable

from assay.config.job_file import JobFile
from assay.data.sources import Sources
from assay.training.objectives import sft
from assay.training.objectives.training_setup import TrainingSetup

OBJECTIVES: dict[str, Callable[[JobFile, Sources, int], TrainingSetup]] = {"sft": sft.set_up}
DEFAULT_OBJECTIVE = "sft"


def set_up(job: JobFile, sources: Sources, shown: int) -> TrainingSetup:
    """Every job file has the default objective. The setup's report has `shown` sample rows."""
    return OBJECTIVES[DEFAULT_OBJECTIVE](job, sources, shown)
