"""Fills in what a job file leaves open from the posted job's manifest: its base's commit and its learning rate."""

import re
from contextlib import suppress

from assay.config.job_file import JobFile
from assay.market.manifest import Manifest
from assay.util.errors import InputError

_COMMIT = re.compile("[0-9a-f]{40}")
_RATE = "learning_rate"


def follows_the_hub(job: JobFile) -> bool:
    """Whether its base is a hub model at a branch or a tag, which can move."""
    return not job.resolve(job.model.base).is_dir() and not _COMMIT.fullmatch(job.model.revision or "")


def as_posted(job: JobFile, manifest: Manifest | None) -> tuple[JobFile, list[str]]:
    """Returns the job pinned to the commit that was posted, with a warning unless the hub still gives that commit."""
    if not manifest or not (commit := _open_commit(job, manifest)):
        return job, []
    from assay.models.hub import commit_of

    pinned = job.model_copy(update={"model": job.model.model_copy(update={"revision": commit})})
    with suppress(InputError):
        if commit_of(job) == commit:
            return pinned, []
    # Anyone can add a commit to a hub model, in a pull request.
    choice = f"Its base's commit, {commit}, is its builder's choice, and not the one that the job file gives today"
    return pinned, [f"{choice}. Look at it on the hub, and name the one that you trust in model.revision"]


def drift(job: JobFile, ours: Manifest, posted: Manifest) -> list[str]:
    """Returns the lines that the file needs to give the posted job, or none if that is an unrelated job."""
    keys = (ours.settings.keys() | posted.settings.keys()) - (set() if job.training.states_rate else {_RATE})
    is_alike = (ours.name, ours.base, ours.rows) == (posted.name, posted.base, posted.rows)
    if not is_alike or any(ours.settings.get(key) != posted.settings.get(key) for key in keys):
        return []
    lines = []
    if isinstance(rate := posted.settings.get(_RATE), float) and rate != ours.settings.get(_RATE):
        lines.append(f"training.learning_rate = {rate}")
    if (commit := _open_commit(job, posted)) and commit != ours.base_revision:
        lines.append(f'model.revision = "{commit}"')
    return lines


def why_another_job(job: JobFile, ours: Manifest, posted: Manifest, is_same_plan: bool) -> str:
    """Says why a job file does not give the posted job, as far as their descriptions tell."""
    if is_same_plan:
        return "the job file gives the job's plan, but other model files. Check its base's tokenizer and configuration"
    fault = "the job file gives another plan"
    if lines := drift(job, ours, posted):
        return f"{fault}. The job has {' and '.join(lines)}, so state that in the file"
    theirs, mine = ({"base": x.base, "data root": x.data_root, **x.settings} for x in (posted, ours))
    if keys := [key for key in mine | theirs if mine.get(key) != theirs.get(key)]:
        pairs = (f"{key} is {theirs.get(key)} in the job and {mine.get(key)} in the file" for key in keys)
        return f"{fault}: {', and '.join(pairs)}"
    causes = "another release of Assay compiled it, or it has other base weights or another verification.share"
    remedy = "The release that posted it can check the file. Without --job-file, the stored plan is replayed"
    return f"{fault}, though the job states the same settings and data. So {causes}. {remedy}"


def _open_commit(job: JobFile, manifest: Manifest) -> str | None:
    commit = manifest.base_revision or ""
    return commit if manifest.base == job.model.base and follows_the_hub(job) and _COMMIT.fullmatch(commit) else None
