"""Runs the checks of `assay job verify`, in order: the folder, the job file, and then the replay."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from assay.config.job_file import JobFile
from assay.market import compare_folder
from assay.market.download import JobResult
from assay.market.posted_settings import as_posted, why_another_job
from assay.market.replay import Replayer, Verification
from assay.util.errors import InputError
from assay.util.home import compile_cache
from assay.util.warning_log import engine_warnings
from assay_engine.backends import open_backend
from assay_node.task_runner import TaskRunner
from assay_protocol.computation import ExactMachine
from assay_protocol.snapshot import Snapshot
from assay_protocol.store import Store

if TYPE_CHECKING:
    from assay.market.prepared_job import PreparedJob


@dataclass(frozen=True)
class JobChecks:
    folder: Path | None
    job_file: JobFile | None
    compile_job: Callable[[JobFile], "PreparedJob"]
    sample: int | None
    backend: str
    threads: int | None

    def __post_init__(self) -> None:
        if self.sample is not None and self.sample < 0:
            raise InputError("--sample: it is a number of segments. Give 0 or more")
        if self.folder and not self.folder.is_dir():
            raise InputError(f"{self.folder} is neither a job's number nor a folder. Name a downloaded model")

    def run(self, state: Snapshot, result: JobResult, store: Store, say: Callable[[str], None]) -> Verification:
        folder = self.folder
        package = result.package(store) if folder else None
        faults, warnings = compare_folder.unproved(result, package) if package and not self.job_file else ([], [])
        faults += compare_folder.differences(folder, result, package) if folder and package else []
        if self.job_file:
            job, doubts = as_posted(self.job_file, result.manifest)
            prepared, warnings = self.compile_job(job), [*warnings, *doubts]
            is_same_plan = prepared.plan.root == result.job.terms.plan
            if not is_same_plan or not prepared.manifest.is_same_model(result.manifest):
                faults.append(why_another_job(job, prepared.manifest, result.manifest, is_same_plan))
        if result.job.lanes:
            warnings.append("Only its merges can be replayed here, as each lane's data stays with its holder")
        with engine_warnings() as logged:
            replayer = Replayer(state, result, self._task_runner(store), say)
            faults = faults or list(replayer.faults(self.sample))
        root, *others = result.roots
        if others and folder and package and not faults:
            root, others = compare_folder.root_in_folder(folder, result, package), []
        return Verification(
            job=result.job.id,
            verified=not faults,
            faults=faults,
            model_root=None if others else f"0x{root.hex()}",
            data_root=result.manifest.data_root,
            is_settled=result.is_settled,
            checked_folder=folder is not None,
            checked_job_file=self.job_file is not None,
            segments=replayer.segments,
            replayed_segments=len(replayer.replayed),
            replayed_share=replayer.replayed_share,
            convicted_inputs=replayer.convicted,
            forfeited_inputs=replayer.forfeited,
            warnings=[*logged, *warnings],
        )

    def _task_runner(self, store: Store) -> TaskRunner:
        engine = open_backend(self.backend, self.threads or os.cpu_count() or 1, compile_cache())
        return TaskRunner(store, ExactMachine(engine), psutil.virtual_memory().total)
