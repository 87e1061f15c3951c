"""From a loaded model to the files of its export."""

import copy
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from assay.errors import InputError
from assay.export import ADAPTER_CONFIG, BASE, Package, json_bytes, weights_file_among
from assay.home import scratch_folder
from assay.mixtures.folder import files_of
from assay.mixtures.mixture import Weighted
from assay.models import Model

_TEMPLATE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,80}")


def package_of(model: Model, mixture: Weighted | None = None) -> Package:
    """It names no path on this machine, as it may be published."""
    _check_templates(model)
    with scratch_folder("package") as folder:
        model.tokenizer.save_pretrained(folder)
        saved = _save_adapters(model, folder) if model.has_adapters else _save_config(model.module, folder)
        paths = sorted(each for each in folder.rglob("*") if each.is_file())
        files = {each.relative_to(folder).as_posix(): each.read_bytes() for each in paths}
    # A tied tensor is saved once, under its first name.
    names = {tensor.data_ptr(): name for name, tensor in reversed([*saved.items()])}
    trained = [names.pop(each.data_ptr()) for each in model.module.parameters() if each.requires_grad]
    fixed = {name: saved[name].contiguous() for name in names.values()}
    if mixture:
        files, trained = files | files_of(mixture.mixture), list(mixture.tensors)
    return Package(files | {weights_file_among(files): safetensors.torch.save(fixed)}, trained)


def _check_templates(model: Model) -> None:
    """A tokenizer may be a stranger's, and each of its chat templates is saved under the name that it gives."""
    templates = model.tokenizer.chat_template
    for name, text in templates.items() if isinstance(templates, dict) else ():
        if not (isinstance(name, str) and _TEMPLATE_NAME.fullmatch(name) and isinstance(text, str)):
            fault = f"its chat template {str(name)[:80]!r} is not text under a plain name"
            raise InputError(f"{model.name}: {fault}. Correct its tokenizer_config.json")


def _save_config(module: Any, folder: Path) -> Mapping[str, torch.Tensor]:
    config = copy.deepcopy(module.config)
    config.architectures, config.dtype = [type(module).__name__], "float32"
    config.save_pretrained(folder)
    (folder / "generation_config.json").write_text(module.generation_config.to_json_string())
    return dict(module.state_dict())


def _save_adapters(model: Model, folder: Path) -> Mapping[str, torch.Tensor]:
    """A model that started from scratch exists nowhere else, so it is saved beside its adapters."""
    import peft

    if model.is_scratch:
        base = model.module.get_base_model()
        own = {key.replace(".base_layer", ""): each for key, each in base.state_dict().items() if ".lora_" not in key}
        base.save_pretrained(folder / BASE, state_dict=own)
    model.module.active_peft_config.save_pretrained(folder)
    config = json.loads((folder / ADAPTER_CONFIG).read_text())
    config |= {"base_model_name_or_path": model.name, "inference_mode": True}
    (folder / ADAPTER_CONFIG).write_bytes(json_bytes(config | {"target_modules": sorted(config["target_modules"])}))
    # peft would otherwise ask the hub whether the vocabulary has changed.
    return dict(peft.get_peft_model_state_dict(model.module, save_embedding_layers=False))
