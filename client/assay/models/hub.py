"""Resolves a hub model's name to a commit, and explains the hub's refusals."""

import huggingface_hub
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError, RevisionNotFoundError

from assay.config.job_file import JobFile
from assay.models.library_messages import reason_for
from assay.util.errors import InputError


def commit_of(job: JobFile) -> str:
    """Left alone, transformers would look it up anew for each file. With no hub in reach, the cache answers."""
    name, revision, is_offline = job.model.base, job.model.revision, huggingface_hub.is_offline_mode()
    try:
        return huggingface_hub.resolve_revision(name, revision=revision, local_files_only=is_offline).resolved
    except Exception as error:  # Its HTTP client's errors come through as they are.
        raise access_error(job, error) or _not_found(job, reason_for(error)) from error


def access_error(job: JobFile, error: BaseException | None) -> InputError | None:
    """The hub's own refusal, if that is behind an error."""
    if isinstance(error, GatedRepoError):
        remedy = "Ask for access on its page at the hub, and run `hf auth login` or set HF_TOKEN"
        return job.error("model.base", f"{job.model.base} is gated. {remedy}")
    if isinstance(error, RepositoryNotFoundError):
        return _not_found(job, "it is not a valid model identifier, or it is private and needs `hf auth login`")
    if isinstance(error, RevisionNotFoundError):
        fault = f"{job.model.base} has no commit, branch or tag {job.model.revision or 'that the job recorded'}"
        return job.error("model.revision", f"{fault}. Name one from its history on the hub")
    return None if error is None else access_error(job, error.__cause__)


def _not_found(job: JobFile, reason: str) -> InputError:
    name = job.model.base
    fault = f"{name} does not load as a language model: no folder has that name, and on the hub: {reason}"
    return job.error("model.base", f"{fault}. Check the name, or make the folder {job.resolve(name)}")
