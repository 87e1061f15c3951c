"""Collects the files of a loaded model's export: everything but its trained weights."""

import copy
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.core_model_loading import revert_weight_conversion
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from assay.models.export import ADAPTER_CONFIG, BASE, GENERATION_CONFIG, Package, json_bytes, weights_file_among
from assay.models.loading import Model
from assay.models.mixtures.files import files_of
from assay.models.mixtures.mixture import MixtureWeights
from assay.models.tensor_layout import MAX_SLICES, Layout, Slice, is_exact
from assay.util.errors import InputError
from assay.util.home import scratch_folder

_TEMPLATE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,80}")
# More than any tensor has elements.
_NUMBERS = 1 << 40

_Tensors = dict[str, torch.Tensor]


def package_of(model: Model, mixture: MixtureWeights | None = None, end_tokens: Sequence[int] = ()) -> Package:
    """It names no path on this machine, as it may be published. Generation stops at the `end_tokens` too."""
    _check_templates(model)
    with scratch_folder("package") as folder:
        model.tokenizer.save_pretrained(folder)
        saved = _save_adapters(model, folder) if model.has_adapters else _save_config(model.module, folder)
        _save_generation_config(model, folder, end_tokens)
        paths = sorted(each for each in folder.rglob("*") if each.is_file())
        files = {each.relative_to(folder).as_posix(): each.read_bytes() for each in paths}
    names = {tensor.data_ptr(): name for name, tensor in saved.items()}
    trained = [names.pop(each.data_ptr()) for each in model.module.parameters() if each.requires_grad]
    fixed = {name: saved[name].contiguous() for name in names.values()}
    layout: Layout = {}
    if mixture:
        files, trained = files | files_of(mixture.mixture), list(mixture.tensors)
    elif not model.has_adapters:
        # A conversion that needs the values themselves leaves the module's own form too, and loses no training.
        with suppress(RuntimeError, ValueError):
            layout, fixed = _converted(model.module, {name: saved[name] for name in trained}, fixed)
    return Package(files | {weights_file_among(files): safetensors.torch.save(fixed)}, trained, layout)


def _converted(module: Any, trained: _Tensors, fixed: _Tensors) -> tuple[Layout, _Tensors]:
    """What `save_pretrained` makes of the trained tensors and of the others.

    Its conversion is run on tensors that hold their elements' own numbers, which shows where each element goes. If it
    does more than cut, join and rename, the module's own form is kept, as with `save_original_format=False`.
    """
    shapes = {name: tuple(each.shape) for name, each in trained.items()}
    # Most tensors are only renamed, and an empty stand-in shows that as well.
    outlines = {name: torch.empty_like(each, device="meta") for name, each in (trained | fixed).items()}
    renamed = {id(each): name for name, each in revert_weight_conversion(module, dict(outlines)).items()}
    layout: dict[str, Any] = {}
    numbered = {}
    for number, (name, tensor) in enumerate(trained.items()):
        if (new_name := renamed.get(id(outlines[name]))) is None:
            numbered[name] = (number * _NUMBERS + torch.arange(tensor.numel())).view(tensor.shape)
        elif new_name != name:
            layout[new_name] = shapes[name], [(number, 0, tensor.numel())]
    for name, numbers in revert_weight_conversion(module, numbered).items():
        layout[name] = tuple(numbers.shape), _slices(numbers.flatten())
    if is_exact(layout, shapes) and all(id(outlines[name]) in renamed for name in fixed):
        return layout, {renamed[id(outlines[name])]: each for name, each in fixed.items()}
    return {}, fixed


def _slices(numbers: torch.Tensor) -> list[Slice]:
    """None at all, if there are too many."""
    breaks = (numbers.diff() != 1).nonzero().flatten() + 1
    if len(breaks) >= MAX_SLICES or numbers.is_floating_point():
        return []
    runs = [(*divmod(int(each[0]), _NUMBERS), len(each)) for each in numbers.tensor_split(breaks)]
    return [(number, start, start + count) for number, start, count in runs]


def _save_generation_config(model: Model, folder: Path, end_tokens: Sequence[int]) -> None:
    config = copy.deepcopy(model.module.generation_config)
    stated = config.eos_token_id if isinstance(config.eos_token_id, list) else [config.eos_token_id]
    if added := [int(each) for each in dict.fromkeys(end_tokens) if each not in stated]:
        config.eos_token_id = [each for each in (*stated, *added) if each is not None]
        # With this mark, loaders may make it anew from config.json.
        config._from_model_config = False
    # Its own `save_pretrained` refuses what many published models have, such as a temperature with no sampling.
    text = config.to_json_string()
    if added or not model.has_adapters:
        (folder / GENERATION_CONFIG).write_text(text)
    if added and (folder / BASE).is_dir():
        (folder / BASE / GENERATION_CONFIG).write_text(text)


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
    state = module.state_dict()
    return {name: state[name] for name in remove_tied_weights_from_state_dict(dict(state), module)}


def _save_adapters(model: Model, folder: Path) -> Mapping[str, torch.Tensor]:
    """A model that started from scratch exists nowhere else, so it is saved beside its adapters."""
    import peft

    if model.is_scratch:
        base = model.module.get_base_model()
        own = {key.replace(".base_layer", ""): each for key, each in base.state_dict().items() if ".lora_" not in key}
        base.save_pretrained(folder / BASE, state_dict=own)
    model.module.active_peft_config.save_pretrained(folder)
    config = json.loads((folder / ADAPTER_CONFIG).read_text())
    config |= {"base_model_name_or_path": model.name, "revision": model.revision, "inference_mode": True}
    (folder / ADAPTER_CONFIG).write_bytes(json_bytes(config | {"target_modules": sorted(config["target_modules"])}))
    # peft would otherwise ask the hub whether the vocabulary has changed.
    return dict(peft.get_peft_model_state_dict(model.module, save_embedding_layers=False))
