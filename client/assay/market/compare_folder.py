"""Checks that a folder holds exactly the model that a job made."""

from collections.abc import Iterator
from pathlib import Path

import safetensors
import safetensors.numpy
from pydantic import ValidationError

from assay.market.download import JobResult
from assay.models.export import ADAPTER_CONFIG, BASE, CARD, Package
from assay.models.provenance import RECORD, record_in
from assay.models.tensor_layout import saved_shapes, to_trained
from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay.util.units import show_size
from assay.util.validation import JSON_OBJECT
from assay_engine.commitments import bundle_root
from assay_engine.merkle import Root
from assay_engine.tensor import Array
from assay_protocol.deployment import Deployment

_MAX_RECORD_BYTES = 1 << 20
_BASE_KEY = "base_model_name_or_path"


def job_behind(folder: Path, deployment: Deployment) -> int:
    """Returns the job that a downloaded folder says it came from."""
    remedy = "Name its job, as in `assay job verify JOB --model DIR`"
    if not (record := record_in(folder)):
        raise InputError(f"{folder} has no {RECORD} that can be read. {remedy}")
    if type(number := record.get("job")) is not int:
        raise InputError(f"{folder} was not downloaded from a network. {remedy}")
    if (record.get("chain_id"), record.get("market")) != (deployment.chain_id, deployment.address("Market")):
        raise InputError(f"{folder} came from another network, as its {RECORD} says. Give that one's --deployment")
    return number


def differences(folder: Path, result: JobResult, package: Package) -> Iterator[str]:
    for name, expected in package.files.items():
        if not (path := folder / name).is_file():
            yield f"{name} is missing"
        elif name == package.weights_file:
            yield from _weight_differences(path, result, package)
        elif name == ADAPTER_CONFIG and result.manifest.base_source != "hub":
            yield from _adapter_differences(path, expected, has_own_base=f"{BASE}/config.json" in package.files)
        elif path.stat().st_size != len(expected) or path.read_bytes() != expected:
            yield f"{name} is not the job's"
    # Loaders look two levels deep at most, and never at a hidden file.
    found = {each.relative_to(folder) for pattern in ("[!.]*", "[!.]*/[!.]*") for each in folder.glob(pattern)}
    known = {each for name in (*package.files, CARD, RECORD) for each in (Path(name), Path(name).parent)}
    yield from (f"{each} is no part of the job's model" for each in sorted(found - known))


def root_in_folder(folder: Path, result: JobResult, package: Package) -> Root:
    """Returns the root of the weights in a folder that has no differences."""
    found = safetensors.numpy.load_file(folder / package.weights_file)
    return bundle_root(to_trained(package.layout, result.manifest.tensors, found))


def unproved(result: JobResult, package: Package) -> tuple[list[str], list[str]]:
    """Returns faults and warnings about the parts of a model that no task made. Only the job file can check those."""
    fixed = sum(each.nbytes for each in safetensors.numpy.load(package.files[package.weights_file]).values())
    remedy = "Only --job-file can check"
    untrained = [f"{show_size(fixed)} of its tensors were not trained, but supplied by its builder. {remedy} them"]
    stated = f"Its base, {result.manifest.base!r}, is its builder's word. {remedy} that"
    base = [stated] if ADAPTER_CONFIG in package.files else []
    if fixed > result.manifest.weights_bytes // 8:
        return untrained, base
    return [], (untrained + base if fixed else base)


def _adapter_differences(path: Path, expected: bytes, has_own_base: bool) -> Iterator[str]:
    """Compares the adapters' config. A download rewrites its base to a path on this machine, so that may differ."""
    try:
        found = JSON_OBJECT.validate_json(read_text(path, _MAX_RECORD_BYTES))
    except (InputError, ValidationError):
        found = {}
    if found | {_BASE_KEY: None} != JSON_OBJECT.validate_json(expected) | {_BASE_KEY: None}:
        yield f"{path.name} is not the job's"
    elif has_own_base and found.get(_BASE_KEY) != str((path.parent / BASE).resolve()):
        yield f"{path.name} names another base than the one beside it"


def _weight_differences(path: Path, result: JobResult, package: Package) -> Iterator[str]:
    fixed = safetensors.numpy.load(package.files[package.weights_file])
    try:
        found = safetensors.numpy.load_file(path)
    except (safetensors.SafetensorError, AttributeError, KeyError, TypeError, ValueError):
        yield f"{path.name} is damaged, or holds other types than the job's"
        return
    pieces, shapes = result.manifest.pieces, result.manifest.tensors
    wanted = {name: (shape, "float32") for name, shape in saved_shapes(package.layout, shapes).items()}
    if found.keys() != {*fixed, *wanted} or {x: (found[x].shape, found[x].dtype.name) for x in wanted} != wanted:
        yield f"{path.name} has other tensors than the job's"
    elif list(map(bundle_root, pieces.split(to_trained(package.layout, shapes, found)))) != result.roots:
        yield f"{path.name} does not have the root that is on the chain"
    elif any(_bits(found[name]) != _bits(each) for name, each in fixed.items()):
        yield f"{path.name} differs in a tensor that was not trained"


def _bits(array: Array) -> tuple[object, ...]:
    return array.dtype, array.shape, array.tobytes()
