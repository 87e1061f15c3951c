"""A job's `transformers` model and its tokenizer. No pickled weights and no remote code are ever loaded."""

import codecs
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

from assay.exact_init import ExactInit
from assay.jobfile import JobFile
from assay.lora import with_adapters

_BYTE_VALUES = 256
# No text holds it, so it can end a row.
_END_BYTE = 0
_MAX_REASON = 400
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")
_OTHER_WEIGHTS = ("*.bin", "*.pt", "*.pth", "*.pkl", "*.ckpt", "*.h5", "*.msgpack", "*.gguf", "*.onnx")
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


def load_model(job: JobFile) -> Model:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    folder = job.resolve(job.model.base)
    is_local = _is_local(job, folder)
    is_scratch = is_local and not _has_weights(job, folder)
    reads_bytes = is_local and not any((folder / name).exists() for name in _TOKENIZER_FILES)
    source = str(folder.resolve()) if is_local else job.model.base
    exactly = ExactInit(job.training.seed)
    try:
        with exactly:
            config = _config(source, is_local)
            module = _from_scratch(config) if is_scratch else _pretrained(source, config)
        tokenizer = _byte_tokenizer() if reads_bytes else _tokenizer(source, config)
    except Exception as error:  # A bad configuration can raise anything, from deep inside the model's constructor.
        reason = " ".join(str(error).split())[:_MAX_REASON].rstrip(".") or type(error).__name__
        remedy = "Correct its files" if is_local else f"Check the name, or make the folder {folder}"
        raise job.error("model.base", f"{source} does not load as a language model: {reason}. {remedy}") from error

    vocabulary = module.get_input_embeddings().num_embeddings
    if reads_bytes and (vocabulary < _BYTE_VALUES or (vocabulary > 2 * _BYTE_VALUES and not is_scratch)):
        raise job.error("model.base", f"{folder} has no tokenizer. Add one, or train on bytes with a vocab_size of 256")
    longest = getattr(module.config, "max_position_embeddings", None)
    if longest and job.data.sequence_length > longest:
        raise job.error("data.sequence_length", f"the model reads {longest} tokens at most. Set it to that or less")
    if reads_bytes:
        module.generation_config.eos_token_id = _END_BYTE
    has_adapters = job.model.lora_rank is not None
    if has_adapters:
        module = with_adapters(job, module, exactly)
    place, name = (Path(source), Path(source).name) if is_local else (None, source)
    return Model(module.eval(), tokenizer, reads_bytes, is_scratch, has_adapters, place, name)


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


def _config(source: str, is_local: bool) -> Any:
    # transformers rejects the byte-order mark that some editors write.
    if is_local and (text := Path(source, "config.json").read_bytes()).startswith(_BYTE_ORDER_MARKS):
        return transformers.AutoConfig.for_model(**json.loads(text))
    return transformers.AutoConfig.from_pretrained(source, trust_remote_code=False)


def _from_scratch(config: Any) -> Any:
    return transformers.AutoModelForCausalLM.from_config(config, **_OPTIONS)


def _pretrained(source: str, config: Any) -> Any:
    """transformers fills what the files lack with random numbers, and only logs it."""
    loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
        source, config=config, use_safetensors=True, output_loading_info=True, ignore_mismatched_sizes=True, **_OPTIONS
    )
    module, report = loaded
    for name, stored, wanted in sorted(report["mismatched_keys"]):
        raise ValueError(f"{name} is {list(stored)} in its weights, and {list(wanted)} by its configuration")
    if missing := sorted(report["missing_keys"]):
        raise ValueError(f"its weights lack {len(missing)} of the configuration's tensors, such as {missing[0]}")
    return module


def _tokenizer(source: str, config: Any) -> Any:
    return transformers.AutoTokenizer.from_pretrained(source, config=config, trust_remote_code=False)


def _byte_tokenizer() -> Any:
    """Saved with the trained model, so that stock pipelines feed it bytes too."""
    vocabulary = {f"<0x{value:02X}>": value for value in range(_BYTE_VALUES)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    inner.decoder = tokenizers.decoders.ByteFallback()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=f"<0x{_END_BYTE:02X}>", model_input_names=["input_ids", "attention_mask"]
    )
