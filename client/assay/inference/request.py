"""What a buyer asks for. Mistakes in it are found before PyTorch is loaded."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path

from assay.config.job_file import MAX_PIPELINE_STAGES
from assay.util.errors import InputError
from assay_engine.compiler.matmul import MAX_SCALED_ROW

# Past this, a product's rounding would depend on the size of the cache, and so the text on `max_tokens`.
MAX_CONTEXT = MAX_SCALED_ROW
MAX_CHARACTERS = 1 << 17
DEFAULT_MAX_TOKENS, DEFAULT_TASK_TOKENS = 128, 64
_COOLEST, _HOTTEST = 0.001, 100


@dataclass(frozen=True)
class Request:
    """Everything that decides a generation's plan. Its fields are the options of `assay infer`."""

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
        faults = {
            f"--temperature: it is out of range. Give 0 for the likeliest tokens, or {_COOLEST} to {_HOTTEST}": (
                self.temperature != 0 and not _COOLEST <= self.temperature <= _HOTTEST
            ),
            "--top-p: it is a share of the whole chance. Give more than 0, and 1 at most": not 0 < self.top_p <= 1,
            "--top-k, --top-p and --seed do nothing without --temperature. Give that too, or leave them out": (
                not self.temperature and (self.top_k, self.top_p, self.seed) != (None, 1, 0)
            ),
            "--system does nothing with --raw. Leave one out": self.raw and self.system is not None,
            "--task-tokens does nothing with --stages, as every token passes through each stage. Leave one out": (
                self.stages > 1 and self.task_tokens is not None
            ),
        }
        for fault in (text for text, holds in faults.items() if holds):
            raise InputError(fault)


def check_count(option: str, count: int | None, least: int, most: int) -> None:
    if count is not None and (type(count) is not int or not least <= count <= most):
        raise InputError(f"{option}: it is out of range. Give a whole number from {least:,} to {most:,}")


def _check_text(name: str, text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name}: it has {len(text):,} characters. Cut it to {MAX_CHARACTERS:,} or fewer")
    # Python reads an argument's stray bytes as surrogates.
    if any(each == "\0" or "\ud800" <= each <= "\udfff" for each in text):
        raise InputError(f"{name}: it has a zero byte, or bytes that are not UTF-8. Give it as UTF-8 text")
