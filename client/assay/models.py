"""A job's `transformers` model and its tokenizer. No pickled weights and no remote code are ever loaded."""

import codecs
import json
import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import huggingface_hub
import jinja2
import tokenizers
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from transformers.utils import SAFE_WEIGHTS_INDEX_NAME, SAFE_WEIGHTS_NAME
from transformers.utils.chat_template_utils import render_jinja_template
from transformers.utils.hub import cached_file
from transformers.utils.peft_utils import find_adapter_config_file

from assay.errors import InputError
from assay.exact_init import ExactInit
from assay.export import MIXTURE
from assay.jobfile import JobFile, ModelTable, TrainingTable
from assay.lora import with_adapters
from assay.mixtures.folder import fill, read_mixture
from assay.mixtures.mixture import Weighted
from assay.text import read_text

_BYTE_VALUES = 256
# No text holds it, so it can end a row.
_END_BYTE = 0
_MAX_REASON = 400
_MAX_TEMPLATE_BYTES = 1 << 20
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_OTHER_WEIGHTS = ("*.bin", "*.pt", "*.pth", "*.pkl", "*.ckpt", "*.h5", "*.msgpack", "*.gguf", "*.onnx")
_BOOKKEEPING = {"_name_or_path", "architectures", "dtype", "transformers_version", "use_cache"}
# These two implementations have shapes that do not depend on the data.
_OPTIONS = {
    "attn_implementation": "eager",
    "experts_implementation": "batched_mm",
    "dtype": torch.float32,
    "trust_remote_code": False,
}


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
    """On the hub, or else its folder's own."""
    earlier: Weighted | None = None
    """The mixture that the job starts from, if it does. The module is then its first expert."""
    revision: str | None = None
    """The commit that a hub model's files came from."""
    warnings: list[str] = field(default_factory=list)
    """What the libraries warned of while they loaded it."""


def load_model(job: JobFile) -> Model:
    folder, template = job.resolve(job.model.base), _chat_template(job)
    if job.model.revision is not None and folder.is_dir():
        raise job.error("model.revision", f"only a hub model has revisions, and {folder} is a folder. Leave it out")
    model = _earlier_mixture(job) if (folder / MIXTURE).is_file() else _single(job)
    if template is not None:
        model.tokenizer.chat_template = template
    return model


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


def _chat_template(job: JobFile) -> str | None:
    if job.data.chat_template is None:
        return None
    path = job.resolve(job.data.chat_template)
    try:
        if not (text := read_text(path, _MAX_TEMPLATE_BYTES)).strip():
            raise InputError(f"{path} is empty. Write a Jinja template in it")
        # With no chats to render, this only compiles it, with the library's own tags and filters.
        render_jinja_template([], chat_template=text)
    except InputError as error:
        raise job.error("data.chat_template", str(error)) from error
    except jinja2.TemplateSyntaxError as error:
        fault = f"{path}, line {error.lineno}: this is not valid Jinja: {_reason(error)}"
        raise job.error("data.chat_template", f"{fault}. Correct that line") from error
    except (RecursionError, SyntaxError) as error:
        raise job.error("data.chat_template", f"{path}: it nests too deeply. Simplify it") from error
    return text


def _single(job: JobFile) -> Model:
    for key, is_set in (("model.replace", job.model.replace), ("training.retrain", job.training.retrain is not None)):
        if is_set:
            raise job.error(key, 'it needs model.base to be the folder of a "dmoe" job. Name one, or leave this out')
    return _load(job)


def blank_model(folder: Path) -> tuple[Any, Any]:
    """An export's architecture with weights that are yet to be filled, and its tokenizer."""
    try:
        with ExactInit(0):
            module = _from_scratch(config := _config(str(folder), is_local=True))
        module.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        return module.eval(), _tokenizer(str(folder), config)
    except Exception as error:  # As in `_load`.
        raise InputError(f"{folder} does not load as a language model: {_reason(error)}. Correct its files") from error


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
    unlike += ["tokenizer"] * (model.tokenizer.get_vocab() != other.tokenizer.get_vocab())
    if unlike:
        raise job.error("model.replace", f"{name} has another {unlike[0]} than the mixture. Name a model like its own")
    return {key: each.detach().numpy() for key, each in other.module.named_parameters() if each.requires_grad}


def _load(job: JobFile) -> Model:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = job.resolve(job.model.base)
    is_local = _is_local(job, folder)
    # The library would take a hub model's name for a folder in the working directory, which nothing has checked.
    if not is_local and os.path.isdir(job.model.base):  # noqa: PTH112 - pathlib's raises on a long name.
        raise job.error("model.base", f"there is no {folder}, and paths count from the job file. Give the whole path")
    is_scratch = is_local and not _has_weights(job, folder)
    reads_bytes = is_local and not any((folder / name).exists() for name in _TOKENIZER_FILES)
    source = str(folder.resolve()) if is_local else job.model.base
    exactly = ExactInit(job.training.seed)
    try:
        revision = None if is_local else _commit(source, job.model.revision)
        with exactly:
            config = _config(source, is_local, revision)
            module = _from_scratch(config) if is_scratch else _pretrained(source, config, revision)
        tokenizer = _byte_tokenizer() if reads_bytes else _tokenizer(source, config, revision)
    except Exception as error:  # A bad configuration can raise anything, from deep inside the model's constructor.
        if any(isinstance(each, GatedRepoError) for each in (error, error.__cause__)):
            remedy = "Ask for access on its page at the hub, and run `hf auth login` or set HF_TOKEN"
            raise job.error("model.base", f"{source} is gated. {remedy}") from error
        reason = _reason(error)
        remedy = "Correct its files" if is_local else f"Check the name, or make the folder {folder}"
        if not is_local:
            reason = f"no folder has that name, and on the hub: {reason}"
        raise job.error("model.base", f"{source} does not load as a language model: {reason}. {remedy}") from error

    vocabulary = module.get_input_embeddings().num_embeddings
    if reads_bytes and (vocabulary < _BYTE_VALUES or (vocabulary > 2 * _BYTE_VALUES and not is_scratch)):
        raise job.error("model.base", f"{folder} has no tokenizer. Add one, or train on bytes with a vocab_size of 256")
    _check_length(job, module)
    if reads_bytes:
        module.generation_config.eos_token_id = _END_BYTE
    has_adapters = job.model.lora_rank is not None
    if has_adapters:
        module = with_adapters(job, module, exactly)
    place, name = (Path(source), Path(source).name) if is_local else (None, source)
    return Model(module.eval(), tokenizer, reads_bytes, is_scratch, has_adapters, place, name, revision=revision)


def _commit(name: str, revision: str | None) -> str:
    """Left alone, transformers would look it up anew for each file. With no hub in reach, the cache answers."""
    is_offline = huggingface_hub.is_offline_mode()
    try:
        return huggingface_hub.resolve_revision(name, revision=revision, local_files_only=is_offline).resolved
    except GatedRepoError:
        raise
    except RepositoryNotFoundError as error:
        raise ValueError("it is not a valid model identifier, or it is private and needs `hf auth login`") from error


def _reason(error: Exception) -> str:
    return " ".join(str(error).split())[:_MAX_REASON].rstrip(".") or type(error).__name__


def _check_length(job: JobFile, module: Any) -> None:
    longest = getattr(module.config, "max_position_embeddings", None)
    if longest and job.data.sequence_length > longest:
        raise job.error("data.sequence_length", f"the model reads {longest} tokens at most. Set it to that or less")


def _is_local(job: JobFile, folder: Path) -> bool:
    name = job.model.base
    if (folder / "config.json").is_file():
        return True
    if (folder / "adapter_config.json").is_file():
        raise job.error("model.base", f"{folder} holds only an adapter. Merge it into its model with peft first")
    if folder.exists() or name.startswith((".", "/", "~")) or name.count("/") > 1 or "\\" in name:
        raise job.error("model.base", f"there is no {folder / 'config.json'}. Name a model's folder, or a hub model")
    return False


def _has_weights(job: JobFile, folder: Path) -> bool:
    if any(folder.glob("*.safetensors*")):
        return True
    for pattern in _OTHER_WEIGHTS:
        for path in folder.glob(pattern):
            raise job.error("model.base", f"{path} is not loaded, as only safetensors are. Convert it, or remove it")
    return False


def _config(source: str, is_local: bool, revision: str | None = None) -> Any:
    # transformers rejects the byte-order mark that some editors write.
    if is_local and (text := Path(source, "config.json").read_bytes()).startswith(_BYTE_ORDER_MARKS):
        return transformers.AutoConfig.for_model(**json.loads(text))
    return transformers.AutoConfig.from_pretrained(source, revision=revision, trust_remote_code=False)


def _from_scratch(config: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_config(config, **_OPTIONS)


def _pretrained(source: str, config: Any, revision: str | None) -> Any:
    """transformers fills what the files lack with random numbers, and only logs it."""
    _check_sources(source, config, revision)
    options = {"use_safetensors": True, "output_loading_info": True, "ignore_mismatched_sizes": True, **_OPTIONS}
    loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(source, config=config, revision=revision, **options)
    module, report = loaded
    for name, stored, wanted in sorted(report["mismatched_keys"]):
        raise ValueError(f"{name} is {list(stored)} in its weights, and {list(wanted)} by its configuration")
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its weights lack {len(missing)} of the configuration's tensors, such as {missing[0]}")
    return module


def _check_sources(source: str, config: Any, revision: str | None) -> None:
    """A stranger's files could lead transformers to a pickle, or to a private model that a job would publish."""
    if find_adapter_config_file(source, revision=revision):
        raise ValueError("it holds an adapter's configuration too, which could name any other model")
    if hasattr(config, "transformers_weights"):
        raise ValueError("its configuration names its own weights' file, in transformers_weights")
    index = cached_file(source, SAFE_WEIGHTS_INDEX_NAME, revision=revision, _raise_exceptions_for_missing_entries=False)
    try:
        # Without either file, it would have a web service convert the pickle, and load from a pull request.
        if not index:
            cached_file(source, SAFE_WEIGHTS_NAME, revision=revision)
    except OSError as error:
        if error.__cause__ or error.errno:
            raise
        raise ValueError(f"it has no {SAFE_WEIGHTS_NAME}, nor its index, and only safetensors are loaded") from None
    for name in json.loads(Path(index).read_bytes())["weight_map"].values() if index else ():
        if not name.endswith(".safetensors") or Path(name).name != name:
            raise ValueError(f"its index names {name!r}, and only safetensors in its own folder are loaded")


def _tokenizer(source: str, config: Any, revision: str | None = None) -> Any:
    loaded: Any = transformers.AutoTokenizer.from_pretrained(
        source, config=config, revision=revision, trust_remote_code=False
    )
    # With no files to read, transformers makes one that knows only its special tokens.
    if len(loaded) <= len(set(loaded.all_special_ids)):
        raise ValueError("it has no tokenizer")
    return loaded


def _byte_tokenizer() -> Any:
    """Saved with the trained model, so that stock pipelines feed it bytes too."""
    vocabulary = {f"<0x{value:02X}>": value for value in range(_BYTE_VALUES)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    inner.decoder = tokenizers.decoders.ByteFallback()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=f"<0x{_END_BYTE:02X}>", model_input_names=["input_ids", "attention_mask"]
    )
