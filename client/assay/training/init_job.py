"""Writes a first job file, with settings that suit its data."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from decimal import Decimal
from pathlib import Path
from string import Template

from assay.config.job_file import JobFile, parse_job
from assay.config.row_shapes import RowShape
from assay.data.column_guessing import guess_columns
from assay.data.sources import check_sources
from assay.training.default_rates import FULL, LORA
from assay.training.hardware_choice import ModelSize, hardware_for, speed_text
from assay.training.methods.cost_forecast import CORE_UNITS_PER_SECOND, HOME_MBIT, ForecastInputs
from assay.training.methods.recommendation import Advice, advise, check_bandwidth
from assay.util.amounts import TOKEN, parse_price
from assay.util.defaults import DEFAULT_MODEL, MAX_FEE_GWEI
from assay.util.errors import InputError
from assay_protocol.hardware import Hardware

_PLACEHOLDER = "train.jsonl"
_LEAST_LENGTH, _MOST_LENGTH, _TEXT_LENGTH = 128, 2048, 256
_BATCH_TOKENS, _ROUNDS, _LEAST_STEPS = 1024, 4, 5
_RANK = 8
_OPTIONS = {
    "columns = {": "--column FIELD=NAME",
    "ignore = [": "--ignore KEY",
    "data.chat_template": "--chat-template FILE",
}
_LORA_LINE = f"lora_rank = {_RANK}  # leave it out to train every weight\n"
# A stated rate would stay when lora_rank goes, and one that suits adapters ruins pretrained weights.
_PRETRAINED_RATE = f"# learning_rate is {LORA.default:g} at this lora_rank, and {FULL.default:g} without one"
_SCRATCH_RATE = "learning_rate = 1e-3  # for random first weights; leave it out for a pretrained model"
_NO_HARDWARE = "# `speed` and `bandwidth` are the least that a node must have. Left out, they follow the job's size."
_FILE = Template("""\
[model]
base = $base  # a hub name, or a folder
$revision$lora
[data]
train = $train
${data_keys}sequence_length = $length

[training]
method = "$method"
lanes = $lanes  # solvers that train side by side; `assay job quote` recommends a method for them
${options}rounds = $rounds
steps = $steps  # in each round
batch_size = $rows
$rate

[hardware]
$hardware

[payment]
# Set `price`, in tokens for each unit of work. `assay job quote` suggests one. Only ASY has a default, of 0.01.
""")


class NewJob(JobFile):
    """A job file that has just been written."""

    warnings: list[str]
    """Warnings about its data and its model."""


@dataclass(frozen=True)
class _Draft:
    base: str
    train: Sequence[str]
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    ignore: Sequence[str] = ()
    chat_template: str | None = None
    revision: str | None = None
    has_adapters: bool = True
    length: int = _LEAST_LENGTH
    lanes: int = 1
    advice: Advice = field(default_factory=lambda: Advice("lofi", _ROUNDS, _LEAST_STEPS, {}, ""))
    rows: int = _BATCH_TOKENS // _LEAST_LENGTH
    hardware: Hardware | None = None

    @property
    def text(self) -> str:
        files = ", ".join(map(_quoted, self.train))
        return _FILE.substitute(
            base=_quoted(self.base),
            revision=f"revision = {_quoted(self.revision)}  # the hub's latest commit today\n" if self.revision else "",
            lora=_LORA_LINE if self.has_adapters else "",
            rate=_PRETRAINED_RATE if self.has_adapters else _SCRATCH_RATE,
            train=files if len(self.train) == 1 else f"[{files}]",
            data_keys="".join(f"{each}\n" for each in self._data_keys()),
            length=self.length,
            method=self.advice.method,
            lanes=self.lanes,
            options="".join(f"{key} = {value}\n" for key, value in self.advice.options.items()),
            rounds=self.advice.rounds,
            steps=self.advice.steps,
            rows=self.rows,
            hardware="\n".join(self._hardware_keys()),
        )

    def _hardware_keys(self) -> Iterator[str]:
        if self.hardware is None:
            yield _NO_HARDWARE
        else:
            yield f"speed = {speed_text(self.hardware.speed)}  # a class, or units of work a second"
            yield f"bandwidth = {math.ceil(self.hardware.bandwidth)}  # in Mbit/s"

    def _data_keys(self) -> Iterator[str]:
        if self.columns:
            yield f"columns = {{{', '.join(f'{name} = {_quoted(each)}' for name, each in self.columns.items())}}}"
        if self.ignore:
            yield f"ignore = [{', '.join(map(_quoted, self.ignore))}]"
        if self.encoding:
            yield f"encoding = {_quoted(self.encoding)}"
        if self.chat_template:
            yield f"chat_template = {_quoted(self.chat_template)}"


def init_job(
    data: str | Path | Sequence[str | Path] | None = None,
    out: str | Path = "job.toml",
    model: str = DEFAULT_MODEL,
    columns: Mapping[str, str] = {},
    encoding: str | None = None,
    say: Callable[[str], None] = lambda _: None,
    *,
    ignore: Sequence[str] = (),
    chat_template: str | Path | None = None,
    lanes: int = 1,
    bandwidth: float | None = None,
    fee: float = 0,
    token_price: str | float | Decimal | None = None,
) -> NewJob:
    """Writes a job file whose settings suit its data and its model, and make one pass over the data.

    Args:
        data: The training files, folders or globs. Without any, the file has a placeholder and default settings.
        out: The job file to write. It is never overwritten.
        model: A model's name on the Hugging Face hub, or its folder.
        columns: Which column holds each field, such as `{"prompt": "question"}`. By default they are guessed.
        encoding: The text encoding of the files.
        say: Is called with each line of advice.
        ignore: Keys of a row that are not to be read.
        chat_template: A file with the chat template to use in place of the model's.
        lanes: How many replicas of the model train side by side.
        bandwidth: The link to ask of each node, in Mbit/s. The method and the rounds are chosen to suit it. By default
            the job asks for what its model's size needs, and they suit 100 Mbit/s or that, whichever is more.
        fee: What a unit of gas costs, in gwei. A higher fee leads to fewer, longer rounds.
        token_price: What a token is worth in the gas coin. `fee` needs it. The default is `ASSAY_TOKEN_PRICE`.

    Returns:
        The job, which any call takes in place of a path. Its `warnings` are about the data and the model.

    Raises:
        InputError: `out` exists or cannot be written, or the data, the model or an argument has a mistake.

    Example:
        >>> job = assay.init_job("chats.jsonl", "job.toml")
        >>> assay.run_job(job, out="model")
    """
    check_bandwidth(bandwidth)
    gas_price = _gas_price(fee, token_price)
    out = Path(out)
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Edit it, or give another --out")
    base = _relative_path(out, Path(model)) if os.path.isdir(model) else model  # noqa: PTH112 - pathlib's raises on a long name.
    names = [data] if isinstance(data, str | Path) else data or ()
    train = [_relative_data_path(out, each) for each in names if each] or [_PLACEHOLDER]
    template = _relative_data_path(out, chat_template) if chat_template else None
    draft, warnings = _Draft(base, train, columns, encoding, ignore, template, lanes=lanes), list[str]()
    parse_job(draft.text, out)
    if data:
        with _naming_options():
            draft = replace(draft, columns=columns or guess_columns(parse_job(draft.text, out), say))
            draft, warnings = _fitted(draft, out, bandwidth, gas_price)
        say(f"Recommended: {draft.advice}")
    job = parse_job(draft.text, out)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Give another --out") from error
    return NewJob(**dict(job), warnings=warnings)


@contextmanager
def _naming_options() -> Iterator[None]:
    """Adds the command's options to errors that name keys of the job file, which is not written yet."""
    try:
        yield
    except InputError as error:
        options = [option for key, option in _OPTIONS.items() if key in str(error)]
        if not options:
            raise
        raise InputError(f"{error}. For `job init`, that is {' and '.join(options)}") from error


def _gas_price(fee_gwei: float, token_price: str | float | Decimal | None) -> float:
    """Returns the price of a unit of gas, in tokens."""
    if not 0 <= fee_gwei <= MAX_FEE_GWEI:
        raise InputError(f"--fee is in gwei, not wei. Give 0 to {MAX_FEE_GWEI:,}")
    if token_price is None:
        token_price = os.environ.get("ASSAY_TOKEN_PRICE") or None
    if token_price is not None:
        return fee_gwei / 1e9 / (parse_price("--token-price", token_price) / TOKEN)
    if fee_gwei:
        raise InputError("--fee is in the gas coin, and pay is in tokens. Add --token-price")
    return 0


def _fitted(draft: _Draft, out: Path, link_mbit: float | None, gas_price: float) -> tuple[_Draft, list[str]]:
    """Returns the draft with settings that suit its model and its data, and the warnings about them."""
    job = parse_job(replace(draft, length=2).text, out)
    sources = check_sources(job)
    from assay.data.packing import lay_out
    from assay.models.loading import load_model
    from assay.training.data_report import data_report

    model = load_model(parse_job(replace(draft, length=2, has_adapters=False).text, out))
    most = min(getattr(model.module.config, "max_position_embeddings", None) or _MOST_LENGTH, _MOST_LENGTH)
    has_answers = bool(sources.shapes - {RowShape.TEXT})
    draft = replace(draft, revision=model.revision, has_adapters=not model.is_scratch)
    draft = replace(draft, length=most if has_answers else min(_TEXT_LENGTH, most))
    corpus = lay_out(parse_job(draft.text, out), model, sources)
    if has_answers:
        draft = replace(draft, length=min(max(1 << (corpus.tally.longest - 1).bit_length(), _LEAST_LENGTH), most))
        corpus = lay_out(parse_job(draft.text, out), model, sources)
    # Little data gets smaller batches, and not more passes.
    least_steps, sequences = _ROUNDS * _LEAST_STEPS, math.ceil(corpus.tally.sequences / draft.lanes)
    rows = max(min(_BATCH_TOKENS // draft.length, sequences // least_steps), 1)
    total_steps = max(math.ceil(sequences / rows / _ROUNDS) * _ROUNDS, least_steps)
    draft = replace(draft, rows=rows)
    draft = _advised(draft, out, ModelSize.of(model.module), total_steps, link_mbit, gas_price / job.payment.price)
    return draft, data_report(parse_job(draft.text, out), model, sources, corpus).warnings


def _advised(
    draft: _Draft, out: Path, size: ModelSize, total_steps: int, link_mbit: float | None, gas_in_work: float
) -> _Draft:
    """Returns the draft with its method, its rounds and its hardware."""
    job = parse_job(draft.text, out)
    # Rounds are cut to suit the hardware, so at first only the whole job's length counts.
    stepwise = job.training.model_copy(update={"rounds": total_steps, "steps": 1})
    least = hardware_for(job.model_copy(update={"training": stepwise}), size)
    given = ForecastInputs(
        _RANK * size.layer_sides if draft.has_adapters else size.weights,
        size.step_work(job),
        link_mbit or max(least.bandwidth, HOME_MBIT),
        max(least.speed, CORE_UNITS_PER_SECOND),
    )
    draft = replace(draft, advice=advise(given, draft.lanes, total_steps, gas_in_work))
    hardware = hardware_for(parse_job(draft.text, out), size)
    return replace(draft, hardware=hardware._replace(bandwidth=link_mbit or hardware.bandwidth))


def _relative_data_path(out: Path, name: str | Path) -> str:
    """A file keeps its own name, as a link's target may lack the suffix. No shell expands a quoted glob's "~"."""
    path = Path(name if os.path.lexists(name) else os.path.expanduser(name))  # noqa: PTH111 - pathlib's raises on "~$x".
    if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises on a long name.
        return _relative_path(out, path)
    return str(Path(_relative_path(out, path.parent), path.name))


def _relative_path(out: Path, path: Path) -> str:
    return os.path.relpath(path.resolve(), out.parent.resolve())


def _quoted(text: str) -> str:
    """TOML's strings are like JSON's, except that DEL must be escaped and surrogate pairs are not allowed."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
