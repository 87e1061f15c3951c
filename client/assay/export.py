"""Writes a trained model as a folder that stock `transformers` loads."""

import json
import os
import tempfile
from pathlib import Path

import torch

from assay.errors import InputError
from assay.jobfile import JobFile
from assay.models import Model
from assay_engine.merkle import Root
from assay_engine.tensor import Bundle

RECORD = "assay.json"


def check_destination(job: JobFile, out: Path) -> None:
    """Refuses, before any training, a folder that cannot be written or that holds someone else's model."""
    if out.resolve() == job.resolve(job.model.base).resolve():
        raise InputError(f"--out: {out} holds the model that the job starts from. Name another folder")
    if not (out / RECORD).exists() and ((out / "config.json").exists() or any(out.glob("*.safetensors"))):
        raise InputError(f"--out: {out} holds a model that Assay did not write. Name another folder")
    nearest = next(each for each in (out, *out.absolute().parents) if each.exists())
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
        model.module.save_pretrained(scratch)
        model.tokenizer.save_pretrained(scratch)
        Path(scratch, RECORD).write_text(json.dumps({"format": 1, "model_root": f"0x{root.hex()}"}) + "\n")
        for path in sorted(Path(scratch).iterdir()):
            path.replace(out / path.name)
