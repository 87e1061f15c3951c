"""Parquet, a few rows at a time."""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from tempfile import TemporaryFile
from typing import Any

import pyarrow
import pyarrow.parquet

from assay.data.files import MAX_DATA_BYTES, MAX_NESTING, TOO_MUCH, DataFile, blocks, is_compressed
from assay.data.records import Place, Record, is_blank, key_of, keyed
from assay.errors import InputError
from assay.home import home

_BATCH_ROWS, _BUFFER_BYTES = 64, 1 << 20


def parquet_records(file: DataFile, is_wanted: Callable[[str, Collection[str]], bool]) -> Iterator[Record]:
    """Columns that are not wanted may hold anything, so they are named and never read."""
    try:
        with ExitStack() as stack:
            table = _opened(file, stack)
            names = table.schema_arrow.names
            keys = [key_of(name) for name in names]
            wanted = [name for name, key in zip(names, keys, strict=True) if is_wanted(key, keys)]
            _check_limits(file, table, wanted)
            rows = (row for each in table.iter_batches(_BATCH_ROWS, columns=wanted) for row in each.to_pylist())
            if not wanted:
                yield Record(Place(file.path, 1), dict.fromkeys(keys))
            for number, row in enumerate(rows, start=1):
                if not all(map(is_blank, row.values())):
                    yield Record(Place(file.path, number), dict.fromkeys(keys) | _as_json(row))
    except (pyarrow.ArrowException, OSError, UnicodeError) as error:
        raise InputError(f"{file.path}: this is not whole Parquet ({str(error)[:200]}). Save it again") from error


def _opened(file: DataFile, stack: ExitStack) -> Any:
    if not is_compressed(file.path):
        source: Any = stack.enter_context(file.path.open("rb"))
    else:
        source = stack.enter_context(TemporaryFile(dir=home()))  # noqa: SIM115
        source.writelines(blocks(file.path))
    return pyarrow.parquet.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _check_limits(file: DataFile, table: Any, wanted: list[str]) -> None:
    paths = [table.schema.column(each).path.split(".") for each in range(table.metadata.num_columns)]
    leaves = [number for number, path in enumerate(paths) if ".".join(path) in wanted or path[0] in wanted]
    if any(len(paths[each]) > MAX_NESTING for each in leaves):
        raise InputError(f"{file.path}: a column nests more than {MAX_NESTING} deep. Flatten it")
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    columns = [group.column(each) for group in groups for each in leaves]
    # A long run of one value takes no room in the file, and at least a byte each in memory.
    if sum(max(each.total_uncompressed_size, each.num_values) for each in columns) > MAX_DATA_BYTES:
        raise InputError(f"{file.path}: {TOO_MUCH}")


def _as_json(value: Any) -> Any:
    """As the JSON reader would give it."""
    if isinstance(value, dict):
        return keyed((name, _as_json(each)) for name, each in value.items())
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, bytes):
        return value.decode()
    if value is None or isinstance(value, str | bool):
        return value
    return None if value != value else str(value)
