"""Writes a trained model as a folder that `transformers`, `peft` or `load_mixture` loads. It needs none of them."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.numpy

from assay.models.provenance import RECORD, record_in
from assay.models.tensor_layout import Layout, to_saved
from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.validation import JSON_OBJECT
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle

CARD, BASE, ADAPTER_CONFIG = "README.md", "base", "adapter_config.json"
GENERATION_CONFIG = "generation_config.json"
MIXTURE, MIXTURE_WEIGHTS, ROUTER = "mixture.json", "mixture.safetensors", "router.safetensors"
CARD_MARK = "<!-- Written by `assay job download`. -->"
_LOADED_FILES = (
    *("config.json", GENERATION_CONFIG, ADAPTER_CONFIG, "model*.safetensors*", "adapter_model.*"),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "additional_chat_templates/*.jinja"),
    *(MIXTURE, MIXTURE_WEIGHTS, ROUTER),
)
"""Left from another export, these would be loaded in place of the new one."""


@dataclass(frozen=True)
class Package:
    """All of a model's folder but its trained weights."""

    files: Mapping[str, bytes]
    """The weights' file holds only the tensors that are not trained."""
    names: Sequence[str]
    """The trained tensors' names, in the order of the plan's output."""
    layout: Layout = field(default_factory=dict)

    @property
    def weights_file(self) -> str:
        return weights_file_among(self.files)


def weights_file_among(files: Mapping[str, object]) -> str:
    if MIXTURE in files:
        return MIXTURE_WEIGHTS
    return "adapter_model.safetensors" if ADAPTER_CONFIG in files else "model.safetensors"


def needs_end_tokens(files: Mapping[str, object]) -> bool:
    """Whether they are adapters that end an answer with a token at which their base does not stop."""
    return {ADAPTER_CONFIG, GENERATION_CONFIG} <= files.keys() and f"{BASE}/config.json" not in files


def check_destination(out: Path, base: Path | None = None, has_card: bool = False) -> None:
    """Refuses, before any training, a folder that cannot be written or that holds someone else's model."""
    if base and os.path.realpath(out) == os.path.realpath(base):
        raise InputError(f"--out: {out} holds the model that the job starts from. Name another folder")
    if not (out / RECORD).exists() and any(any(out.glob(each)) for each in (*_LOADED_FILES, "*.safetensors", BASE)):
        raise InputError(f"--out: {out} holds a model that Assay did not write. Name another folder")
    if has_card and (out / CARD).exists() and not _is_our_card(out / CARD):
        raise InputError(f"--out: the model card would replace {out / CARD}. Name another folder")
    nearest = next(each for each in (out, *out.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out: {nearest} is not a folder that you can write to. Name another")


def check_names(out: Path, names: Iterable[str]) -> None:
    """A stranger chooses a download's file names, so it may replace only what an earlier export wrote."""
    earlier = record_in(out).get("files")
    for name in sorted({each.partition("/")[0] for each in names}):
        if os.path.lexists(out / name) and not (isinstance(earlier, list) and name in earlier):
            raise InputError(f"--out: the model would replace {out / name}. Name another folder")


def export(
    package: Package,
    weights: Bundle,
    root: Root,
    out: Path,
    base: Path | None = None,
    provenance: Mapping[str, Any] = {},
    card: str | None = None,
) -> None:
    """`base` is where this machine keeps the model that adapters were trained on, unless that is on the hub."""
    files = dict(package.files)
    tensors = safetensors.numpy.load(files.pop(package.weights_file)) | to_saved(package.layout, package.names, weights)
    base = out / BASE if f"{BASE}/config.json" in files else base
    if base and ADAPTER_CONFIG in files:
        moved = JSON_OBJECT.validate_json(files[ADAPTER_CONFIG]) | {"base_model_name_or_path": str(base.resolve())}
        files[ADAPTER_CONFIG] = json_bytes(moved)
    written = sorted({each.partition("/")[0] for each in package.files})
    files[RECORD] = json_bytes({"format": FORMAT, "model_root": f"0x{root.hex()}", "files": written, **provenance})
    files |= {CARD: card.encode()} if card else {}
    out.mkdir(parents=True, exist_ok=True)
    # Written aside first, so that a full disk leaves an earlier export whole.
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        for name, data in files.items():
            Path(scratch, name).parent.mkdir(exist_ok=True)
            Path(scratch, name).write_bytes(data)
        try:
            safetensors.numpy.save_file(tensors, Path(scratch, package.weights_file), {"format": "pt"})
        except safetensors.SafetensorError as error:
            raise OSError(f"{out}: the weights could not be written: {error}") from error
        shutil.copymode(Path(scratch, RECORD), Path(scratch, package.weights_file))
        _move_in(Path(scratch), out)


def json_bytes(fields: Mapping[str, Any]) -> bytes:
    return f"{json.dumps(fields, indent=2, sort_keys=True)}\n".encode()


def _is_our_card(path: Path) -> bool:
    return path.is_file() and CARD_MARK.encode() in path.read_bytes()


def _move_in(scratch: Path, out: Path) -> None:
    # The record goes first, so that a move that is cut short leaves a folder that can be written again.
    new = sorted((path.name for path in scratch.iterdir()), key=lambda name: name != RECORD)
    stale = [path for pattern in _LOADED_FILES for path in out.glob(pattern)]
    stale += [out / CARD] if _is_our_card(out / CARD) else []
    for name in new:
        if (scratch / name).is_dir():
            shutil.rmtree(out / name, ignore_errors=True)
        (scratch / name).replace(out / name)
    for path in (each for each in stale if each.relative_to(out).parts[0] not in new):
        path.unlink(missing_ok=True)
