"""Loads a finished model with any adapters, and tokenises the prompt as training would."""

import os
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import transformers
from pydantic import ValidationError

from assay.config.job_file import DataTable, JobFile, ModelTable
from assay.config.row_shapes import RowShape
from assay.data.encoder import Encoder
from assay.data.messages import Message
from assay.data.records import RowLocation
from assay.data.rows import Row
from assay.inference.request import Request
from assay.models.export import ADAPTER_CONFIG, BASE, GENERATION_CONFIG, MIXTURE, weights_file_among
from assay.models.library_messages import reason_for
from assay.models.loading import Model, load_model
from assay.util.errors import InputError
from assay.util.text_files import read_text
from assay.util.validation import JSON_OBJECT, first_fault

_MAX_CONFIG_BYTES = 1 << 20


@dataclass(frozen=True)
class InferenceModel:
    module: Any
    tokenizer: Any
    name: str
    """Names the base model and any adapters."""
    description: object
    """Plain data that decides what the module computes from its tensors."""
    prompt: list[int]
    ends: frozenset[int]
    """The tokens that end a text."""
    warnings: list[str]


class _StandInJob(JobFile):
    """Stands in for a job file, so that a model is loaded and checked as for training."""

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")


class _PromptLocation(RowLocation):
    def __str__(self) -> str:
        return "PROMPT"


def load(request: Request) -> InferenceModel:
    folder = Path(os.path.expanduser(request.model))  # noqa: PTH111 - pathlib's raises on "~$model".
    if os.path.isfile(folder / MIXTURE):  # noqa: PTH113
        raise InputError(
            f"MODEL: {folder} is a mixture. Save one member of it with `assay.load_mixture`, and name that"
        )
    adapters = _adapter_settings(folder) if os.path.isfile(folder / ADAPTER_CONFIG) else None  # noqa: PTH113
    if request.base is not None and adapters is None:
        raise InputError(f"--base does nothing, as {request.model} is not a folder of adapters. Leave it out")
    job = _job("MODEL", request.model) if adapters is None else _base_job(request, folder, adapters)
    model = load_model(job)
    if model.is_scratch:
        raise job.error("", f"{model.folder} has no weights. Name a trained model, such as `assay job download` writes")
    name, config = str(model.folder or model.name), model.module.config.to_dict()
    if adapters is not None:
        model, name = _adapted(model, folder), f"{name}, with the adapters in {folder}"
    prompt, endings = _encoded(request, job, model)
    stated = model.module.generation_config.eos_token_id
    stated = stated if isinstance(stated, list) else [stated]
    if not all(each is None or type(each) is int for each in stated):
        raise job.error(
            "", "its eos_token_id is neither a token's number nor a list of them. Correct its configuration"
        )
    ends = {*stated, model.tokenizer.eos_token_id, *endings} - {None}
    if max(prompt) >= model.module.get_input_embeddings().weight.shape[0]:
        raise job.error(
            "", "its tokenizer has tokens that the model has not. Give it the tokenizer that it learnt with"
        )
    description = [{key: each for key, each in config.items() if key != "_name_or_path"}, adapters]
    return InferenceModel(model.module, model.tokenizer, name, description, prompt, frozenset(ends), model.warnings)


def _job(option: str, name: str | Path, revision: Any = None) -> JobFile:
    try:
        table = ModelTable(base=os.fspath(name), revision=revision)
    except ValidationError as error:
        raise InputError(f"{option}: {first_fault(error)}. Name a model's folder, or a hub model") from None
    return _StandInJob(path=Path(option), model=table, data=DataTable(train=["none"], sequence_length=1))


def _adapter_settings(folder: Path) -> dict[str, Any]:
    path = folder / ADAPTER_CONFIG
    try:
        settings = JSON_OBJECT.validate_json(read_text(path, _MAX_CONFIG_BYTES))
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}. Download the adapters again") from None
    # With the second key, peft imports whatever module the file names.
    if settings.get("peft_type") != "LORA" or settings.get("megatron_config"):
        raise InputError(f"{path}: only plain LoRA adapters are read. Merge these into their model with peft first")
    return dict(settings)


def _base_job(request: Request, folder: Path, adapters: dict[str, Any]) -> JobFile:
    named = adapters.get("base_model_name_or_path")
    if request.base is not None and request.base != named:
        return _job("--base", request.base)
    if request.base is None and (folder / BASE / "config.json").is_file():
        return _job("--base", folder.resolve() / BASE)
    if not isinstance(named, str):
        raise InputError(f"{folder / ADAPTER_CONFIG} names no base model. Name it with --base")
    job = _job("--base", named)
    # A folder has no revisions.
    return job if job.resolve(named).is_dir() else _job("--base", named, adapters.get("revision"))


def _adapted(model: Model, folder: Path) -> Model:
    """Adds the adapters. They are not merged, as that product's last bits would depend on the processor."""
    import peft

    try:
        saved = safetensors.torch.load_file(folder / weights_file_among({ADAPTER_CONFIG: None}))
        config = peft.LoraConfig.from_pretrained(str(folder))
        with warnings.catch_warnings():
            # peft warns of what it corrects for itself, such as a base that has moved.
            warnings.simplefilter("ignore")
            adapted = peft.get_peft_model(model.module, config)
        wanted = peft.get_peft_model_state_dict(adapted, save_embedding_layers=False)
        # peft would leave what the file lacks at random numbers.
        if unmatched := wanted.keys() ^ saved.keys():
            raise ValueError(f"only one of them has {min(unmatched)}")
        peft.set_peft_model_state_dict(adapted, saved)
        if (folder / GENERATION_CONFIG).is_file():
            model.module.generation_config = transformers.GenerationConfig.from_pretrained(folder)
        tokenizer = model.tokenizer
        if (folder / "tokenizer_config.json").is_file():
            options = {"config": model.module.config, "trust_remote_code": False}
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **options)
    except Exception as error:  # A bad configuration can raise anything.
        fault = f"the adapters in {folder} do not load onto {model.folder or model.name}: {reason_for(error)}"
        raise InputError(f"MODEL: {fault}. Download them again, or name their own base with --base") from error
    return replace(model, module=adapted.get_base_model(), tokenizer=tokenizer)


def _encoded(request: Request, job: JobFile, model: Model) -> tuple[list[int], list[int]]:
    """The prompt, and any special token that the chat template ends an answer with."""
    encoder, place = Encoder(job, model, has_dialogues=False), _PromptLocation(Path(), 1)
    if request.raw or not model.tokenizer.chat_template:
        if request.system is not None:
            raise InputError("--system: the model has no chat template to put it in. Make it a part of the prompt")
        pieces = encoder.document([request.prompt], place, spells_specials=True)
        if not (tokens := [each for piece in pieces for each in piece.tolist()]):
            raise InputError("PROMPT: it is empty, and the model has no token to open a text with. Give some text")
        return tokens, []
    # The prompt is all that comes before an answer in a row that is trained on.
    turns = [Message("system", request.system)] if request.system is not None else []
    turns += [Message("user", request.prompt), Message("assistant", "A", is_answer=True)]
    return encoder.prompt(Row(place, RowShape.MESSAGES, tuple(turns))), list(encoder.end_tokens)
