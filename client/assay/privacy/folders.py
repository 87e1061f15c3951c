"""A private job's model is marked in its folder, so that no later command publishes it unasked."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from assay.errors import InputError
from assay.export import ADAPTER_CONFIG, BASE, RECORD
from assay.json_files import JSON_OBJECT

MARK = "is_private"


def mark(is_private: bool) -> dict[str, bool]:
    """For the folder's record."""
    return {MARK: True} if is_private else {}


def check_publishable(name: str | Path, remedy: str) -> None:
    """`name` is a model's folder, or a hub model. Adapters bring their base with them."""
    folder = Path(os.path.realpath(os.path.expanduser(name)))  # noqa: PTH111 - pathlib's raises on "~$model".
    base = _read(folder / ADAPTER_CONFIG).get("base_model_name_or_path")
    holders = [folder, *[folder.parent] * (folder.name == BASE), *([Path(base)] if isinstance(base, str) else [])]
    for each in (each for each in holders if _read(each / RECORD).get(MARK)):
        release = f'If it is meant to be public, delete "{MARK}" from {each / RECORD}'
        raise InputError(f"{each} is a private job's model, and this would make it public. {remedy}. {release}")


def _read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, ValidationError):
        return dict(JSON_OBJECT.validate_json(path.read_bytes()))
    return {}
