"""Guesses which of a file's columns are the prompt and the answer. Their names decide that, and never their order."""

from collections.abc import Callable, Collection

from assay.config.job_file import JobFile
from assay.config.row_shapes import FIELDS, Columns, RowShape
from assay.data.csv_rows import find_header
from assay.data.extra_keys import is_harmless
from assay.data.find_files import data_files
from assay.data.nested_fields import flattened
from assay.data.open_files import DataFile, Format
from assay.data.rows import listed_keys
from assay.data.sources import records_of
from assay.util.errors import InputError

# In each, the second group counts only where no name of the first is found, as those are also used for metadata.
_PROMPTS = (
    "prompt instruction question query problem request user human q source_text input_text".split(),  # noqa: SIM905
    "input inputs text sentence article document dialogue review message src source".split(),  # noqa: SIM905
)
_ANSWERS = (
    "completion output outputs response answer reply solution assistant a target targets tgt".split()  # noqa: SIM905
    + "target_text output_text summary highlights translation".split(),  # noqa: SIM905
    "label category class intent sentiment".split(),  # noqa: SIM905
)
_CONTEXTS = ("input", "context", "passage")


def guess_columns(job: JobFile, say: Callable[[str], None]) -> dict[str, str]:
    """Returns `data.columns` for the job's first table. Raises `InputError` where the names leave any doubt."""
    file = next((each for each in data_files(job)[0] if each.format is not Format.TEXT), None)
    if file is None:
        return {}
    usual = Columns({}, job.data.ignore)
    keys = [each for each in _keys_of(file, usual) if each not in usual.ignored]
    shape = usual.shape_of(keys)
    # Reading the file then says that it has no rows, or that it holds preferences.
    if not keys or shape not in (None, RowShape.TEXT) or any("rejected" in each for each in keys):
        return {}
    columns = _by_name(keys)
    # Among other metadata, a category may as well be a corpus's as a classifier's.
    is_doubtful = columns.get("completion") == "category" and not set(keys) <= {*columns.values(), "id", ""}
    if columns and not is_doubtful:
        taken = ", and ".join(f"{name!r} as the {field}" for field, name in columns.items())
        say(f"Taking {taken}. To change that, edit `columns`")
        return columns
    if shape is RowShape.TEXT and not is_doubtful:
        return {}
    remedy = "Name them, with --column prompt=NAME --column completion=NAME, or with --column text=NAME"
    raise InputError(f"{file.path}: it has {listed_keys(keys)}, which do not say what to train on. {remedy}")


def _keys_of(file: DataFile, usual: Columns) -> list[str]:
    if file.format is Format.CSV:
        header = find_header(file, lambda keys: bool(usual.top_keys(keys)))
        return header.keys if header else []
    records = (each for whole in records_of(file, usual) for each in flattened(whole, usual.paths))
    return list(next((record.fields for record in records), ()))


def _by_name(keys: list[str]) -> dict[str, str]:
    prompt, answer = _only(keys, _PROMPTS), _only(keys, _ANSWERS)
    if prompt is None or answer is None:
        return {}
    others = [each for each in keys if each not in (prompt, answer) and not is_harmless(each)]
    contexts = [each for each in others if each in _CONTEXTS]
    # Any other column may be a part of the prompt, or the true answer.
    if len(contexts) > 1 or set(others) - {*contexts, *FIELDS}.difference(RowShape.TEXT.fields):
        return {}
    if contexts:
        return {"instruction": prompt, "input": contexts[0], "output": answer}
    return {"prompt": prompt, "completion": answer}


def _only(keys: list[str], groups: tuple[Collection[str], ...]) -> str | None:
    for names in groups:
        if found := [each for each in keys if each in names]:
            # "source" is where a row came from, if anything else could be its prompt.
            found = [each for each in found if not is_harmless(each)] or found
            return found[0] if len(found) == 1 else None
    return None
