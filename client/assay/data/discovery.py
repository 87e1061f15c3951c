"""Finds the files that `data.train` names."""

from assay.data.files import MAX_DATA_BYTES, DataFile
from assay.jobfile import JobFile


def data_files(job: JobFile) -> tuple[list[DataFile], list[str]]:
    """Returns the job's data files in training order, and warnings about any that were left out."""
    files, room_bytes = list[DataFile](), MAX_DATA_BYTES
    for name in job.data.train:
        files.append(DataFile.of(job.resolve(name), job.data.encoding, room_bytes))
        room_bytes -= files[-1].size_bytes
    return files, []
