"""Finds the files that `data.train` names, by themselves or through folders and globs.

A file that is named by itself is always trained on. One that a folder or a glob finds must also look like training
data. Whatever is left out gets a warning, but for hidden files and the well-known names in `_NEVER_DATA`.
"""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum
from fnmatch import fnmatchcase
from pathlib import Path

from assay.config.job_file import JobFile
from assay.data.open_files import MAX_DATA_BYTES, SUFFIXES, DataFile, has_data_suffix
from assay.models.provenance import RECORD
from assay.util.errors import InputError

MAX_FILES = 100_000
"""Of the files and folders that a job's folders and globs match."""

_SHOWN_FILES = 5
_WILDCARD = re.compile(r"[*?\[]")
_EVERYTHING = ("**", "*")
_NEVER_DATA = re.compile(
    r"__macosx|__pycache__|~\$.*|thumbs\.db|desktop\.ini|_success|_(common_)?metadata"
    r"|(readme|licen[cs]e|copying|notice|changelog|citation)(\.(txt|md|rst|cff))?"
    r"|(dataset_infos?|dataset_dict|state|dataset-metadata|croissant)\.json",
    re.IGNORECASE,
)
_SELDOM_DATA = re.compile(
    r"(readme|licen[cs]e)[-_. ].*txt|(requirements|merges|vocab)\.txt|metadata\.(jsonl?|csv|parquet)"
    r"|((.*_)?config|tokenizer|vocab|added_tokens|special_tokens_map|chat_template|assay|(.*\.)?card|.*\.index)\.json",
    re.IGNORECASE,
)
_MODEL_FILES = (RECORD, "adapter_config.json", "tokenizer_config.json", "model.safetensors", "pytorch_model.bin")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TRAIN_SPLIT = re.compile(r"train(ing)?(set|data)?")
_EVALUATION_SPLIT = re.compile(r"(tests?|testing|val|valid|validation|dev|evals?|evaluation|h[eo]ldout)(set|data)?")


class _Reason(Enum):
    """Why something that was found is left out."""

    SPLIT = "the name is that of a test or validation split. To train on such a file, name it in data.train"
    METADATA = "the name is that of metadata. To train on such a file, name it in data.train"
    MODEL = "a model's folder holds no data. To train on a file in one, name it in data.train"
    FORMAT = f"the format is not known. To train on such a file, save it as one of {SUFFIXES}"
    LOOP = "a link back to a folder above it would never end"


def data_files(job: JobFile) -> tuple[list[DataFile], list[str]]:
    """Returns the job's data files, and warnings about what was left out or is repeated.

    Files are in the order of `data.train`, and within a folder or a glob in the order of their paths' code points.
    Raises `InputError` if a folder or a glob finds no data, too many files, or a mixture that could be a mistake.
    """
    search = _Search(job)
    paths = [path for name in job.data.train for path in search.files_of(name)]
    files, room_bytes = list[DataFile](), MAX_DATA_BYTES
    for path in paths:
        files.append(DataFile.of(path, job.data.encoding, room_bytes))
        room_bytes -= files[-1].size_bytes
    return files, search.warnings()


class _Search:
    def __init__(self, job: JobFile) -> None:
        self._job, self._matches = job, 0
        self._models = {_real(job.resolve(each)) for each in (job.model.base, *job.model.replace.values())}
        self._own_files = {_real(job.path)}
        if job.data.chat_template:
            self._own_files.add(_real(job.resolve(job.data.chat_template)))
        self._named = Counter(_real(each) for each in map(job.resolve, job.data.train) if _is_one_file(each))
        self._taken, self._found, self._found_again = set(self._named), list[Path](), list[Path]()
        self._left_out = dict[Path, _Reason]()

    def files_of(self, name: str) -> list[Path]:
        path = self._job.resolve(name)
        if _is_one_file(path):
            return [path]
        root, pattern = _split_glob(path)
        found, left_out = list[Path](), dict[Path, _Reason]()
        for each, reason in sorted(self._walk(root, pattern), key=lambda match: _sort_key(match[0])):
            if reason := reason or _reason_to_leave_out(each.relative_to(root), pattern):
                left_out[each] = reason
            else:
                found.append(each)
        if not found:
            reasons = _explained(left_out) or ["Check the path, which starts at the job file's folder"]
            raise self._error(f"no data file is found at {path}. {'. '.join(reasons)}")
        if not pattern or pattern[-1] in ("*", "**", "*.*"):
            self._check_unambiguous(root, found, has_splits=_Reason.SPLIT in left_out.values())
        self._left_out |= left_out
        return list(filter(self._take, found))

    def warnings(self) -> list[str]:
        warnings = _explained({path: why for path, why in self._left_out.items() if _real(path) not in self._taken})
        if self._found_again:
            warnings.append(f"data.train finds {_listed(self._found_again)} more than once. No repeat is trained")
        if repeated := [path for path, count in self._named.items() if count > 1]:
            warnings.append(f"data.train names {_listed(repeated)} more than once, and each repeat is trained")
        stems = Counter(map(_without_format, self._found))
        if twins := [each for each in self._found if stems[_without_format(each)] > 1]:
            warnings.append(f"{_listed(twins)} are all trained on. If one is a copy of another, leave it out")
        return warnings

    def _take(self, path: Path) -> bool:
        is_new = (real := _real(path)) not in self._taken
        self._taken.add(real)
        (self._found if is_new else self._found_again).append(path)
        return is_new

    def _walk(self, root: Path, pattern: tuple[str, ...]) -> Iterator[tuple[Path, _Reason | None]]:
        """Yields the files that match, and the folders that it will not enter. A folder matches all that it holds.

        The `glob` module would follow links without end, and pass over a folder that it cannot read.
        """
        pending, visited, files = [(root, pattern)], set[tuple[Path, tuple[str, ...]]](), set[Path]()
        while pending:
            folder, parts = pending.pop()
            parts = _EVERYTHING if parts in ((), ("**",)) else parts
            if (visit := (_real(folder), parts)) in visited:
                continue
            visited.add(visit)
            if parts[0] == "**":
                pending.append((folder, parts[1:]))
            rest = parts if parts[0] == "**" else parts[1:]
            for path in self._children(folder, parts[0], only_folders=bool(rest)):
                if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises on a link that cannot be followed.
                    if reason := self._reason_not_to_enter(path):
                        yield path, reason
                    else:
                        pending.append((path, rest))
                elif path not in files and _real(path) not in self._own_files:
                    files.add(path)
                    yield path, None

    def _children(self, folder: Path, part: str, only_folders: bool) -> list[Path]:
        """In reverse order, as the walk takes the last one first."""
        children = []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if _is_match(entry.name, part) and (not only_folders or os.path.isdir(entry)):  # noqa: PTH112
                        children.append(folder / entry.name)
                        if self._matches + len(children) > MAX_FILES:
                            remedy = "Name a smaller folder, or join the files into fewer"
                            raise self._error(f"it may match {MAX_FILES:,} files and folders at most. {remedy}")
        except OSError as error:
            raise self._error(f"{folder}: {error.strerror}. Check the path") from error
        self._matches += len(children)
        return sorted(children, key=_sort_key, reverse=True)

    def _reason_not_to_enter(self, folder: Path) -> _Reason | None:
        real = _real(folder)
        if folder.is_symlink() and any(_real(each).is_relative_to(real) for each in folder.parents):
            return _Reason.LOOP
        if real in self._models or any(os.path.lexists(folder / each) for each in _MODEL_FILES):
            return _Reason.MODEL
        return None

    def _check_unambiguous(self, root: Path, found: Sequence[Path], has_splits: bool) -> None:
        """For a folder, or a glob that takes files of every format."""
        remedy = 'Name the files that you want, or a glob for each kind, such as "data/*.jsonl"'
        documents = [each for each in found if ".txt" in map(str.lower, each.suffixes[-2:])]
        if 0 < len(documents) < len(found):
            raise self._error(
                f"{root} has files of rows, and also text that may be notes: {_listed(documents)}. {remedy}"
            )
        others = [each for each in found if not any(map(_TRAIN_SPLIT.fullmatch, _words(each.relative_to(root))))]
        if has_splits and 0 < len(others) < len(found):
            raise self._error(f"{root} is divided into splits, and none of them has {_listed(others)}. {remedy}")

    def _error(self, message: str) -> InputError:
        return self._job.error("data.train", message)


def _split_glob(path: Path) -> tuple[Path, tuple[str, ...]]:
    """Returns the start of the path that exists, which is no pattern whatever its characters, and the other parts."""
    root = next((each for each in (path, *path.parents) if os.path.lexists(each)), path)
    return root, path.relative_to(root).parts


def _is_one_file(path: Path) -> bool:
    """A missing file is one too, so that opening it gives the error."""
    return not os.path.isdir(path) and not any(map(_WILDCARD.search, _split_glob(path)[1]))  # noqa: PTH112


def _is_match(name: str, part: str) -> bool:
    if _NEVER_DATA.fullmatch(name) or (name.startswith(".") and not part.startswith(".")):
        return False
    return name == part or fnmatchcase(_composed(name), _composed(part))


def _reason_to_leave_out(relative: Path, pattern: Sequence[str]) -> _Reason | None:
    if not has_data_suffix(relative):
        return _Reason.FORMAT
    if _SELDOM_DATA.fullmatch(relative.name) and relative.name not in pattern:
        return _Reason.METADATA
    # A glob that spells a split's name asks for that split.
    if any(map(_EVALUATION_SPLIT.fullmatch, _words(relative) - _words(Path(*pattern)))):
        return _Reason.SPLIT
    return None


def _words(path: Path) -> set[str]:
    joined = re.sub(r"(?i)(h[eo]ld)[-_ ]?out", "/heldout/", str(path))
    return {each.lower() for each in _WORD.findall(joined)}


def _without_format(path: Path) -> Path:
    bare = path.with_suffix("")
    return bare.with_suffix("") if has_data_suffix(bare) else bare


def _composed(name: str) -> str:
    """Some file systems store an accent apart from its letter."""
    return unicodedata.normalize("NFC", name)


def _sort_key(path: Path) -> tuple[list[str], tuple[str, ...]]:
    return list(map(_composed, path.parts)), path.parts


def _real(path: Path) -> Path:
    """Unlike `Path.resolve`, it does not raise on a link to itself."""
    return Path(os.path.realpath(path))


def _explained(left_out: dict[Path, _Reason]) -> list[str]:
    by_reason = defaultdict(list)
    for path, reason in left_out.items():
        by_reason[reason].append(path)
    return [f"Left out {_listed(paths)}, as {reason.value}" for reason, paths in by_reason.items()]


def _listed(paths: Sequence[Path]) -> str:
    shown = ", ".join(map(str, paths[:_SHOWN_FILES]))
    return shown if len(paths) <= _SHOWN_FILES else f"{shown} and {len(paths) - _SHOWN_FILES:,} more"
