"""A model's tokenizer, and the chat template that a job gives it."""

from pathlib import Path
from typing import Any

import jinja2
import tokenizers
import transformers
from transformers.utils.chat_template_utils import render_jinja_template

from assay.config.job_file import JobFile
from assay.models.library_messages import reason_for
from assay.util.errors import InputError
from assay.util.text_files import read_text

BYTE_VALUES = 256
# No text holds it, so it can end a row.
END_BYTE = 0

_MAX_TEMPLATE_BYTES = 1 << 20
_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "vocab.txt", "spiece.model")


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).exists() for name in _FILES)


def read_tokenizer(source: str, config: Any, revision: str | None = None) -> Any:
    loaded: Any = transformers.AutoTokenizer.from_pretrained(
        source, config=config, revision=revision, trust_remote_code=False
    )
    # With no files to read, transformers makes one that knows only its special tokens.
    if len(loaded) <= len(set(loaded.all_special_ids)):
        raise ValueError("it has no tokenizer")
    return loaded


def byte_tokenizer() -> Any:
    """Saved with the trained model, so that stock pipelines feed it bytes too."""
    vocabulary = {f"<0x{value:02X}>": value for value in range(BYTE_VALUES)}
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, [], byte_fallback=True))
    inner.decoder = tokenizers.decoders.ByteFallback()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=inner, eos_token=f"<0x{END_BYTE:02X}>", model_input_names=["input_ids", "attention_mask"]
    )


def chat_template(job: JobFile) -> str | None:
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
        fault = f"{path}, line {error.lineno}: this is not valid Jinja: {reason_for(error)}"
        raise job.error("data.chat_template", f"{fault}. Correct that line") from error
    except (RecursionError, SyntaxError) as error:
        raise job.error("data.chat_template", f"{path}: it nests too deeply. Simplify it") from error
    return text
