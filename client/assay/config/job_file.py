"""Reads and validates a job file, and defines its tables with their keys, defaults and limits."""

import math
import os
import re
import tomllib
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from assay.config.address_field import AddressText
from assay.config.federation_table import FederationTable, with_federation_defaults
from assay.config.hardware_table import HardwareTable
from assay.config.method_defaults import (
    MAX_EXPERTS,
    MAX_LEVELS,
    MAX_PATHS,
    MAX_PREFIX,
    MERGE_KEYS,
    METHODS,
    MIXTURES,
    OUTER_KEYS,
    OWN_KEYS,
    defaults_for,
)
from assay.config.privacy_table import PrivacyTable, seed_problem
from assay.config.row_shapes import Columns
from assay.config.unknown_keys import advice_on
from assay.util.defaults import MAX_LANES
from assay.util.errors import InputError
from assay.util.format_version import FORMAT
from assay.util.spelling import intended
from assay.util.text_files import read_text, toml_error
from assay.util.validation import Format

MAX_JOB_FILE_BYTES = 1 << 20
MAX_LANE_TASKS, MAX_LISTED_TASKS = 5_500_000, 1 << 16
"""Of lanes, in all and among those that a plan lists. With their merges they fit the limits of a plan."""
MAX_PIPELINE_STAGES = 32
MAX_JOB_ROWS, MAX_LISTED_ROWS = 1 << 48, 1 << 28
MAX_BATCH_TOKENS = 1 << 17
MAX_VERIFIERS = 255
DEFAULT_REPLAYED_SHARE, DEFAULT_VERIFIERS = 0.08, 3
DEFAULT_METHOD = "diloco"
_MAX_NAME_BYTES, _MAX_PATH_BYTES = 255, 2048
# A plan whose rounds repeat lists three, and nodes check it on a few more.
_LISTED_ROUNDS = 8

# The parser's memory grows with the square of a dotted key's depth.
DEEP_KEY = re.compile(r"""(\.[ \t]*([\w-]+|"[^"\n]{0,64}"|'[^'\n]{0,64}')[ \t]*){32}""")


def _usable_path(name: str) -> str:
    encoded = name.encode()
    if not name or "\0" in name:
        raise ValueError("a path cannot be empty or hold a zero byte. Correct it")
    if len(encoded) > _MAX_PATH_BYTES or any(len(part) > _MAX_NAME_BYTES for part in encoded.split(b"/")):
        raise ValueError(f"a path has {_MAX_PATH_BYTES:,} bytes at most, and each name in it {_MAX_NAME_BYTES}")
    return name


def _one_or_more(names: Any) -> Any:
    if names == []:
        raise ValueError("the list is empty. Name at least one file")
    return [names] if isinstance(names, str) else names


def _points(part: float) -> Decimal:
    """Converts a fraction to basis points."""
    return Decimal(str(part)) * 10_000


def _in_whole_points(part: float) -> float:
    if _points(part) % 1:
        raise ValueError("the chain counts it in steps of 0.0001. Round it")
    return part


PathName = Annotated[str, AfterValidator(_usable_path)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Part = Annotated[float, Field(ge=0, le=1), AfterValidator(_in_whole_points)]


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class ModelTable(_Table):
    base: PathName
    revision: str | None = Field(default=None, min_length=1, max_length=255)
    """A commit, branch or tag of a hub model."""
    name: str | None = Field(default=None, min_length=1, max_length=100)
    lora_rank: int | None = Field(default=None, ge=1)
    lora_alpha: Positive | None = None
    lora_dropout: Fraction = 0.0
    replace: dict[str, PathName] = {}
    """Folders for some of a mixture's experts, by their numbers."""

    @property
    def adapters(self) -> dict[str, Any]:
        return self.model_dump(exclude={"base", "revision", "name", "replace"}, exclude_defaults=True)

    @model_validator(mode="after")
    def _adapters_have_a_rank(self) -> Self:
        if self.lora_rank is None and (given := sorted(self.model_fields_set & {"lora_alpha", "lora_dropout"})):
            raise ValueError(f"{given[0]} does nothing without lora_rank. Set that too, or leave it out")
        return self


class DataTable(_Table):
    train: Annotated[list[PathName], BeforeValidator(_one_or_more)] = []
    """Only a federated job has none."""
    sequence_length: int = Field(default=128, ge=1, le=1 << 17)
    encoding: str | None = None
    columns: dict[str, str] = {}
    ignore: list[str] = []
    """Keys of a row that are not read. A message's key is written as `messages.KEY`."""
    chat_template: PathName | None = None
    train_on: Literal["answers", "all"] = "answers"
    special_tokens: Literal["tokens", "text"] | None = None
    """How text that spells a special token is read. By default as text in a message, and as the token elsewhere."""
    packing: bool = True
    held_out: float | None = Field(default=None, gt=0, le=0.5)

    @field_validator("columns")
    @classmethod
    def _fit_one_shape(cls, columns: dict[str, str]) -> dict[str, str]:
        Columns(columns)
        return columns

    @field_validator("encoding")
    @classmethod
    def _is_known(cls, encoding: str) -> str:
        try:
            "".encode(encoding)
        except LookupError:
            raise ValueError("use the name of a text encoding, such as utf-8, cp1251 or shift_jis") from None
        return encoding


class TrainingTable(_Table):
    """The `[training]` table. A method's own defaults, in `method_defaults`, override those here."""

    method: str = DEFAULT_METHOD
    lanes: int = Field(default=2, ge=1, le=MAX_LANES)
    rounds: int = Field(default=4, ge=1, le=MAX_LANE_TASKS)
    steps: int = Field(default=20, ge=1, le=1 << 20)
    batch_size: int = Field(default=4, ge=1, le=1 << 16)
    accumulation: int = Field(default=1, ge=1, le=1 << 16)
    recompute: bool = False
    learning_rate: Positive = 3e-4
    """The default suits random weights. `with_default_rate` replaces it for a pretrained model."""
    warmup_steps: int | None = Field(default=None, ge=0)
    weight_decay: Fraction = 0.1
    precision: Literal["precise", "fast"] = "precise"
    seed: int = Field(default=0, ge=0, lt=1 << 63)
    optimiser: Literal["adamw", "muon", "sgd"] = "adamw"
    muon_rate_factor: Positive = 4.0
    outer_learning_rate: Positive = 1.0
    outer_momentum: Fraction = 0.0
    bits: int = 32
    top_k: int = Field(default=128, ge=1, le=1024)
    error_decay: float = Field(default=0.95, ge=0, le=1)
    rank: int = Field(default=4, ge=1, le=64)
    fragments: int = Field(default=4, ge=2, le=64)
    mixing: Fraction = 0.5
    speeds: list[Positive] | None = None
    grace_seconds: int = Field(default=60, ge=0, le=7 * 24 * 3600)
    stages: int = Field(default=2, ge=2, le=MAX_PIPELINE_STAGES)
    cuts: Annotated[list[Annotated[int, Field(ge=1, le=1 << 16)]], Field(max_length=MAX_PIPELINE_STAGES - 1)] | None = (
        None
    )
    waves: int = Field(default=1, ge=1, le=64)
    activation_bits: Literal[32, 8] = 32
    merge: Literal["diloco", "sparseloco", "demo"] = "diloco"
    """The method by which a pipeline's lanes are merged."""
    modules: list[Annotated[int, Field(ge=1, le=MAX_PATHS)]] | None = None
    prefix: int = Field(default=32, ge=1, le=MAX_PREFIX)
    retrain: Annotated[list[int], Field(max_length=MAX_EXPERTS)] | None = None

    @property
    def states_rate(self) -> bool:
        """Whether the file gives the learning rate, or an optimiser that has its own."""
        return "learning_rate" in self.model_fields_set

    @property
    def trained_lanes(self) -> list[int]:
        """The numbers of the lanes that train, counting from 0."""
        return list(range(self.lanes)) if self.retrain is None else sorted({each - 1 for each in self.retrain})

    @property
    def settings(self) -> dict[str, Any]:
        """The table's values, without the keys that have no effect on this job."""
        return self.model_dump(exclude=set(self._unused_keys()), exclude_none=True)

    def excess(self, lists_all: bool) -> str | None:
        """Says which limit the job is over, if any. A plan that `lists_all` its rounds has lower ones."""
        each_round = METHODS[self.method].tasks(self)
        most_tasks, most_rows = (MAX_LISTED_TASKS, MAX_LISTED_ROWS) if lists_all else (MAX_LANE_TASKS, MAX_JOB_ROWS)
        if (tasks := self.lanes * self.rounds * each_round) > most_tasks:
            remedy = "Train for fewer steps, or by another method" if each_round > 1 else "Use fewer, longer rounds"
            return f"its lanes would have {tasks:,} tasks, and may have {most_tasks:,} at most. {remedy}"
        if self.lanes * self.rounds * self.steps * self.accumulation * self.batch_size > most_rows:
            return f"all batches together may have {most_rows:,} rows at most. Train for fewer steps"
        rounds = min(self.rounds, _LISTED_ROUNDS)
        if not self.repeats_each_step and (tasks := self.lanes * rounds * each_round) > MAX_LISTED_TASKS:
            limit = f"may have {MAX_LISTED_TASKS:,} at most. Use fewer lanes, or fewer tasks in a round"
            return f"its lanes would have {tasks:,} tasks up to round {rounds}, and {limit}"
        return None

    @property
    def repeats_each_step(self) -> bool:
        """Whether all its steps have the same tasks, so that its plan repeats a step and not a round."""
        return self.lanes == 1 if self.method == "swarm" else self.method in ("ddp", "demo", "powersgd")

    def _unused_keys(self) -> dict[str, str]:
        """Returns the keys that have no effect on this job, each with the reason."""
        unused = {}
        if self.method == "swarm":
            unused["recompute"] = 'in "swarm", whose backward passes always recompute'
            if self.lanes == 1:
                unused |= dict.fromkeys(OUTER_KEYS, "with one lane")
            else:
                unused |= dict.fromkeys(MERGE_KEYS - METHODS[self.merge].keys, f'with merge = "{self.merge}"')
        if self.optimiser != "muon":
            unused["muon_rate_factor"] = 'without optimiser = "muon"'
        return unused | dict.fromkeys(OWN_KEYS - METHODS[self.method].keys, f'in "{self.method}"')

    @model_validator(mode="before")
    @classmethod
    def _has_its_methods_defaults(cls, table: Any) -> Any:
        method = table.get("method", DEFAULT_METHOD) if isinstance(table, dict) else None
        return defaults_for(method, table) | table if isinstance(method, str) and method in METHODS else table

    @field_validator("method")
    @classmethod
    def _is_a_method(cls, name: str) -> str:
        if name not in METHODS:
            close = intended(name, METHODS)
            hint = f"Did you mean {close}?" if close else f"The methods are {', '.join(METHODS)}"
            raise ValueError(f"there is no such method. {hint}")
        return name

    @model_validator(mode="after")
    def _suits_its_method(self) -> Self:
        method = METHODS[self.method]
        for key, why in sorted(self._unused_keys().items()):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} does nothing {why}. Leave it out")
        sender = self.merge if self.method == "swarm" else self.method
        if self.bits not in (allowed := METHODS[sender].bits):
            raise ValueError(f'in "{sender}", bits must be {" or ".join(map(str, allowed))}, not {self.bits}')
        if self.speeds is not None and len(self.speeds) != self.lanes:
            raise ValueError(f"speeds has {len(self.speeds):,} numbers. Give one for each of the {self.lanes:,} lanes")
        if "fragments" in method.keys and self.fragments > self.steps:
            raise ValueError(f"each of the {self.fragments} fragments needs a step of the round. Raise steps")
        return self

    @model_validator(mode="after")
    def _is_a_mixture(self) -> Self:
        kind, most = ("path", MAX_PATHS) if self.method == "dipaco" else ("expert", MAX_EXPERTS)
        if self.modules is not None and not 2 <= len(self.modules) <= MAX_LEVELS:
            raise ValueError(f"modules needs a number for each of 2 to {MAX_LEVELS} levels, such as [2, 2]")
        paths = math.prod(self.modules) if self.modules else self.lanes
        if self.method in MIXTURES and not 2 <= paths <= most:
            raise ValueError(f'"{self.method}" has a lane for each of 2 to {most} {kind}s, not {paths:,}. Correct that')
        if paths != self.lanes:
            raise ValueError(f"modules makes {paths} paths, and each is a lane. Leave lanes out, or set it to {paths}")
        if self.method == "dmoe" and self.top_k > self.lanes:
            raise ValueError(f"top_k is more than the {self.lanes} experts. Lower it, or raise lanes")
        if not all(1 <= each <= self.lanes for each in self.retrain or ()):
            raise ValueError(f"retrain takes experts' numbers, from 1 to {self.lanes}. Correct it, or lanes")
        return self

    @model_validator(mode="after")
    def _is_a_pipeline(self) -> Self:
        parts, kind = (len(self.modules), "levels") if self.modules else (self.stages, "stages")
        if self.cuts is not None and (len(self.cuts) != parts - 1 or self.cuts != sorted(set(self.cuts))):
            raise ValueError(f"{parts} {kind} need {parts - 1} cuts, in rising order. Correct cuts")
        if self.accumulation % self.waves:
            raise ValueError(f"{self.waves} waves cannot share {self.accumulation} batches evenly. Change accumulation")
        return self

    @model_validator(mode="after")
    def _is_within_limits(self) -> Self:
        if excess := self.excess(lists_all=self.method in MIXTURES):
            raise ValueError(excess)
        if (self.warmup_steps or 0) > self.rounds * self.steps:
            raise ValueError(f"warmup_steps is more than the job's {self.rounds * self.steps:,} steps. Lower it")
        return self


Training = TrainingTable
"""The SDK's name for the `[training]` table."""


class PaymentTable(_Table):
    price: float = Field(default=0.01, ge=1e-12, le=1000)
    keep_days: int = Field(default=30, ge=0, le=365)
    equity: Part = 0.0
    """The part of the price that is paid in shares of the model."""
    royalty: Part = 0.0
    """The part of an inference's price that is charged on top of it, for the shareholders."""
    founder: Part = 0.0
    """The part of all shares that the builder or the organiser keeps before any are earned."""

    @property
    def equity_points(self) -> int:
        return int(_points(self.equity))

    @property
    def royalty_points(self) -> int:
        return int(_points(self.royalty))

    @property
    def founder_points(self) -> int:
        return int(_points(self.founder))

    @property
    def keep_s(self) -> int:
        return self.keep_days * 24 * 3600

    @property
    def names_price(self) -> bool:
        return "price" in self.model_fields_set

    @property
    def rate(self) -> int:
        """The price as an amount, which has 18 decimals whatever the token."""
        return int(Decimal(str(self.price)) * 10**18)


class VerificationTable(_Table):
    # The stake behind a claim deters cheating at the default share, and at none below it.
    share: float = Field(default=DEFAULT_REPLAYED_SHARE, ge=DEFAULT_REPLAYED_SHARE, le=1)
    verifiers: int = Field(default=DEFAULT_VERIFIERS, ge=1, le=MAX_VERIFIERS)


class HaltingTable(_Table):
    guardian: AddressText | None = None


class _Tables(_Table):
    format: Format = FORMAT
    model: ModelTable
    data: DataTable
    training: TrainingTable = TrainingTable()
    hardware: HardwareTable = HardwareTable()
    payment: PaymentTable = PaymentTable()
    verification: VerificationTable = VerificationTable()
    halting: HaltingTable = HaltingTable()
    privacy: PrivacyTable | None = None
    federation: FederationTable | None = None


class JobFile(_Tables):
    path: Path

    def resolve(self, name: str) -> Path:
        return self.path.parent / os.path.expanduser(name)  # noqa: PTH111 - pathlib's raises on "~$notes.txt".

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self.path}: {key}: {message}")


JobLike = JobFile | Path | str


def as_job(job: JobLike) -> JobFile:
    return job if isinstance(job, JobFile) else load_job(Path(job))


def load_job(path: Path) -> JobFile:
    if path.suffix.lower() in (".csv", ".tsv", ".json", ".jsonl", ".parquet"):
        raise InputError(f"{path}: this is a data file, not a job file. `assay job init` writes a job file for it")
    return parse_job(read_text(path, MAX_JOB_FILE_BYTES), path)


def parse_job(text: str, path: Path) -> JobFile:
    try:
        if DEEP_KEY.search(text):
            raise RecursionError
        raw = tomllib.loads(text)
        tables = _Tables.model_validate(with_federation_defaults(raw) if "federation" in raw else raw)
    except ValidationError as error:
        # A misspelt key is also a missing one, and the misspelling is the better thing to be told.
        first = min(error.errors(), key=lambda each: (each["loc"] != ("format",), each["type"] != "extra_forbidden"))
        raise InputError(f"{path}: {'.'.join(map(str, first['loc']))}: {_explain(first)}") from None
    except RecursionError:
        raise InputError(f"{path}: its values nest too deeply. A job file needs only flat lists") from None
    except ValueError as error:
        raise toml_error(path, text, error) from None
    job = JobFile(path=path, **dict(tables))
    _check_across_tables(job)
    return job


def _check_across_tables(job: JobFile) -> None:
    if job.training.batch_size * job.data.sequence_length > MAX_BATCH_TOKENS:
        limit = f"a batch may have {MAX_BATCH_TOKENS:,} tokens at most"
        raise job.error("training.batch_size", f"{limit}. Lower it, and raise accumulation")
    if job.federation:
        # It needs no secret seed, as each holder's salt shuffles that holder's rows.
        if conflict := job.federation.conflict(job.data.train, job.training.method, job.training.lanes):
            raise job.error(*conflict)
        if excess := job.training.excess(lists_all=True):
            raise job.error("training", excess)
    elif not job.data.train:
        raise job.error("data.train", "it is required. Add it")
    elif job.privacy and (problem := seed_problem(job.training.seed)):
        raise job.error("training.seed", problem)
    _check_mixture(job)


def _check_mixture(job: JobFile) -> None:
    method, lanes = job.training.method, job.training.lanes
    if method in MIXTURES and job.model.lora_rank is not None:
        raise job.error("model.lora_rank", f'"{method}" trains every weight. Leave it out, or choose another method')
    if job.model.replace and method != "dmoe":
        raise job.error("model.replace", f'it does nothing in "{method}". Leave it out')
    if not job.model.replace.keys() <= {str(each + 1) for each in range(lanes)}:
        raise job.error("model.replace", f"its keys are experts' numbers, from 1 to {lanes}. Correct them, or lanes")


def _explain(error: Any) -> str:
    if error["type"] == "extra_forbidden":
        return f"there is no such key. {_suggestion(*error['loc'])}"
    if error["type"] == "missing":
        return "it is required. Add it"
    if error["type"] == "model_type":
        return f"it must be a table. Write [{error['loc'][0]}] on a line of its own, with its keys below"
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return f"{error['msg'].replace('Input should', 'it must', 1)}, not {repr(error['input'])[:60]}"


def _suggestion(*place: str) -> str:
    tables: dict[str, Any] = {name: field.annotation for name, field in _Tables.model_fields.items()}
    del tables["format"]
    tables |= {"privacy": PrivacyTable, "federation": FederationTable}
    siblings = list(tables[place[0]].model_fields if place[1:] else tables)
    key = place[-1][:100]
    owners = [name for name, table in tables.items() if key in table.model_fields]
    # PowerSGD's rank is not the one that is meant under [model].
    if owners and key != "rank":
        return f"Move it under [{owners[0]}]"
    if advice := advice_on(key):
        return advice
    if close := intended(key, siblings):
        return f"Did you mean {close}?"
    return f"The keys here are {', '.join(siblings)}"
