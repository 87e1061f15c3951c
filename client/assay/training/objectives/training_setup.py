"""What an objective makes of a job file. Compiling, running and posting a job need nothing else from it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from assay.config.job_file import JobFile
from assay.models.export import Package
from assay.training.data_report import DataReport
from assay.training.workload import Workload
from assay_engine.backend_interface import Backend
from assay_engine.tensor import Bundle


class ModelOrigin(NamedTuple):
    """Where the model that a job starts from came from."""

    name: str
    source: Literal["hub", "folder", "scratch"]
    revision: str | None = None
    folder: Path | None = None
    """Where this machine keeps it, unless it is on the hub. This is never published."""


@dataclass
class TrainingSetup(ABC):
    job: JobFile
    """The job file, with the defaults that depend on its model filled in."""
    origin: ModelOrigin
    data_name: str
    """A job with no name is called after its model and this."""
    report: DataReport

    @property
    @abstractmethod
    def workload(self) -> Workload: ...

    @abstractmethod
    def package(self) -> Package:
        """Returns everything in the trained model's folder but the trained weights."""

    @abstractmethod
    def held_out_loss(self, backend: Backend, weights: Bundle) -> float:
        """Returns the mean loss on the held-out data, or NaN if there is none."""
