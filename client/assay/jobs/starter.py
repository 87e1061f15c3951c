"""Writes a first job file, with settings that suit its data."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

from assay.data.files import DataFile, Format
from assay.data.reading import check_sources, records_of
from assay.data.shapes import Columns, Shape
from assay.data.tables import find_header
from assay.errors import InputError
from assay.jobfile import DEFAULT_MODEL, JobFile, parse_job

_PLACEHOLDER = "train.jsonl"
_LEAST_LENGTH, _MOST_LENGTH, _TEXT_LENGTH = 128, 2048, 256
_BATCH_TOKENS, _ROUNDS, _LEAST_STEPS = 1024, 4, 5
_NOT_CONTENT = ("", "id", "index", "idx", "unnamed: 0", "url", "meta", "metadata", "source", "role")
_ASKED, _ANSWERED = ("text", "prompt", "question", "input"), ("label", "answer", "category", "output", "response")
_FILE = Template("""\
[model]
base = $base  # a hub name, or a folder
${lora}lora_rank = 8  # leave it out to train every weight

[data]
train = $train
${columns}${encoding}sequence_length = $length

[training]
method = "lofi"  # one solver at a time; "diloco" trains several lanes side by side
rounds = $rounds
steps = $steps  # in each round
batch_size = $rows
learning_rate = 1e-3

[payment]
price = 0.01  # tokens for each unit of work; `assay job quote` suggests one
""")


@dataclass(frozen=True)
class _Draft:
    base: str
    train: str
    columns: Mapping[str, str] = field(default_factory=dict)
    encoding: str | None = None
    has_adapters: bool = True
    length: int = _LEAST_LENGTH
    steps: int = _LEAST_STEPS
    rows: int = _BATCH_TOKENS // _LEAST_LENGTH

    @property
    def text(self) -> str:
        columns = ", ".join(f"{name} = {_quoted(each)}" for name, each in self.columns.items())
        return _FILE.substitute(
            base=_quoted(self.base),
            lora="" if self.has_adapters else "# ",
            train=_quoted(self.train),
            columns=f"columns = {{{columns}}}\n" if columns else "",
            encoding=f"encoding = {_quoted(self.encoding)}\n" if self.encoding else "",
            length=self.length,
            rounds=_ROUNDS,
            steps=self.steps,
            rows=self.rows,
        )


def init_job(
    data: str | Path | None = None,
    out: str | Path = "job.toml",
    model: str = DEFAULT_MODEL,
    columns: Mapping[str, str] = {},
    encoding: str | None = None,
    say: Callable[[str], None] = lambda _: None,
) -> JobFile:
    """With `data`, the job makes one pass over it. `out` is never overwritten."""
    out = Path(out)
    if os.path.lexists(out):
        raise InputError(f"{out} exists, and is never overwritten. Edit it, or give another --out")
    base = _from(out, Path(model)) if os.path.isdir(model) else model  # noqa: PTH112 - pathlib's raises on a long name.
    draft = _Draft(base, _from(out, Path(data)) if data else _PLACEHOLDER, columns, encoding)
    parse_job(draft.text, out)
    if data:
        draft = _fitted(replace(draft, columns=columns or _guessed(DataFile.of(Path(data), encoding), say)), out)
    job = parse_job(draft.text, out)
    try:
        with out.open("x", encoding="utf-8") as file:
            file.write(draft.text)
    except OSError as error:
        raise InputError(f"{out}: {error.strerror}. Give another --out") from error
    return job


def _guessed(file: DataFile, say: Callable[[str], None]) -> dict[str, str]:
    """Two fields that are no known shape are a prompt and its completion, as are a text and its label."""
    if file.format is Format.TEXT:
        return {}
    usual = Columns({})
    if file.format is Format.CSV:
        header = find_header(file, lambda keys: usual.shape_of(keys) is not None)
        keys = header.keys if header else []
    else:
        keys = list(next((record.fields for record in records_of(file, usual)), ()))
    keys = [each for each in keys if each not in _NOT_CONTENT]
    if len(keys) != 2 or usual.shape_of(keys) not in (None, Shape.TEXT):
        return {}
    prompt, completion = sorted(keys, key=lambda each: (each in _ANSWERED) - (each in _ASKED))
    say(f"Taking {prompt!r} as the prompt and {completion!r} as its answer. To change that, edit `columns`")
    return {"prompt": prompt, "completion": completion}


def _fitted(draft: _Draft, out: Path) -> _Draft:
    job = parse_job(replace(draft, length=2).text, out)
    sources = check_sources(job)
    from assay.data.layout import lay_out
    from assay.models import load_model

    model = load_model(parse_job(replace(draft, length=2, has_adapters=False).text, out))
    most = min(getattr(model.module.config, "max_position_embeddings", None) or _MOST_LENGTH, _MOST_LENGTH)
    has_answers = bool(sources.shapes - {Shape.TEXT})
    draft = replace(draft, has_adapters=not model.is_scratch, length=most if has_answers else min(_TEXT_LENGTH, most))
    tally = lay_out(parse_job(draft.text, out), model, sources).tally
    if has_answers:
        draft = replace(draft, length=min(max(1 << (tally.longest - 1).bit_length(), _LEAST_LENGTH), most))
        tally = lay_out(parse_job(draft.text, out), model, sources).tally
    # Little data gets smaller batches, and not more passes.
    rows = max(min(_BATCH_TOKENS // draft.length, tally.sequences // (_ROUNDS * _LEAST_STEPS)), 1)
    return replace(draft, rows=rows, steps=max(math.ceil(tally.sequences / rows / _ROUNDS), _LEAST_STEPS))


def _from(out: Path, path: Path) -> str:
    return os.path.relpath(path.resolve(), out.parent.resolve())


def _quoted(text: str) -> str:
    """TOML's strings are JSON's, but that one more character must be escaped, and none is a pair of escapes."""
    return json.dumps(text, ensure_ascii=False).replace("\x7f", "\\u007f")
