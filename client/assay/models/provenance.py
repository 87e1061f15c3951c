"""The record in a model's folder, which says where the model came from."""

import os
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from assay.util.errors import InputError
from assay.util.format_version import FORMAT, format_fault
from assay.util.text_files import read_text
from assay.util.validation import JSON_OBJECT, first_fault

RECORD = "assay.json"

_MAX_BYTES = 1 << 25


def read_record(path: Path) -> dict[str, Any]:
    try:
        record = JSON_OBJECT.validate_json(read_text(path, _MAX_BYTES))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}. Restore it, or fetch the model again") from None
    if fault := format_fault(record.get("format", FORMAT)):
        raise InputError(f"{path}: {fault}")
    return record


def record_in(model: str | Path) -> dict[str, Any]:
    """Empty for a folder with none, or a hub model's name."""
    # A stranger's adapters name their own base, and no path has this in it.
    if "\0" in str(model):
        return {}
    path = Path(os.path.expanduser(model), RECORD)  # noqa: PTH111 - pathlib's raises on "~$model".
    return read_record(path) if os.path.lexists(path) else {}
