"""An inference request, which is checked before PyTorch is loaded."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from assay.config.job_file import MAX_PIPELINE_STAGES
from assay.util.errors import InputError
from assay_engine.compiler.matmul import MAX_SCALED_ROW

# Past this, a product's rounding would depend on the size of the cache, and so the text on `max_tokens`.
MAX_CONTEXT = MAX_SCALED_ROW
MAX_CHARACTERS = 1 << 17
DEFAULT_MAX_TOKENS, DEFAULT_TASK_TOKENS = 128, 64
_MIN_TEMPERATURE, _MAX_TEMPERATURE = 0.001, 100


@dataclass(frozen=True)
class Request:
    """Everything that decides a generation's plan. Its fields are the options of `assay infer`.

    Args:
        model: A model's folder, a folder of LoRA adapters, or a hub model's name.
        prompt: The user's message, or the text to continue.
        system: A system message. The model must have a chat template.
        raw: Whether to continue the prompt as it is, without the chat template.
        base: The model that adapters go on, in place of the one that they name.
        max_tokens: The most tokens to generate. The default is 128, or as many as fit.
        temperature: 0 takes the likeliest token. To sample, give 0.001 to 100.
        top_k: Sample from only this many of the likeliest tokens.
        top_p: Sample from only the likeliest tokens that together have this probability.
        seed: The seed for sampling. The same seed gives the same text on any machine.
        stages: How many stages to cut the model into, if it fits no single solver.
        task_tokens: The most tokens in one task. The default is 64.

    Raises:
        InputError: A value is out of range, or would do nothing beside the others.
    """

    model: str | Path
    prompt: str
    _: KW_ONLY
    system: str | None = None
    raw: bool = False
    base: str | Path | None = None
    max_tokens: int | None = None
    temperature: float = 0.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int = 0
    stages: int = 1
    task_tokens: int | None = None

    def __post_init__(self) -> None:
        _check_text("PROMPT", self.prompt)
        _check_text("--system", self.system or "")
        check_count("--max-tokens", self.max_tokens, 1, MAX_CONTEXT - 1)
        check_count("--top-k", self.top_k, 1, 1 << 31)
        check_count("--seed", self.seed, 0, (1 << 63) - 1)
        check_count("--stages", self.stages, 1, MAX_PIPELINE_STAGES)
        check_count("--task-tokens", self.task_tokens, 1, MAX_CONTEXT)
        if self.temperature != 0 and not _MIN_TEMPERATURE <= self.temperature <= _MAX_TEMPERATURE:
            limits = f"{_MIN_TEMPERATURE} to {_MAX_TEMPERATURE}"
            raise InputError(f"--temperature: it is out of range. Give 0 for the likeliest tokens, or {limits}")
        if not 0 < self.top_p <= 1:
            raise InputError("--top-p: it is a share of the whole chance. Give more than 0, and 1 at most")
        if not self.temperature and (self.top_k, self.top_p, self.seed) != (None, 1, 0):
            raise InputError(
                "--top-k, --top-p and --seed do nothing without --temperature. Give that too, or leave them out"
            )
        if self.raw and self.system is not None:
            raise InputError("--system does nothing with --raw. Leave one out")
        if self.stages > 1 and self.task_tokens is not None:
            raise InputError(
                "--task-tokens does nothing with --stages, as every token passes through each stage. Leave one out"
            )


def check_count(option: str, count: int | None, least: int, most: int) -> None:
    if count is not None and (type(count) is not int or not least <= count <= most):
        raise InputError(f"{option}: it is out of range. Give a whole number from {least:,} to {most:,}")


def _check_text(name: str, text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name}: it has {len(text):,} characters. Cut it to {MAX_CHARACTERS:,} or fewer")
    # Python reads an argument's stray bytes as surrogates.
    if any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text):
        raise InputError(f"{name}: it has a zero byte, or bytes that are not UTF-8. Give it as UTF-8 text")
