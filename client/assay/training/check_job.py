"""Reports what a job would train on, with no chain and no tracing."""

from assay.config.job_file import JobLike, as_job
from assay.data.sources import check_sources
from assay.training.data_report import DataReport
from assay.training.federation.lane_card import cards_of


def check_job(job: JobLike, shown: int = 3) -> DataReport:
    """Reads a job file, its model and all its data, and reports what would be trained. It trains nothing.

    Args:
        job: The path of a job file, or a job that `init_job` returned.
        shown: How many sample rows to return, with their trained tokens marked.

    Returns:
        The counts of rows and tokens, the data's root, the samples and any warnings.

    Raises:
        InputError: The job file, the model or a row of the data has a mistake. The message names its place.

    Example:
        >>> report = assay.check_job("job.toml")
        >>> print(report.trained_tokens, report.warnings)
    """
    job = as_job(job)
    sources = check_sources(job)
    cards_of(job)
    # Mistakes in the data and in the lanes' cards are found before this loads PyTorch.
    from assay.training.compile_job import compiler_for

    compiler = compiler_for(job, sources, shown)
    compiler.check()
    return compiler.setup.report
