"""Builds a model from its configuration and its weights, with none of them dropped, invented or misread."""

import codecs
import copy
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors
import torch
import transformers
from transformers.utils import CONFIG_NAME, SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from assay.models.architecture_checks import (
    ONLY_ADAPTER,
    check_architecture,
    check_causal,
    check_head,
    check_settings,
    quantised,
)
from assay.models.exact_init import ExactInit
from assay.models.library_messages import ModelRefusedError, without_hub_kernels
from assay.util.memory import available_bytes
from assay.util.units import show_size

MORE_MEMORY = "Free some memory, use a larger machine, or choose a smaller model"

_MAX_LAYERS = 1 << 10
_FLOATS = ("F64", "F32", "F16", "BF16")
# Old checkpoints hold masks and tables that models now compute. The library knows only some of them.
_LEFTOVER = re.compile(r"(^|\.)((attn|attention)\.(masked_)?bias|causal_mask|inv_freq|position_ids)$")
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# These two implementations have shapes that do not depend on the data.
_OPTIONS = {
    "attn_implementation": "eager",
    "experts_implementation": "batched_mm",
    "dtype": torch.float32,
    "trust_remote_code": False,
}


def read_config(source: str, is_local: bool, revision: str | None = None) -> Any:
    """Refuses a model of another kind before any of its weights are fetched."""
    path = cached_file(source, CONFIG_NAME, revision=revision, _raise_exceptions_for_missing_entries=False)
    if path is None:
        has_adapter = find_adapter_config_file(source, revision=revision)
        raise (
            ModelRefusedError(ONLY_ADAPTER) if has_adapter else ValueError(f"it has no {CONFIG_NAME} at that revision")
        )
    check_settings(settings := json.loads(text := Path(path).read_bytes()))
    # transformers rejects the byte-order mark that some editors write.
    if is_local and text.startswith(_BYTE_ORDER_MARKS):
        config = transformers.AutoConfig.for_model(**settings)
    else:
        config = transformers.AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)
    check_architecture(config)
    return config


@without_hub_kernels()
def from_scratch(config: Any, exact_init: ExactInit) -> Any:
    _check_memory(outline := _outline(config))
    _sort_sets(outline)
    with exact_init:
        module = transformers.AutoModelForCausalLM.from_config(config, **_OPTIONS)
    check_causal(module.eval())
    return module


@without_hub_kernels()
def pretrained(source: str, config: Any, revision: str | None, exact_init: ExactInit) -> Any:
    """transformers fills what the files lack with random numbers, drops what the model lacks, and only logs it."""
    check_head(config)
    _check_memory(outline := _outline(config))
    _sort_sets(outline)
    for path in _weights_files(source, config, revision):
        _check_types(path, outline)
    options = {"use_safetensors": True, "use_kernels": False, "ignore_mismatched_sizes": True, **_OPTIONS}
    with exact_init:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
            source, config=config, revision=revision, output_loading_info=True, **options
        )
    module, report = loaded
    # This comes first, as an encoder also lacks the head that predicts tokens.
    check_causal(module)
    if report["mismatched_keys"]:
        name, stored, wanted = min(report["mismatched_keys"])
        raise ValueError(f"{name} is {list(stored)} in its weights, and {list(wanted)} by its configuration")
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its weights lack {len(missing)} of the configuration's tensors, such as {missing[0]}")
    if unused := sorted(name for name in report["unexpected_keys"] if not _LEFTOVER.search(name)):
        raise ValueError(f"its configuration has no place for {len(unused)} of its tensors, such as {unused[0]}")
    return module


def _outline(config: Any) -> Any:
    """The model with no storage behind its tensors."""
    if (layers := getattr(config, "num_hidden_layers", 0)) > _MAX_LAYERS:
        raise ValueError(f"it has {layers:,} layers, and the limit is {_MAX_LAYERS:,}")
    with torch.device("meta"):
        return transformers.AutoModelForCausalLM.from_config(copy.deepcopy(config), **_OPTIONS)


class _SortedSet(set[Any]):
    def __iter__(self) -> Iterator[Any]:
        items = list(super().__iter__())
        return iter(sorted(items) if all(isinstance(each, str) for each in items) else items)


def _sort_sets(outline: Any) -> None:
    """Makes an architecture's own code walk its sets of strings in one order.

    Gemma 3 and others loop over `set(config.layer_types)`. Python orders that anew in each process, and the order of
    the traced instructions, and so the plan's root, would follow.
    """
    for name in {type(each).__module__ for each in outline.modules()}:
        if name.startswith("transformers.models."):
            vars(sys.modules[name])["set"] = _SortedSet


def _check_memory(outline: Any) -> None:
    sizes = [each.nbytes for each in (*outline.parameters(), *outline.buffers())]
    # A tensor is held twice while it is drawn or converted.
    if (needed := sum(sizes) + max(sizes)) > (available := available_bytes()):
        need = f"needs {show_size(needed)} of memory to load its {outline.num_parameters():,} weights"
        raise ModelRefusedError(f"{need}, and this process can get {show_size(available)}. {MORE_MEMORY}")


def _weights_files(source: str, config: Any, revision: str | None) -> list[str]:
    """A stranger's files could lead transformers to a pickle, or to a private model that a job would publish."""

    def find(name: str) -> str | None:
        return cached_file(source, name, revision=revision, _raise_exceptions_for_missing_entries=False)

    if find_adapter_config_file(source, revision=revision):
        raise ValueError("it holds an adapter's configuration too, which could name any other model")
    if hasattr(config, "transformers_weights"):
        raise ValueError("its configuration names its own weights' file, in transformers_weights")
    index = find(SAFE_WEIGHTS_INDEX_NAME)
    shards = sorted(set(json.loads(Path(index).read_bytes())["weight_map"].values())) if index else []
    for name in shards:
        if not name.endswith(".safetensors") or Path(name).name != name:
            raise ValueError(f"its index names {name!r}, and only safetensors in its own folder are loaded")
    if whole := find(SAFE_WEIGHTS_NAME):
        return [whole]
    # Without either file, it would have a web service convert the pickle, and load from a pull request.
    if not index:
        raise ValueError(f"it has no {SAFE_WEIGHTS_NAME}, nor its index, and only safetensors are loaded")
    return [str(cached_file(source, name, revision=revision)) for name in shards]


def _check_types(path: str, outline: Any) -> None:
    """transformers would cast a quantised tensor to float32 without its scales."""
    tables = {name.rpartition(".")[2] for name, each in outline.state_dict().items() if not each.is_floating_point()}
    with safetensors.safe_open(path, "numpy") as file:
        for name in file.keys():  # noqa: SIM118 - it is no dict.
            kind = file.get_slice(name).get_dtype()
            if kind not in _FLOATS and name.rpartition(".")[2] not in tables and not _LEFTOVER.search(name):
                raise quantised(f"its tensor {name[:200]!r} is {kind}")
