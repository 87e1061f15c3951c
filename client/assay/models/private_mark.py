"""A private job's model is marked in its folder, so that no later command publishes it unasked."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from assay.config.job_file import JobFile
from assay.models.export import ADAPTER_CONFIG, BASE
from assay.models.provenance import RECORD, record_in
from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay.util.validation import JSON_OBJECT

MARK = "is_private"

_MAX_CONFIG_BYTES = 1 << 20


def mark(is_private: bool) -> dict[str, bool]:
    """For the folder's record."""
    return {MARK: True} if is_private else {}


def private_folder(name: str | Path) -> Path | None:
    """The marked folder behind a model, if any. `name` may be a hub model's. Adapters bring their base with them."""
    folder, base = Path(os.path.realpath(os.path.expanduser(name))), None  # noqa: PTH111 - pathlib's raises on "~$x".
    # Adapters whose configuration cannot be read cannot be loaded either.
    with suppress(InputError, ValidationError):
        config = JSON_OBJECT.validate_json(read_text(folder / ADAPTER_CONFIG, _MAX_CONFIG_BYTES))
        base = config.get("base_model_name_or_path")
    holders = [folder]
    if folder.name == BASE:
        holders.append(folder.parent)
    if isinstance(base, str):
        holders.append(Path(base))
    return next((each for each in holders if record_in(each).get(MARK)), None)


def private_inputs(job: JobFile) -> list[Path]:
    found = (private_folder(job.resolve(each)) for each in (job.model.base, *job.model.replace.values()))
    return [each for each in found if each]


def check_publishable(private: Iterable[Path | None], remedy: str) -> None:
    if folder := next(filter(None, private), None):
        release = f'If it is meant to be public, delete "{MARK}" from {folder / RECORD}'
        raise InputError(f"{folder} is a private job's model, and this would make it public. {remedy}. {release}")
