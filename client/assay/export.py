"""Writes a trained model as a folder that stock `transformers` loads, or `peft` for adapters."""

import json
import os
import shutil
import tempfile
from pathlib import Path

import torch

from assay.errors import InputError
from assay.jobfile import JobFile
from assay.models import Model
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle

RECORD = "assay.json"
BASE = "base"
# Left from an export of the other kind, these would be loaded in place of the new one.
_MODEL_FILES = (
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "model*.safetensors*",
    "adapter_model.*",
)


def check_destination(job: JobFile, out: Path) -> None:
    """Refuses, before any training, a folder that cannot be written or that holds someone else's model."""
    if os.path.realpath(out) == os.path.realpath(job.resolve(job.model.base)):
        raise InputError(f"--out: {out} holds the model that the job starts from. Name another folder")
    if not (out / RECORD).exists() and any(any(out.glob(each)) for each in (*_MODEL_FILES, "*.safetensors", BASE)):
        raise InputError(f"--out: {out} holds a model that Assay did not write. Name another folder")
    nearest = next(each for each in (out, *out.absolute().parents) if os.path.lexists(each))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"--out: {nearest} is not a folder that you can write to. Name another")


def export(model: Model, weights: Bundle, root: Root, out: Path) -> None:
    trained = [each for each in model.module.parameters() if each.requires_grad]
    with torch.no_grad():
        for parameter, array in zip(trained, weights, strict=True):
            parameter.copy_(torch.from_numpy(array))
    out.mkdir(parents=True, exist_ok=True)
    # Written aside first, so that a full disk leaves an earlier export whole.
    with tempfile.TemporaryDirectory(dir=out, prefix=".partial-") as scratch:
        if model.has_adapters:
            _save_adapters(model, Path(scratch), out)
        else:
            model.module.save_pretrained(scratch)
        model.tokenizer.save_pretrained(scratch)
        Path(scratch, RECORD).write_text(json.dumps({"format": 1, "model_root": f"0x{root.hex()}"}) + "\n")
        _move_in(Path(scratch), out)


def _save_adapters(model: Model, scratch: Path, out: Path) -> None:
    """A model that started from scratch exists nowhere else, so it is saved beside its adapters."""
    if model.is_scratch:
        base = model.module.get_base_model()
        own = {key.replace(".base_layer", ""): each for key, each in base.state_dict().items() if ".lora_" not in key}
        base.save_pretrained(scratch / BASE, state_dict=own)
        model.module.active_peft_config.base_model_name_or_path = str((out / BASE).resolve())
    # peft would otherwise ask the hub whether the vocabulary has changed.
    model.module.save_pretrained(scratch, save_embedding_layers=False)
    (scratch / "README.md").unlink(missing_ok=True)


def _move_in(scratch: Path, out: Path) -> None:
    new = sorted(path.name for path in scratch.iterdir())
    stale = [path for pattern in _MODEL_FILES for path in out.glob(pattern) if path.name not in new]
    if BASE in new:
        shutil.rmtree(out / BASE, ignore_errors=True)
    for name in new:
        (scratch / name).replace(out / name)
    for path in stale:
        path.unlink(missing_ok=True)
