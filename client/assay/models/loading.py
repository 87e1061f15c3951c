"""Loads a job's `transformers` model and its tokenizer. No pickled weights and no remote code are ever loaded."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import transformers

from assay.config.job_file import JobFile, ModelTable, TrainingTable
from assay.models import checkpoint, hub
from assay.models.architecture_checks import ONLY_ADAPTER
from assay.models.exact_init import ExactInit
from assay.models.export import ADAPTER_CONFIG, MIXTURE
from assay.models.library_messages import ModelRefusedError, collected_warnings, reason_for
from assay.models.lora import with_adapters
from assay.models.mixtures.files import fill, read_mixture
from assay.models.mixtures.mixture import MixtureWeights
from assay.models.tokenizer import BYTE_VALUES, END_BYTE, byte_tokenizer, chat_template, has_tokenizer, read_tokenizer
from assay.util.errors import InputError
from assay.util.memory import is_out_of_memory

_OTHER_WEIGHTS = ("*.bin", "*.pt", "*.pth", "*.pkl", "*.ckpt", "*.h5", "*.msgpack", "*.gguf", "*.onnx")
_BOOKKEEPING = {"_name_or_path", "architectures", "dtype", "transformers_version", "use_cache"}


@dataclass(frozen=True)
class Model:
    module: Any
    tokenizer: Any
    reads_bytes: bool
    """Whether each UTF-8 byte is its own token."""
    is_scratch: bool
    has_adapters: bool
    folder: Path | None
    """None for a hub model."""
    name: str
    """Its name on the hub, or else its folder's name."""
    earlier: MixtureWeights | None = None
    """The mixture that the job starts from, if it does. The module is then its first expert."""
    revision: str | None = None
    """The commit that a hub model's files came from."""
    warnings: list[str] = field(default_factory=list)
    """What the libraries warned of while they loaded it."""


def load_model(job: JobFile) -> Model:
    folder, template = job.resolve(job.model.base), chat_template(job)
    if job.model.revision is not None and folder.is_dir():
        raise job.error("model.revision", f"only a hub model has revisions, and {folder} is a folder. Leave it out")
    is_mixture = (folder / MIXTURE).is_file()
    for key, is_set in (("model.replace", job.model.replace), ("training.retrain", job.training.retrain is not None)):
        if is_set and not is_mixture:
            raise job.error(key, 'it needs model.base to be the folder of a "dmoe" job. Name one, or leave this out')
    with collected_warnings() as warnings:
        model = _earlier_mixture(job) if is_mixture else _load(job)
    if template is not None:
        model.tokenizer.chat_template = template
    return replace(model, warnings=[f"While {model.name} was loaded: {each}" for each in dict.fromkeys(warnings)])


def check_vocabulary(job: JobFile, model: Model, token: int) -> None:
    """Refuses a token that the model has no embedding for."""
    if token < (size := model.module.get_input_embeddings().num_embeddings):
        return
    needed = max(model.tokenizer.get_vocab().values()) + 1
    if token >= needed:
        fault = f"it has token {token}, but the tokenizer has only {needed:,} tokens and the model {size:,}"
        raise job.error("data.train", f"{fault}. Tokenise the text with this model's tokenizer")
    if model.is_scratch:
        remedy = f"Set vocab_size to {needed} in its config.json"
    elif model.earlier:
        remedy = "A mixture cannot grow, so take that token out of the data"
    else:
        remedy = (
            f"Load the model in transformers, call `resize_token_embeddings({needed})`, "
            "save it and its tokenizer to one folder with `save_pretrained`, and name that folder"
        )
    text = model.tokenizer.convert_ids_to_tokens(token)
    fault = f"the data has {text[:80]!r}, token {token} of the tokenizer's {needed:,}, but the model has only {size:,}"
    raise job.error("model.base", f"{fault}. {remedy}")


def blank_model(folder: Path) -> tuple[Any, Any]:
    """An export's architecture with weights that are yet to be filled, and its tokenizer."""
    try:
        config = checkpoint.read_config(str(folder), is_local=True)
        module = checkpoint.from_scratch(config, ExactInit(0))
        module.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        return module, read_tokenizer(str(folder), config)
    except Exception as error:  # As in `_load`.
        raise InputError(_failure(str(folder), error, "Correct its files")) from error


def _earlier_mixture(job: JobFile) -> Model:
    folder, training = job.resolve(job.model.base).resolve(), job.training
    try:
        module, tokenizer = blank_model(folder)
        earlier = read_mixture(folder, module)
    except InputError as error:
        raise job.error("model.base", str(error)) from error
    mixture = earlier.mixture
    if (mixture.method, training.method) != ("dmoe", "dmoe"):
        remedy = "Save one member of it with `assay.load_mixture`, and start from that"
        raise job.error("model.base", f'{folder} is a mixture, and only "dmoe" goes on from its own. {remedy}')
    if training.lanes != len(mixture.paths):
        raise job.error("training.lanes", f"{folder} has {len(mixture.paths)} experts. Set it to that")
    if training.prefix != mixture.router.prefix:
        raise job.error("training.prefix", f"{folder} is routed by {mixture.router.prefix} tokens. Set it to that")
    _check_length(job, module)
    model = Model(module, tokenizer, False, False, False, folder, folder.name)
    for number, name in job.model.replace.items():
        earlier = earlier.replacing(int(number) - 1, _replacement(job, name, model))
    fill(module, earlier.member(0))
    return replace(model, earlier=earlier)


def _replacement(job: JobFile, name: str, model: Model) -> dict[str, Any]:
    """All experts run one program, so they may differ only in their trained weights."""
    if (job.resolve(name) / MIXTURE).is_file():
        raise job.error("model.replace", f"{name} is a mixture. Save one member of it with `assay.load_mixture`")
    try:
        plain = {"model": ModelTable(base=name), "training": TrainingTable(seed=job.training.seed)}
        other = _load(job.model_copy(update=plain))
    except InputError as error:
        raise job.error("model.replace", str(error).removeprefix(str(job.error("model.base", "")))) from error
    ours, theirs = (each.module.config.to_dict() for each in (model, other))
    unlike = [key for key in sorted({*ours, *theirs} - _BOOKKEEPING) if ours.get(key) != theirs.get(key)]
    if model.tokenizer.get_vocab() != other.tokenizer.get_vocab():
        unlike.append("tokenizer")
    if unlike:
        raise job.error("model.replace", f"{name} has another {unlike[0]} than the mixture. Name a model like its own")
    return {key: each.detach().numpy() for key, each in other.module.named_parameters() if each.requires_grad}


def _load(job: JobFile) -> Model:
    folder = job.resolve(job.model.base)
    is_local = _is_local(job, folder)
    # The library would take a hub model's name for a folder in the working directory, which nothing has checked.
    if not is_local and os.path.isdir(job.model.base):  # noqa: PTH112 - pathlib's raises on a long name.
        raise job.error("model.base", f"there is no {folder}, and paths count from the job file. Give the whole path")
    is_scratch, reads_bytes = is_local and not _has_weights(job, folder), is_local and not has_tokenizer(folder)
    source, revision = (str(folder.resolve()), None) if is_local else (job.model.base, hub.commit_of(job))
    exact_init = ExactInit(job.training.seed)
    try:
        config = checkpoint.read_config(source, is_local, revision)
        if is_scratch:
            module = checkpoint.from_scratch(config, exact_init)
        else:
            module = checkpoint.pretrained(source, config, revision, exact_init)
        tokenizer = byte_tokenizer() if reads_bytes else read_tokenizer(source, config, revision)
    except Exception as error:  # A bad configuration can raise anything, from deep inside the model's constructor.
        remedy = "Correct its files" if is_local else "Choose another model"
        raise hub.access_error(job, error) or job.error("model.base", _failure(source, error, remedy)) from error

    vocabulary = module.get_input_embeddings().num_embeddings
    if reads_bytes and (vocabulary < BYTE_VALUES or (vocabulary > 2 * BYTE_VALUES and not is_scratch)):
        raise job.error("model.base", f"{folder} has no tokenizer. Add one, or train on bytes with a vocab_size of 256")
    _check_length(job, module)
    if reads_bytes:
        module.generation_config.eos_token_id = END_BYTE
    has_adapters = job.model.lora_rank is not None
    if has_adapters:
        module = with_adapters(job, module, exact_init)
    place, name = (Path(source), Path(source).name) if is_local else (None, source)
    return Model(module.eval(), tokenizer, reads_bytes, is_scratch, has_adapters, place, name, revision=revision)


def _failure(source: str, error: Exception, remedy: str) -> str:
    if isinstance(error, ModelRefusedError):
        return f"{source} {error}"
    if is_out_of_memory(error):
        return f"{source} ran out of memory while it was loaded. {checkpoint.MORE_MEMORY}"
    return f"{source} does not load as a language model: {reason_for(error)}. {remedy}"


def _check_length(job: JobFile, module: Any) -> None:
    longest = getattr(module.config, "max_position_embeddings", None)
    if longest and job.data.sequence_length > longest:
        raise job.error("data.sequence_length", f"the model reads {longest} tokens at most. Set it to that or less")


def _is_local(job: JobFile, folder: Path) -> bool:
    name = job.model.base
    if (folder / "config.json").is_file():
        return True
    if (folder / ADAPTER_CONFIG).is_file():
        raise job.error("model.base", f"{folder} {ONLY_ADAPTER}")
    if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name:
        raise job.error("model.base", f"there is no {folder / 'config.json'}. Name a model's folder, or a hub model")
    return False


def _has_weights(job: JobFile, folder: Path) -> bool:
    if any(folder.glob("*.safetensors*")):
        return True
    for pattern in _OTHER_WEIGHTS:
        if path := next(folder.glob(pattern), None):
            raise job.error("model.base", f"{path} is not loaded, as only safetensors are. Convert it, or remove it")
    return False
