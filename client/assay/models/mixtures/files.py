"""Writes and reads a mixture's files. Reading checks everything, as a stranger may have written them."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import safetensors
import safetensors.numpy
import torch
from pydantic import BaseModel, Field, ValidationError, model_validator

from assay.config.method_defaults import MAX_LEVELS, MAX_PATHS, MAX_PREFIX
from assay.models.export import MIXTURE, MIXTURE_WEIGHTS, ROUTER, json_bytes
from assay.models.mixtures.mixture import FIRST_GATE, Mixture, MixtureWeights
from assay.models.mixtures.router import Router
from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.text_files import read_text
from assay.util.validation import Format, first_fault
from assay_engine.tensor import Array

_MAX_CONFIG_BYTES = 1 << 20
_REMEDY = "Download it, or run its job, again"


class _MixtureConfig(BaseModel):
    format: Format = FORMAT
    method: Literal["dipaco", "dmoe"]
    modules: Annotated[tuple[Annotated[int, Field(ge=1, le=MAX_PATHS)], ...], Field(max_length=MAX_LEVELS)]
    top_k: Annotated[int, Field(ge=1)]
    prefix: Annotated[int, Field(ge=1, le=MAX_PREFIX)]
    unit: Annotated[int, Field(ge=1, lt=1 << 48)]

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        has_one_level, members = len(self.modules) == 1, math.prod(self.modules)
        if has_one_level != (self.method == "dmoe") or not max(self.top_k, 2) <= members <= MAX_PATHS:
            raise ValueError("its modules do not suit its method and its top_k")
        return self


def files_of(mixture: Mixture) -> dict[str, bytes]:
    router, fields = mixture.router, {"method": mixture.method, "modules": mixture.modules, "top_k": mixture.top_k}
    config = _MixtureConfig.model_validate(fields | {"prefix": router.prefix, "unit": router.unit})
    return {MIXTURE: json_bytes(config.model_dump()), ROUTER: safetensors.numpy.save({"table": router.table})}


def read_mixture(folder: Path, module: torch.nn.Module) -> MixtureWeights:
    """Every member must fit `module`, which gets the tensors that no member trains."""
    mixture, tensors = _read_config(folder), _read_tensors(folder / MIXTURE_WEIGHTS)
    stored, fault = MixtureWeights(mixture, tensors), f"{folder / MIXTURE_WEIGHTS} does not have the tensors"
    wanted = {name: (tuple(x.shape), "float32") for name, x in module.named_parameters() if x.requires_grad}
    for number in range(len(mixture.paths)):
        if {name: (x.shape, x.dtype.name) for name, x in stored.member(number).items()} != wanted:
            raise InputError(f"{fault} that config.json gives member {number + 1}. {_REMEDY}")
    gates = [tensors.get(name, np.zeros(0)) for name in mixture.gates]
    if any(x.shape != (len(FIRST_GATE),) or not np.isfinite(x).all() for x in gates):
        raise InputError(f"{fault} of its gate. {_REMEDY}")
    fixed = {name: x for name, x in module.state_dict().items() if name in tensors}
    if any(tensors[name].shape != x.shape for name, x in fixed.items()):
        raise InputError(f"{fault} that its members share. {_REMEDY}")
    fill(module, {name: tensors.pop(name) for name in fixed})
    return stored


def fill(module: torch.nn.Module, tensors: Mapping[str, Array]) -> None:
    module.load_state_dict({name: torch.from_numpy(each) for name, each in tensors.items()}, strict=False)


def _read_config(folder: Path) -> Mixture:
    try:
        config = _MixtureConfig.model_validate_json(read_text(folder / MIXTURE, _MAX_CONFIG_BYTES))
    except ValidationError as error:
        raise InputError(f"{folder / MIXTURE}: {first_fault(error)}. {_REMEDY}") from None
    table = _read_tensors(folder / ROUTER).get("table", np.zeros(0))
    if table.dtype != np.int64 or table.shape[1:] != (math.prod(config.modules),) or not table.size:
        raise InputError(f"{folder / ROUTER} is not the router of this mixture. {_REMEDY}")
    return Mixture(config.method, config.modules, config.top_k, Router(table, config.prefix, config.unit))


def _read_tensors(path: Path) -> dict[str, Array]:
    try:
        return dict(safetensors.numpy.load_file(path))
    # NumPy refuses some types and shapes that safetensors allows.
    except (OSError, safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is missing or damaged. {_REMEDY}") from None
