"""Which columns of a file are the prompt and the answer."""

from collections.abc import Callable

from assay.data.files import DataFile, Format
from assay.data.reading import records_of
from assay.data.shapes import Columns, Shape
from assay.data.tables import find_header
from assay.jobfile import JobFile

_NOT_CONTENT = ("", "id", "index", "idx", "unnamed: 0", "url", "meta", "metadata", "source", "role")
_ASKED, _ANSWERED = ("text", "prompt", "question", "input"), ("label", "answer", "category", "output", "response")


def guess_columns(job: JobFile, say: Callable[[str], None]) -> dict[str, str]:
    """Two fields that are no known shape are a prompt and its completion, as are a text and its label."""
    file = DataFile.of(job.resolve(job.data.train[0]), job.data.encoding)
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
